"""One major on one back end: the maker of clusters."""

import contextlib
import itertools
import threading
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath

from pytest_walshadow.runtime import template
from pytest_walshadow.runtime.base import Runtime
from pytest_walshadow.runtime.cluster import Cluster


class ClusterFactory:
    def __init__(self, major: int, backend: Runtime, timeout: float) -> None:
        self.major = major
        self.runtime = backend
        self.timeout = timeout
        self._serial = itertools.count(1)
        self._template_lock = threading.Lock()

    @property
    def version(self) -> str:
        return self.runtime.version

    def new_folder(self, role: str) -> PurePosixPath:
        """An unused path in the scratch folder."""
        return self.runtime.root / f"{role}-{self.major}-{next(self._serial)}"

    @cached_property
    def _template(self) -> PurePosixPath:
        return self.runtime.template(template.NAME, lambda path: template.build(self.runtime, path))

    @cached_property
    def _template_wal_files(self) -> list[str]:
        return self.runtime.list_dir(self._template / "pg_wal")

    def _copy_template(self, cluster: Cluster) -> None:
        with self._template_lock:
            original = self._template
        self.runtime.copy_tree(original, cluster.data_dir)

    @contextlib.contextmanager
    def empty_cluster(self, role: str) -> Iterator[Cluster]:
        """A cluster whose data directory is yet to be made."""
        title = f"the {role} (PostgreSQL {self.version})"
        cluster = Cluster(self.runtime, self.major, self.new_folder(role), title, self.timeout)
        with contextlib.closing(cluster):
            self.runtime.make_dir(cluster.folder)
            yield cluster

    @contextlib.contextmanager
    def cluster(self, role: str) -> Iterator[Cluster]:
        """A new cluster, stopped, with an empty postgresql.conf."""
        with self.empty_cluster(role) as cluster:
            self._copy_template(cluster)
            yield cluster

    def knows_setting(self, name: str) -> bool:
        """Whether this very binary has the setting, which a fork or a newer minor may add."""
        args = ["-C", name, "-D", "/", "-c", "config_file=/dev/null"]
        return self.runtime.run("postgres", args, timeout=self.timeout).status == 0
