"""A source that holds a backlog of WAL, and a copy of it from before."""

import contextlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_walshadow.bench.site import Site
from pytest_walshadow.bench.workloads import Workload
from pytest_walshadow.lab import disks
from pytest_walshadow.lab.sizes import MB, format_size
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.shadow.pair import start_source
from pytest_walshadow.shadow.source import Source

PROBE_ROWS = 50_000

# A restartpoint needs a checkpoint record. With these this close together, it is the shadow's
# max_wal_size that decides when one happens, and not the source's.
_CHECKPOINT_DISTANCE = 128 * MB
_SOURCE_SETTINGS = {
    "autovacuum": "off",
    "checkpoint_timeout": "1d",
    "max_wal_size": "1TB",
    "wal_init_zero": "off",
    # Spare segments in the copy would save a shadow the cost of creating its own.
    "wal_keep_size": "0",
    "wal_recycle": "off",
}
_PROBE_TABLE = f"""
    create table public.probe as
    select id, md5(id::text) as body from generate_series(1, {PROBE_ROWS}) as id;
    alter table public.probe add primary key (id)
"""


class Backlog(NamedTuple):
    source: Source
    base: PurePosixPath
    """The source's data directory as it was at `start`, cleanly shut down."""
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


@contextlib.contextmanager
def make_backlog(
    site: Site, postgres: ClusterFactory, workload: Workload, size: int
) -> Iterator[Backlog]:
    with start_source(postgres, _SOURCE_SETTINGS) as source:
        site.say(f"preparing the {workload.name} workload on PostgreSQL {postgres.version}")
        source.sql(_PROBE_TABLE)
        source.sql("vacuum freeze analyze probe")
        workload.prepare(source)
        source.stop()
        base = postgres.new_folder("base")
        postgres.runtime.copy_tree(source.data_dir, base)
        source.start()
        with source._control() as session:
            session.rows("select pg_create_physical_replication_slot('backlog', true)")
            start = wal_position(session)
            while (made := wal_position(session) - start) < size:
                site.say(f"writing the backlog: {format_size(made)} of {format_size(size)}")
                goal = start + min(made + _CHECKPOINT_DISTANCE, size)
                while (missing := goal - wal_position(session)) > 0:
                    workload.write(source, missing)
                session.rows("checkpoint")
            end = wal_position(session)
        for folder in (base, source.data_dir):  # or their writeback would disturb the first round
            disks.flush(folder)
        yield Backlog(source, base, start, end)


def wal_position(session: Session) -> int:
    return int(session.value("select pg_current_wal_flush_lsn() - '0/0'"))
