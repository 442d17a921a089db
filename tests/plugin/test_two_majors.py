"""`node_factory(version=)` puts another major beside the test's own."""

import pytest

from pytest_walshadow import SetupError
from pytest_walshadow.majors import MAJORS


def test_rows_reach_another_major(node_factory, shadow_version):
    other = MAJORS[MAJORS.index(shadow_version) - 1]
    with node_factory({"wal_level": "logical"}, version=other) as old, node_factory() as new:
        assert int(old.show("server_version_num")) // 10000 == other
        for node in (old, new):
            node.sql("create table t (n int primary key)")
        subscription = new.subscribe(old)
        old.sql("insert into t values (1)")
        subscription.catch_up()
        assert new.sql("table t") == [(1,)]


@pytest.mark.parametrize("version", [15, "17", 17.0, [17]])
def test_a_wrong_version_is_refused(node_factory, version):
    with pytest.raises(SetupError, match="16"), node_factory(version=version):
        pass
