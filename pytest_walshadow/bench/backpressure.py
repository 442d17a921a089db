"""An archive slows down, backpressure holds the clients back, and the archive recovers."""

import contextlib
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_walshadow.bench import workloads
from pytest_walshadow.bench.experiment import Document, Site, Trial, summarize
from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.lab.cgroups import Throttler
from pytest_walshadow.lab.faults import (
    SHARES,
    Backpressure,
    SlowArchiver,
    cap_at,
    charge_each_process,
)
from pytest_walshadow.lab.sizes import GB, KB, MB, format_size
from pytest_walshadow.nodes.server import cluster_of, control_session
from pytest_walshadow.nodes.sessions import DATABASE, SUPERUSER
from pytest_walshadow.shadow.pair import start_source
from pytest_walshadow.shadow.shadow import Source

_SEGMENT = 16 * MB
_ROW = 8 * KB  # fills a segment in seconds, where pgbench's own transaction takes most of a minute
_CALM_SAMPLES = 4  # before the incident, at its top tier, and after it
# Multiples of the WAL rate before the incident:
_BASELINE = 3  # a disk that just keeps up with the WAL, the zeros of new segments and the table
_SLOW_ARCHIVE = 1 / 8  # less than the top tier lets through
_RECOVERED_ARCHIVE = 5
_RESERVE = GB // 2
_LOAD_LOG = "pgbench.log"


class _Sample(NamedTuple):
    """One interval, which ended at `seconds`. The backlog at its start decided its tier."""

    seconds: float
    phase: str
    backlog: int
    tier: int
    tps: float
    wal_mb_per_second: float


def run(site: Site, options: Namespace) -> Document:
    factory = site.one_server(options.pg)
    workloads.require_pgbench(factory)
    # Each WAL byte is in pg_wal, in the table and in the archive; the clients write on throughout.
    site.disk.require_room(
        2 * _RESERVE + 6 * options.thresholds[-1] * _SEGMENT, "lower --thresholds"
    )
    throttler = Throttler(site.pool.supervisor)
    site.say(f"starting pgbench on PostgreSQL {factory.version}")
    settings = {"fsync": True, "autovacuum": False, "synchronous_commit": not options.async_commit}
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(start_source(factory, {**settings, "max_wal_size": "1GB"}))
        charge_each_process(source, throttler)
        source.sql(workloads.TOAST_TABLE)
        incident = _Incident(site, source, options, stack)
        baseline, archive_rate = incident.play(throttler)
    return {
        "postgres": factory.version,
        "cgroup_version": throttler.version,
        "thresholds": list(options.thresholds),
        "interval": options.interval,
        "clients": options.clients,
        "async_commit": options.async_commit,
        "baseline": baseline,
        "archive_rate": archive_rate,
        "tiers": _by_tier(incident.samples, baseline),
        "samples": [sample._asdict() for sample in incident.samples],
    }


class _Incident:
    """A source under load, whose clients run until `stack` closes."""

    def __init__(
        self, site: Site, source: Source, options: Namespace, stack: contextlib.ExitStack
    ) -> None:
        self.samples: list[_Sample] = []
        self._site, self._source, self._options = site, source, options
        self._archiver = SlowArchiver(source, None)
        self._archiver.lift()
        args = workloads.script_arguments(source, workloads.insert_document(_ROW))
        args += [f"--client={options.clients}", "--protocol=prepared", "--time=86400"]
        args += ["-h", source.host, "-p", str(source.port), "-U", SUPERUSER, DATABASE]
        log = source.shared_dir / _LOAD_LOG
        self._load = cluster_of(source).runtime.spawn("pgbench", args, log=log)
        stack.callback(self._load.kill_tree)
        self._session = stack.enter_context(control_session(source))
        self._controller: Backpressure | None = None
        time.sleep(options.interval)  # the clients connect
        self._last = self._counters()
        self._started = self._last[0]

    def play(self, throttler: Throttler) -> tuple[int, int]:
        """Returns the baseline and the slow archive's rate."""
        options = self._options
        calm = [self._sample("normal").wal_mb_per_second for _ in range(_CALM_SAMPLES)]
        wal_rate = max(round(statistics.fmean(calm) * MB), KB)
        baseline = options.baseline or wal_rate * _BASELINE
        archive_rate = options.archive_rate or max(round(wal_rate * _SLOW_ARCHIVE), KB)
        self._site.say(
            f"holding the archiver to {format_size(archive_rate)}/s; "
            f"the baseline is {format_size(baseline)}/s"
        )
        self._controller = Backpressure(
            self._source, throttler, baseline=baseline, thresholds=options.thresholds, interval=None
        )
        try:
            self._archiver.set(archive_rate)
            if not self._sample_until(
                "slow", lambda tier: tier == len(SHARES), options.max_seconds
            ):
                self._site.say(
                    f"the backlog did not stay at the top tier in {options.max_seconds:g} s"
                )
            self._site.say("the archive recovers")
            self._archiver.set(max(wal_rate * _RECOVERED_ARCHIVE, 2 * archive_rate))
            limit = self._source.timeout
            if not self._sample_until("recovered", lambda tier: tier == 0, limit):
                raise WaitTimeout(
                    f"waited {limit:g} s for the backlog to drain: {self.samples[-1]}"
                )
        finally:
            self._controller.stop()
        return baseline, archive_rate

    def _sample_until(self, phase: str, is_goal: Callable[[int], bool], limit: float) -> bool:
        """Whether a few samples were taken at the tier that is the goal, within the limit."""
        deadline, at_goal = time.monotonic() + limit, 0
        while at_goal < _CALM_SAMPLES and time.monotonic() < deadline:
            at_goal += is_goal(self._sample(phase).tier)
        return at_goal == _CALM_SAMPLES

    def _sample(self, phase: str) -> _Sample:
        if self._controller:
            _, backlog, tier, _ = self._controller.step()
        else:
            backlog, tier = self._archiver.backlog, 0
        time.sleep(self._options.interval)
        self._check_health()
        now = self._counters()
        seconds, commits, wal = (new - old for new, old in zip(now, self._last, strict=True))
        self._last = now
        elapsed = now[0] - self._started
        sample = _Sample(elapsed, phase, backlog, tier, commits / seconds, wal / MB / seconds)
        if len(self.samples) % _CALM_SAMPLES == 0 or tier != self.samples[-1].tier:
            self._site.say(f"{elapsed:.0f} s: backlog {backlog}, tier {tier}, {sample.tps:.0f} TPS")
        self.samples.append(sample)
        return sample

    def _counters(self) -> tuple[float, int, int]:
        newest = "select pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
        return time.monotonic(), self._session.value(newest), workloads.wal_position(self._session)

    def _check_health(self) -> None:
        self._site.disk.require_room(_RESERVE, "lower --thresholds or --max-seconds")
        if self._load.poll() is not None:
            said = self._source.read_file(self._source.shared_dir / _LOAD_LOG)
            raise ServerError(f"pgbench ended early:\n{said}{cluster_of(self._source).diagnosis()}")


def _by_tier(samples: Sequence[_Sample], baseline: int) -> Document:
    trials: dict[str, list[Trial]] = {}
    for sample in sorted(samples, key=lambda sample: sample.tier):
        measures = {"tps": sample.tps, "wal_mb_per_second": sample.wal_mb_per_second}
        trials.setdefault(str(sample.tier), []).append(measures)
    return {
        tier: {"cap": cap_at(int(tier), baseline)} | measures
        for tier, measures in summarize(trials).items()
    }
