"""A slow disk, a slow archive, and backpressure on the writers while the archive is behind."""

import bisect
import itertools
import re
import shlex
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple, final

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.lab import processes
from pytest_walshadow.lab.cgroups import Cgroup, Throttler
from pytest_walshadow.lab.sizes import Rate, parse_rate
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.server import cluster_of
from pytest_walshadow.runtime.waits import now, time_limit, wait_until

THRESHOLDS = (100, 500, 1000)
INTERVAL = 15.0
SHARES = (0.8, 0.5, 0.2)
HELD_ROLES = (processes.CLIENT, "autovacuum worker", "parallel worker")

# Workers may live for one query, so new processes are looked for far more often than INTERVAL.
_SCAN_INTERVAL = 0.1
# Not wal_init: once wal_init_zero is off, XLogFileInitInternal writes one byte, which O_DIRECT
# refuses, and the server panics. A new segment is charged to the process that makes it anyway.
_DIRECT_IO = "data, wal"
_TICKS_PER_SECOND = 20
# The allowance is read at every tick, so a new rate also holds for the segment under way.
_ARCHIVE_SCRIPT = f"""
home=$(dirname "$0") left=$(wc -c < "$1") || exit
while [ $left -gt 0 ]; do
    read allowance < "$home/allowance" || exit
    [ $allowance = all ] && break
    sleep {1 / _TICKS_PER_SECOND}
    left=$((left - allowance))
done
cp "$1" "$home/partial" && mv "$home/partial" "$2"
"""

_throttled: weakref.WeakSet[Node] = weakref.WeakSet()
_node_cgroups: weakref.WeakKeyDictionary[Node, Cgroup] = weakref.WeakKeyDictionary()


# A slow disk


@final
class WriteCap:
    """What `write_cap(node, rate)` returns. All of the node's processes share the rate."""

    def __init__(
        self, node: Node, rate: Rate | None, throttler: Throttler, *, reads: int | None = None
    ) -> None:
        """`reads` is a limit on reading, for the experiments; only with it may `rate` be None."""
        per_second = None if rate is None and reads else parse_rate(rate)
        _claim(node, throttler)
        self._cgroup = move_into_cgroup(node, throttler)
        self._cgroup.limit(per_second, reads)
        self.cgroup = self._cgroup.path
        """The directory of its cgroup."""

    @property
    def rate(self) -> int | None:
        """Bytes a second; None while lifted."""
        return self._cgroup.writes

    def set(self, rate: Rate) -> None:
        """Change the cap, or put it back after `lift`."""
        self._cgroup.limit(parse_rate(rate))

    def lift(self) -> None:
        """Let the node write at full speed."""
        self._cgroup.limit(None)


def move_into_cgroup(node: Node, throttler: Throttler) -> Cgroup:
    """The cgroup that holds the whole node for good. On v2, moving there takes a restart."""
    if node in _node_cgroups:
        return _node_cgroups[node]
    cgroup = _node_cgroups[node] = _new_cgroup(node, throttler)

    def move_processes() -> None:
        if postmaster := node.pid:
            cgroup.add(postmaster)  # first, so that no child can be born outside
            for pid in processes.descendants(postmaster):
                cgroup.add(pid)

    cluster_of(node).on_start(move_processes)
    if throttler.version == 1:
        move_processes()
    elif node.pid:
        node.stop()
        cgroup.take_files(node.data_dir)
        node.start()
    else:
        cgroup.take_files(node.data_dir)
    return cgroup


def _new_cgroup(node: Node, throttler: Throttler) -> Cgroup:
    cgroup = throttler.new_cgroup()
    cluster_of(node).on_close(cgroup.remove)
    return cgroup


def _claim(node: Node, throttler: Throttler) -> None:
    """Refuse a node that cannot be throttled, and make the others wait for their disk."""
    if not isinstance(node, Node) or not throttler.can_limit(node.data_dir):
        raise SetupError(
            f"cannot cap the writes of {node!r}: it must be a local server on a real disk, as "
            "the `shadow` and `shadow_source` of this test are, or one made with disk=True"
        )
    if node in _throttled:
        raise SetupError(
            f"{node!r} has a write cap or a backpressure controller already, and a process can "
            "be in one cgroup only; to change a cap, call its set()"
        )
    if (node.pid or not node.is_standby) and node.show("fsync") == "off":
        node.apply({"fsync": "on"})
    _throttled.add(node)


# A slow archive


