"""A local server's processes: their roles, read from their titles, and what each writes."""

import re
from collections import Counter
from typing import NamedTuple

import psutil

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.runtime.waits import wait_until

CLIENT = "client backend"

# postgres: [CLUSTER_NAME: ]TITLE, where a client's title is USER DATABASE HOST ACTIVITY.
_TITLE = re.compile(r"postgres: (?:.*: )?(.*)", re.DOTALL)
_HOST = re.compile(r" (\[local\]|\S+\([0-9]+\))( |$)")
_NAME = re.compile(r"(logical replication|autovacuum|background|parallel|io) \w+|\S*")
_COUNTER = re.compile(r"^/proc/(\S+)/io:(cancelled_)?write_bytes: ([0-9]+)$", re.MULTILINE)


def role(title: str) -> str:
    """`client backend`, `checkpointer`, `startup`, `walreceiver`, `archiver` and so on."""
    found = _TITLE.match(title)
    if not found:  # just forked, and still named like the postmaster
        return "other"
    # A user may be named checkpointer, but no checkpointer has a host.
    if _HOST.search(found[1]) and not found[1].startswith("walsender "):
        return CLIENT
    name = _NAME.match(found[1])
    return name[0] if name else "other"


def children(postmaster: int) -> dict[int, str]:
    """The role of each of the postmaster's own children, by pid."""
    roles = {}
    for child in _children_of(postmaster, recursive=False):
        try:
            roles[child.pid] = role(" ".join(child.cmdline()).strip())
        except psutil.NoSuchProcess:  # until it is reaped, its writes are not the postmaster's
            roles[child.pid] = "other"
    return roles


def descendants(pid: int) -> list[int]:
    return [process.pid for process in _children_of(pid, recursive=True)]


def _children_of(pid: int, *, recursive: bool) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=recursive)
    except psutil.NoSuchProcess:
        return []


class _Counts(NamedTuple):
    live: dict[tuple[int, str], int]
    """By pid and role, the postmaster's own writes among them."""
    reaped: int


class WriteMeter:
    """Counts write_bytes less cancelled_write_bytes, from its creation on.

    /proc/PID/io includes the children that PID has reaped. That rightly gives `restore_command`
    to the startup process, but it would count a backend twice if it ended during a reading.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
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

    def _snapshot(self) -> _Counts:
        taken: list[_Counts | None] = []

        def is_consistent() -> bool:
            taken.append(self._try_snapshot())
            return taken[-1] is not None

        wait_until(
            is_consistent,
            timeout=self._node.timeout,
            what=f"a moment in which no process of {self._node.name} starts or ends",
            diagnose=self._node.describe,
        )
        assert taken[-1]
        return taken[-1]

    def _try_snapshot(self) -> _Counts | None:
        pid = self._node.pid
        if pid is None:
            raise ServerError(f"{self._node.name} has stopped")
        roles, alone = children(pid), f"{pid}/task/{pid}"
        counts = self._counters([str(pid), alone, *map(str, roles)])
        if alone not in counts:
            raise SetupError(f"cannot read /proc/{pid}/io; this kernel keeps no I/O accounts")
        if len(counts) != len(roles) + 2 or children(pid).keys() != roles.keys():
            return None
        live = {(child, role): counts[str(child)] for child, role in roles.items()}
        live[pid, "postmaster"] = counts[alone]
        return _Counts(live, counts[str(pid)] - counts[alone])

    def _counters(self, tasks: list[str]) -> Counter[str]:
        # As the server's account: root in a container may not read another user's counters.
        files = [f"/proc/{task}/io" for task in tasks]
        done = self._node.run("sh", "-c", 'grep -H write_bytes "$@"', "sh", *files, check=False)
        counts: Counter[str] = Counter()
        for task, cancelled, count in _COUNTER.findall(done.stdout):
            counts[task] += -int(count) if cancelled else int(count)
        return counts
