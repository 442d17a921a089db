"""The tests that know no back end, on this one."""

import pytest

from pytest_walshadow.majors import MAJORS, label
from tests.containers.support import FLAGS, MAJOR
from tests.support import REPO

# Thousands more questions of the same kinds would only take longer.
QUICK_PART = "not (test_subject or test_cases) or materialize or include"

pytestmark = pytest.mark.usefixtures("engine")


@pytest.mark.parametrize("major", MAJORS, ids=label)
def test_fixtures_and_life_cycle(project, major):
    flags = (f"--walshadow-pg={major}", "--walshadow-backend=container", "-pno:cacheprovider")
    if major != MAJOR:  # the slow properties cover every major locally, and one here
        flags += ("-k", "not test_life_cycle_properties")
    result = project.pytest(REPO / "tests" / "nodes", *flags, "-Werror")
    assert result.ret == 0
    result.stdout.re_match_lines([rf"{label(major)} +{major}\S+ container +[1-9][0-9]+ +0 +0 "])


def test_conformance_suite(project):
    result = project.pytest(*FLAGS, "--walshadow-conformance", "-k", QUICK_PART)
    assert result.ret == 0
    result.stdout.re_match_lines([r"REL_\S+ +\S+ container +[1-9][0-9]+ +0 +0 "])
