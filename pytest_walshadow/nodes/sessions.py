"""Addresses of nodes, connections to them, and queries with a time limit."""

import contextlib
import functools
import math
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import SQL, Identifier

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.runtime.base import Endpoint
from pytest_walshadow.runtime.cluster import Cluster, password_file, with_hint
from pytest_walshadow.runtime.unpatched import System
from pytest_walshadow.runtime.waits import meanwhile, time_limit

Connection = psycopg.Connection[tuple[Any, ...]]
Params = Sequence[object] | Mapping[str, object]
Rows = list[tuple[Any, ...]]
SessionT = TypeVar("SessionT", bound="TimedSession")

SUPERUSER = "postgres"
DATABASE = "postgres"

# Our own queries must work whatever the conf under test says.
_CONTROL_OPTIONS = (
    r"-c default_transaction_isolation=read\ committed -c default_transaction_read_only=off "
    "-c statement_timeout=0 -c idle_session_timeout=0 -c synchronous_commit=local "
    "-c client_encoding=UTF8 -c search_path=pg_catalog -c log_statement=none -c role=none"
)
_DEFAULT_PORT = 5432
_PROBE_TIMEOUT = 2.0
# What InitializeSessionUserId, CheckMyDatabase and process_settings do at a login.
_LOGIN_REFUSAL = """
    select case when not rolcanlogin then 'is not permitted to log in'
                when not has_database_privilege(oid, current_database(), 'connect')
                then 'has no CONNECT privilege on the database' end
    from pg_roles where rolname = %s
"""
_LOGIN_SETTINGS = """
    select set_config(split_part(entry, '=', 1), substr(entry, strpos(entry, '=') + 1), false)
    from (select unnest(setconfig) as entry from pg_db_role_setting
          where setrole = (select oid from pg_roles where rolname = %s)
          and setdatabase in (0, (select oid from pg_database where datname = current_database()))
          order by setdatabase) as entries
"""
# These stay set, or another thread's client would fall back on this machine's own server.
_ALWAYS_OVERRIDDEN = {"PGHOST", "PGPORT", "PGUSER", "PGDATABASE", "PGPASSWORD"}
_environment_lock = threading.Lock()
_connect = psycopg.connect  # taken now, as a test may mock it for its own code


class NodeUnreachable(ServerError, psycopg.OperationalError):
    """No connection could be made. It is psycopg's error too, for tests that expect that."""


class Address:
    """Where a client finds a node, directly or through a link."""

    def __init__(self, client: Mapping[str, str], cluster: Cluster) -> None:
        self.host = client["host"]
        """A loopback address, or the directory of a Unix socket."""
        self.port = int(client["port"])
        """With a Unix socket, the number in its name."""
        self._server = cluster

    @property
    def _password(self) -> str | None:
        return self._server.endpoint.client.get("password")

    def url(
        self,
        *others: "Address",
        dbname: str = DATABASE,
        user: str = SUPERUSER,
        scheme: str = "postgresql",
        **params: object,
    ) -> str:
        """A connection URL. With `others`, it names several hosts, in order.

        `params` become its query, like `target_session_attrs="primary"`. Over TCP it carries the
        superuser's password; for another `user`, pass `password=`. A driver that cannot use a
        Unix socket, such as pg8000, needs a node with `tcp=True`.
        """
        places = (self, *others)
        if strangers := [place for place in others if not isinstance(place, Address)]:
            raise SetupError(f"url() takes other nodes or links, then keywords: {strangers[0]!r}")
        ours = next((place._password for place in places if place._password), None)
        password = params.pop("password", ours if user == SUPERUSER else None)
        hosts = ",".join(place.host for place in places)
        ports = ",".join(str(place.port) for place in places)
        login = {"user": user, "password": password, "host": hosts, "port": ports}
        return make_url(scheme, {"dbname": dbname, **login, **params})


def make_url(scheme: str, parameters: Mapping[str, object]) -> str:
    """libpq's parameters as a URL. They include dbname, user, host and port."""
    rest = {key: str(value) for key, value in parameters.items() if value is not None}
    path, hosts, ports = rest.pop("dbname"), rest["host"].split(","), rest["port"].split(",")
    # A socket fits only in the query, where SQLAlchemy ("dialect+driver") wants lists too.
    if {*"/:@"} & {*rest["host"]} or len(hosts) != len(ports) or (hosts[1:] and "+" in scheme):
        # Standard URL parsers, as in Rust's and Node's drivers, refuse a user without a host.
        authority = ""
    else:
        login = (quote(rest.pop(key), safe="") for key in ("user", "password") if key in rest)
        authority = f"{':'.join(login)}@{','.join(map('{}:{}'.format, hosts, ports))}"
        del rest["host"], rest["port"]
    query = "?" + urlencode(rest, safe="/,", quote_via=quote) if rest else ""
    return f"{scheme}://{authority}/{quote(path, safe='')}{query}"


def node_conninfo(endpoint: Endpoint, via: Endpoint | None = None) -> str:
    """How one server reaches another. Slot synchronization insists on a dbname."""
    host, port = str((via or endpoint).socket_dir), (via or endpoint).port
    login = {"user": SUPERUSER, "dbname": DATABASE, "passfile": str(password_file(endpoint))}
    return make_conninfo("", host=host, port=port, **login)


@functools.lru_cache(maxsize=64)
def host_and_port(conninfo: str) -> tuple[str, int] | None:
    """Where a conninfo leads, if it names one place."""
    try:
        parameters = conninfo_to_dict(conninfo)
        return str(parameters["host"]), int(parameters.get("port") or _DEFAULT_PORT)
    except (psycopg.Error, KeyError, ValueError):
        return None


