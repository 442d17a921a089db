import asyncio
import contextlib
import http.server
import json
import os
import shutil
import stat
import threading

import pytest

from pytest_walshadow import SettingsError, SetupError, guc
from pytest_walshadow.majors import MAJORS, release
from pytest_walshadow.runtime import cache, installs
from pytest_walshadow.shadow.pair import shadow_settings
from tests.support import eventually, finish

ONE_TEST = "def test_it(shadow_source): assert shadow_source.sql('select 1') == [(1,)]"


@pytest.fixture
def install(one_postgres):
    return installs.find_install(one_postgres.major, download=True)


@pytest.fixture
def cold_cache(reachable_dir, monkeypatch, project):
    folder = reachable_dir / "cache"
    monkeypatch.setenv("WALSHADOW_CACHE_DIR", str(folder))
    project.env["WALSHADOW_CACHE_DIR"] = str(folder)
    for major in MAJORS:
        monkeypatch.delenv(f"WALSHADOW_PG{major}_BINDIR", raising=False)
        project.env.pop(f"WALSHADOW_PG{major}_BINDIR", None)
    return folder


@pytest.fixture
def fetchable(cold_cache):
    """A major that only a download can provide."""
    if os.environ.get("WALSHADOW_NO_DOWNLOAD"):
        pytest.skip("WALSHADOW_NO_DOWNLOAD is set")
    for major in MAJORS:
        if release(major).conda and not installs.installed(major):
            return major
    pytest.skip("every major on conda-forge is installed on this machine")


def test_a_wrong_bindir_is_an_error_and_never_a_fall_back(install, monkeypatch, reachable_dir):
    other = next(major for major in MAJORS if major != install.major)
    monkeypatch.setenv(f"WALSHADOW_PG{other}_BINDIR", str(install.bindir))
    with pytest.raises(
        SetupError, match=f"BINDIR: .* is PostgreSQL {install.version}, not {other}"
    ):
        installs.find_install(other, download=True)
    monkeypatch.setenv(f"WALSHADOW_PG{other}_BINDIR", str(reachable_dir))
    with pytest.raises(SetupError, match=r"has no program named postgres; point it at"):
        installs.find_install(other, download=True)


def test_a_server_on_the_path_is_used(install, cold_cache, monkeypatch, reachable_dir):
    (reachable_dir / "postgres").symlink_to(install.bindir / "postgres")
    monkeypatch.setenv("PATH", str(reachable_dir))
    assert installs.find_install(install.major, download=False).origin == "installed"
    assert not cold_cache.exists()


def test_a_name_that_only_the_binary_knows_is_let_through(one_postgres, monkeypatch):
    catalog = guc.catalog(one_postgres.major)
    older = {name: setting for name, setting in catalog.settings.items() if name != "geqo_seed"}
    monkeypatch.setattr(catalog, "settings", older)
    assert not guc.evaluate("geqo_seed = 0.5", version=one_postgres.major).ok
    settings = shadow_settings(one_postgres)
    assert settings.merged({"geqo_seed": "0.5"})["geqo_seed"] == "0.5"
    with pytest.raises(SettingsError, match="geqo_sead"):
        settings.merged({"geqo_sead": "0.5"})


def test_an_interrupted_download_then_two_runs_at_once(project, cold_cache, fetchable):
    entry = installs.cache_entry(fetchable)
    flags = (f"--walshadow-pg={fetchable}", "--walshadow-backend=local")
    project.write("test_it.py", ONE_TEST)
    doomed = project.start_pytest(*flags)
    eventually(lambda: any(entry.parent.glob("*.partial/packages/*")), timeout=240)
    doomed.kill()
    finish(doomed)
    assert not entry.exists()

    runs = [project.start_pytest(*flags, umask=0) for _ in range(2)]
    results = [finish(run) for run in runs]
    for result in results:
        result.assert_outcomes(passed=1)
    assert sum("walshadow: fetching" in result.stdout.str() for result in results) == 1
    assert not list(entry.parent.glob("*.partial"))
    modes = [path.lstat().st_mode for path in [cold_cache, *cold_cache.rglob("*")]]
    assert not [mode for mode in modes if mode & 0o022 and not stat.S_ISLNK(mode)]

    def state(*args):
        result = project.command("install", f"--pg={fetchable}", "--format=json", *args)
        return json.loads(result.stdout.str())["servers"][0]["state"]

    assert [state(), state("--remove"), state("--list")] == ["ready", "removed", "missing"]
    listing = project.command("install", f"--pg={fetchable}", "--list").stdout.str()
    assert "is fetched from conda-forge when first needed" in listing
    assert not [path for path in entry.parent.iterdir() if path.is_dir()]


