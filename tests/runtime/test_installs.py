import json
import os
import shutil
import stat

import pytest

from pytest_walshadow import SettingsError, SetupError, guc
from pytest_walshadow.majors import MAJORS, release
from pytest_walshadow.runtime import cache, installs
from pytest_walshadow.shadow.pair import shadow_settings
from tests.support import eventually, finish

ONE_TEST = "def test_it(shadow_source): assert shadow_source.sql('select 1') == [(1,)]"
VECTOR_TEST = """
    def test_it(shadow_source):
        shadow_source.sql("create extension vector")
        assert shadow_source.sql("select '[3,4]'::vector <-> '[0,0]'") == [(5,)]
"""


@pytest.fixture
def install(one_postgres):
    return installs.find_install(one_postgres.major, download=True)


@pytest.fixture
def cold_cache(reachable_dir, monkeypatch, project):
    directory = reachable_dir / "cache"
    monkeypatch.setenv("WALSHADOW_CACHE_DIR", str(directory))
    project.env["WALSHADOW_CACHE_DIR"] = str(directory)
    for major in MAJORS:
        monkeypatch.delenv(f"WALSHADOW_PG{major}_BINDIR", raising=False)
        project.env.pop(f"WALSHADOW_PG{major}_BINDIR", None)
    return directory


@pytest.fixture
def fetchable(cold_cache):
    """A major that only a download can provide."""
    if os.environ.get("WALSHADOW_NO_DOWNLOAD"):
        pytest.skip("WALSHADOW_NO_DOWNLOAD is set")
    for major in MAJORS:
        if release(major).conda and not installs.installed(major):
            return major
    pytest.skip("every major on conda-forge is installed on this machine")


def cache_files(install, files):
    """An entry that holds these files, and runs the programs of `install`."""

    def build(tree):
        tree.mkdir()
        for name, text in files.items():
            (tree / name).write_text(text)
        return {"source": "here", "bindir": str(install.bindir)}

    installs.add_to_cache(installs.cache_entry(install.major), build)
    return installs.cache_entry(install.major)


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
    eventually(lambda: any(entry.parent.glob("*.partial/*/packages/*")), timeout=240)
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

    project.write("test_it.py", VECTOR_TEST)
    project.pytest(*flags).assert_outcomes(failed=1)
    project.pytest(*flags, "-owalshadow_with=pgvector").assert_outcomes(passed=1)
    added = project.command("install", f"--pg={fetchable}", "--with", "pgvector")
    added.stdout.fnmatch_lines([f"REL_{fetchable}: * with pgvector (cached from conda-forge, *"])

    next(entry.rglob("vector--*.sql")).unlink()
    project.pytest(*flags).stdout.fnmatch_lines(["*is damaged: *vector--*.sql is missing; run *"])

    def state(*args):
        result = project.command("install", f"--pg={fetchable}", "--format=json", *args)
        return json.loads(result.stdout.str())["servers"][0]["state"]

    assert [state("--remove"), state("--list")] == ["removed", "missing"]
    listing = project.command("install", f"--pg={fetchable}", "--list").stdout.str()
    assert "is fetched when first needed" in listing
    assert not [path for path in entry.parent.iterdir() if path.is_dir()]


def test_downloads_can_be_forbidden(project, cold_cache, fetchable):
    result = project.command("install", f"--pg={fetchable}", env={"WALSHADOW_NO_DOWNLOAD": "1"})
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*downloads are off*"])
    assert not cold_cache.exists()


def flip_a_byte(entry):
    (entry / "module.so").write_text("cOde")


def replace_by_a_file(entry):
    shutil.rmtree(entry)
    entry.touch()


def manifest(text):
    return lambda entry: (entry / "walshadow-install.json").write_text(text)


DAMAGE = {
    "truncated": lambda entry: (entry / "module.so").write_text(""),
    "removed": lambda entry: (entry / "module.so").unlink(),
    "changed": flip_a_byte,
    "no-directory": replace_by_a_file,
    "no-manifest": lambda entry: (entry / "walshadow-install.json").unlink(),
    "cut-manifest": manifest('{"bindir": '),
    "other-json": manifest("[1]"),
    "wrong-types": manifest('{"bindir": 1, "source": 2, "files": {"module.so": 3}}'),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_server_is_named_with_a_remedy_that_works(install, cold_cache, damage):
    entry = cache_files(install, {"module.so": "code"})
    os.utime(entry / "module.so", (0, 0))  # as when a CI cache is restored
    assert installs.cached(install.major).version == install.version
    damage(entry)
    with pytest.raises(SetupError, match=f"{entry} is damaged.*--remove --pg {install.major}"):
        installs.cached(install.major)
    assert installs.remove_cached(install.major)
    assert installs.cached(install.major) is None


def test_an_unknown_extension_is_refused(project):
    result = project.command("install", "--with", "pgvector,hstore")
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*cannot fetch the extension 'hstore'; choose from pgvector*"])


def test_a_cache_that_others_can_write_is_closed_or_refused(cold_cache):
    cold_cache.mkdir()
    cold_cache.chmod(0o777)
    cache.cache_dir()
    assert stat.S_IMODE(cold_cache.stat().st_mode) == 0o755
    if os.geteuid() != 0:
        pytest.skip("only root can give a directory to another account")
    shutil.chown(cold_cache, "nobody")
    with pytest.raises(SetupError, match="another account can plant programs"):
        cache.cache_dir()


def test_a_template_that_lost_its_empty_directories_is_rebuilt(install, project, cold_cache):
    project.env[f"WALSHADOW_PG{install.major}_BINDIR"] = str(install.bindir)
    project.write("test_it.py", ONE_TEST)
    project.pytest(f"--walshadow-pg={install.major}").assert_outcomes(passed=1)
    next(cold_cache.rglob("pg_notify")).rmdir()
    project.pytest(f"--walshadow-pg={install.major}").assert_outcomes(passed=1)


def test_an_entry_is_built_whatever_the_umask(cold_cache):
    def build(tree):
        tree.mkdir()
        modes.extend(stat.S_IMODE(directory.stat().st_mode) for directory in (tree.parent, tree))

    modes = []
    usual = os.umask(0o777)
    try:
        cache.publish(cache.cache_dir() / "entry", build)
    finally:
        afterwards = os.umask(usual)
    assert (modes, afterwards) == ([0o700, 0o700], 0o777)


def test_the_downloads_of_a_fetch_that_died_at_its_very_end_are_removed(install, cold_cache):
    cache_files(install, {})
    leftover = installs.cache_entry(install.major).with_suffix(".partial")
    (leftover / "packages").mkdir(parents=True)
    assert installs.cached(install.major).version == install.version
    assert not leftover.exists()
