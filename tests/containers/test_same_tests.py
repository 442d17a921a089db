"""The tests that know no back end, on this one."""

import pytest

from pytest_walshadow.majors import MAJORS, label
from tests.containers.support import FLAGS
from tests.support import REPO

pytestmark = pytest.mark.usefixtures("engine")


@pytest.mark.parametrize("major", MAJORS, ids=label)
def test_fixtures_and_life_cycle(project, major):
    flags = (f"--walshadow-pg={major}", "--walshadow-backend=container", "-pno:cacheprovider")
    result = project.pytest(REPO / "tests" / "nodes", *flags, "-Werror")
    assert result.ret == 0
    result.stdout.re_match_lines([rf"{label(major)} +{major}\S+ container +[1-9][0-9]+ +0 +0 "])


def test_conformance_suite(project):
    result = project.pytest(*FLAGS, "--walshadow-conformance")
    assert result.ret == 0
    result.stdout.re_match_lines([r"REL_\S+ +\S+ container +[1-9][0-9]+ +0 +0 "])
