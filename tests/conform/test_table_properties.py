"""The four properties of test_shadow_table.py, aimed at materializers other than ours."""

import shutil

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.conformance import test_shadow_table as shipped
from pytest_walshadow.conformance.expectations import Expectations
from pytest_walshadow.subjects import open_subject
from tests.conform.narrow import Narrow
from tests.support import REPO, sampled

UNSHRUNK = """
    from hypothesis import Phase, settings

    settings.register_profile("unshrunk", settings(), phases=[Phase.explicit, Phase.generate])
    settings.load_profile("unshrunk")
"""
BREAKS_DOWN = """
    import os, sys

    class Tool:
        def materialize(self, shadow, layout, *, version):
            if os.path.exists("mark"):
                sys.exit("my back end has gone")
            open("mark", "w").close()
            return ""
"""
ONCE = "each_setting_is_written_exactly_once"
PROPERTIES = ["setting_names", "quoted_values", "unit_spellings", ONCE]
MISTAKES = {
    "units in any case": ("unit_spellings", "it accepts"),
    "no range": ("unit_spellings", "it accepts .* outside the valid range"),
    "no fractions": ("unit_spellings", "which is valid"),
    "no hexadecimal": ("unit_spellings", "which is valid"),
    "no blank before a unit": ("unit_spellings", "which is valid"),
    "cuts fractions": ("unit_spellings", "PostgreSQL reads|it accepts|it refuses"),
    "no octal": ("unit_spellings", "PostgreSQL reads|it accepts|it refuses"),
    "rounds hours only once": ("unit_spellings", "PostgreSQL reads|it accepts|it refuses"),
    "backslashes raw": ("quoted_values", "PostgreSQL (cannot read|reads)"),
    "a default beside its override": ("unit_spellings", r"as \['64MB', "),
    "the bridge's workers twice": (ONCE, "max_worker_processes"),
}


@pytest.fixture
def run(oracle, pytestconfig):
    """The shipped property, seeded and not shrunk."""

    def run(name, tool, examples=100):
        drawn = {"data": st.data()}
        if name == ONCE:
            drawn = {"table": strategies.shadow_tables(), "layout": strategies.layouts()}
        test = given(**drawn)(getattr(shipped, f"test_{name}").hypothesis.inner_test)
        quick = settings(shipped.asks_a_server, max_examples=examples, phases=[Phase.generate])
        with open_subject(tool) as subject:
            number = pytestconfig.getoption("hypothesis_seed") or 0
            seed(number)(quick(test))(Expectations(subject, oracle))

    return run


@pytest.mark.parametrize("mistake", sampled(MISTAKES))
def test_a_narrow_materializers_mistake_is_caught(run, mistake):
    name, words = MISTAKES[mistake]
    with pytest.raises(AssertionError, match=words):
        run(name, Narrow(mistake))


@pytest.mark.parametrize("passes_through", [True, False])
@pytest.mark.parametrize("name", PROPERTIES)
def test_a_sound_one_passes(run, name, passes_through):
    run(name, Narrow(passes_through=passes_through), examples=3)


def test_claims_are_learnt_without_rules(run):
    with pytest.raises(AssertionError, match="which is valid"):
        run("unit_spellings", Narrow("no fractions", passes_through=False))


@pytest.mark.parametrize("mistake", ["answers nothing", "gives up"])
@pytest.mark.parametrize("name", PROPERTIES)
def test_unsupported_is_no_pass(run, name, mistake):
    with pytest.raises(AssertionError, match=r"nothing is judged|stopped answering"):
        run(name, Narrow(mistake))


def test_a_breakdown_ends_the_run_with_its_cause(project, oracle):
    project.write("tool.py", BREAKS_DOWN)
    result = project.pytest("--walshadow-subject=tool:Tool", f"--walshadow-pg={oracle.version}")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*my back end has gone*", "*the subject Tool has broken down !*"])


def test_a_copy_judges_a_users_tool(project, oracle):
    shutil.copy(REPO / "conformance/test_shadow_table.py", project.path / "test_mine.py")
    shutil.copy(REPO / "tests/conform/narrow.py", project.path)
    project.write("tool.py", "from narrow import Narrow\ntool = Narrow('no fractions')")
    project.write("conftest.py", UNSHRUNK)
    options = "-o", "walshadow_subject=tool:tool", f"--walshadow-pg={oracle.version}"
    result = project.pytest(*options, "-k", "unit_spellings", "--hypothesis-seed=0")
    result.assert_outcomes(failed=1)
    result.stdout.re_match_lines([r".*it refuses \{'\w+': '.*\..*'\}, which is valid: not a size"])
