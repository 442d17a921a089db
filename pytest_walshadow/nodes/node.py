"""What a source and a shadow have in common."""

import abc
from pathlib import PurePosixPath
from typing import Any

from psycopg.pq import TransactionStatus
from psycopg.sql import SQL, Identifier

from pytest_walshadow.nodes import sessions
from pytest_walshadow.nodes.sessions import Connection, Params, Rows, Session
from pytest_walshadow.runtime.cluster import Cluster, StopMode
from pytest_walshadow.runtime.waits import wait_until

_LONGEST_IDENTIFIER = 63


class Node(abc.ABC):
    """A PostgreSQL server that belongs to one test."""

    def __init__(self, cluster: Cluster) -> None:
        self.version = cluster.major
        self._cluster = cluster
        self._connections: list[Connection] = []

    def __repr__(self) -> str:
        state = f"pid {self.pid}" if self.pid else "stopped"
        return f"<{type(self).__name__} on PostgreSQL {self._cluster.runtime.version}, {state}>"

    @property
    def dsn(self) -> str:
        """A connection URI for the superuser, in libpq's form."""
        return sessions.dsn(self._cluster)

    @property
    def pid(self) -> int | None:
        """The postmaster's id (inside its container, if it has one); None while stopped."""
        return self._cluster.pid

    @property
    def data_dir(self) -> PurePosixPath:
        """The data directory (inside its container, if it has one)."""
        return self._cluster.data_dir

    @property
    def log(self) -> str:
        """All that the server has logged, across restarts."""
        self._cluster.require_open()
        return self._cluster.log()

    @property
    def conf(self) -> str:
        """The text of postgresql.conf."""
        self._cluster.require_open()
        return self._cluster.read("postgresql.conf")

    def connect(self, **keywords: Any) -> Connection:
        """A psycopg connection, closed with the node. Keywords are those of `psycopg.connect`."""
        connection = sessions.connect(self._cluster, **keywords)
        self._connections = [*(held for held in self._connections if not held.closed), connection]
        return connection

    def sql(
        self, query: Any, params: Params | None = None, *, timeout: float | None = None
    ) -> Rows:
        """Run SQL in a new session, commit, and return the rows of its last statement."""
        with Session(self._cluster, timeout=timeout) as session:
            rows = session.rows(query, params)
            if session.connection.info.transaction_status == TransactionStatus.INTRANS:
                session.rows("commit")
            return rows

    def show(self, name: str) -> str:
        """A setting's value, as SHOW gives it in a new session."""
        # SHOW works where queries do not (serializable on a standby), but cuts long names.
        if len(name.encode()) <= _LONGEST_IDENTIFIER and name.lower() != "all":
            [(value,)] = self.sql(SQL("show {}").format(Identifier(name)))
        else:
            [(value,)] = self.sql("select pg_catalog.current_setting(%s)", [name])
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)

    @abc.abstractmethod
    def start(self) -> None:
        """Start the server and wait until it accepts connections. A running one is left alone."""

    def stop(self, mode: StopMode = "fast") -> None:
        """Shut down as `pg_ctl stop --mode` does: "smart", "fast" or "immediate"."""
        self._cluster.stop(mode)

    def restart(self) -> None:
        self.stop()
        self.start()

    def kill(self) -> None:
        """Crash: SIGKILL every process of the server. `start` then runs crash recovery."""
        self._cluster.kill()

    def _is_up(self) -> bool:
        """Whether a server runs already. One that is still starting or dying is waited for."""
        cluster = self._cluster
        cluster.require_open()
        wait_until(
            lambda: not cluster.find_running() or sessions.accepts_connections(cluster),
            timeout=cluster.timeout,
            what=f"{cluster.title}, which is running, to accept connections",
            diagnose=cluster.diagnosis,
        )
        return cluster.pid is not None

    def _control(self, timeout: float | None = None) -> Session:
        return Session(self._cluster, control=True, timeout=timeout)

    def _close(self) -> None:
        # Ending the server first wakes any thread that is blocked on one of these.
        self._cluster.close()
        for connection in self._connections:
            connection.close()
