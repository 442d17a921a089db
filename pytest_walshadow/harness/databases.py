"""Databases on demand, from servers that last for the session."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import fields
from os import getpid
from typing import final

import pytest

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.harness.blocks import block
from pytest_walshadow.harness.factory import Factory
from pytest_walshadow.harness.marker import DEFAULTS, ServerOptions, marker_for
from pytest_walshadow.harness.run import Run
from pytest_walshadow.nodes import conf
from pytest_walshadow.nodes.backups import Backup
from pytest_walshadow.nodes.database import AttachedDatabase, Database
from pytest_walshadow.nodes.database_server import Copy, DatabaseServer
from pytest_walshadow.nodes.database_template import SERVER_SETTINGS
from pytest_walshadow.nodes.node import Node, create_primary
from pytest_walshadow.nodes.server import cluster_of
from pytest_walshadow.runtime.factory import ClusterFactory

# A server that lasts for the session fills all the WAL that it may keep, in memory.
_SETTINGS = SERVER_SETTINGS | {"wal_keep_size": "256MB"}
_MAX_IDLE_SERVERS = 4


@final
class DatabaseFactory(Factory):
    """The type of the `database_factory` fixture."""

    def __init__(self, run: Run, clusters: ClusterFactory) -> None:
        super().__init__(run, clusters)
        self._owner = getpid()
        self._lock = threading.RLock()
        self._servers: dict[DatabaseServer, object] = {}  # what each is for, the last used last
        self._attached = contextlib.ExitStack()

    @block
    def __call__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        backup: Backup | None = None,
        tcp: bool = False,
        disk: bool = False,
    ) -> Iterator[Database]:
        """A database that lasts for the `with` block, equal to the backup's default database.

        The arguments are `node_factory`'s. Blocks with equal arguments share a server.
        """
        if getpid() != self._owner:
            raise SetupError("a forked process cannot take a database; take it before the fork")
        server, copy = self._lend(settings, backup, tcp, disk)
        with self._run.failures.watching(self._loan(server, copy)) as database:
            yield database

    def attach(self, dsn: str) -> AttachedDatabase:
        """A `Database`, with no `node`, on a server that another program made and owns."""
        return self._attached.enter_context(AttachedDatabase(dsn, self._clusters.timeout))

    def _lend(
        self, settings: Mapping[str, object] | None, backup: Backup | None, tcp: bool, disk: bool
    ) -> tuple[DatabaseServer, Copy]:
        settings = _SETTINGS | conf.checked(settings, self._clusters.major)
        # By repr, since True equals 1 and a setting may take only one of them.
        purpose = ({name: repr(value) for name, value in settings.items()}, backup, tcp, disk)
        with self._lock:
            server = next(
                (s for s, its in self._servers.items() if its == purpose and not s.is_spoiled), None
            )
            if not (server and (copy := server.lend())):
                self._close_idle(keep=_MAX_IDLE_SERVERS - 1)
                node = create_primary(
                    Node,
                    self._clusters,
                    settings,
                    name="primary",
                    backup=backup,
                    tcp=tcp,
                    disk=disk,
                )
                self._servers[server := DatabaseServer(node)] = purpose
                if not (copy := server.lend()):
                    raise ServerError(
                        f"{cluster_of(node).title} changes although no test uses it, as by a "
                        "background worker, so tests cannot share it; use shadow_source"
                    )
            self._servers[server] = self._servers.pop(server)
            return server, copy

    @contextlib.contextmanager
    def _loan(self, server: DatabaseServer, copy: Copy) -> Iterator[Database]:
        def start_standby() -> Node:
            with self._lock:
                return server.standby_for(copy)

        database = Database(copy.name, server.node, start_standby)
        try:
            yield database
        finally:
            if getpid() == self._owner:  # a fork that leaves by an exception comes here too
                with self._lock:
                    server.take_back(copy)
                    self._close_idle(keep=_MAX_IDLE_SERVERS)
                database.close()

    def _close_idle(self, keep: int) -> None:
        idle = [server for server in self._servers if not server.lent]
        sound = [server for server in idle if not server.is_spoiled]
        for server in {*idle} - {*sound[-keep:]}:
            del self._servers[server]
            server.close()

    def close(self) -> None:
        """For the plugin: end the servers."""
        if getpid() == self._owner:
            with self._attached as stack:
                for server in self._servers:
                    stack.callback(server.close)


def open_database(
    factory: DatabaseFactory, request: pytest.FixtureRequest
) -> contextlib.AbstractContextManager[Database]:
    """A test's `shadow_db`. Ignoring an argument could pass a test on other settings."""
    marker, heeded = marker_for(request), [*(one.name for one in fields(ServerOptions)), "versions"]
    given = (name for name, value in DEFAULTS.items() if getattr(marker, name) != value)
    unused = [name for name in given if name not in heeded]
    if unused and "shadow_source" not in request.fixturenames:
        raise SetupError(
            f"shadow_db has no use for the shadow marker's {unused[0]}, only for "
            f"{', '.join(heeded)}; its server's settings go in source=, like "
            '@pytest.mark.shadow(source={"work_mem": "8MB"})'
        )
    return factory(**marker.part(ServerOptions))
