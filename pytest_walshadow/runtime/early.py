"""Start the next tests' servers while the present test runs.

A server is handed out only if a start at that moment would have given the same one. It runs before
any test has asked for it, so its files must not make it touch anything outside its directory.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.template import Snapshot
from pytest_walshadow.runtime.unpatched import System
from pytest_walshadow.runtime.waits import now

Files = Callable[[Cluster], Mapping[str, bytes]]
StandbyFiles = Callable[[Cluster, Cluster], Mapping[str, bytes]]
"""A standby's files, given it and its upstream. Two that are equal must give the same files."""

# An idle server logs a snapshot after 15 s (LOG_SNAPSHOT_INTERVAL_MS), and is then not like new.
_MAX_IDLE_SECONDS = 10.0


def _environment() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


class Request(NamedTuple):
    role: str
    snapshot: Snapshot | None
    tcp: bool
    environment: dict[str, str]
    """Servers inherit it, and a test may have patched it."""

    @classmethod
    def of(cls, role: str, snapshot: Snapshot | None, tcp: bool) -> "Request":
        return cls(role, snapshot, tcp, _environment())


@dataclass
class _Primary:
    request: Request
    cluster: Cluster
    files: Mapping[str, bytes]
    time: float = field(default_factory=now)
    standby: Cluster | None = None
    standby_files: StandbyFiles | None = None

    def discard_standby(self) -> None:
        standby, self.standby, self.standby_files = self.standby, None, None
        if standby:
            _discard(standby)


class EarlyStarts:
    """`copy` makes a stopped primary, and `copy_for_standby` a stopped copy of its first state."""

    def __init__(
        self,
        copy: Callable[[Request], Cluster],
        copy_for_standby: Callable[[Cluster], Cluster],
        *,
        is_enabled: bool,
    ) -> None:
        self._copy = copy
        self._copy_for_standby = copy_for_standby
        self._is_enabled = is_enabled
        self._owner = System.getpid()
        self._lock = threading.RLock()
        self._waiting: list[_Primary] = []
        self._in_use: dict[Cluster, _Primary] = {}
        self._last: tuple[Request | None, StandbyFiles | None, float] = None, None, 0
        self._next: tuple[Request, Files, StandbyFiles | None] | None = None
        self._expects_standby = False

    @contextlib.contextmanager
    def primary(
        self, request: Request, files: Files, standby_files: StandbyFiles | None = None
    ) -> Iterator[Cluster]:
        """A cluster that was given `files(cluster)` and is starting, or is ready already.

        With `standby_files` such a standby may be streaming from it: call `take_standby` next.
        """
        primary = self._take(request, files, standby_files) or self._spawn(request, files)
        with contextlib.ExitStack() as stack:
            stack.callback(primary.cluster.close)
            self._in_use[primary.cluster] = primary
            stack.callback(self._in_use.pop, primary.cluster)
            stack.callback(self.take_standby, primary.cluster, None)
            self._plan_next(request, files, standby_files)
            yield primary.cluster

    def take_standby(self, upstream: Cluster, files: StandbyFiles | None) -> Cluster | None:
        """The standby that came with `upstream`, if it has these files. Any other is removed."""
        if not (primary := self._in_use.get(upstream)) or System.getpid() != self._owner:
            return None
        if primary.standby_files != files:
            primary.discard_standby()
        standby, primary.standby = primary.standby, None
        return standby

    def note_standby_ready(self) -> None:
        """A standby's start needs every core, so the next servers have waited until now."""
        with self._lock:
            self._expects_standby = True
            self._start_next()

    def discard(self) -> None:
        """Remove the servers that were started for the next requests."""
        with self._lock:
            waiting, self._waiting, self._next = self._waiting, [], None
        for primary in waiting if System.getpid() == self._owner else ():
            primary.discard_standby()
            _discard(primary.cluster)

    def _take(
        self, request: Request, files: Files, standby_files: StandbyFiles | None
    ) -> _Primary | None:
        with self._lock:
            if not self._waiting or System.getpid() != self._owner:
                return None
            fitting = (one for one in self._waiting if one.standby_files in (None, standby_files))
            if not (primary := next(fitting, None)) or primary.request != request:
                return None
            is_new = now() - primary.time < _MAX_IDLE_SECONDS
            clusters = filter(None, (primary.cluster, primary.standby))
            if is_new and primary.files == files(primary.cluster) and all(map(_is_sound, clusters)):
                self._waiting.remove(primary)
                return primary
            self.discard()
            return None

    def _plan_next(self, request: Request, files: Files, standby: StandbyFiles | None) -> None:
        with self._lock:
            last_request, last_standby, last_time = self._last
            self._last = request, standby, now()
            # A pair's primary waits through two tests, and must not grow stale meanwhile.
            is_quick = now() - last_time < _MAX_IDLE_SECONDS / 3
            wanted = request, files, standby if is_quick and standby == last_standby else None
            self._next = wanted if self._is_enabled and request == last_request else None
            if not self._expects_standby:
                self._start_next()
            self._expects_standby = False

    def _start_next(self) -> None:
        """A standby can start only once its primary has, so for pairs two primaries wait."""
        wanted, self._next = self._next, None
        if not wanted or wanted[0].environment != _environment():
            return
        request, files, standby_files = wanted
        if any(one.request != request or one.standby for one in self._waiting):
            self.discard()
        # Whoever needs the server meets the same fault again, and reports it.
        with contextlib.suppress(WalshadowError, OSError):
            if standby_files and self._waiting:
                self._attach_standby(self._waiting[0], standby_files)
            while len(self._waiting) < (2 if standby_files else 1):
                self._waiting.append(self._spawn(request, files))

    def _spawn(self, request: Request, files: Files) -> _Primary:
        cluster = self._copy(request)
        return _Primary(request, cluster, _start(cluster, files))

    def _attach_standby(self, primary: _Primary, files: StandbyFiles) -> None:
        primary.cluster.await_ready()
        standby = self._copy_for_standby(primary.cluster)
        _start(standby, lambda cluster: files(cluster, primary.cluster))
        primary.standby, primary.standby_files = standby, files


def _start(cluster: Cluster, files: Files) -> Mapping[str, bytes]:
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(cluster.close)
        cluster.runtime.write(cluster.data_dir, written := files(cluster))
        cluster.spawn()
        on_failure.pop_all()
    return written


def _is_sound(cluster: Cluster) -> bool:
    """A supervisor or a container that was replaced has another scratch directory, or none."""
    return bool(cluster.pid) and cluster.directory.parent == cluster.runtime.root


def _discard(cluster: Cluster) -> None:
    with contextlib.suppress(WalshadowError), contextlib.closing(cluster):
        cluster.await_ready()  # a server that quits sooner may leave shared memory
