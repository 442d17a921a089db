import os

import pytest

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.majors import MAJORS, release
from pytest_walshadow.runtime.cache import cache_dir
from tests.support import IS_THOROUGH, SAMPLE, Project, open_directory


def pytest_report_header():
    return "slow cases: all" if IS_THOROUGH else f"slow cases: WALSHADOW_SAMPLE={SAMPLE}"


@pytest.fixture(scope="session", autouse=True)
def _one_cache():
    """Inner runs that move HOME must still find the servers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WALSHADOW_CACHE_DIR", str(cache_dir().parent))
        yield


@pytest.fixture(scope="session")
def postgres(_walshadow_postgres):
    """Each major's server in turn."""
    return _walshadow_postgres


@pytest.fixture(scope="session")
def one_postgres(_walshadow_run, pytestconfig):
    """One server, for tests whose subject does not differ by major."""
    from pytest_walshadow.harness import options

    fetchable = [major for major in MAJORS if release(major).conda]
    asked = pytestconfig.stash[options.KEY].majors or MAJORS
    try:
        return _walshadow_run.pool.get(max(set(asked) & set(fetchable) or asked))
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def reachable_dir():
    """Like tmp_path, but the server's account can enter it when the tests run as root."""
    with open_directory() as directory:
        yield directory


@pytest.fixture
def project(reachable_dir):
    """An empty downstream project, whose runs keep their scratch directories in `project.tmp`."""
    return Project(reachable_dir, dict(os.environ))
