"""Connections to a cluster, and queries with a time limit."""

import contextlib
import math
import os
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import time_limit

Connection = psycopg.Connection[tuple[Any, ...]]
Params = Sequence[object] | Mapping[str, object]
Rows = list[tuple[Any, ...]]

SUPERUSER = "postgres"
DATABASE = "postgres"

# Our own queries must work whatever the conf under test says.
_CONTROL_OPTIONS = (
    r"-c default_transaction_isolation=read\ committed -c default_transaction_read_only=off "
    "-c statement_timeout=0 -c idle_session_timeout=0 -c synchronous_commit=local "
    "-c client_encoding=UTF8 -c search_path=pg_catalog -c log_statement=none"
)
_PROBE_TIMEOUT = 2.0
_environment_lock = threading.Lock()


class NodeUnreachable(ServerError, psycopg.OperationalError):
    """No connection could be made. It is psycopg's error too, for tests that expect that."""


def dsn(cluster: Cluster) -> str:
    client = cluster.endpoint.client
    host, port = client["host"], client["port"]
    if host.startswith("/"):
        # Standard URL parsers, as in Rust's and Node's drivers, refuse a user before an empty host.
        return f"postgresql:///{DATABASE}?user={SUPERUSER}&host={quote(host)}&port={port}"
    password = f":{quote(client['password'], safe='')}" if "password" in client else ""
    return f"postgresql://{SUPERUSER}{password}@{host}:{port}/{DATABASE}"


def _parameters(cluster: Cluster, timeout: float) -> dict[str, Any]:
    return {
        "user": SUPERUSER,
        "dbname": DATABASE,
        "connect_timeout": math.ceil(timeout) or 1,  # 0 would mean for ever
        "sslmode": "disable",
        "gssencmode": "disable",
        **cluster.endpoint.client,
    }


def accepts_connections(cluster: Cluster) -> bool:
    conninfo = make_conninfo(**_parameters(cluster, _PROBE_TIMEOUT))
    with _without_pg_variables():
        return pq.PGconn.ping(conninfo.encode()) == pq.Ping.OK


def connect(cluster: Cluster, timeout: float | None = None, /, **keywords: Any) -> Connection:
    parameters = _parameters(cluster, cluster.timeout if timeout is None else timeout) | keywords
    if cluster.is_closed:  # its address may be another server's by now
        raise NodeUnreachable(f"{cluster.title} was removed when its test or `with` block ended")
    try:
        with _without_pg_variables():
            return psycopg.connect(**parameters)
    except psycopg.OperationalError as error:
        reason = str(error)
        with contextlib.suppress(SetupError):  # a fork cannot look into a container
            reason = reason if cluster.find_running() else "it is not running"
        raise NodeUnreachable(
            f"cannot connect to {cluster.title}: {reason}\n{cluster.diagnosis()}"
        ) from None


@contextlib.contextmanager
def _without_pg_variables() -> Iterator[None]:
    """libpq has no way to ignore PGSERVICE, PGTZ and their like but to unset them."""
    with _environment_lock:
        hidden = {name: os.environ.pop(name) for name in list(os.environ) if name[:2] == "PG"}
        if hidden:
            try:
                yield
            finally:
                os.environ.update(hidden)
            return
    yield


def _control_options(major: int) -> str:
    return _CONTROL_OPTIONS + " -c transaction_timeout=0" * (major >= 17)


class Session:
    """An autocommit connection whose every query ends within a time limit."""

    def __init__(
        self, cluster: Cluster, *, control: bool = False, timeout: float | None = None
    ) -> None:
        self._cluster = cluster
        self._timeout = time_limit(timeout, cluster.timeout)
        options = _control_options(cluster.major) if control else None
        self.connection = connect(
            cluster, timeout, autocommit=True, prepare_threshold=None, options=options
        )

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def rows(self, query: Any, params: Params | None = None) -> Rows:
        """The rows of the query's last statement; none if that returns none."""
        expired = threading.Event()
        alarm = threading.Timer(self._timeout, self._abort, [expired])
        alarm.daemon = True
        alarm.start()
        try:
            cursor = self.connection.execute(query, params)
        except psycopg.OperationalError:
            if not expired.is_set():
                raise
            raise WaitTimeout(
                f"waited {self._timeout:g} s for {self._cluster.title} to answer "
                f"{mask_passwords(str(query))!r}; is it blocked by an open transaction? "
                f"If it is only slow, pass a larger timeout\n{self._cluster.diagnosis()}"
            ) from None
        finally:
            alarm.cancel()
            alarm.join()
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description is not None else []

    def value(self, query: Any, params: Params | None = None) -> Any:
        return self.rows(query, params)[0][0]

    def _abort(self, expired: threading.Event) -> None:
        expired.set()
        with contextlib.suppress(psycopg.Error):
            self.connection.cancel_safe(timeout=_PROBE_TIMEOUT)
        # A frozen server ignores the cancel request.
        with (
            contextlib.suppress(psycopg.Error, OSError),
            socket.socket(fileno=os.dup(self.connection.fileno())) as line,
        ):
            line.shutdown(socket.SHUT_RDWR)