class CutShort(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "100000")
        self.end_headers()
        self.wfile.write(b"{")

    def log_message(self, *_):
        pass


def test_a_download_that_breaks_off_is_one_clear_error(project, fetchable):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), CutShort) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        env = {"WALSHADOW_CONDA_CHANNEL": f"http://127.0.0.1:{mirror.server_port}/mirror"}
        result = project.command("install", f"--pg={fetchable}", env=env)
        mirror.shutdown()
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*could not be fetched*check the network*"])
    assert "Traceback" not in result.stdout.str()
    assert not [path for path in cache.cache_dir().iterdir() if path.is_dir()]


def test_downloads_can_be_forbidden(project, cold_cache, fetchable):
    result = project.command("install", f"--pg={fetchable}", env={"WALSHADOW_NO_DOWNLOAD": "1"})
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*downloads are off*"])
    assert not cold_cache.exists()


def test_a_damaged_cache_names_its_remedy(cold_cache, fetchable):
    installs.cache_entry(fetchable).mkdir(parents=True)
    for folder in (cold_cache, cache.cache_dir()):
        folder.chmod(0o755)
    with pytest.raises(SetupError, match=f"damaged.*install --remove --pg {fetchable}"):
        installs.find_install(fetchable, download=True)


def test_a_cache_that_others_can_write_is_closed_or_refused(cold_cache):
    cold_cache.mkdir()
    cold_cache.chmod(0o777)
    cache.cache_dir()
    assert stat.S_IMODE(cold_cache.stat().st_mode) == 0o755
    if os.geteuid() != 0:
        pytest.skip("only root can give a folder to another account")
    shutil.chown(cold_cache, "nobody")
    with pytest.raises(SetupError, match="another account can plant programs"):
        cache.cache_dir()


def test_a_template_that_lost_its_empty_folders_is_rebuilt(install, project, cold_cache):
    project.env[f"WALSHADOW_PG{install.major}_BINDIR"] = str(install.bindir)
    project.write("test_it.py", ONE_TEST)
    project.pytest(f"--walshadow-pg={install.major}").assert_outcomes(passed=1)
    next(cold_cache.rglob("pg_notify")).rmdir()
    project.pytest(f"--walshadow-pg={install.major}").assert_outcomes(passed=1)


def test_a_fetch_leaves_the_current_event_loop_alone(cold_cache, fetchable, monkeypatch):
    from pytest_walshadow.runtime import conda

    monkeypatch.setenv("WALSHADOW_CONDA_CHANNEL", (cold_cache / "no-channel").as_uri())
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        asyncio.set_event_loop(loop)
        try:
            with pytest.raises(SetupError, match="could not be fetched"):
                conda.fetch(fetchable)
            assert asyncio.get_event_loop() is loop
        finally:
            asyncio.set_event_loop(None)


def test_an_entry_is_built_whatever_the_umask(cold_cache):
    def build(tree):
        tree.mkdir()
        modes.extend(stat.S_IMODE(folder.stat().st_mode) for folder in (tree.parent, tree))

    modes = []
    usual = os.umask(0o777)
    try:
        cache.publish(cache.cache_dir() / "entry", build)
    finally:
        afterwards = os.umask(usual)
    assert (modes, afterwards) == ([0o700, 0o700], 0o777)


def test_the_downloads_of_a_fetch_that_died_at_its_very_end_are_removed(install, cold_cache):
    installs.add_to_cache(
        install.major, lambda tree: tree.mkdir(), source="here", bindir=str(install.bindir)
    )
    leftover = installs.cache_entry(install.major).with_suffix(".partial")
    (leftover / "packages").mkdir(parents=True)
    assert installs.cached(install.major).version == install.version
    assert not leftover.exists()
