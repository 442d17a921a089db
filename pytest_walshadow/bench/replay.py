"""Replay one backlog into a fresh shadow for each variant and round."""

import contextlib
import random
import re
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import psycopg

from pytest_walshadow import guc
from pytest_walshadow.bench.experiment import (
    Document,
    Site,
    Sweep,
    Trial,
    describe_settings,
    given_by,
    interleave,
    load_variants,
    summarize,
)
from pytest_walshadow.bench.workloads import Pgbench, Toast, Workload, require_pgbench, wal_position
from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.lab import disks
from pytest_walshadow.lab.cgroups import Throttler
from pytest_walshadow.lab.faults import WriteCap
from pytest_walshadow.lab.processes import WriteMeter
from pytest_walshadow.lab.sizes import MB, format_size
from pytest_walshadow.nodes.backups import Backup
from pytest_walshadow.nodes.sessions import Connection
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.waits import wait_until
from pytest_walshadow.settings import Settings
from pytest_walshadow.shadow.pair import start_shadow, start_source
from pytest_walshadow.shadow.shadow import Shadow, Source

# Restartpoints are counted in the log: only there is their cause given.
_LOGGING = {"log_checkpoints": "on", "lc_messages": "C", "log_destination": "stderr"}
_READ_PAUSE = 0.005
# The WAL, and as much again in tables, on the source and on one shadow.
_COPIES_OF_WAL, _COPIES_OF_BASE, _EMPTY_CLUSTER = 4.2, 4, 64 * MB
_PROBE_ROWS = 50_000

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
    select id, md5(id::text) as body from generate_series(1, {_PROBE_ROWS}) as id;
    alter table public.probe add primary key (id)
