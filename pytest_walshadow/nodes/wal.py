"""WAL positions: asking a server for one, and flushing up to the latest."""

import contextlib
import re
import signal
from typing import final

import psycopg

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes import control
from pytest_walshadow.nodes.history import History
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import Cluster

MIN_QUERY_TIME = 2.0  # however short a wait, one query must be able to finish

_LSN = re.compile(r"(?i)[0-9a-f]{1,8}/[0-9a-f]{1,8}")
_RECEIVED = "greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())"
# Each kind of position: on a primary, and on a standby.
_POSITIONS = {
    "insert": ("pg_current_wal_insert_lsn()", "null"),
    "write": ("pg_current_wal_lsn()", _RECEIVED),
    "flush": ("pg_current_wal_flush_lsn()", _RECEIVED),
    "receive": ("null", _RECEIVED),
    "replay": ("null", "pg_last_wal_replay_lsn()"),
}
_PRIMARY_STATE = """
    select flushed::text, flushed = pg_current_wal_insert_lsn(),
           coalesce(current_setting('effective_wal_level', true), current_setting('wal_level'))
    from pg_current_wal_flush_lsn() as flushed
"""
REPLAY_STATE = """
    select pg_last_wal_replay_lsn()::text, pg_get_wal_replay_pause_state() <> 'not paused',
           coalesce(status, 'stopped'), received_tli
    from (select) as one_row left join pg_stat_wal_receiver on true
"""


@final
class LSN(str):
    """A WAL position, like `0/3000060`. It is a `str` that compares and subtracts as a number."""

    _history: History | None = None  # of the node that gave it

    def __new__(cls, text: str) -> "LSN":
        if not isinstance(text, str) or not _LSN.fullmatch(text):
            raise SetupError(f"a WAL position is text like '0/3000060', not {text!r}")
        return super().__new__(cls, text)

    def __int__(self) -> int:
        return control.as_number(self)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return LSN, (str(self),)

    def __sub__(self, other: str) -> int:
        return int(self) - int(LSN(other))

    def __eq__(self, other: object) -> bool:
        """PostgreSQL 19 pads the second half with zeros, and earlier majors do not."""
        return isinstance(other, str) and bool(_LSN.fullmatch(other)) and self - other == 0

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(control.as_text(int(self)))

    def __lt__(self, other: str) -> bool:
        return self - other < 0

    def __le__(self, other: str) -> bool:
        return self - other <= 0

    def __gt__(self, other: str) -> bool:
        return self - other > 0

    def __ge__(self, other: str) -> bool:
        return self - other >= 0


def position(cluster: Cluster, kind: str, timeout: float | None = None) -> LSN:
    if kind not in _POSITIONS:
        raise SetupError(f"kind must be one of {', '.join(_POSITIONS)}, not {kind!r}")
    query = "select (case when not pg_is_in_recovery() then {} else {} end)::text"
    with Session(cluster, control=True, timeout=timeout) as session:
        found = session.value(query.format(*_POSITIONS[kind]))
    if found is None:
        role = "a standby" if kind == "insert" else "a primary"
        raise ServerError(f"{cluster.title} is {role}, which has no {kind} position")
    return LSN(found)


def marked_position(cluster: Cluster, kind: str) -> LSN:
    """A position that knows which history it is a position in."""
    found = position(cluster, kind)
    found._history = History.of(cluster, int(found))
    return found


def history_behind(lsn: str | None) -> History | None:
    return lsn._history if isinstance(lsn, LSN) else None


def history(cluster: Cluster, timeout: float | None = None) -> History:
    """All the WAL that a cluster's standbys can get from it."""
    cluster.require_open()
    if not (cluster.pid and cluster.takes_connections):
        return History.of(cluster)
    if cluster.is_standby:
        return History.of(cluster, int(position(cluster, "flush", timeout)))
    return History.of(cluster, int(flush(cluster, timeout or cluster.timeout)))


def describe(cluster: Cluster) -> str:
    """Where its WAL stands, for a report."""
    if not cluster.pid:
        known = control.read(cluster)
        how, where = "stopped" if known.is_shut_down else "crashed", known.checkpoint
        return f"{how}, last checkpoint at {control.as_text(where)} on timeline {known.timeline}"
    flushed = position(cluster, "flush", MIN_QUERY_TIME)
    if not cluster.is_standby:
        return f"flushed {flushed} on timeline {History.of(cluster, int(flushed)).timeline}"
    with Session(cluster, control=True, timeout=MIN_QUERY_TIME) as session:
        [(replayed, is_paused, receiver, _)] = session.rows(REPLAY_STATE)
    paused = ", paused" if is_paused else ""
    return f"received {flushed}, replayed {replayed}{paused}, WAL receiver {receiver}"


def flush(primary: Cluster, timeout: float) -> LSN:
    """Flush all WAL written so far, and return its end.

    This takes no transaction id, and adds nothing that logical decoding would show.
    """
    with Session(primary, control=True, timeout=timeout) as session:
        [(end, is_flushed, wal_level)] = session.rows(_PRIMARY_STATE)
        if is_flushed:
            return LSN(end)
        if primary.major >= 17:  # which added `flush`
            query = "select pg_logical_emit_message(false, 'walshadow', '', flush => true)::text"
            if wal_level != "logical":
                return LSN(session.value(query))
            # A slot skips the messages of other databases (logicalmsg_decode).
            with (
                contextlib.suppress(psycopg.OperationalError),
                Session(primary, control=True, timeout=timeout, dbname="template1") as elsewhere,
            ):
                return LSN(elsewhere.value(query))
        return LSN(_flush_by_wal_writer(primary, session, timeout))


def _flush_by_wal_writer(primary: Cluster, session: Session, timeout: float) -> str:
    """Write the record that the background writer writes anyway. It asks for a later flush."""
    [(end, pid)] = session.rows(
        "select pg_log_standby_snapshot()::text,"
        " (select pid from pg_stat_activity where backend_type = 'walwriter')"
    )
    wal_writer = pid and primary.runtime.find_process(pid, primary.data_dir)

    def is_flushed() -> object:
        if wal_writer:
            wal_writer.signal(signal.SIGUSR1)  # only sets its latch
        return session.value("select pg_current_wal_flush_lsn() >= %s::pg_lsn", [end])

    primary.wait_until(is_flushed, f"flush its WAL up to {end}", timeout)
    return str(end)
