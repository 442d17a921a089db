import pytest

any_major = pytest.mark.usefixtures("one_major_in_turn")
LOGICAL = {"wal_level": "logical"}


def write(node, *numbers):
    node.sql("create table if not exists t (n int primary key)")
    for n in numbers:
        node.sql("insert into t values (%s)", [n])


def rows(node):
    return [n for (n,) in node.sql("select n from t order by n")]


def replayed(standby):
    standby.catch_up()
    return rows(standby)
