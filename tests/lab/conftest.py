import pytest

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.lab.disks import Volume


@pytest.fixture
def throttler(_walshadow_real_disk):
    """Skips, with the reason, where no cgroup can be made."""
    return _walshadow_real_disk


@pytest.fixture
def major(one_postgres):
    """One major whose servers are processes of this machine."""
    if one_postgres.runtime.kind != "local":
        pytest.skip("the lab needs local servers")
    return one_postgres.major


@pytest.fixture
def disk_postgres(_walshadow_run, major, disk_project):
    return _walshadow_run.disk_pool.get(major)


@pytest.fixture
def disk_project(project):
    """A project whose scratch directory is on a real disk."""
    try:
        Volume.under(project.tmp)
    except UnavailableError as error:
        pytest.skip(str(error))
    return project
