"""Programs that run beside the nodes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tracemalloc

import pytest

from pytest_walshadow import ServerError, SetupError, WaitTimeout, WalshadowError
from pytest_walshadow.runtime.account import server_account
from tests.nodes.support import any_major
from tests.support import default_sigint, each_ending, eventually, finish, is_alive, sampled

IDLE = ["sh", "-c", "echo up; exec sleep 600"]
# The child leaves its parent, its session and its environment.
DETACH = """
import subprocess, time
child = subprocess.run("/bin/sleep 600 >/dev/null & echo $!", shell=True, env={},
                       start_new_session=True, stdout=subprocess.PIPE, text=True)
print("child", child.stdout)
time.sleep(600)
"""
LISTEN = "import socket, sys, time; s = socket.socket(); s.bind(('127.0.0.1', int(sys.argv[1])))\n"
LISTEN += "s.listen(); print('up'); time.sleep(600)"


def test_it_gets_its_files_and_variables_and_leaves_nothing(daemon_factory, monkeypatch):
    monkeypatch.setenv("OUTER", "outer")
    files = {"run": "#!/bin/sh\necho $OUTER $INNER $(cat a/b)\nexec sleep 600", "a/b": b"it's"}
    with daemon_factory(["./run"], env={"INNER": 7}, files=files, ready="it's$") as daemon:
        assert (daemon.log, daemon.returncode) == ("outer 7 it's\n", None)
        pid = daemon.pid
    assert (daemon.log, daemon.returncode, daemon.pid) == ("outer 7 it's\n", -signal.SIGTERM, None)
    assert not is_alive(pid)
    assert not daemon.directory.exists()


def test_its_script_runs_where_nothing_in_memory_may(project):
    mount = 'mount -t tmpfs -o noexec,size=8g none /dev/shm && exec "$@"'
    as_in_docker = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.call([*as_in_docker, "true"]):
        pytest.skip("cannot mount a private /dev/shm here")
    project.write(
        "test_it.py",
        r"""
        def test(daemon_factory):
            with daemon_factory(["./run"], files={"run": "#!/bin/sh\nexit 3"}) as script:
                assert script.wait() == 3
        """,
    )
    command, env = [*as_in_docker, sys.executable, "-m", "pytest"], project.env | {"TMPDIR": ""}
    run = subprocess.Popen(command, cwd=project.path, env=env, stdout=subprocess.PIPE, text=True)
    finish(run).assert_outcomes(passed=1)


def test_a_directory_of_the_users_is_left_as_it_was(daemon_factory, tmp_path):
    (tmp_path / "mine").write_text("mine")
    with daemon_factory(["cat", "mine", "new/one"], cwd=tmp_path, files={"new/one": "!"}) as cat:
        assert (cat.wait(), cat.log) == (0, "mine!")
    refusal = pytest.raises(SetupError, match="mine: File exists")
    with refusal, daemon_factory(IDLE, cwd=tmp_path, files={"other": "", "mine": ""}):
        pass
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"mine": "mine"}
    with daemon_factory(["touch", "new/result"], cwd=tmp_path, files={"new/one": ""}) as touch:
        touch.wait()
    assert os.listdir(tmp_path / "new") == ["result"]


def test_a_restart_waits_for_the_new_process_and_frees_the_port(daemon_factory):
    port = daemon_factory.port()
    argv = ["sh", "-c", '"$@"; echo a wrapper', "sh", sys.executable, "-c", LISTEN, port]
    with daemon_factory(argv, ready="^up") as daemon:
        first = daemon.pid
        daemon.restart()
        assert daemon.log == "up\nup\n"
        assert daemon.pid not in (first, None)
        socket.create_connection(("127.0.0.1", port)).close()
        in_use = pytest.raises(ServerError, match=r"exited with 1(.|\n)*already in use")
        with in_use, daemon_factory([sys.executable, "-c", LISTEN, port], ready="^up"):
            pass
    assert len({port, *(daemon_factory.port() for _ in range(50))}) == 51


def test_a_huge_log_is_never_in_memory_unless_it_is_asked_for(daemon_factory):
    line, count = "é" * 500 + "\n", 32_000
    argv = ["sh", "-c", f"yes {line[:-1]} | head -n {count}; echo up; exec sleep 600"]
    tracemalloc.start()
    try:
        with daemon_factory(argv, ready="\nup\n") as daemon:
            daemon.restart()
            first = daemon.wait_for_log("\nup\n")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * 2**20  # of 64 MB
    assert daemon.log == (line * count + "up\n") * 2
    assert first == len(line) * count + 3


def test_a_log_is_searched_as_one_text_however_it_is_read(daemon_factory):
    text = "x" * (2**20 - 2) + "\n12\n" + "y" * (2**20 - 3) + "\n34\n"  # cut inside 12, before 34
    with daemon_factory(["cat", "text"], files={"text": text}) as cat:
        cat.wait()
        assert cat.wait_for_log("^12$") == text.index("12") + 2
        assert cat.wait_for_log(r"\d+", offset=2**20 + 1) == text.index("34") + 2
        for absent in ("^1$", "^2$", r"\A[23]", r"y\n\Z"):
            with pytest.raises(ServerError, match="but it exited with 0"):
                cat.wait_for_log(absent)


def test_output_through_a_reopened_stream_is_not_overwritten(daemon_factory):
    argv = ["sh", "-c", "echo one; echo two >>/dev/stdout; echo three"]
    with daemon_factory(argv, as_server=True) as daemon:
        daemon.wait()
    assert daemon.log == "one\ntwo\nthree\n"


def test_what_it_detaches_survives_a_stop_but_not_a_kill_or_the_block(daemon_factory):
    with daemon_factory([sys.executable, "-c", DETACH], ready=r"child \d+\n") as daemon:
        daemon.restart()
        children = [int(word) for word in daemon.log.split()[1::2]]
        assert [*map(is_alive, children)] == [True, True]
        daemon.kill()
        assert daemon.returncode == -signal.SIGKILL
        assert not any(map(is_alive, children))
        daemon.start()
    assert not is_alive(int(daemon.log.split()[-1]))


def test_one_that_ignores_sigterm_is_killed(daemon_factory):
    with daemon_factory(["sh", "-c", "trap '' TERM; echo up; sleep 600"], ready="up") as daemon:
        with pytest.raises(WaitTimeout, match="to stop on SIGTERM, and then killed it"):
            daemon.stop(timeout=0.1)
        assert daemon.returncode == -signal.SIGKILL


def test_ready_may_be_a_function(daemon_factory):
    argv = ["sh", "-c", "sleep 0.1; echo yes >flag; exec sleep 600"]
    with daemon_factory(argv, ready=lambda one: (one.directory / "flag").read_text()) as daemon:
        assert (daemon.directory / "flag").exists()
    answers = iter([False, False, True])
    with daemon_factory(IDLE, ready=lambda: next(answers)):
        assert list(answers) == []


@pytest.mark.parametrize("action", ["nothing", "stop", "kill", "restart"])
def test_nothing_hides_an_end_that_nobody_asked_for(daemon_factory, action):
    def die():
        with daemon_factory(IDLE, ready="up") as daemon:
            os.kill(daemon.pid, signal.SIGTERM)
            eventually(lambda: daemon.returncode is not None)
            getattr(daemon, action, int)()

    with pytest.raises(ServerError, match=r"'sh' was ended by signal 15 .*nothing stopped it"):
        die()


def test_a_crash_on_the_way_out_is_an_error(daemon_factory):
    argv = ["sh", "-c", "trap 'kill -KILL $$' TERM; echo up; sleep 600 & wait"]
    with pytest.raises(ServerError, match="signal 9"), daemon_factory(argv, ready="up"):
        pass


@any_major
def test_it_may_run_as_the_server_and_is_aimed_only_at_the_node(
    daemon_factory, shadow_source, monkeypatch
):
    monkeypatch.setenv("PGSERVICE", "no-such-service")
    if "PATH" not in shadow_source.env:
        pytest.skip("needs a local server's psql")
    argv = ["sh", "-c", "id -u; cat mine; psql -XAtc 'show data_directory'"]
    with daemon_factory(argv, env=shadow_source.env, files={"mine": "1\n"}, as_server=True) as one:
        assert one.wait() == 0
    assert one.log.split() == [str(server_account().uid), "1", str(shadow_source.data_dir)]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root runs servers under another account")
def test_a_program_that_the_account_cannot_reach_is_named(daemon_factory, tmp_path):
    (tmp_path / "private").write_text("#!/bin/sh\necho up")
    (tmp_path / "private").chmod(0o755)
    refusal = pytest.raises(WalshadowError, match=r"that account cannot reach .*/private")
    with refusal, daemon_factory([tmp_path / "private"], as_server=True, ready="^up"):
        pass


@pytest.mark.parametrize(
    ("argv", "keywords", "complaint"),
    [
        ("sleep 1", {}, "argv is a list of words"),
        ([], {}, "argv is a list of words"),
        (["no-such-program"], {}, "no program 'no-such-program' on the PATH"),
        (["sh"], {"env": {"PATH": "/nowhere"}}, "no program 'sh' on the PATH /nowhere"),
        (["sh", "\0"], {}, "cannot start the daemon 'sh': embedded null"),
        (IDLE, {"env": {"A": None}}, "env maps"),
        (IDLE, {"files": {"../out": ""}}, "must be inside the directory"),
        (IDLE, {"cwd": "/nowhere"}, "cwd must be a directory"),
        (IDLE, {"ready": "("}, "ready is a regular expression or a function"),
    ],
)
def test_a_bad_argument_is_named(daemon_factory, argv, keywords, complaint):
    with pytest.raises(SetupError, match=complaint), daemon_factory(argv, **keywords):
        pass


def test_what_a_failure_reports(project, one_postgres):
    project.write(
        "test_it.py",
        """
        import os, time, pytest

        def sh(script):
            return ["sh", "-c", script + "; exec sleep 600"]

        @pytest.fixture(scope="module")
        def shared(daemon_factory):
            with daemon_factory(sh("echo last words"), ready="words", name="shared") as daemon:
                yield daemon

        def test_fails(daemon_factory, shadow_source):
            with daemon_factory(sh("echo password=hunter$((1 + 1))"), ready="=", name="pooler"):
                assert False

        def test_never_ready(daemon_factory):
            with daemon_factory(sh("echo warming up")) as daemon:
                daemon.wait_for_log("warming")
                daemon.wait_for_log("hot", timeout=0)

        def test_kills_it(shared):
            os.kill(shared.pid, 9)
            while shared.returncode is None:
                time.sleep(0.01)

        def test_is_not_blamed(shared):
            pass
        """,
    )
    result = project.pytest(f"--walshadow-pg={one_postgres.major}")
    result.assert_outcomes(passed=1, failed=3)
    for lines in (
        [
            "*- topology -*",
            "source: *",
            "pooler: pid *, sh -c *",
            "*- logs *",
            "pooler | password=*",
        ],
        ["*- logs *", "source | *ready to accept connections"],
        ["*waited 0 s for the daemon 'sh' to log 'hot'", "*warming up"],
        ["*_ test_kills_it _*", "*'shared' was ended by signal 9*", "*last words"],
    ):
        result.stdout.fnmatch_lines(lines)
    assert "hunter2" not in result.stdout.str()
    assert not project.workspaces()


@pytest.mark.parametrize("ending", sampled(each_ending.args[1]), ids=each_ending.kwargs["ids"])
def test_it_ends_however_pytest_ends(project, ending):
    number, args = ending
    project.write("detach.py", DETACH)
    project.write(
        "test_it.py",
        """
        import os, pathlib, sys, time

        def test_it(daemon_factory):
            argv = [sys.executable, os.path.abspath("detach.py")]
            with daemon_factory(argv, ready=r"child \\d+\\n") as daemon:
                child = daemon.log.split()[1]
                pathlib.Path("new").write_text(f"{os.getpid()} {daemon.pid} {child}")
                os.rename("new", "pids")
                time.sleep(600)
        """,
    )
    process = project.start_pytest(*args, preexec_fn=default_sigint)
    eventually((project.path / "pids").exists, timeout=120)
    owner, *started = map(int, (project.path / "pids").read_text().split())
    os.kill(owner, number)
    assert finish(process).ret != 0
    project.await_clean_up()
    assert not any(map(is_alive, started))
