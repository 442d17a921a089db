"""However a run ends, nothing of it is left."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pytest_walshadow.runtime import processes
from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.shadow.pair import start_source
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


def test_the_next_run_sweeps_a_dead_run_but_not_a_live_one(project, pg, start_hanging):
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
def test_nor_does_one_whose_run_is_then_killed(project, pg):
    project.write(
        "test_it.py",
        """
        import os, signal
        from pathlib import Path

        def test_it(shadow_source):
            Path("pid").write_text(str(shadow_source.pid))
            os.kill(shadow_source.pid, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    assert project.pytest(*pg).ret == -signal.SIGKILL
    project.await_clean_up()
    assert not shared_memory_of((project.path / "pid").read_text())


def test_a_child_that_missed_the_first_request_to_quit_is_asked_again(monkeypatch):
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
        monkeypatch.setattr(processes, "_is_server", lambda _: True)
        processes.end(processes.with_descendants([psutil.Process(parent.pid)]))
    assert parent.returncode == 3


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


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, setpriv")
def test_root_without_ptrace_keeps_what_it_should(project, pg):
    """That is root in a container with the default capabilities."""
    project.write("test_it.py", "def test_it(shadow_source): assert not shadow_source")
    command = ["setpriv", "--bounding-set=-sys_ptrace", sys.executable, "-m", "pytest", *pg]
    where = {"cwd": project.path, "env": project.env}
    run = subprocess.Popen([*command, "--walshadow-keep"], stdout=-1, text=True, **where)
    [(removal, pid)] = re.findall(r"remove: +(kill -QUIT ([0-9]+);.*)", finish(run).stdout.str())
    was_kept = is_alive(int(pid))
    subprocess.run(removal, shell=True, timeout=60)
    assert was_kept
