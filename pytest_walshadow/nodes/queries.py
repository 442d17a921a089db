"""The ways to ask a question in SQL, which a node and a database share."""

import abc
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.sql import SQL, Identifier

from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.nodes.sessions import Params, Rows, TimedSession
from pytest_walshadow.nodes.wal import MIN_QUERY_TIME
from pytest_walshadow.runtime.waits import time_limit, wait_until

_MAX_IDENTIFIER_BYTES = 63


class Queryable(abc.ABC):
    @property
    @abc.abstractmethod
    def timeout(self) -> float:
        """The seconds that a wait or a query may take, unless it is given its own limit."""

    @property
    @abc.abstractmethod
    def _title(self) -> str: ...

    @abc.abstractmethod
    def _log_tail(self) -> str: ...

    @abc.abstractmethod
    def _require_open(self) -> None: ...

    @abc.abstractmethod
    def _session(self, timeout: float | None, dbname: str | None, user: str | None) -> TimedSession:
        """None stands for the default database, and the default user."""

    def sql(
        self,
        query: Any,
        params: Params | None = None,
        *,
        timeout: float | None = None,
        dbname: str | None = None,
        user: str | None = None,
    ) -> Rows:
        """Run SQL in a new session, commit, and return the rows of its last statement."""
        with self._session(timeout, dbname, user) as session:
            rows = session.rows(query, params)
            if session.connection.info.transaction_status == TransactionStatus.INTRANS:
                session.rows("commit")
            return rows

    def show(self, name: str) -> str:
        """A setting's value, as SHOW gives it in a new session."""
        # SHOW works where queries do not (serializable on a standby), but cuts long names.
        if len(name.encode()) <= _MAX_IDENTIFIER_BYTES and name.lower() != "all":
            [(value,)] = self.sql(SQL("show {}").format(Identifier(name)))
        else:
            [(value,)] = self.sql("select pg_catalog.current_setting(%s)", [name])
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)

    def poll_query_until(
        self,
        query: Any,
        expected: object = True,
        *,
        timeout: float | None = None,
        dbname: str | None = None,
    ) -> None:
        """Repeat a query until it gives `expected`: a single value, a row, or a list of rows.

        An error that time may cure, such as a table that has not arrived, is only a wrong answer.
        """
        limit = time_limit(timeout, self.timeout)
        last_seen = ""

        def has_answered() -> bool:
            nonlocal last_seen
            self._require_open()
            try:
                rows = self.sql(query, timeout=max(limit, MIN_QUERY_TIME), dbname=dbname)
            except psycopg.errors.SyntaxError:
                raise
            except psycopg.Error as error:
                last_seen = "it failed: " + str(error).partition("\n")[0]
                return False
            last_seen = f"it gave {rows!r:.1000}"
            return rows in (expected, [expected], [(expected,)])

        wait_until(
            has_answered,
            timeout=limit,
            what=mask_passwords(f"{self._title} to answer {query!r} with {expected!r}"),
            diagnose=lambda: f"{mask_passwords(last_seen)}\n{self._log_tail()}",
        )
