"""The built product, used from outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from pytest_walshadow.majors import MAJORS
from tests.support import REPO, RUN_TIMEOUT, finish, sampled

EXAMPLE = """
    import pytest_walshadow

    def test_replays(shadow):
        assert "site-packages" in pytest_walshadow.__file__
        shadow.source.sql("create table t as select 1 as n")
        shadow.catch_up()
        assert shadow.sql("select n from t") == [(1,)]
"""


def run(*command, **keywords):
    subprocess.run(command, check=True, timeout=RUN_TIMEOUT, **keywords)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the sdist, as an installer would."""
    directory = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, REPO)
    return next(directory.glob("*.whl"))


def test_the_wheel_holds_the_suite_and_the_versions_under_one_name(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {
        "pytest_walshadow"
    }
    wanted = {"py.typed", *(f"versions/REL_{major}/catalog.json" for major in MAJORS)}
    for pattern in ("conformance/*.py", "conformance/cases/*.json", "versions/**/*.json"):
        found = {str(path.relative_to(REPO)) for path in REPO.glob(pattern)}
        assert found
        wanted |= found
    assert {f"pytest_walshadow/{name}" for name in wanted} <= names


def git_url(directory):
    """A repository of the files as they are now, committed or not."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    litter = shutil.ignore_patterns(".git", ".venv*", ".*_cache", "__pycache__", "target")
    shutil.copytree(REPO, directory, symlinks=True, ignore=litter)
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for step in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Snapshot")):
        run("git", *step, cwd=directory)
    return f"git+{directory.as_uri()}"


@pytest.mark.parametrize("origin", sampled(["wheel", "git"]))
def test_the_main_job_runs_from_an_install(origin, wheel, project, one_postgres, tmp_path):
    venv = project.path / ".venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    [site_packages] = venv.glob("lib/*/site-packages")
    # Dependencies are borrowed from this environment, whose own .pth files are then not read.
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = venv / "bin/python"
    package = wheel if origin == "wheel" else git_url(tmp_path / "repository")
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--ignore-installed", package]
    run(python, "-m", "pip", *install)

    project.write("check_it.py", EXAMPLE)
    project.write("pytest.ini", "[pytest]\npython_files = check_*.py")
    flags = ["-p", "walshadow", "--walshadow-conformance", f"--walshadow-pg={one_postgres.major}"]
    # The whole suite runs from the checkout. This part of it reads each kind of shipped file.
    flags += ["-k", "test_replays or test_standby or (test_cases and include)"]
    command = [python, "-m", "pytest", *flags, "-v", "-W", "error"]
    result = finish(
        subprocess.Popen(command, cwd=project.path, env=project.env, stdout=-1, text=True)
    )
    assert result.ret == 0
    result.stdout.fnmatch_lines(["check_it.py::test_replays* PASSED*"])
    result.stdout.fnmatch_lines(["conformance/test_*.py::* PASSED*"])
