"""However a run ends, nothing of it is left."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from pytest_walshadow.runtime.supervisor import Supervisor
from tests.support import default_sigint, each_ending, eventually, finish, is_alive

HANGING = """
    import json, os, pathlib, time
    import psutil

    def test_hangs(shadow):
        connection = shadow.source.connect()
        connection.pgconn.send_query(b"do $$ begin loop end loop; end $$")
        detach = "cd /; $LAUNCH sleep 600 </dev/null >/dev/null 2>&1 & echo $!"
        copy = f"create temp table t (pid int); copy t from program '{detach}'; table t"
        [(detached,)] = shadow.source.sql(copy)
        children = [detached, *(child.pid for child in psutil.Process().children(True))]
        facts = {"pytest": os.getpid(), "children": children}
        pathlib.Path("started.new").write_text(json.dumps(facts))
        os.rename("started.new", "started")
        try:
            while not os.path.exists("release"):
                time.sleep(0.05)
        finally:
            pathlib.Path("ending").touch()
        shadow.catch_up()
"""
QUICK = "def test_quick(shadow_source): assert shadow_source.sql('select 1') == [(1,)]"


@pytest.fixture
def start_hanging(project, pg):
    started = []

    def start(*args, launch="env -i setsid" if sys.platform == "linux" else ""):
        project.write("test_hangs.py", HANGING)
        run = project.start_pytest(
            *pg, "test_hangs.py", *args, preexec_fn=default_sigint, env={"LAUNCH": launch}
        )
        started.append(run)
        eventually((project.path / "started").exists, timeout=120)
        facts = json.loads((project.path / "started").read_text())
        assert len(facts["children"]) > 10
        return run, facts["pytest"], facts["children"]

    yield start
    for run in started:
        run.kill()


@each_ending
def test_servers_directories_and_detached_programs_go_with_the_run(
    project, start_hanging, number, args
):
    run, pytest_pid, children = start_hanging(*args)
    os.kill(pytest_pid, number)
    project.await_clean_up()
    eventually(lambda: not any(map(is_alive, children)))
    assert finish(run).ret != 0


def test_a_worker_does_not_linger_after_its_controller(project, start_hanging):
    controller, _, children = start_hanging("-n1")
    controller.kill()
    # Left to itself, xdist would only begin to end the worker after this long.
    eventually((project.path / "ending").exists, timeout=4.9)
    project.await_clean_up()
    eventually(lambda: not any(map(is_alive, children)))
    finish(controller)


def test_a_worker_has_cleaned_up_when_it_reports_its_end(project, pg):
    """From then on xdist gives it only 5 s, which a busy disk can exceed."""
    project.write("test_quick.py", QUICK)
    project.write(
        "conftest.py",
        """
        import os, pathlib

        def pytest_testnodedown():
            left = list(pathlib.Path(os.environ["TMPDIR"]).glob("walshadow-*"))
            print("left by the worker:", left)
        """,
    )
    run = project.pytest(*pg, "-n1")
    run.assert_outcomes(passed=1)
    assert "left by the worker: []" in run.stdout.str()


def test_the_next_run_clears_a_dead_run_but_not_a_live_one(project, pg, start_hanging):
    dead, pytest_pid, orphans = start_hanging(launch="")  # its environment gives it away
    [stale] = project.workspaces()
    (project.path / "started").unlink()
    live, _, _ = start_hanging()
    [supervisor] = psutil.Process(pytest_pid).children()
    supervisor.kill()
    dead.kill()
    finish(dead)
    assert stale.exists()

    project.write("test_quick.py", QUICK)
    project.pytest(*pg, "test_quick.py").assert_outcomes(passed=1)
    assert not stale.exists()
    assert not any(map(is_alive, orphans))
    project.write("release", "")
    finish(live).assert_outcomes(passed=1)
    assert not project.workspaces()


def test_what_a_subject_detaches_ends_with_its_supervisor():
    reader, writer = os.pipe()
    with Supervisor() as supervisor, open(reader) as output, open(os.devnull) as nothing:
        stdio = (nothing.fileno(), writer, writer)
        subject = supervisor.start(["sh", "-c", "sleep 600 & echo $!; exit 3"], stdio=stdio)
        os.close(writer)
        detached = int(output.readline())
        assert subject.wait(60) == 3
        assert is_alive(detached)
        with pytest.raises(FileNotFoundError):
            supervisor.start(["/missing"], stdio=[nothing.fileno()] * 3)
    assert not is_alive(detached)


def test_a_group_is_signalled_after_its_leader_and_all_can_be_ended():
    script = "sleep 600 & echo $!; (trap '' TERM; echo deaf; exec sleep 600) &"
    reader, writer = os.pipe()
    with Supervisor() as supervisor, open(reader) as output, open(os.devnull) as nothing:
        leader = supervisor.start(["sh", "-c", script], stdio=(nothing.fileno(), writer, writer))
        os.close(writer)
        member, _ = int(output.readline()), output.readline()
        assert leader.wait(60) == 0
        assert supervisor.signal_group(leader, signal.SIGTERM) == 2
        eventually(lambda: not is_alive(member))
        assert supervisor.signal_group(leader, 0) == 1
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as adopted:
            supervisor.adopt(adopted.pid)
            supervisor.end_all()
            assert adopted.poll() == -signal.SIGKILL
        assert supervisor.signal_group(leader, 0) == 0
        assert supervisor.directory.exists()


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, setpriv")
def test_root_without_ptrace_keeps_what_it_should(project, pg):
    """That is root in a container with the default capabilities."""
    project.write("test_it.py", "def test_it(shadow_source): assert not shadow_source")
    command = ["setpriv", "--bounding-set=-sys_ptrace", sys.executable, "-m", "pytest", *pg]
    where = {"cwd": project.path, "env": project.env}
    run = subprocess.Popen([*command, "--walshadow-keep"], stdout=-1, text=True, **where)
    [removal] = re.findall(r"remove: +(.*)", finish(run).stdout.str())
    [pid_file] = project.tmp.glob("*/work/*/data/postmaster.pid")
    pid = int(pid_file.read_text().split()[0])
    was_kept = is_alive(pid)
    subprocess.run(removal, shell=True, check=True, timeout=60)
    assert was_kept
    assert not is_alive(pid)
    assert not project.workspaces()