def _parameters(cluster: Cluster, timeout: float, *, by_password: bool = False) -> dict[str, Any]:
    endpoint = cluster.endpoint
    by_socket = cluster.runtime.kind == "local" and not by_password
    return {
        "user": SUPERUSER,
        "password": cluster.password,
        "dbname": DATABASE,
        "connect_timeout": math.ceil(timeout) or 1,  # 0 would mean for ever
        "sslmode": "disable",
        "gssencmode": "disable",
        **(
            {"host": str(endpoint.socket_dir), "port": endpoint.port}
            if by_socket
            else endpoint.client
        ),
    }


def accepts_connections(cluster: Cluster) -> bool:
    conninfo = make_conninfo(**_parameters(cluster, _PROBE_TIMEOUT))
    with without_pg_variables():
        return pq.PGconn.ping(conninfo.encode()) == pq.Ping.OK


def connect(cluster: Cluster, timeout: float | None = None, /, **keywords: Any) -> Connection:
    limit = cluster.timeout if timeout is None else timeout
    parameters = _parameters(cluster, limit, by_password="password" in keywords) | keywords
    if cluster.is_closed:  # its address may be another server's by now
        raise NodeUnreachable(f"{cluster.title} was removed when its test or `with` block ended")
    try:
        return dial(parameters)
    except psycopg.OperationalError as error:
        reason = str(error)
        if error.pgconn and error.pgconn.used_password and not keywords.get("password"):
            for password in cluster.other_passwords() - {cluster.password}:
                with contextlib.suppress(psycopg.OperationalError):
                    connection = dial(parameters | {"password": password})
                    cluster.use_password(password)
                    return connection
        with contextlib.suppress(SetupError):  # a fork cannot look into a container
            reason = reason if cluster.pid else "it is not running"
        raise NodeUnreachable(
            f"cannot connect to {cluster.title}: {reason}\n{cluster.diagnosis()}"
        ) from None


def dial(parameters: Mapping[str, Any]) -> Connection:
    with without_pg_variables():
        return _connect(**parameters)


@contextlib.contextmanager
def without_pg_variables() -> Iterator[None]:
    """libpq has no way to ignore PGSERVICE, PGTZ and their like but to unset them."""
    with _environment_lock:
        names = {name for name in os.environ if name[:2] == "PG"} - _ALWAYS_OVERRIDDEN
        hidden = {name: os.environ.pop(name) for name in names}
        if hidden:
            try:
                yield
            finally:
                os.environ.update(hidden)
            return
    yield


def _control_options(major: int) -> str:
    return _CONTROL_OPTIONS + " -c transaction_timeout=0 -c event_triggers=off" * (major >= 17)


class TimedSession:
    """An autocommit connection whose every query ends within a time limit."""

    def __init__(
        self, connection: Connection, timeout: float, title: str, diagnose: Callable[[], str]
    ) -> None:
        self.connection = connection
        self._timeout = timeout
        self._title = title
        self._diagnose = diagnose
        self._has_expired = False

    def __enter__(self: SessionT) -> SessionT:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def rows(self, query: Any, params: Params | None = None) -> Rows:
        """The rows of the query's last statement; none if that returns none."""
        with self.limited(query):
            cursor = self.connection.execute(query, params)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description is not None else []

    @contextlib.contextmanager
    def limited(self, query: object) -> Iterator[None]:
        """Break the connection if the block outlasts the time limit."""
        self._has_expired = False
        try:
            with meanwhile(self._abort, every=self._timeout):
                yield
        except psycopg.OperationalError as error:
            if not self._has_expired:
                error.args = (with_hint(str(error)),)
                raise
        # A commit that is cancelled while it waits for a synchronous standby reports success.
        if self._has_expired:
            raise WaitTimeout(
                f"waited {self._timeout:g} s for {self._title} to answer "
                f"{mask_passwords(str(query))!r}; is it blocked by an open transaction, or waiting "
                "for a synchronous standby? If it is only slow, pass a larger timeout\n"
                + self._diagnose()
            )

    def value(self, query: Any, params: Params | None = None) -> Any:
        return self.rows(query, params)[0][0]

    def _abort(self) -> bool:
        self._has_expired = True
        with contextlib.suppress(psycopg.Error):
            self.connection.cancel_safe(timeout=_PROBE_TIMEOUT)
        # A frozen server ignores the cancel request.
        with (
            contextlib.suppress(psycopg.Error, OSError),
            contextlib.closing(System.socket(fileno=os.dup(self.connection.fileno()))) as line,
        ):
            line.shutdown(socket.SHUT_RDWR)
        return True


class Session(TimedSession):
    """A session on a cluster.

    A `control` session is for our own queries: no setting under test can disable it.
    """

    def __init__(
        self,
        cluster: Cluster,
        *,
        control: bool = False,
        timeout: float | None = None,
        dbname: str = DATABASE,
        user: str = SUPERUSER,
    ) -> None:
        limit = time_limit(timeout, cluster.timeout)
        # Only the superuser has a password, and a container is reached only with one.
        login = user if cluster.runtime.kind == "local" else SUPERUSER
        options = _control_options(cluster.major) if control else None
        keywords = {"dbname": dbname, "user": login, "options": options}
        connection = connect(cluster, timeout, autocommit=True, prepare_threshold=None, **keywords)
        super().__init__(connection, limit, cluster.title, cluster.diagnosis)
        if login != user:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self.connection.close)
                self._become(user)
                on_failure.pop_all()

    def _become(self, user: str) -> None:
        [(refusal,)] = self.rows(_LOGIN_REFUSAL, [user]) or [("does not exist",)]
        if refusal:
            raise NodeUnreachable(f'cannot connect to {self._title}: role "{user}" {refusal}')
        self.rows(_LOGIN_SETTINGS, [user])
        self.rows(SQL("set session authorization {}").format(Identifier(user)))
