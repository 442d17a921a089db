"""The tests that know no back end, on this one."""

import pytest

from pytest_walshadow.majors import MAJORS, label
from tests.containers.support import MAJOR
from tests.support import IS_THOROUGH, REPO, SAMPLE

# A back end is the same for every major. So, short of a thorough run, one major gets a third of
# the files, and the others one test of each step in a shadow's life.
EACH_STEP = (
    "streams_from or says_which or alter_system_lasts or adopted_shadow or mid_replay or is_retried"
    " or requested_pause or segment_directory or from_a_crash or (promoted and call)"
)
# Thousands more questions of the same kinds would only take longer.
QUICK_PART = "test_standby or test_oracle or test_materializer or test_defaults or include"

pytestmark = pytest.mark.usefixtures("engine")


@pytest.mark.parametrize("major", MAJORS, ids=label)
def test_fixtures_and_life_cycle(project, major):
    flags = (f"--walshadow-pg={major}", "--walshadow-backend=container", "-pno:cacheprovider")
    files = sorted(REPO.glob("tests/nodes/test_*.py"))
    if not IS_THOROUGH and major == MAJOR:
        files = files[SAMPLE::3]
        flags += ("-k", "not test_life_cycle_properties")
    elif not IS_THOROUGH:
        flags += ("-k", EACH_STEP)
    result = project.pytest(*files, *flags, "-Werror")
    assert result.ret == 0
    result.stdout.re_match_lines([rf"{label(major)} +{major}\S+ container +[1-9][0-9]+ +0 +0 "])


def test_conformance_suite(project):
    """Debian's build of the newest major differs most from the one that the other tests use."""
    flags = (f"--walshadow-pg={MAJORS[-1]}", "--walshadow-backend=container")
    part = () if IS_THOROUGH else ("-k", QUICK_PART)
    result = project.pytest(*flags, "--walshadow-conformance", *part)
    assert result.ret == 0
    result.stdout.re_match_lines([r"REL_\S+ +\S+ container +[1-9][0-9]+ +0 +0 "])
