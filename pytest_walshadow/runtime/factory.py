"""One major on one runtime: the maker of clusters."""

import contextlib
import itertools
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from os import getpid
from pathlib import PurePosixPath

from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime import template
from pytest_walshadow.runtime.base import Runtime
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.identity import Identity
from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.runtime.template import Snapshot


class ClusterFactory:
    def __init__(
        self, major: int, runtime: Runtime, supervisor: Supervisor, timeout: float
    ) -> None:
        self.major = major
        self.runtime = runtime
        self.supervisor = supervisor
        self.timeout = timeout
        self._owner = getpid()
        self._serial = itertools.count(1)
        self._lock = threading.RLock()
        self._templates: dict[PurePosixPath, Snapshot] = {}
        self._abandoned: list[PurePosixPath] = []

    @property
    def version(self) -> str:
        return self.runtime.version

    def new_path(self, role: str, *, disk: bool = False) -> PurePosixPath:
        """An unused path in the scratch directory."""
        if getpid() != self._owner:  # it would pick the same paths as its parent
            raise SetupError(
                "a forked process cannot make a node; make it before the fork, or use a thread"
            )
        while self._abandoned:
            self.runtime.remove(self._abandoned.pop())
        root = self.runtime.disk_root if disk else self.runtime.root
        return (
            root / f"{re.sub('[^A-Za-z0-9_]+', '-', role)[:30]}-{self.major}-{next(self._serial)}"
        )

    @contextlib.contextmanager
    def directory(self, role: str, *, disk: bool = False) -> Iterator[PurePosixPath]:
        """An empty directory that every node can write."""
        path = self.new_path(role, disk=disk)
        self.runtime.make_dir(path)
        try:
            yield path
        finally:
            if getpid() == self._owner:
                self.runtime.remove(path)

    def snapshot(self, fill: Callable[[PurePosixPath], object], *, disk: bool = False) -> Snapshot:
        """Hold on to the data directory that `fill(path)` creates, for as long as the result."""
        path = self.new_path("snapshot", disk=disk)
        try:
            fill(path)
        except BaseException:
            self._abandoned.append(path)
            raise
        snapshot = Snapshot(self.runtime, path)
        # The garbage collector may run in any test, so the removal waits for the next node.
        weakref.finalize(snapshot, self._abandoned.append, path)
        return snapshot

    def empty_cluster(
        self, role: str, *, tcp: bool = False, disk: bool = False
    ) -> contextlib.closing[Cluster]:
        """A cluster whose data directory is yet to be made."""
        directory, title = self.new_path(role, disk=disk), self.title(role)
        return contextlib.closing(
            Cluster(self.runtime, self.major, directory, title, self.timeout, tcp=tcp, disk=disk)
        )

    @contextlib.contextmanager
    def cluster(
        self,
        role: str,
        *,
        snapshot: Snapshot | None = None,
        like: Cluster | None = None,
        initdb: Sequence[str] = (),
        tcp: bool = False,
        disk: bool = False,
    ) -> Iterator[Cluster]:
        """A stopped cluster, by default with a new identity and the conf that initdb wrote.

        With `snapshot` it is a copy of that. With `like` it is what that copy was at first.
        """
        origin, identity = (like.origin, like.identity) if like else (snapshot, None)
        if like and not origin:
            raise ValueError(f"{like.title} is closed, or was not copied from a snapshot")
        with self.empty_cluster(role, tcp=tcp, disk=disk) as cluster:
            if not origin:  # only now has a lost container been replaced
                origin, identity = self._template(initdb), Identity.new()
            origin.copy_to(cluster.data_dir, identity)
            cluster.origin, cluster.identity = origin, identity
            if login := identity or like:
                cluster.use_password(login.password)
            yield cluster

    def knows_setting(self, name: str) -> bool:
        """Whether this very binary has the setting, which a fork or a newer minor may add."""
        args = ["-C", name, "-D", "/", "-c", "config_file=/dev/null"]
        return self.runtime.run("postgres", args, timeout=self.timeout).status == 0

    def title(self, role: str) -> str:
        """What messages call a cluster."""
        return f"the {role} (PostgreSQL {self.version})"

    def _template(self, initdb: Sequence[str]) -> Snapshot:
        def build(path: PurePosixPath) -> None:
            template.build(self.runtime, path, initdb)

        with self._lock:
            path = self.runtime.template(template.name(initdb), build)
            if path not in self._templates:
                self._templates[path] = Snapshot(self.runtime, path)
            return self._templates[path]
