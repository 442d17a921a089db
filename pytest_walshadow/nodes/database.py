"""What a test holds of one database: on a primary, on its standby, or on a daemon's server."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, final

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.queries import Queryable
from pytest_walshadow.nodes.server import cluster_of
from pytest_walshadow.nodes.sessions import (
    SUPERUSER,
    Connection,
    NodeUnreachable,
    Session,
    TimedSession,
    dial,
    make_url,
)
from pytest_walshadow.runtime.waits import time_limit


class Database(Queryable):
    """A database that belongs to one test, on a server that other tests use after it."""

    _NO_STANDBY = "a standby's database has no standby; its node's standby() makes a cascade"

    def __init__(
        self, name: str, node: Node | Any, start_standby: Callable[[], Node] | None = None
    ) -> None:
        self.name = name
        """No other test's database has it."""
        self.node = node
        """Its server; None for a database from `attach`."""
        self._start_standby = start_standby
        self._connections: list[Connection] = []
        self._is_closed = False

    def __repr__(self) -> str:
        return f"<Database {self.name!r} on {self.node!r}>"

    @property
    def dsn(self) -> str:
        """A connection URI, in libpq's form."""
        return self.url()

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that aim a program on this machine at the database."""
        return {**self.node.env, "PGDATABASE": self.name, "DATABASE_URL": self.url()}

    def url(self, *others: Any, **keywords: Any) -> str:
        """A connection URL, as `Node.url` gives it. `others` may be its standby."""
        places = (other.node if isinstance(other, Database) else other for other in others)
        return self.node.url(*places, **{"dbname": self.name, **keywords})

    def connect(self, **keywords: Any) -> Connection:
        """A psycopg connection, closed with the database. Keywords are `psycopg.connect`'s."""
        connection = self._open(**keywords)
        self._connections = [*(held for held in self._connections if not held.closed), connection]
        return connection

    @cached_property
    def standby(self) -> StandbyDatabase:
        """This database on a hot standby, which has caught up when it is first asked for."""
        self._require_open()
        if not self._start_standby:
            raise SetupError(self._NO_STANDBY)
        return StandbyDatabase(self.name, self._start_standby())

    def close(self) -> None:
        """For the plugin: close the connections, and allow no more."""
        self._is_closed = True
        for connection in self._connections:
            connection.close()
        if "standby" in vars(self):
            self.standby.close()

    @property
    def timeout(self) -> float:
        """The seconds that a wait or a query may take, unless it is given its own limit."""
        return self.node.timeout

    @property
    def _title(self) -> str:
        return f"the database {self.name} on {cluster_of(self.node).title}"

    def _log_tail(self) -> str:
        return cluster_of(self.node).diagnosis()

    def _require_open(self) -> None:
        if self._is_closed:
            raise ServerError(f"{self._title} was given up when its test or `with` block ended")

    def _open(self, **keywords: Any) -> Connection:
        self._require_open()
        return self.node.connect(**{"dbname": self.name, **keywords})

    def _session(self, timeout: float | None, dbname: str | None, user: str | None) -> TimedSession:
        self._require_open()
        dbname, user = dbname or self.name, user or SUPERUSER
        return Session(cluster_of(self.node), timeout=timeout, dbname=dbname, user=user)


@final
class StandbyDatabase(Database):
    """The type of `Database.standby`."""

    def catch_up(self, timeout: float | None = None, *, lsn: str | None = None) -> None:
        """Wait until all that the primary has written so far, or up to `lsn`, is replayed here."""
        self._require_open()
        self.node.catch_up(timeout, lsn=lsn)


@final
class AttachedDatabase(Database):
    """A database on a server that another program made and owns. Nothing in it is put back."""

    _NO_STANDBY = "an attached database has no standby; attach() that server's own"

    def __init__(self, dsn: str, timeout: float) -> None:
        usage = 'attach() takes a URL or a conninfo, like "host=127.0.0.1 port=5433 user=postgres"'
        try:
            given = {key: str(value) for key, value in conninfo_to_dict(dsn).items() if value}
        except (psycopg.Error, TypeError, AttributeError):
            raise SetupError(f"{usage}; libpq cannot read this one") from None  # it may be secret
        if "host" not in given:
            raise SetupError(f"{usage}; without a host, libpq would try this machine's own server")
        self._given = {"port": "5432", "user": SUPERUSER} | given
        self._timeout = timeout
        name = self._given.setdefault("dbname", self._given["user"])
        super().__init__(name, None)

    def __repr__(self) -> str:
        return f"<Database {self.name!r} at {self._given['host']}, port {self._given['port']}>"

    def __enter__(self) -> AttachedDatabase:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def env(self) -> dict[str, str]:
        known = psycopg.pq.Conninfo.get_defaults()
        names = {each.keyword.decode(): each.envvar.decode() for each in known if each.envvar}
        env = {names[key]: value for key, value in self._given.items() if key in names}
        return env | {"DATABASE_URL": self.url()}

    def url(self, *others: Any, scheme: str = "postgresql", **keywords: Any) -> str:
        if others:
            raise SetupError("name an attached database's other hosts in the DSN for attach()")
        return make_url(scheme, self._given | keywords)

    @property
    def timeout(self) -> float:
        return self._timeout

    @property
    def _title(self) -> str:
        return f"the database {self.name} at {self._given['host']}, port {self._given['port']}"

    def _log_tail(self) -> str:
        return "(the server's log is with the program that owns it)"

    def _open(self, **keywords: Any) -> Connection:
        self._require_open()
        defaults = {"connect_timeout": math.ceil(self.timeout), "password": ""}
        try:
            return dial(defaults | self._given | keywords)
        except psycopg.OperationalError as error:
            raise NodeUnreachable(f"cannot connect to {self._title}: {error}") from None

    def _session(self, timeout: float | None, dbname: str | None, user: str | None) -> TimedSession:
        limit = time_limit(timeout, self.timeout)
        connection = self._open(
            dbname=dbname or self.name,
            user=user or self._given["user"],
            connect_timeout=math.ceil(limit) or 1,
            autocommit=True,
        )
        return TimedSession(connection, limit, self._title, self._log_tail)