"""


class Backlog(NamedTuple):
    """A source that holds WAL for a shadow to replay."""

    source: Source
    base: Backup
    """A cold backup of the source as it was at `start`."""
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


@dataclass(frozen=True)
class ReplayPlan:
    major: int | None
    variants: Sequence[str]
    sweep: Sweep | None
    policy: str
    allow_unknown: bool
    wal_size: int
    workload: str
    rounds: int
    write_cap: int | None
    read_cap: int | None
    cold_cache: bool


def run(site: Site, plan: ReplayPlan) -> Document:
    factory = site.one_server(plan.major)
    with given_by("--sweep"):
        compared = load_variants(
            plan.variants,
            plan.sweep,
            version=factory.major,
            policy=plan.policy,
            allow_unknown=plan.allow_unknown,
        )
    for name, settings in compared.items():
        for problem in settings.warnings:
            site.say(f"warning: {name}: {problem.message}")
    workload = _checked_workload(site, factory, plan)
    throttler = Throttler(site.pool.supervisor) if plan.write_cap or plan.read_cap else None
    machine = site.describe()
    totals: dict[str, list[Trial]] = {name: [] for name in compared}
    by_process: dict[str, list[Trial]] = {name: [] for name in compared}
    with _make_backlog(site, factory, workload, plan.wal_size) as backlog:
        for name, label in interleave(list(compared), plan.rounds):
            with _fresh_shadow(factory, backlog, compared[name]) as shadow:
                total, shares = _measure(shadow, backlog, site.disk, plan, throttler)
            totals[name].append(total)
            by_process[name].append(shares)
            site.say(
                f"{label}: {total['replay_mb_per_second']:.0f} MB/s, "
                f"{total['written_per_wal_byte']:.2f} bytes written per WAL byte"
            )
    processes = summarize(by_process)
    return {
        "bench": "replay",
        "postgres": factory.version,
        "machine": machine,
        "workload": plan.workload,
        "wal_bytes": backlog.size,
        "rounds": plan.rounds,
        "write_cap": plan.write_cap,
        "read_cap": plan.read_cap,
        "cgroup_version": throttler.version if throttler else None,
        "cold_cache": plan.cold_cache,
        "variants": {
            name: describe_settings(compared[name]) | measures | {"by_process": processes[name]}
            for name, measures in summarize(totals).items()
        },
    }


def _checked_workload(site: Site, factory: ClusterFactory, plan: ReplayPlan) -> Workload:
    workload: Workload = Toast()
    if plan.workload == Pgbench.name:
        require_pgbench(factory)
        workload = Pgbench(plan.wal_size)
    needed = plan.wal_size * _COPIES_OF_WAL
    needed += (workload.base_size + _EMPTY_CLUSTER) * _COPIES_OF_BASE
    site.disk.require_room(round(needed), "lower --wal")
    return workload


@contextlib.contextmanager
def _make_backlog(
    site: Site, factory: ClusterFactory, workload: Workload, size: int
) -> Iterator[Backlog]:
    with start_source(factory, _SOURCE_SETTINGS) as source:
        site.say(f"preparing the {workload.name} workload on PostgreSQL {factory.version}")
        source.sql(_PROBE_TABLE)
        source.sql("vacuum freeze analyze probe")
        workload.prepare(source)
        base = source.backup(cold=True)
        with source.control() as session:
            session.rows("select pg_create_physical_replication_slot('backlog', true)")
            start = wal_position(session)
            while (made := wal_position(session) - start) < size:
                site.say(f"writing the backlog: {format_size(made)} of {format_size(size)}")
                goal = start + min(made + _CHECKPOINT_DISTANCE, size)
                while (missing := goal - wal_position(session)) > 0:
                    workload.write(source, missing)
                session.rows("checkpoint")
            end = wal_position(session)
        disks.flush(site.pool.supervisor.directory)  # or writeback would disturb the first round
        yield Backlog(source, base, start, end)


def _fresh_shadow(
    factory: ClusterFactory, backlog: Backlog, settings: Settings
) -> contextlib.AbstractContextManager[Shadow]:
    """Running and open for reads, but not yet told where its source is."""
    settings = settings.merged(_LOGGING)
    return start_shadow(factory, backlog.source, settings, walsender=False, backup=backlog.base)


def _measure(
    shadow: Shadow,
    backlog: Backlog,
    disk: disks.Volume,
    plan: ReplayPlan,
    throttler: Throttler | None,
) -> tuple[Trial, Trial]:
    """The measures of one replay, and the bytes per WAL byte of each process that wrote any."""
    disks.flush(shadow.data_dir)
    with contextlib.ExitStack() as stack:
        cap = throttler and WriteCap(shadow, plan.write_cap, throttler, reads=plan.read_cap)
        if cap:
            stack.callback(cap.lift)
        session = stack.enter_context(shadow.control())
        if plan.cold_cache:
            disks.evict(shadow.data_dir)
            disks.evict(backlog.source.data_dir / "pg_wal")
        meter, on_disk_before = WriteMeter(shadow), disk.bytes_written()
        try:
            seconds, latencies = _stream(shadow, session.connection, backlog)
        except psycopg.Error as error:
            raise ServerError(f"replay failed: {error}\n{shadow.cluster.diagnosis()}") from None
        written = meter.read()
        restartpoints = len(re.findall(r"restartpoint starting:.* wal\b", shadow.log))
        if cap:
            cap.lift()
        session.rows("checkpoint")  # large buffers must not win by merely putting writes off
        on_disk = disk.bytes_written()
    total = {
        "replay_mb_per_second": backlog.size / MB / seconds,
        "written_per_wal_byte": sum(written.values()) / backlog.size,
        "wal_restartpoints": restartpoints,
        "read_latency_ms": statistics.fmean(latencies) * 1000,
        "read_latency_p99_ms": sorted(latencies)[len(latencies) * 99 // 100] * 1000,
    }
    if on_disk is not None and on_disk_before is not None:
        total["disk_written_per_wal_byte"] = (on_disk - on_disk_before) / backlog.size
    return total, {role: count / backlog.size for role, count in written.items() if count}


def _stream(shadow: Shadow, reader: Connection, backlog: Backlog) -> tuple[float, list[float]]:
    """Connect the shadow to its source. Returns the seconds that replay and each read took."""
    cluster, keys = shadow.cluster, random.Random(0)
    reader.execute(f"set statement_timeout = '{cluster.timeout:.0f}s'")

    def read() -> tuple[int, bool]:
        [(position, is_streaming, _)] = reader.execute(
            "select pg_last_wal_replay_lsn() - '0/0', pg_last_wal_receive_lsn() is not null, body"
            " from public.probe where id = %s",
            [keys.randint(1, _PROBE_ROWS)],
        )
        return int(position), is_streaming

    conf = guc.render({"primary_conninfo": backlog.source.conninfo})
    shadow.write_file("postgresql.auto.conf", conf)
    shadow.reload()
    wait_until(
        lambda: read()[1],
        timeout=cluster.timeout,
        what=f"{cluster.title} to start streaming",
        diagnose=cluster.diagnosis,
    )
    latencies: list[float] = []
    started = last_advance = time.monotonic()
    reached = 0
    while reached < backlog.end:
        time.sleep(_READ_PAUSE)
        asked = time.monotonic()
        position, _ = read()
        latencies.append(time.monotonic() - asked)
        if position > reached:
            reached, last_advance = position, asked
        elif asked - last_advance > cluster.timeout:
            raise WaitTimeout(
                f"waited {cluster.timeout:g} s for replay to advance\n{cluster.diagnosis()}"
            )
    return time.monotonic() - started, latencies
