"""A project's own PGXS extension, which no other project may see."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_walshadow import SetupError
from pytest_walshadow.runtime import fetch, installs
from tests.nodes.support import any_major

FILES = {
    "Makefile": "MODULES = one\nEXTENSION = one\nDATA = one--1.sql\nHEADERS_one = one.h\n"
    "REGRESS = one\nPG_CONFIG = pg_config\nPGXS := $(shell $(PG_CONFIG) --pgxs)\ninclude $(PGXS)",
    "one.h": "#define ONE (PG_VERSION_NUM / 10000)\n",
    "one.c": '#include "postgres.h"\n#include "fmgr.h"\n#include "one.h"\nPG_MODULE_MAGIC;\n'
    "PG_FUNCTION_INFO_V1(one);\nDatum one(PG_FUNCTION_ARGS) { PG_RETURN_INT32(ONE); }\n",
    "one.control": "default_version = '1'\nmodule_pathname = '$libdir/one'\n",
    "one--1.sql": "create function one() returns int as 'MODULE_PATHNAME' language c;\n",
    "sql/one.sql": "create extension one;\n",
    "expected/one.out": "create extension one;\n",
}
TEST = """
    import pytest

    @pytest.mark.shadow(preload=["one"])
    def test_it(shadow):
        shadow.source.sql("create extension one; create extension hstore")
        shadow.run("pg_ctl", "restart")
        for node in (shadow, shadow.source.standby()):
            node.catch_up()
            assert node.sql("select one()") == [(node.version,)]
"""


@pytest.fixture
def source(project, one_postgres):
    if one_postgres.runtime.kind != "local":
        pytest.skip("extensions are built for local servers only")
    if not (shutil.which("make") and shutil.which("cc")):
        pytest.skip("needs make and a C compiler")
    for name, text in FILES.items():
        project.write(f"My Ext/{name}", text)
    project.write("test_it.py", TEST)
    return project.path / "My Ext"


@pytest.fixture
def shared_files_stay(postgres):
    if postgres.runtime.kind != "local":
        pytest.skip("extensions are built for local servers only")
    pg_config = postgres.runtime.install.bindir / "pg_config"
    places = fetch.run(pg_config, "--pkglibdir", "--sharedir", "--includedir-server").splitlines()
    yield
    assert fetch.run("find", *places, "-name", "one", "-o", "-name", "one[.-]*") == ""


@any_major
@pytest.mark.usefixtures("shared_files_stay")
def test_it_runs_on_a_source_and_its_shadow(project, source, shadow_version):
    project.write("pytest.ini", "[pytest]\nwalshadow_with = My Ext")
    project.write("My Ext/one.o", "left by a build for another major")
    (source / "itself").symlink_to(".")
    before = sorted(os.listdir(source))
    result = project.pytest(f"--walshadow-pg={shadow_version}")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["walshadow REL_*with My Ext*"])
    assert sorted(os.listdir(source)) == before
    assert not project.workspaces()


@pytest.mark.usefixtures("shared_files_stay")
def test_make_install_and_installcheck_are_private_under_run(project, source, shadow_version):
    script = "cd 'My Ext' && make -s install && make -s installcheck"
    result = project.command("run", f"--pg={shadow_version}", "--", "sh", "-c", script)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*All 1 tests passed*"])


def test_it_hides_a_shared_extension_of_its_name_and_changes_none(project, source, one_postgres):
    share = fetch.run(one_postgres.runtime.install.bindir / "pg_config", "--sharedir").strip()
    shared = Path(share, "extension/hstore.control")
    before = shared.read_bytes()
    project.write("own/hstore.control", "default_version = '99'")
    rules = "EXTENSION = hstore\nPGXS := $(shell $(PG_CONFIG) --pgxs)\ninclude $(PGXS)"
    project.write("own/Makefile", rules)
    query = "select 'is ' || default_version from pg_available_extensions where name = 'hstore'"
    result = project.command(
        "run", f"--pg={one_postgres.major}", "--with=own", "psql", "-Atc", query
    )
    result.stdout.fnmatch_lines(["is 99"])
    assert shared.read_bytes() == before


def test_a_failed_build_shows_the_compilers_words(project, source, one_postgres):
    project.write("My Ext/one.h", "#error not today")
    result = project.pytest(f"--walshadow-pg={one_postgres.major}", "--walshadow-with=My Ext")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*My Ext does not build for PostgreSQL*", "*error*not today*"])
    assert not project.workspaces()


def test_containers_skip_with_the_reason(project, source):
    options = ["--walshadow-backend=container", "--walshadow-pg=18", "--walshadow-with=My Ext"]
    result = project.pytest(*options)
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["SKIPPED*built for local servers only*"])


def test_pgxs_refuses_to_install_into_the_cache(tmp_path, source):
    makefile = tmp_path / "pgxs/src/Makefile.global"
    makefile.parent.mkdir(parents=True)
    makefile.write_text(f"bindir = {tmp_path}\nall install installcheck uninstall: ; @true\n")
    fetch.refuse_installs(tmp_path)

    def complaint(*args):
        done = subprocess.run(["make", "-sf", makefile, *args], capture_output=True, text=True)
        return done.returncode and done.stderr

    assert "--walshadow-with=DIR" in complaint("all", "install")
    assert complaint("uninstall")
    assert not complaint("all", "installcheck")
    assert not complaint("install", "DESTDIR=staged")
    (tmp_path / fetch.PRIVATE_MARK).touch()
    assert not complaint("install")


def test_names_and_directories_mix(project, source):
    found = installs.parse_extensions("PGvector, My Ext\npgvector", project.path)
    assert found == ("pgvector", str(source))
    with pytest.raises(SetupError, match="sql has no Makefile"):
        installs.parse_extensions("sql", source)
    result = project.command("install", "--with", "My Ext")
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*My Ext cannot go into the cache*"])
