"""However many tests a server has had, it and the plugin take no more room."""

import psutil
import pytest

from tests.support import IS_THOROUGH

TESTS = 5000
ROOM = """
    select (select sum(size) from pg_ls_waldir())::bigint,
           (select sum(pg_database_size(oid)) from pg_database)::bigint,
           (select sum(pg_total_relation_size(oid)) from pg_class where relisshared and relkind = 'r')
"""
MB = 2**20


def room(db):
    """The plugin's descriptors and memory, then each node's memory, WAL, databases and catalogs."""
    plugin = psutil.Process()
    found = {"descriptors": plugin.num_fds(), "plugin memory": plugin.memory_full_info().uss}
    for node in (db.node, db.standby.node):
        processes = psutil.Process(node.pid).children()
        found[f"{node.name} memory"] = sum(each.memory_full_info().uss for each in processes)
        [sizes] = node.sql(ROOM)
        for name, size in zip(("WAL", "databases", "catalogs"), sizes, strict=True):
            found[f"{node.name} {name}"] = int(size)
    return found


@pytest.mark.skipif(not IS_THOROUGH, reason="takes minutes; set WALSHADOW_THOROUGH=1")
def test_wal_and_memory_stay_bounded(database_factory, shop, _walshadow_postgres):
    if _walshadow_postgres.runtime.kind != "local":
        pytest.skip("it measures processes of this machine")
    readings, nodes = [], set()
    for number in range(1, TESTS + 1):
        with database_factory(backup=shop) as db:
            nodes.add(db.node)
            db.connect().execute("insert into orders default values")
            # About 100 kB of WAL, so that the session writes more than a node keeps.
            db.sql("select pg_logical_emit_message(true, 'filler', repeat('x', 100000))")
            if number % 50 == 0:
                db.sql("drop table orders")
            if number % 1000 == 0:
                readings.append(room(db))
                print(number, readings[-1])
    assert len(nodes) == 1
    first, last = readings[0], readings[-1]
    limits = {"descriptors": 0, "memory": 16 * MB, "databases": MB, "catalogs": MB // 4}
    for name, size in last.items():
        kind = name.split()[-1]
        assert size <= (320 * MB if kind == "WAL" else first[name] + limits[kind]), name
