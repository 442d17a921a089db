"""Awkward machines and careless tests: success or one clear error, and the next test is fine."""

import os
import pwd
import shutil
import subprocess
import sys

import pytest

from pytest_walshadow.runtime import installs
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.cache import cache_dir
from pytest_walshadow.shadow.pair import start_source
from tests.support import finish

HEALTHY = """
    def test_healthy(shadow):
        shadow.source.sql("create table t as select 1 as n")
        shadow.catch_up()
        assert shadow.sql("table t") == [(1,)]
        assert shadow.show("TimeZone") == "GMT"
"""
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another account")


def test_careless_tests_do_not_hurt_the_next(project, pg):
    project.write(
        "test_it.py",
        """
    import os, signal

    LEAKED = []

    def test_leaves_transactions_open(shadow):
        shadow.source.sql("create table t ()")
        shadow.catch_up()
        for node in (shadow.source, shadow):
            LEAKED.append(node.connect())
            LEAKED[-1].execute("select from t")

    def test_loses_its_server(shadow):
        os.kill(shadow.source.pid, signal.SIGKILL)
        while shadow.source.pid:
            pass
        shadow.catch_up()

    def test_freezes_its_server(shadow):
        os.kill(shadow.pid, signal.SIGSTOP)
    """
        + HEALTHY,
    )
    result = project.pytest(*pg, "-W", "error")
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["E *cannot connect to the source *: it is not running"])
    assert not project.workspaces()


@pytest.mark.parametrize("name", ["x" * 200, 'it\'s a "tmp", 100% $HOME \\é'], ids=["long", "odd"])
def test_any_tmpdir_locale_umask_and_pg_variables(project, pg, name):
    directory = project.tmp / name
    directory.mkdir()
    directory.chmod(0o755)
    from_files = HEALTHY.replace("test_healthy", "test_no_walsender")
    project.write(
        "test_it.py",
        f"\n    import pytest\n{HEALTHY}\n    @pytest.mark.shadow(walsender=False){from_files}",
    )
    hostile = {
        "TMPDIR": str(directory),
        "LC_ALL": "xx_XX.bogus",
        "TZ": "Asia/Tokyo",
        "PGDATA": "/nonexistent",
        "PGHOST": str(directory),
        "PGPORT": "junk",
        "PGUSER": "absent",
        "PGSERVICE": "absent",
        "PGOPTIONS": "-c default_transaction_read_only=on",
        "PGSSLMODE": "require",
        "PGTZ": "Asia/Tokyo",
    }
    umask = 0o077 if len(name) > 100 else 0
    project.pytest(*pg, env=hostile, umask=umask).assert_outcomes(passed=2)
    assert not list(directory.iterdir())


def test_a_full_disk_is_one_clear_error_for_the_test_that_met_it(project, pg):
    private_mount = ["unshare", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=150m,mode=755 small "$0" && exec "$@"'
    if not shutil.which("unshare") or subprocess.call([*private_mount, mount, project.tmp, "true"]):
        pytest.skip("cannot mount a small private file system here")
    project.write(
        "test_it.py",
        """
    import contextlib, os, pathlib, shutil
    import pytest

    @pytest.fixture
    def full_disk():
        hog = pathlib.Path(os.environ["TMPDIR"], "hog")
        with contextlib.suppress(OSError):
            hog.write_bytes(bytes(shutil.disk_usage(hog.parent).total))
        yield
        hog.unlink()

    def test_no_room_to_start(full_disk, shadow):
        raise AssertionError

    def test_fills_the_disk(shadow_source):
        shadow_source.connect().execute("create table t as select generate_series(1, 10000000)")
    """
        + HEALTHY,
    )
    command = [*private_mount, mount, project.tmp, sys.executable, "-m", "pytest", *pg]
    result = finish(
        subprocess.Popen(command, cwd=project.path, env=project.env, stdout=-1, text=True)
    )
    result.assert_outcomes(passed=1, failed=1, errors=1)
    remedies = "*disk=True*TMPDIR*"
    result.stdout.fnmatch_lines([f"SetupError: cannot write {remedies}", "E*DiskFull*", remedies])


def as_account(name):
    entry = pwd.getpwnam(name)
    return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": ()}


@needs_root
def test_another_account_can_neither_connect_nor_plant_files(one_postgres):
    if one_postgres.runtime.kind != "local":
        pytest.skip("looks at this machine's files")
    stranger = "nobody" if server_account().name != "nobody" else "daemon"
    psql = installs.find_install(one_postgres.major, download=True).bindir / "psql"
    with start_source(one_postgres) as source:

        def connect(name):
            command = [psql, source.dsn, "-Atc", "select 1"]
            return subprocess.run(command, capture_output=True, cwd="/", **as_account(name))

        assert connect(server_account().name).stdout == b"1\n"
        assert b"Permission denied" in connect(stranger).stderr
        places = {stranger: [cache_dir(), source.data_dir.parents[2]]}
        places[server_account().name] = [cache_dir()]
        for name, directories in places.items():
            find = ["find", *directories, "-writable", "-not", "-type", "l"]
            assert not subprocess.run(find, capture_output=True, cwd="/", **as_account(name)).stdout


def require_usable_by(user):
    try:
        subprocess.run([sys.executable, "-c", "import pytest_walshadow"], check=True, **user)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this Python or this checkout is private to root")


@needs_root
def test_an_ordinary_user(project, pg, one_postgres):
    user = as_account("nobody")
    require_usable_by(user)
    project.write("test_it.py", HEALTHY)
    for directory in (project.path, project.tmp):
        os.chown(directory, user["user"], user["group"])
    bindir = installs.find_install(one_postgres.major, download=True).bindir
    del project.env["WALSHADOW_CACHE_DIR"]
    project.env.pop("XDG_CACHE_HOME", None)
    env = {"HOME": str(project.path), f"WALSHADOW_PG{one_postgres.major}_BINDIR": str(bindir)}
    project.pytest(*pg, env=env, umask=0o002, **user).assert_outcomes(passed=1)
    assert list(project.path.glob("**/pytest-walshadow/v1/template-*/data/PG_VERSION"))
    assert not project.workspaces()


@needs_root
def test_a_uid_with_no_passwd_entry_and_no_home_gets_the_remedy(project, pg, one_postgres):
    taken, cache = {one.pw_uid for one in pwd.getpwall()}, "/var/tmp/pytest-walshadow-{}".format
    uid = next(n for n in range(54321, 60000) if n not in taken and not os.path.lexists(cache(n)))
    user = {"user": uid, "group": uid, "extra_groups": ()}
    require_usable_by(user)
    project.write("test_it.py", HEALTHY)
    for directory in (project.path, project.tmp):
        os.chown(directory, uid, uid)
    for name in ("HOME", "XDG_CACHE_HOME", "WALSHADOW_CACHE_DIR", "USER", "LOGNAME"):
        project.env.pop(name, None)
    bindir = installs.find_install(one_postgres.major, download=True).bindir
    env = {f"WALSHADOW_PG{one_postgres.major}_BINDIR": str(bindir)}
    try:
        result = project.pytest(*pg, env=env, **user)
    finally:
        shutil.rmtree(cache(uid), ignore_errors=True)
    result.stdout.fnmatch_lines([f"SetupError: initdb refuses to run as uid {uid}*/etc/passwd*"])
    assert not (project.path / "~").exists()