@final
class SlowArchiver:
    """What `slow_archiver(source, rate)` returns."""

    def __init__(self, source: Node, rate: Rate | None) -> None:
        self._source = _require_primary(source, "an archiver")
        self._home = source.shared_dir / f"archiver-{source.data_dir.parent.name}"
        self.directory = source.archive_dir or self._home / "segments"
        """Where archived files go (inside the source's container, if it has one)."""
        if rate is None:
            self.hold()
        else:
            self.set(rate)
        source.write_file(self._home / "archive.sh", _ARCHIVE_SCRIPT)
        source.run("sh", "-c", 'mkdir -p "$0"', self.directory)
        script, directory = (
            shlex.quote(str(path)).replace("%", "%%")
            for path in (self._home / "archive.sh", self.directory)
        )
        source.apply({"archive_mode": "on", "archive_command": f"sh {script} %p {directory}/%f"})

    @property
    def archived(self) -> list[str]:
        """The names of the files archived so far."""
        return self._source.list_dir(self.directory)

    @property
    def backlog(self) -> int:
        """How many segments wait for the archiver."""
        return _count_backlog(self._source)

    def set(self, rate: Rate) -> None:
        """Change the rate, also for the segment under way."""
        self._allow(parse_rate(rate) // _TICKS_PER_SECOND)

    def hold(self) -> None:
        """Archive nothing until `set` or `lift`."""
        self._allow(0)

    def lift(self) -> None:
        """Archive at full speed."""
        self._allow("all")

    def _allow(self, bytes_per_tick: int | str) -> None:
        self._source.write_file(self._home / "allowance", f"{bytes_per_tick}\n")


def _count_backlog(source: Node) -> int:
    names = source.list_dir("pg_wal/archive_status")
    return sum(bool(re.fullmatch(r"[0-9A-F]{24}\.ready", name)) for name in names)


def _require_primary(node: object, what: str) -> Node:
    if not isinstance(node, Node) or node.is_standby:
        raise SetupError(f"{what} goes on a source or another primary, not on {node!r}")
    return node


# Backpressure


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

    Only client backends, autovacuum workers and parallel workers enter its cgroup. The postmaster
    stays outside, so the processes that drain the backlog are not capped even for a moment.
    """

    def __init__(
        self,
        source: Node,
        throttler: Throttler,
        *,
        baseline: Rate,
        thresholds: Sequence[int] = THRESHOLDS,
        interval: float | None = INTERVAL,
    ) -> None:
        self._source = _require_primary(source, "WAL backpressure")
        self._baseline = parse_rate(baseline)
        self._thresholds = check_thresholds(thresholds)
        if interval is not None and not (
            isinstance(interval, int | float) and 0 < interval < threading.TIMEOUT_MAX
        ):
            raise SetupError(f"interval is a positive number of seconds or None, not {interval!r}")
        _claim(source, throttler)
        charge_each_process(source, throttler)
        self._cgroup = _new_cgroup(source, throttler)
        self.cgroup = self._cgroup.path
        """The directory of its cgroup."""
        self._history: list[Decision] = []
        self._started = now()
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
        """0 for no cap, else 1 to 3."""
        return self.history[-1].tier

    @property
    def capped_pids(self) -> frozenset[int]:
        """The processes under the cap at this moment, as the kernel lists them."""
        return self._cgroup.pids() if self.tier else frozenset()

    def step(self) -> Decision:
        """Look at the backlog now, and act on it. After `stop`, the cap stays lifted."""
        with self._lock:
            backlog = _count_backlog(self._source)
            tier = 0 if self._stopping.is_set() else bisect.bisect(self._thresholds, backlog)
            cap = cap_at(tier, self._baseline)
            self._cgroup.limit(cap)
            if tier:
                self._hold_writers()
            self._history.append(Decision(now() - self._started, backlog, tier, cap))
            return self._history[-1]

    def wait_for_tier(self, tier: int, timeout: float | None = None) -> None:
        """Wait until the latest decision has this tier."""
        if tier not in range(len(SHARES) + 1):
            raise SetupError(f"a tier is 0, for no cap, to {len(SHARES)}, not {tier!r}")
        wait_until(
            lambda: self.tier == tier,
            timeout=time_limit(timeout, self._source.timeout),
            what=f"backpressure tier {tier} on {self._source.name}",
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
            while not self._stopping.wait(min(interval, _SCAN_INTERVAL)):
                last = self._history[-1]
                if now() - self._started >= last.seconds + interval:
                    self.step()
                elif last.tier:
                    self._hold_writers()
        except Exception as error:  # raised again in the caller's thread
            if not self._stopping.is_set():
                self._failure = error

    def _hold_writers(self) -> None:
        if postmaster := self._source.pid:
            held = self._cgroup.pids()
            for pid, role in processes.children(postmaster).items():
                if role in HELD_ROLES and pid not in held:
                    self._cgroup.add(pid)


def charge_each_process(source: Node, throttler: Throttler) -> None:
    """Have each write count against the process that makes it. On v2, that takes a restart.

    v2 charges buffered writes to the cgroup that owns the file, so the checkpointer would wait for
    the clients' cap and their commits would not. Only direct I/O is charged to the writer.
    """
    if throttler.version == 2 and source.show("debug_io_direct") != _DIRECT_IO:
        source.apply({"debug_io_direct": _DIRECT_IO})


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
