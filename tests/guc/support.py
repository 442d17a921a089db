import pytest

from pytest_walshadow import guc
from tests.support import IS_THOROUGH

thorough = pytest.mark.skipif(not IS_THOROUGH, reason="slow; set WALSHADOW_THOROUGH=1")


def checked(text, version=18, files=None):
    """The result that `walshadow-conf check` works from."""
    return guc.evaluate_config(guc.Config.from_memory(text, files), guc.catalog(version))


def codes(result):
    return [problem.code for problem in result.problems]
