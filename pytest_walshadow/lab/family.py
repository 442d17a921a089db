"""A local server's processes, told apart by their titles."""

import re

import psutil

CLIENT = "client backend"

# postgres: [CLUSTER_NAME: ]TITLE, where a client's title is USER DATABASE HOST ACTIVITY.
_TITLE = re.compile(r"postgres: (?:.*: )?(.*)", re.DOTALL)
_HOST = re.compile(r" (\[local\]|\S+\([0-9]+\))( |$)")
_NAME = re.compile(r"(logical replication|autovacuum|background|parallel|io) \w+|\S*")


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
    for child in _offspring(postmaster, recursive=False):
        try:
            roles[child.pid] = role(" ".join(child.cmdline()).strip())
        except psutil.NoSuchProcess:  # until it is reaped, its writes are not the postmaster's
            roles[child.pid] = "other"
    return roles


def descendants(pid: int) -> list[int]:
    return [process.pid for process in _offspring(pid, recursive=True)]


def _offspring(pid: int, *, recursive: bool) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=recursive)
    except psutil.NoSuchProcess:
        return []
