"""`walshadow-conf run`."""

import os
import pty
import select
import signal
import subprocess
import sys

import pytest

from tests.support import RUN_TIMEOUT, default_sigint, eventually, finish, is_alive, sampled

MAIN = ["-c", "import sys; from pytest_walshadow.cli import main; sys.exit(main())", "run"]


@pytest.fixture
def pg(one_postgres):
    if one_postgres.runtime.kind != "local":
        pytest.skip("needs a local server's psql")
    return f"--pg={one_postgres.major}"


@pytest.fixture
def two(_walshadow_run):
    servers, _ = _walshadow_run.pool.select(None)
    if len(servers) < 2:
        pytest.skip("needs two majors")
    return [server.major for server in servers[:2]]


def test_the_command_gets_a_source_a_shadow_and_the_standard_streams(project, pg):
    project.write("ch-config.toml", '[shadow]\nwork_mem = "6MB"')
    script = """
        psql -XAt; psql -XAt "$DATABASE_URL" -c 'show listen_addresses'
        psql -XAt "$WALSHADOW_SHADOW_URL" -c 'select pg_is_in_recovery()' -c 'show work_mem'
        echo "--pg=$WALSHADOW_PG" "--pg=$PGVERSION"; test "$PG_CONFIG" = "$(command -v pg_config)"
    """
    options = [pg, "--tcp", "--config=ch-config.toml", "-c", "cluster_name=it's a=b"]
    done = subprocess.run(
        [sys.executable, *MAIN, *options, "--", "sh", "-ec", script],
        cwd=project.path,
        env=project.env | {"PGSERVICE": "no-such-service", "PGSSLMODE": "require"},
        input="show cluster_name",
        capture_output=True,
        text=True,
        timeout=RUN_TIMEOUT,
    )
    assert done.stdout.splitlines() == ["it's a=b", "127.0.0.1", "t", "6MB", f"{pg} {pg}"], done
    assert done.returncode == 0
    assert not project.workspaces()


def test_every_major_runs_and_the_first_failure_is_the_status(project, two):
    script = "sleep 600 >/dev/null 2>&1 & echo $! >>pids; exit $WALSHADOW_PG"
    result = project.command("run", f"--pg={two[0]},{two[1]}", "--", "sh", "-c", script)
    assert result.ret == two[0]
    rows = [f"REL_{major} * failed: exited with {major}" for major in two]
    result.stdout.fnmatch_lines(["--- log of the source *", "major *", *rows])
    pids = (project.path / "pids").read_text().split()
    assert [is_alive(int(pid)) for pid in pids] == [False, False]


@pytest.mark.parametrize("number", sampled([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
def test_a_signal_is_passed_on_and_a_run_cut_short_never_passes(project, two, number):
    status = -number if number == signal.SIGKILL else 128 + number
    script = "trap 'echo got it; exit 0' INT TERM; sleep 600 & echo $$ $! >new; mv new pids; wait"
    args = [*MAIN, f"--pg={two[0]},{two[1]}", "--", "sh", "-c", script]
    process = project.start(*args, preexec_fn=default_sigint, start_new_session=True)
    eventually((project.path / "pids").exists, timeout=120)
    process.send_signal(number)
    result = finish(process)
    assert result.ret == status
    if status > 0:
        result.stdout.fnmatch_lines(["got it", f"REL_{two[1]} * not run: interrupted"])
    project.await_clean_up()
    assert not any(is_alive(int(pid)) for pid in (project.path / "pids").read_text().split())


def test_the_command_has_the_terminal_and_may_survive_ctrl_c(project, pg):
    script = """if True:
        import signal
        signals = []
        signal.signal(signal.SIGINT, lambda *_: signals.append(print("<caught>")))
        print("<waiting>")
        print("read", open("/dev/tty").readline().strip(), "after", len(signals))
    """
    ours, theirs = pty.openpty()
    take_terminal = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY); "
    process = subprocess.Popen(
        [sys.executable, "-c", take_terminal + MAIN[1], "run", pg, sys.executable, "-c", script],
        env=project.env,
        preexec_fn=default_sigint,
        start_new_session=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    )
    shown = b""
    try:
        steps = {b"<waiting>": b"\x03", b"<caught>": b"a line\n", b"passed": b""}
        for awaited, keys in steps.items():
            while awaited not in shown:
                assert select.select([ours], [], [], 120)[0], shown
                shown += os.read(ours, 4096)
            os.write(ours, keys)
        assert process.wait(RUN_TIMEOUT) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert b"read a line after 1" in shown


@pytest.mark.parametrize(
    "case",
    sampled(
        [
            ([], 2, "*name a command*"),
            (["--", "no-such-program"], 127, "*cannot run 'no-such-program': No such file*"),
            (["-c", "work_mem", "--", "true"], 2, "*write NAME=VALUE*"),
            (["-c", "work_mem=4gb", "--", "true"], 2, "*work_mem*"),
            (["--config=absent.toml", "--", "true"], 2, "*absent.toml*"),
        ]
    ),
)
def test_a_bad_call_is_explained(project, pg, case):
    args, status, complaint = case
    result = project.command("run", pg, *args)
    assert result.ret == status
    result.stdout.fnmatch_lines([complaint])
    assert "Traceback" not in result.stdout.str()
    assert not project.workspaces()


def test_the_remedy_for_a_port_is_the_commands_own(project, pg):
    result = project.command("run", pg, "-c", "port=1", "--", "true")
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*port cannot be set*DATABASE_URL*pass --tcp if you need a port"])


def test_under_the_plugin_a_test_that_can_run_only_once_is_pointed_out(project, two):
    test = "seen = []\ndef test_it(shadow_version): seen.append(1); assert len(seen) == {}"
    hint = f"*::test_it[[][*]] passed only the first time*--walshadow-pg={two[1]} alone."
    project.write("test_it.py", test.format(1))
    project.pytest(f"--walshadow-pg={two[0]},{two[1]}").stdout.fnmatch_lines([hint])
    project.write("test_it.py", test.format("2 # the second time"))
    project.pytest(f"--walshadow-pg={two[0]},{two[1]}").stdout.no_fnmatch_line("*passed only*")
