"""Bytes that a server's processes write: write_bytes less cancelled_write_bytes.

/proc/PID/io includes the children that PID has reaped. That rightly gives `restore_command` to
the startup process, but it would count a back end twice if it ended while we look.
"""

import re
from collections import Counter
from typing import NamedTuple

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.lab import family
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import wait_until

_COUNTER = re.compile(r"^/proc/(\S+)/io:(cancelled_)?write_bytes: ([0-9]+)$", re.MULTILINE)


class _Snapshot(NamedTuple):
    live: dict[tuple[int, str], int]
    """By pid and role, the postmaster's own writes among them."""
    reaped: int


class WriteMeter:
    """Counts from its creation."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._start = self._snapshot()

    def read(self) -> dict[str, int]:
        """Bytes by role. Processes that have ended meanwhile count together, as `ended`."""
        now = self._snapshot()
        earlier = {pid: count for (pid, _), count in self._start.live.items()}
        written: Counter[str] = Counter()
        for (pid, role), count in now.live.items():
            written[role] += count - earlier.pop(pid, 0)
        written["ended"] = now.reaped - self._start.reaped - sum(earlier.values())
        return dict(written)

    def _snapshot(self) -> _Snapshot:
        taken: list[_Snapshot | None] = []

        def is_consistent() -> bool:
            taken.append(self._try_snapshot())
            return taken[-1] is not None

        wait_until(
            is_consistent,
            timeout=self._cluster.timeout,
            what=f"a moment in which no process of {self._cluster.title} starts or ends",
            diagnose=self._cluster.diagnosis,
        )
        assert taken[-1]
        return taken[-1]

    def _try_snapshot(self) -> _Snapshot | None:
        pid = self._cluster.pid
        if pid is None:
            raise ServerError(f"{self._cluster.title} has stopped\n{self._cluster.diagnosis()}")
        roles, alone = family.children(pid), f"{pid}/task/{pid}"
        counts = self._counters([str(pid), alone, *map(str, roles)])
        if alone not in counts:
            raise SetupError(f"cannot read /proc/{pid}/io; this kernel keeps no I/O accounts")
        if len(counts) != len(roles) + 2 or family.children(pid).keys() != roles.keys():
            return None
        live = {(child, role): counts[str(child)] for child, role in roles.items()}
        live[pid, "postmaster"] = counts[alone]
        return _Snapshot(live, counts[str(pid)] - counts[alone])

    def _counters(self, tasks: list[str]) -> Counter[str]:
        # As the server's account: root in a container may not read another user's counters.
        args = ["-c", 'grep -H write_bytes "$@"', "sh", *(f"/proc/{task}/io" for task in tasks)]
        done = self._cluster.runtime.run("sh", args, timeout=self._cluster.timeout)
        counts: Counter[str] = Counter()
        for task, cancelled, count in _COUNTER.findall(done.output):
            counts[task] += -int(count) if cancelled else int(count)
        return counts
