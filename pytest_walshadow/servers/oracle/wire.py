"""A connection in plain bytes, which takes any text and pairs each query with its notices."""

import selectors
from collections.abc import Sequence
from typing import NamedTuple

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult

from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.guc.text import decode
from pytest_walshadow.nodes.sessions import connect
from pytest_walshadow.runtime.cluster import Cluster

Row = list[str | None]


class ServerMessage(NamedTuple):
    text: str
    detail: str | None = None
    hint: str | None = None


class QueryReply(NamedTuple):
    rows: list[Row]
    complaints: list[ServerMessage]
    """What a reload would have logged. A session gets that at debug level."""


class QueryFailed(ServerError):
    """The server answered with an error, and the session lives on."""


class SessionLost(ServerError):
    """The session, or its server, has ended."""


class Wire:
    def __init__(self, cluster: Cluster, encoding: str) -> None:
        """`encoding` must be the database's, so that no byte is converted."""
        self._cluster = cluster
        self._connection = connect(cluster, autocommit=True, client_encoding=encoding)
        self._libpq = self._connection.pgconn
        self._libpq.nonblocking = 0
        self._libpq.notice_handler = self._note
        self._complaints: list[ServerMessage] = []
        self._prepared: dict[bytes, bytes] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._libpq.socket, selectors.EVENT_READ)
        self.pid = self._libpq.backend_pid

    def close(self) -> None:
        self._selector.close()
        self._connection.close()

    def rows(self, query: bytes, *params: bytes) -> list[Row]:
        return self.ask(query, *params).rows

    def ask(self, query: bytes, *params: bytes | None) -> QueryReply:
        """Run one statement, or several if there are no parameters."""
        result = self._run(query, params)
        return QueryReply(_rows(result), self._complaints)

    def heading(self, query: bytes) -> str:
        """The name of the answer's first column."""
        return decode(self._run(query, ()).fname(0) or b"")

    def _run(self, query: bytes, params: Sequence[bytes | None]) -> PGresult:
        self._complaints = []
        try:
            if not params:
                self._libpq.send_query(query)
                return self._last_result()
            if query not in self._prepared:
                name = b"q%d" % len(self._prepared)
                self._libpq.send_prepare(name, query)
                self._last_result()
                self._prepared[query] = name
            formats = [Format.BINARY] * len(params)
            # In psycopg 3.2, the C implementation takes only a list.
            self._libpq.send_query_prepared(self._prepared[query], [*params], formats)
            return self._last_result()
        except psycopg.OperationalError as error:
            raise SessionLost(f"{error}\n{self._cluster.diagnosis()}") from None

    def _last_result(self) -> PGresult:
        *_, last = iter(self._next_result, None)
        if last.status == ExecStatus.FATAL_ERROR:
            is_usable = last.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) == b"ERROR"
            raise (QueryFailed if is_usable else SessionLost)(decode(last.error_message))
        return last

    def _next_result(self) -> PGresult | None:
        while self._libpq.is_busy():
            if not self._selector.select(self._cluster.timeout):
                raise WaitTimeout(
                    f"waited {self._cluster.timeout:g} s for {self._cluster.title} to answer\n"
                    f"{self._cluster.diagnosis()}"
                )
            self._libpq.consume_input()
        return self._libpq.get_result()

    def _note(self, notice: PGresult) -> None:
        def field(code: DiagnosticField) -> str | None:
            return None if (value := notice.error_field(code)) is None else decode(value)

        has_fault = notice.error_field(DiagnosticField.SQLSTATE) != b"00000"
        if has_fault and field(DiagnosticField.SEVERITY_NONLOCALIZED) == "DEBUG":
            text = field(DiagnosticField.MESSAGE_PRIMARY) or ""
            detail = field(DiagnosticField.MESSAGE_DETAIL)
            self._complaints.append(
                ServerMessage(text, detail, field(DiagnosticField.MESSAGE_HINT))
            )


def _rows(result: PGresult) -> list[Row]:
    columns = range(result.nfields)
    return [
        [None if (cell := result.get_value(row, n)) is None else decode(cell) for n in columns]
        for row in range(result.ntuples)
    ]
