"""Tiered WAL backpressure: slow the clients down while the archiver is behind."""

import bisect
import itertools
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, final

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.lab import family
from pytest_walshadow.lab.archiver import count_backlog, require_source
from pytest_walshadow.lab.cgroups import Throttler
from pytest_walshadow.lab.node_cgroup import cgroup_for
from pytest_walshadow.lab.sizes import Rate, parse_rate
from pytest_walshadow.runtime.waits import time_limit, wait_until
from pytest_walshadow.shadow.source import Source

THRESHOLDS = (100, 500, 1000)
INTERVAL = 15.0
SHARES = (0.8, 0.5, 0.2)


class Decision(NamedTuple):
    """One look at the backlog, and what came of it."""

    seconds: float
    """Since the controller started."""
    backlog: int
    tier: int
    """0 for no cap, else 1 to 3."""
    cap: int | None
    """Bytes a second."""


@final
class Backpressure:
    """What `wal_backpressure(source, baseline=...)` returns.

    Only client back ends enter its cgroup. The postmaster stays outside, and so does every other
    process that it starts: the drain path cannot be capped even for a moment.
    """

    def __init__(
        self,
        source: Source,
        throttler: Throttler,
        *,
        baseline: Rate,
        thresholds: Sequence[int] = THRESHOLDS,
        interval: float | None = INTERVAL,
    ) -> None:
        self._source = require_source(source, "WAL backpressure")
        self._baseline = parse_rate(baseline)
        self._thresholds = check_thresholds(thresholds)
        if interval is not None and not (
            isinstance(interval, int | float) and 0 < interval < threading.TIMEOUT_MAX
        ):
            raise SetupError(f"interval is a positive number of seconds or None, not {interval!r}")
        self._cgroup = cgroup_for(source, throttler)
        self._history: list[Decision] = []
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._failure: Exception | None = None
        self.step()
        if interval is not None:
            threading.Thread(target=self._run, args=[interval], daemon=True).start()

    @property
    def history(self) -> list[Decision]:
        """Every decision so far, oldest first."""
        self._raise_if_failed()
        return list(self._history)

    @property
    def tier(self) -> int:
        return self.history[-1].tier

    @property
    def cgroup(self) -> Path:
        return self._cgroup.path

    @property
    def capped_pids(self) -> frozenset[int]:
        """The processes under the cap at this moment, as the kernel lists them."""
        return self._cgroup.pids() if self.tier else frozenset()

    def step(self) -> Decision:
        """Look at the backlog now, and act on it. After `stop`, the cap stays lifted."""
        with self._lock:
            backlog = count_backlog(self._source)
            tier = 0 if self._stopping.is_set() else bisect.bisect(self._thresholds, backlog)
            cap = cap_at(tier, self._baseline)
            self._cgroup.limit(cap)
            if tier:
                self._enclose_clients()
            self._history.append(Decision(time.monotonic() - self._started, backlog, tier, cap))
            return self._history[-1]

    def wait_for_tier(self, tier: int, timeout: float | None = None) -> None:
        if tier not in range(len(SHARES) + 1):
            raise SetupError(f"a tier is 0, for no cap, to {len(SHARES)}, not {tier!r}")
        cluster = self._source._cluster
        wait_until(
            lambda: self.tier == tier,
            timeout=time_limit(timeout, cluster.timeout),
            what=f"backpressure tier {tier} on {cluster.title}",
            diagnose=lambda: f"thresholds are {self._thresholds}; last came {self._history[-1]}",
        )

    def stop(self) -> None:
        """Lift the cap for good. Raises ServerError if the controller failed on its own."""
        self._stopping.set()
        self.step()
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._failure:
            raise ServerError(f"the backpressure controller failed: {self._failure}")

    def _run(self, interval: float) -> None:
        try:
            while not self._stopping.wait(interval):
                self.step()
        except Exception as error:  # raised again in the caller's thread
            if not self._stopping.is_set():
                self._failure = error

    def _enclose_clients(self) -> None:
        if postmaster := self._source.pid:
            enclosed = self._cgroup.pids()
            for pid, role in family.children(postmaster).items():
                if role == family.CLIENT and pid not in enclosed:
                    self._cgroup.add(pid)


def cap_at(tier: int, baseline: int) -> int | None:
    return round(baseline * SHARES[tier - 1]) if tier else None


def check_thresholds(thresholds: Sequence[int]) -> tuple[int, ...]:
    if not (
        isinstance(thresholds, Sequence)
        and len(thresholds) == len(SHARES)
        and all(type(count) is int for count in thresholds)
        and all(low < high for low, high in itertools.pairwise([0, *thresholds]))
    ):
        raise SetupError(
            f"thresholds are three rising counts of segments, like {THRESHOLDS}, not {thresholds!r}"
        )
    return tuple(thresholds)
