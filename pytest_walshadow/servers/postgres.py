"""One major on one back end: the maker of clusters, sources and shadows."""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from pytest_walshadow.servers import template
from pytest_walshadow.servers.backend import Backend, run_checked
from pytest_walshadow.servers.cluster import Cluster
from pytest_walshadow.servers.head_start import HeadStart

if TYPE_CHECKING:
    from pytest_walshadow.servers.shadow import Shadow
    from pytest_walshadow.servers.source import Source
    from pytest_walshadow.settings import Bridge, Settings

# An eighth of this is the least that a shadow's default shared_buffers can be.
_SMALL_MEMORY_LIMIT = 1024**3


class Postgres:
    def __init__(self, major: int, backend: Backend, timeout: float) -> None:
        self.major = major
        self.backend = backend
        self.timeout = timeout
        self._serial = itertools.count(1)
        self._template_lock = threading.Lock()
        self._head_start = HeadStart()

    @property
    def version(self) -> str:
        return self.backend.version

    def new_folder(self, role: str) -> PurePosixPath:
        """An unused path in the scratch folder."""
        return self.backend.root / f"{role}-{self.major}-{next(self._serial)}"

    @cached_property
    def _template(self) -> PurePosixPath:
        return self.backend.template(template.NAME, lambda path: template.build(self.backend, path))

    @cached_property
    def _template_wal_files(self) -> list[str]:
        return self.backend.list_dir(self._template / "pg_wal")

    def _copy_template(self, cluster: Cluster) -> None:
        with self._template_lock:
            original = self._template
        self.backend.copy_tree(original, cluster.data_dir)

    @contextlib.contextmanager
    def empty_cluster(self, role: str) -> Iterator[Cluster]:
        """A cluster whose data directory is yet to be made."""
        title = f"the {role} (PostgreSQL {self.version})"
        cluster = Cluster(self.backend, self.major, self.new_folder(role), title, self.timeout)
        with contextlib.closing(cluster):
            self.backend.make_dir(cluster.folder)
            yield cluster

    @contextlib.contextmanager
    def cluster(self, role: str) -> Iterator[Cluster]:
        """A new cluster, stopped, with an empty postgresql.conf."""
        with self.empty_cluster(role) as cluster:
            self._copy_template(cluster)
            yield cluster

    @contextlib.contextmanager
    def source(self, settings: Mapping[str, object] | None = None) -> Iterator["Source"]:
        """A running primary."""
        with contextlib.ExitStack() as stack:
            source = None if settings else self._head_start.take(stack)
            if source is None:
                source = stack.enter_context(self._stopped_source(settings))
                source.start()
            yield source

    def expect_source(self) -> None:
        """Let the next source without settings begin to start now."""
        self._head_start.begin(self._stopped_source(None))

    def close(self) -> None:
        self._head_start.close()

    @contextlib.contextmanager
    def _stopped_source(self, settings: Mapping[str, object] | None) -> Iterator["Source"]:
        with self.empty_cluster("source") as cluster:
            with ThreadPoolExecutor(1) as helper:  # the first import of psycopg takes a while
                copying = helper.submit(self._copy_template, cluster)
                from pytest_walshadow.servers.source import Source

                copying.result()
            source = Source(cluster, settings or {})
            try:
                yield source
            finally:
                source._close()

    @contextlib.contextmanager
    def shadow(
        self,
        source: "Source",
        settings: "Settings",
        *,
        walsender: bool = True,
        bridge: "Bridge | None" = None,
    ) -> Iterator["Shadow"]:
        """A running hot standby of `source`."""
        from pytest_walshadow.servers.shadow import Shadow

        with self.empty_cluster("shadow") as cluster:
            self._seed(cluster, source)
            shadow = Shadow(cluster, source, settings, walsender=walsender, bridge=bridge)
            try:
                if walsender:
                    shadow._start_streaming()
                else:
                    shadow.start()
                yield shadow
            finally:
                shadow._close()

    def _seed(self, cluster: Cluster, source: "Source") -> None:
        """The template is a base backup of any source that has hardly moved from it."""
        wal_files = self.backend.list_dir(source.data_dir / "pg_wal")
        if not source._is_customized and wal_files == self._template_wal_files:
            self._copy_template(cluster)
            return
        args = ["--pgdata", str(cluster.data_dir), "--dbname", source._conninfo]
        args += ["--checkpoint=fast", "--wal-method=fetch", "--no-sync", "--no-manifest"]
        run_checked(self.backend, "pg_basebackup", args, timeout=self.timeout)

    def load_settings(
        self,
        config: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, object] | None = None,
        *,
        policy: str = "strict",
    ) -> "Settings":
        """Settings for a test's shadow: small buffers, and any name that this binary knows."""
        from pytest_walshadow.settings import load_settings

        return load_settings(
            config,
            version=self.major,
            policy=policy,
            overrides=overrides,
            memory_limit=_SMALL_MEMORY_LIMIT,
            allow_unknown=self._knows_setting,
        )

    def _knows_setting(self, name: str) -> bool:
        """Whether this very binary has the setting, which a fork or a newer minor may add."""
        args = ["-C", name, "-D", "/", "-c", "config_file=/dev/null"]
        return self.backend.run("postgres", args, timeout=self.timeout).status == 0
