"""Only our own processes are signalled. Each test runs in a PID namespace of its own."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import IS_THOROUGH, REPO

KILLS = int(os.environ.get("WALSHADOW_KILLS", "2000" if IS_THOROUGH else "40"))
SEED = int(os.environ.get("WALSHADOW_SOAK_SEED", "1"))
AGENT = REPO / "pytest_walshadow/runtime/container/agent.sh"
UNSHARE = ["unshare", "--pid", "--ipc", "--mount", "--fork", "--kill-child"]
OWN_MEMORY = ["sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "sh"]


@pytest.fixture
def apart():
    if not shutil.which("unshare") or subprocess.call([*UNSHARE, *OWN_MEMORY, "true"]):
        pytest.skip("needs the right to make namespaces")

    def run(*command, own_proc=True, timeout=120):
        done = subprocess.run(
            [*UNSHARE, *["--mount-proc"] * own_proc, *OWN_MEMORY, *map(str, command)],
            env=os.environ | {"TMPDIR": "/dev/shm"},
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        print(done.stdout, done.stderr)
        return done

    return run


def test_no_stray_signal_and_nothing_left_whatever_is_killed(apart, one_postgres):
    if one_postgres.runtime.kind != "local":
        pytest.skip("kills this machine's processes")
    storm = REPO / "tests/plugin/storm.py"
    done = apart(sys.executable, storm, one_postgres.major, SEED, KILLS, timeout=300 + KILLS)
    assert done.returncode == 0
    counts = json.loads(done.stdout)
    assert counts["kills"] >= KILLS
    assert {"run", "worker", "supervisor", "server"} <= counts.keys()


def test_another_namespaces_proc_is_refused(apart):
    use = "from pytest_walshadow.runtime.supervisor import Supervisor; Supervisor().directory"
    assert "unshare --mount-proc" in apart(sys.executable, "-c", use, own_proc=False).stderr


@pytest.mark.parametrize(
    ("prepare", "survivors"),
    [
        (":", ["outside", "inside", "other_run", "kept", "ours"]),
        ("prepare /dev/shm/a /dev/shm/b mine", ["outside", "inside", "other_run", "kept"]),
    ],
    ids=["unprepared", "prepared"],
)
def test_the_containers_shell_spares_bystanders_wherever_it_runs(apart, prepare, survivors):
    script = f"""
        . "$0"
        mkdir -p /dev/shm/a/node && cd /dev/shm/a
        idle() {{
            (cd "$2" && exec sleep 600) &
            until grep -q sleep /proc/$!/comm; do :; done
            eval "$1=$!"
        }}
        idle outside /
        idle inside .
        WALSHADOW_RUN=theirs idle other_run .
        {prepare}
        idle kept node
        idle ours .
        mkfifo done
        (sleep() {{ echo >/dev/shm/a/done; exit; }}; keep /dev/shm/a/node) &
        read -r _ <done
        [ "$root" ] && wait $ours
        for one in outside inside other_run kept ours; do
            eval "pid=\\$$one"
            grep -qs 'State:.[SR]' /proc/$pid/status && ! grep -q 'Pnd:.*100$' /proc/$pid/status &&
                echo $one
        done
    """
    assert apart("sh", "-c", script, AGENT).stdout.split() == survivors
