"""However a run ends, nothing of it is left."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pytest_walshadow.runtime.processes import end_family
from pytest_walshadow.shadow.pair import start_source
from tests.support import default_sigint, each_ending, eventually, finish, is_alive

HANGING = """
    import json, os, pathlib, time
    import psutil

    def test_hangs(shadow):
        connection = shadow.source.connect()
        connection.pgconn.send_query(b"do $$ begin loop end loop; end $$")
        children = [child.pid for child in psutil.Process().children(True)]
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

    def start(*args):
        project.write("test_hangs.py", HANGING)
        run = project.start_pytest(*pg, "test_hangs.py", *args, preexec_fn=default_sigint)
        started.append(run)
        eventually((project.path / "started").exists, timeout=120)
        facts = json.loads((project.path / "started").read_text())
        assert len(facts["children"]) > 10
        return run, facts["pytest"], facts["children"]

    yield start
    for run in started:
        run.kill()


@each_ending
def test_servers_and_folders_go_with_the_run(project, start_hanging, number, args):
    run, pytest_pid, children = start_hanging(*args)
    servers = [
        child.pid for child in psutil.Process(pytest_pid).children() if child.name() == "postgres"
    ]
    assert len(servers) == 2
    os.kill(pytest_pid, number)
    eventually(lambda: not any(map(is_alive, servers)))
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


def test_the_next_run_sweeps_a_dead_run_but_not_a_live_one(project, pg, start_hanging):
    dead, pytest_pid, orphans = start_hanging()
    [stale] = project.workspaces()
    (project.path / "started").unlink()
    live, _, _ = start_hanging()
    [reaper] = [p for p in psutil.Process(pytest_pid).children() if "reaper" in str(p.cmdline())]
    reaper.kill()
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


needs_proc = pytest.mark.skipif(not os.path.exists("/proc/sysvipc/shm"), reason="reads /proc")


def shared_memory_of(pid):
    """The System V segments that this process created."""
    table = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()]
    return [row[1] for row in table if row[4] == str(pid)]


@needs_proc
def test_a_killed_server_leaves_no_shared_memory_and_no_busy_child(one_postgres):
    if one_postgres.runtime.kind != "local":
        pytest.skip("looks at this machine's processes")
    with start_source(one_postgres) as source:
        pid = source.pid
        connection = source.connect()
        busy = connection.info.backend_pid
        connection.pgconn.send_query(b"do $$ begin loop end loop; end $$")
        mapped = [m.path for m in psutil.Process(pid).memory_maps() if "/PostgreSQL." in m.path]
        assert mapped
        assert shared_memory_of(pid)
        os.kill(pid, signal.SIGKILL)
    assert not is_alive(busy)
    assert not shared_memory_of(pid)
    assert not any(map(os.path.exists, mapped))


@needs_proc
@pytest.mark.parametrize(
    "killing",
    [
        "shadow_source.kill()",
        # As under a container's init, which may be slow to collect orphans, or never do so.
        "os.kill(shadow_source.pid, signal.SIGKILL); clear(workspace)",
    ],
    ids=["collected", "zombie"],
)
def test_nor_does_one_whose_run_is_then_killed(project, pg, killing):
    project.write(
        "test_it.py",
        f"""
        import os, signal
        from pathlib import Path
        from pytest_walshadow.runtime.workspace import clear

        def test_it(shadow_source):
            Path("pid").write_text(str(shadow_source.pid))
            workspace = Path(shadow_source.data_dir).parents[2]
            {killing}
            os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    assert project.pytest(*pg).ret == -signal.SIGKILL
    project.await_clean_up()
    assert not shared_memory_of((project.path / "pid").read_text())


def test_a_child_that_missed_the_first_request_to_quit_is_asked_again():
    """A standby's startup process ignores SIGQUIT while it runs restore_command."""
    script = """
import os, signal, time
if os.fork():
    signal.signal(signal.SIGQUIT, signal.SIG_IGN)
    print(flush=True)
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.signal(signal.SIGQUIT, lambda *_: os._exit(3))
print(flush=True)
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.read(2) == b"\n\n"
        end_family(parent.pid)
    assert parent.returncode == 3
