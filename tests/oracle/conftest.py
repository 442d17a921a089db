from contextlib import closing

import pytest

from pytest_walshadow.servers.oracle import Oracle


@pytest.fixture(scope="package")
def oracle(one_postgres):
    with closing(Oracle(one_postgres)) as oracle:
        yield oracle


@pytest.fixture(params=[False, True], ids=["quick", "start"])
def start(request):
    return request.param
