"""Replay one backlog into a fresh shadow for each variant and round."""

import contextlib
import random
import re
import signal
import statistics
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import psycopg

from pytest_walshadow import guc
from pytest_walshadow.bench import variants
from pytest_walshadow.bench.backlog import PROBE_ROWS, Backlog, make_backlog
from pytest_walshadow.bench.rounds import Trial, interleave, summarize
from pytest_walshadow.bench.site import Document, Site
from pytest_walshadow.bench.workloads import Pgbench, Toast, Workload, require_pgbench
from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.lab import disks
from pytest_walshadow.lab.cgroups import Throttler
from pytest_walshadow.lab.sizes import MB
from pytest_walshadow.lab.write_cap import WriteCap
from pytest_walshadow.lab.write_meter import WriteMeter
from pytest_walshadow.nodes.sessions import Connection
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.waits import wait_until
from pytest_walshadow.settings import Settings
from pytest_walshadow.shadow.shadow import Shadow

# Restartpoints are counted in the log: only there is their cause given.
_LOGGING = {"log_checkpoints": "on", "lc_messages": "C", "log_destination": "stderr"}
_READ_PAUSE = 0.005
# The WAL, and as much again in tables, on the source and on one shadow.
_COPIES_OF_WAL, _COPIES_OF_BASE, _EMPTY_CLUSTER = 4.2, 4, 64 * MB


@dataclass(frozen=True)
class Plan:
    wal_size: int
    workload: str
    rounds: int
    write_cap: int | None
    cold_cache: bool


def run(
    site: Site, postgres: ClusterFactory, compared: Mapping[str, Settings], plan: Plan
) -> Document:
    workload = _checked_workload(site, postgres, plan)
    throttler = Throttler(site.pool.workspace) if plan.write_cap else None
    machine = site.describe()
    totals: dict[str, list[Trial]] = {name: [] for name in compared}
    by_process: dict[str, list[Trial]] = {name: [] for name in compared}
    with make_backlog(site, postgres, workload, plan.wal_size) as backlog:
        for name, label in interleave(list(compared), plan.rounds):
            with _fresh_shadow(postgres, backlog, compared[name], plan) as shadow:
                total, shares = _measure(shadow, backlog, site.disk, plan.write_cap, throttler)
            totals[name].append(total)
            by_process[name].append(shares)
            site.say(
                f"{label}: {total['replay_mb_per_second']:.0f} MB/s, "
                f"{total['written_per_wal_byte']:.2f} bytes written per WAL byte"
            )
    processes = summarize(by_process)
    return {
        "bench": "replay",
        "postgres": postgres.version,
        "machine": machine,
        "workload": plan.workload,
        "wal_bytes": backlog.size,
        "rounds": plan.rounds,
        "write_cap": plan.write_cap,
        "cgroup_version": throttler.version if throttler else None,
        "cold_cache": plan.cold_cache,
        "variants": {
            name: variants.describe(compared[name]) | measures | {"by_process": processes[name]}
            for name, measures in summarize(totals).items()
        },
    }


def _checked_workload(site: Site, postgres: ClusterFactory, plan: Plan) -> Workload:
    workload: Workload = Toast()
    if plan.workload == Pgbench.name:
        require_pgbench(postgres)
        workload = Pgbench(plan.wal_size)
    needed = plan.wal_size * _COPIES_OF_WAL
    needed += (workload.base_size + _EMPTY_CLUSTER) * _COPIES_OF_BASE
    site.disk.require_room(round(needed), "lower --wal")
    return workload


@contextlib.contextmanager
def _fresh_shadow(
    postgres: ClusterFactory, backlog: Backlog, settings: Settings, plan: Plan
) -> Iterator[Shadow]:
    """Running and open for reads, but not yet told where its source is."""
    with postgres.empty_cluster("shadow") as cluster:
        postgres.runtime.copy_tree(backlog.base, cluster.data_dir)
        disks.flush(cluster.data_dir)
        settings = settings.merged(_LOGGING)
        shadow = Shadow(cluster, backlog.source, settings, walsender=False, bridge=None)
        shadow.start()
        if plan.cold_cache:
            disks.evict(shadow.data_dir)
            disks.evict(backlog.source.data_dir / "pg_wal")
        yield shadow


def _measure(
    shadow: Shadow, backlog: Backlog, disk: disks.Disk, cap: int | None, throttler: Throttler | None
) -> tuple[Trial, Trial]:
    """The measures of one replay, and the bytes per WAL byte of each process that wrote any."""
    with shadow._control() as session, contextlib.ExitStack() as capped:
        if throttler and cap:
            capped.callback(WriteCap(shadow, cap, throttler).lift)
        meter, on_disk_before = WriteMeter(shadow._cluster), disk.bytes_written()
        try:
            seconds, latencies = _stream(shadow, session.connection, backlog)
        except psycopg.Error as error:
            raise ServerError(f"replay failed: {error}\n{shadow._cluster.diagnosis()}") from None
        written = meter.read()
        restartpoints = len(re.findall(r"restartpoint starting:.* wal\b", shadow.log))
        capped.close()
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
    cluster, keys = shadow._cluster, random.Random(0)
    reader.execute(f"set statement_timeout = '{cluster.timeout:.0f}s'")

    def read() -> tuple[int, bool]:
        [(position, is_streaming, _)] = reader.execute(
            "select pg_last_wal_replay_lsn() - '0/0', pg_last_wal_receive_lsn() is not null, body"
            " from public.probe where id = %s",
            [keys.randint(1, PROBE_ROWS)],
        )
        return int(position), is_streaming

    conf = guc.render({"primary_conninfo": backlog.source._conninfo})
    cluster.runtime.write(shadow.data_dir, {"postgresql.auto.conf": conf.encode()})
    cluster.signal(signal.SIGHUP)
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
