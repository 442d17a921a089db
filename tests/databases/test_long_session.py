"""However many tests a server has had, it and the plugin take no more room."""

import contextlib
import re
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import IS_THOROUGH

TESTS = 5000
ROOM = """
    select (select sum(size) from pg_ls_waldir())::bigint,
           (select sum(pg_database_size(oid)) from pg_database)::bigint,
           (select sum(pg_relation_size(oid)) from pg_class where relisshared)
"""
MB = 2**20


def own_memory(process):
    """Without shared memory, whose size is fixed."""
    with contextlib.suppress(OSError, TypeError):  # it has just ended
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024
    return 0


def room(db):
    """The plugin's descriptors and memory, then each node's memory, WAL, databases and catalogs."""
    nodes, plugin = (db.node, db.standby.node), psutil.Process()
    found = {"descriptors": plugin.num_fds(), "plugin memory": own_memory(plugin)}
    for node in nodes:
        processes = psutil.Process(node.pid).children()
        found[f"{node.name} memory"] = sum(map(own_memory, processes))
        [sizes] = node.sql(ROOM)
        for name, size in zip(("WAL", "databases", "catalogs"), sizes, strict=True):
            found[f"{node.name} {name}"] = int(size)
    return found


@pytest.mark.skipif(not IS_THOROUGH, reason="takes minutes; set WALSHADOW_THOROUGH=1")
def test_wal_and_memory_stay_bounded(database_factory, shop, postgres):
    if postgres.runtime.kind != "local" or sys.platform != "linux":
        pytest.skip("it measures processes of this machine, through Linux's /proc")
    readings, nodes = [], set()
    for number in range(1, TESTS + 1):
        with database_factory(backup=shop) as db:
            nodes.add(db.node)
            db.connect().execute("insert into orders default values")
            # So that the session writes far more WAL than a node may keep.
            db.sql("select pg_logical_emit_message(true, 'filler', repeat('x', 200000))")
            if number % 50 == 0:
                db.sql("drop table visits")
            if number % (TESTS // 5) == 0:
                readings.append(room(db))
                print(number, readings[-1])
    assert len(nodes) == 1
    # WAL: wal_keep_size, and max_wal_size since the last checkpoint.
    first, last = readings[0], readings[-1]
    limits = {"descriptors": 0, "memory": 16 * MB, "databases": MB, "catalogs": MB // 4}
    for name, size in last.items():
        kind = name.split()[-1]
        assert size <= (512 * MB if kind == "WAL" else first[name] + limits[kind]), name
