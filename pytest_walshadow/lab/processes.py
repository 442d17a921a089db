"""A local server's processes: their roles, read from their titles, and what each writes."""

import re
from collections import Counter

import psutil

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes.node import Node, describe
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


class WriteMeter:
    """Counts write_bytes less cancelled_write_bytes, from its creation on.

    /proc/PID/io includes the children that PID has reaped. That rightly gives `restore_command`
    to the startup process, but it would count a backend twice if it ended during a reading.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._counts: dict[tuple[int, str], int] = {}
        self._update()
        self._at_start = {pid: count for (pid, _), count in self._counts.items()}

    def read(self) -> dict[str, int]:
        """Bytes by role. Processes that have ended meanwhile count together, as `ended`."""
        self._update()
        earlier = dict(self._at_start)
        written: Counter[str] = Counter()
        for (pid, role), count in self._counts.items():
            written[role] += count - earlier.pop(pid, 0)
        written["ended"] -= sum(earlier.values())
        return dict(written)

    def _update(self) -> None:
        wait_until(
            self._try_update,
            timeout=self._node.timeout,
            what=f"a moment in which no process of {self._node.name} starts or ends",
            diagnose=lambda: describe(self._node),
        )

    def _try_update(self) -> bool:
        pid = self._node.pid
        if pid is None:
            raise ServerError(f"{self._node.name} has stopped")
        roles, alone = children(pid), f"{pid}/task/{pid}"
        counts = self._counters([str(pid), alone, *map(str, roles)])
        if alone not in counts:
            raise SetupError(f"cannot read /proc/{pid}/io; this kernel keeps no I/O accounts")
        if len(counts) != len(roles) + 2 or children(pid).keys() != roles.keys():
            return False
        self._counts = {(child, role): counts[str(child)] for child, role in roles.items()}
        self._counts[pid, "postmaster"] = counts[alone]
        self._counts[0, "ended"] = counts[str(pid)] - counts[alone]
        return True

    def _counters(self, tasks: list[str]) -> Counter[str]:
        # As the server's account: root in a container may not read another user's counters.
        files = [f"/proc/{task}/io" for task in tasks]
        done = self._node.run("sh", "-c", 'grep -H write_bytes "$@"', "sh", *files, check=False)
        counts: Counter[str] = Counter()
        for task, cancelled, count in _COUNTER.findall(done.stdout):
            counts[task] += -int(count) if cancelled else int(count)
        return counts
