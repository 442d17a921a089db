import zlib

import pytest

from pytest_walshadow.harness import options
from pytest_walshadow.majors import DEFAULT_MAJORS
from tests.support import IS_THOROUGH


@pytest.fixture
def one_major_in_turn(request, shadow_version):
    """Scenarios take turns among the majors, and each back end gives them another."""
    chosen = request.config.stash[options.KEY]
    majors = chosen.majors or DEFAULT_MAJORS
    turn = zlib.crc32(request.node.originalname.encode()) + (chosen.backend == "container")
    if not IS_THOROUGH and shadow_version != majors[turn % len(majors)]:
        pytest.skip("on one major only without WALSHADOW_THOROUGH=1")
