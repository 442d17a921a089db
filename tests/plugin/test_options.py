import pytest

from pytest_walshadow import SetupError
from pytest_walshadow.majors import MAJORS, parse_majors

VERSION_TEST = "def test_it(shadow_version): assert isinstance(shadow_version, int)"


@pytest.mark.parametrize(
    ("text", "majors"),
    [
        ("18", (18,)),
        ("18, 16", (16, 18)),
        ("16-19", (16, 17, 18, 19)),
        ("REL_17", (17,)),
        ("rel_17_stable,REL_18-19", (17, 18, 19)),
        ("all", MAJORS),
    ],
)
def test_spellings_of_majors(text, majors):
    assert parse_majors(text) == majors


@pytest.mark.parametrize("text", ["", "15", "18.6", "19-16", "16-99", "16,", "latest", "١٨"])
def test_bad_majors(text):
    with pytest.raises(SetupError, match=r"choose from|write it like"):
        parse_majors(text)


def test_the_flag_beats_the_ini_key(project):
    project.write("test_it.py", VERSION_TEST)
    project.write("pytest.ini", "[pytest]\nwalshadow_pg = 16-17")
    collected = project.pytest("--collect-only", "-q").outlines
    assert collected[:3] == ["test_it.py::test_it[REL_16]", "test_it.py::test_it[REL_17]", ""]
    collected = project.pytest("--collect-only", "-q", "--walshadow-pg=REL_19").outlines
    assert collected[:2] == ["test_it.py::test_it[REL_19]", ""]


@pytest.mark.parametrize("flag", ["pg=15", "backend=docker", "timeout=soon", "with=junk"])
def test_a_bad_option_is_a_usage_error(project, flag):
    result = project.pytest(f"--walshadow-{flag}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    name, value = flag.split("=")
    result.stdout.fnmatch_lines([f"ERROR: --walshadow-{name} *{value}*"])


def test_an_unused_plugin_imports_nothing_heavy_and_starts_nothing(project):
    project.write(
        "test_it.py",
        """
        import sys

        def test_it():
            heavy = {"psycopg", "hypothesis", "testcontainers", "docker", "rattler", "rich",
                     "pytest_walshadow.guc", "pytest_walshadow.runtime", "pytest_walshadow.lab"}
            assert not heavy & set(sys.modules)
            import psutil
            assert not psutil.Process().children()
        """,
    )
    result = project.pytest("-W", "error", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    result.assert_outcomes(passed=1)
    assert "walshadow REL" not in result.stdout.str()
    assert not list(project.tmp.iterdir())


def test_settings_come_from_the_config_then_the_markers(project, pg, major):
    project.write("conf/ch-config.toml", '[shadow]\nwork_mem = "5MB"\ntemp_buffers = "9MB"')
    project.write("conf/ch-config.d/10.toml", '[shadow]\nwork_mem = "6MB"')
    project.write("pytest.ini", "[pytest]\nwalshadow_config = conf/ch-config.toml")
    project.write("sub/own.toml", '[shadow]\nwork_mem = "7MB"')
    project.write(
        "sub/test_it.py",
        f"""
        import pytest
        pytestmark = pytest.mark.shadow({{"app": {{"a": "module", "b": "module"}}}})

        @pytest.mark.shadow({{"app": {{"b": "test"}}}}, source={{"work_mem": "3MB", "jit": False}})
        def test_layers(shadow):
            shown = [shadow.show(n) for n in ("work_mem", "temp_buffers", "app.a", "app.b")]
            assert shown == ["6MB", "9MB", "module", "test"]
            assert (shadow.source.show("work_mem"), shadow.source.show("jit")) == ("3MB", "off")

        @pytest.mark.shadow({{"Shared_Buffers": 4096}}, config="own.toml", policy="postgres")
        def test_own_config(shadow):
            assert (shadow.show("work_mem"), shadow.show("shared_buffers")) == ("7MB", "32MB")

        @pytest.mark.shadow(versions=[{MAJORS[0] if major != MAJORS[0] else MAJORS[1]}])
        def test_elsewhere(shadow):
            raise AssertionError
        """,
    )
    result = project.pytest(*pg, "--strict-markers")
    result.assert_outcomes(passed=2, skipped=1)
    result.stdout.fnmatch_lines(["SKIPPED*the shadow marker asks for PostgreSQL 1? only"])


def test_bad_markers_fail_their_own_test_without_a_traceback(project, pg):
    project.write(
        "test_it.py",
        """
        import pytest

        @pytest.mark.parametrize("_", [
            pytest.param(1, marks=pytest.mark.shadow({"shared_buffers": "4gb"})),
            pytest.param(2, marks=pytest.mark.shadow(work_mem="8MB")),
            pytest.param(3, marks=pytest.mark.shadow("work_mem = 8MB")),
            pytest.param(4, marks=pytest.mark.shadow(versions=[12])),
            pytest.param(5, marks=pytest.mark.shadow(config="absent.toml")),
            pytest.param(6, marks=pytest.mark.shadow(source={"work_mem": "junk"})),
            pytest.param(7, marks=pytest.mark.shadow(source={"work_mem": [1]})),
            pytest.param(8, marks=pytest.mark.shadow(source={1: 2})),
            pytest.param(9, marks=pytest.mark.shadow(config="x" * 5000)),
            10,
        ])
        def test_it(shadow, _):
            assert shadow.pid
        """,
    )
    result = project.pytest(*pg)
    result.assert_outcomes(passed=1, errors=9)
    result.stdout.fnmatch_lines(
        [
            "*shared_buffers*4gb*",
            "*has no argument 'work_mem'*",
            "*settings must be a mapping*",
            "*PostgreSQL 12 is not supported*",
            "*absent.toml*",
            "*the source*did not start",
            '*invalid value for parameter "work_mem": "junk"',
        ]
    )
    assert "pytest_walshadow/" not in result.stdout.str()


def test_the_factory_works_under_given(project, pg):
    project.write(
        "test_it.py",
        """
        from hypothesis import given, settings, strategies as st

        class TestInAClass:
            @settings(max_examples=2, deadline=None)
            @given(size=st.integers(1, 9))
            def test_it(self, shadow_factory, size):
                with shadow_factory({"work_mem": f"{size}MB"}) as shadow:
                    assert shadow.show("work_mem") == f"{size}MB"
        """,
    )
    project.pytest(*pg, "-W", "error").assert_outcomes(passed=1)


def test_junit_properties_can_be_left_out(project, pg):
    project.write("test_it.py", VERSION_TEST)
    result = project.pytest(*pg, "--junit-xml=out.xml", "--walshadow-no-junit-properties")
    assert "<properties" not in (project.path / "out.xml").read_text()
    result.stdout.fnmatch_lines(["REL_* local *1 *0 *0 *0"])
