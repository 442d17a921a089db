"""Replay one backlog into a fresh shadow for each variant and round."""

import contextlib
import random
import re
import statistics
import time
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import psycopg

from pytest_walshadow import guc
from pytest_walshadow.bench.experiment import (
    Document,
    Site,
    Trial,
    describe_settings,
    given_by,
    interleave,
    require_memory,
    summarize,
)
from pytest_walshadow.bench.workloads import Pgbench, Toast, require_pgbench, wal_position
from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout
from pytest_walshadow.lab import disks
from pytest_walshadow.lab.cgroups import Throttler
from pytest_walshadow.lab.faults import WriteCap
from pytest_walshadow.lab.processes import WriteMeter
from pytest_walshadow.lab.sizes import MB, format_size
from pytest_walshadow.masking import mask_value
from pytest_walshadow.nodes.backups import Backup
from pytest_walshadow.nodes.server import cluster_of, control_session
from pytest_walshadow.nodes.sessions import Connection
from pytest_walshadow.runtime.waits import wait_until
from pytest_walshadow.settings import LEGACY_DEFAULTS, Settings, load_settings
from pytest_walshadow.shadow.pair import start_shadow, start_source
from pytest_walshadow.shadow.shadow import Shadow, Source

_BUILT_IN = {"legacy": LEGACY_DEFAULTS, "default": None}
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
    """A cold backup of the source as it was before that WAL."""
    end: int
    size: int


def run(site: Site, options: Namespace) -> Document:
    factory = site.one_server(options.pg)
    with given_by("--sweep"):
        compared = _load_variants(options, factory.major)
    for name, settings in compared.items():
        require_memory(name, settings)
        for problem in settings.warnings:
            site.say(f"warning: {name}: {problem.message}")
    workload: Toast | Pgbench = Toast()
    if options.workload == "pgbench":
        require_pgbench(factory)
        workload = Pgbench(options.wal)
    needed = options.wal * _COPIES_OF_WAL + (workload.base_size + _EMPTY_CLUSTER) * _COPIES_OF_BASE
    site.disk.require_room(round(needed), "lower --wal")
    throttler = Throttler(site.pool.supervisor) if options.write_cap or options.read_cap else None
    totals: dict[str, list[Trial]] = {name: [] for name in compared}
    by_process: dict[str, list[Trial]] = {name: [] for name in compared}
    site.say(f"preparing the {options.workload} workload on PostgreSQL {factory.version}")
    with start_source(factory, _SOURCE_SETTINGS) as source:
        backlog = _write_backlog(site, source, workload, options.wal)
        for name, label in interleave(list(compared), options.rounds):
            settings = compared[name].merged(_LOGGING)
            # It is open for reads, but not yet told where its source is.
            with start_shadow(
                factory, source, settings, walsender=False, backup=backlog.base
            ) as shadow:
                total, shares = _measure(shadow, backlog, site.disk, options, throttler)
            totals[name].append(total)
            by_process[name].append(shares)
            site.say(
                f"{label}: {total['replay_mb_per_second']:.0f} MB/s, "
                f"{total['written_per_wal_byte']:.2f} bytes written per WAL byte"
            )
    processes = summarize(by_process)
    return {
        "postgres": factory.version,
        "workload": options.workload,
        "wal_bytes": backlog.size,
        "rounds": options.rounds,
        "write_cap": options.write_cap,
        "read_cap": options.read_cap,
        "cgroup_version": throttler.version if throttler else None,
        "cold_cache": options.cold_cache,
        "variants": {
            name: describe_settings(compared[name]) | measures | {"by_process": processes[name]}
            for name, measures in summarize(totals).items()
        },
    }


def _load_variants(options: Namespace, major: int) -> dict[str, Settings]:
    """By name. A file goes by its stem, unless that is another variant's too."""
    given: list[str] = options.variants or (["default"] if options.sweep else list(_BUILT_IN))
    stems = [Path(text).stem or text for text in given]
    variants = {}
    for text, stem in zip(given, stems, strict=True):
        if given.count(text) > 1:
            raise SetupError(f"the variant {text} is given twice; for repeats, use --rounds")
        name = stem if stems.count(stem) == 1 else text
        base = load_settings(
            None if text in _BUILT_IN else _existing(text),
            version=major,
            policy=options.policy,
            allow_unknown=options.allow_unknown,
            defaults=_BUILT_IN.get(text),
        )
        if options.sweep is None:
            variants[name] = base
            continue
        key, values = options.sweep
        for value in values:
            step = f"{key}={mask_value(key, value)}"
            variants[f"{name} {step}" if given[1:] else step] = base.merged({key: value})
    return variants


def _existing(text: str) -> str:
    if not text or not (Path(text).exists() or Path(text).with_suffix(".d").exists()):
        raise SetupError(
            f"there is no file {text!r}; a variant is legacy, default or the path of a TOML file"
        )
    return text


def _write_backlog(site: Site, source: Source, workload: Toast | Pgbench, size: int) -> Backlog:
    source.sql(_PROBE_TABLE)
    source.sql("vacuum freeze analyze probe")
    workload.prepare(source)
    base = source.backup(cold=True)
    with control_session(source) as session:
        session.rows("select pg_create_physical_replication_slot('backlog', true)")
        start = wal_position(session)
        while (made := wal_position(session) - start) < size:
            site.say(f"writing the backlog: {format_size(made)} of {format_size(size)}")
            goal = start + min(made + _CHECKPOINT_DISTANCE, size)
            while (missing := goal - wal_position(session)) > 0:
                workload.write(source, missing)
            session.rows("checkpoint")
    disks.flush(site.pool.supervisor.directory)  # or writeback would disturb the first round
    return Backlog(source, base, start + made, made)


def _measure(
    shadow: Shadow,
    backlog: Backlog,
    disk: disks.Volume,
    options: Namespace,
    throttler: Throttler | None,
) -> tuple[Trial, Trial]:
    """The measures of one replay, and the bytes per WAL byte of each process that wrote any."""
    disks.flush(shadow.data_dir)
    with contextlib.ExitStack() as stack:
        cap = throttler and WriteCap(shadow, options.write_cap, throttler, reads=options.read_cap)
        if cap:
            stack.callback(cap.lift)
        session = stack.enter_context(control_session(shadow))
        if options.cold_cache:
            disks.evict(shadow.data_dir)
            disks.evict(backlog.source.data_dir / "pg_wal")
        meter, on_disk_before = WriteMeter(shadow), disk.bytes_written()
        try:
            seconds, latencies = _stream(shadow, session.connection, backlog)
        except psycopg.Error as error:
            raise ServerError(f"replay failed: {error}\n{cluster_of(shadow).diagnosis()}") from None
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
    cluster, keys = cluster_of(shadow), random.Random(0)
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
