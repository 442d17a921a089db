"""However a run ends, nothing of it is left."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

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
        while not os.path.exists("release"):
            time.sleep(0.05)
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
    os.kill(pytest_pid, number)
    eventually(lambda: not any(map(is_alive, children)) and not project.workspaces())
    assert finish(run).ret != 0


def test_a_worker_does_not_linger_after_its_controller(project, start_hanging):
    controller, _, children = start_hanging("-n1")
    controller.kill()
    # Left to itself, xdist would only begin to end the worker after this long.
    eventually(lambda: not any(map(is_alive, children)), timeout=4.9)
    finish(controller)
    assert not project.workspaces()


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


def shared_memory_of(pid):
    """The System V segments that this process created."""
    table = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()]
    return [row[1] for row in table if row[4] == str(pid)]


@pytest.mark.skipif(not os.path.exists("/proc/sysvipc/shm"), reason="reads Linux's /proc")
def test_a_killed_server_leaves_no_shared_memory_and_no_busy_child(one_postgres):
    if one_postgres.backend.kind != "local":
        pytest.skip("looks at this machine's processes")
    with one_postgres.source() as source:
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


@pytest.mark.skipif(not os.path.exists("/proc/sysvipc/shm"), reason="reads Linux's /proc")
def test_nor_does_one_whose_run_is_then_killed(project, pg):
    project.write(
        "test_it.py",
        """
        import os, pathlib, signal

        def test_it(shadow_source):
            pathlib.Path("pid").write_text(str(shadow_source.pid))
            shadow_source.kill()
            os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    assert project.pytest(*pg).ret == -signal.SIGKILL
    eventually(lambda: not project.workspaces())
    assert not shared_memory_of((project.path / "pid").read_text())
