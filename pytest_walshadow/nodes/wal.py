"""WAL positions, pg_control, and waiting for a standby's replay."""

import contextlib
import re
import signal
from collections.abc import Callable
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import NamedTuple, final

import psycopg

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.base import Runtime
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import wait_until
from pytest_walshadow.settings import Floor

MIN_QUERY_TIME = 2.0  # however short a wait, one query must be able to finish
WAL_FILE = re.compile(r"[0-9A-F]{24}|[0-9A-F]{8}\.history")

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
_FLOOR_LABELS = {
    "max_connections": "max_connections setting",
    "max_worker_processes": "max_worker_processes setting",
    "max_wal_senders": "max_wal_senders setting",
    "max_prepared_transactions": "max_prepared_xacts setting",
    "max_locks_per_transaction": "max_locks_per_xact setting",
}
_PRIMARY_STATE = """
    select flushed::text, flushed = pg_current_wal_insert_lsn(), left(pg_walfile_name(flushed), 8),
           coalesce(current_setting('effective_wal_level', true), current_setting('wal_level'))
    from pg_current_wal_flush_lsn() as flushed
"""
_REPLAY_STATE = """
    select pg_last_wal_replay_lsn()::text, pg_get_wal_replay_pause_state(),
           coalesce(status, 'stopped'), received_tli
    from (select) as one_row left join pg_stat_wal_receiver on true
"""
_STARTUP_WAIT = """
    select case when wait_event = 'RecoveryApplyDelay' then 'recovery_min_apply_delay'
        when wait_event_type = 'Lock' or wait_event ~ '^(RecoveryConflict|BufferPin|BufferCleanup)'
        then 'a transaction that is open on the ' || %s || ', so end that' end
    from pg_stat_activity where backend_type = 'startup'
"""


@final
class LSN(str):
    """A WAL position, like `0/3000060`. It is a `str` that compares and subtracts as a number."""

    __slots__ = ()

    def __new__(cls, text: str) -> "LSN":
        if not isinstance(text, str) or not _LSN.fullmatch(text):
            raise SetupError(f"a WAL position is text like '0/3000060', not {text!r}")
        return super().__new__(cls, text)

    def __int__(self) -> int:
        high, low = self.split("/")
        return int(high, 16) << 32 | int(low, 16)

    def __sub__(self, other: str) -> int:
        return int(self) - int(LSN(other))

    def __eq__(self, other: object) -> bool:
        """PostgreSQL 19 pads the second half with zeros, and earlier majors do not."""
        return isinstance(other, str) and bool(_LSN.fullmatch(other)) and self - other == 0

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(f"{int(self) >> 32:X}/{int(self) & 0xFFFFFFFF:X}")

    def __lt__(self, other: str) -> bool:
        return self - other < 0

    def __le__(self, other: str) -> bool:
        return self - other <= 0

    def __gt__(self, other: str) -> bool:
        return self - other > 0

    def __ge__(self, other: str) -> bool:
        return self - other >= 0


class ReplayTarget(NamedTuple):
    lsn: LSN
    timeline: int | None = None
    """If given, the standby must be streaming on it: a diverged one may be past `lsn` too."""


class ControlFile(NamedTuple):
    """What pg_controldata says."""

    system_identifier: str
    state: str
    checkpoint: LSN
    redo_segment: str
    min_recovery_point: LSN
    timeline: int
    floor: Floor

    @property
    def is_shut_down(self) -> bool:
        return self.state.startswith("shut down")


def control_file(cluster: Cluster) -> ControlFile:
    return control_file_in(cluster.data_dir, cluster.runtime, cluster.timeout)


def control_file_in(data_dir: PurePosixPath, runtime: Runtime, timeout: float) -> ControlFile:
    report = runtime.run("pg_controldata", [str(data_dir)], timeout=timeout).output
    found = dict(re.findall(r"(?m)^(.+?): *(.+)$", report))
    timelines = ("Latest checkpoint's TimeLineID", "Min recovery ending loc's timeline")
    try:
        return ControlFile(
            system_identifier=found["Database system identifier"],
            state=found["Database cluster state"],
            checkpoint=LSN(found["Latest checkpoint location"]),
            redo_segment=found["Latest checkpoint's REDO WAL file"],
            min_recovery_point=LSN(found["Minimum recovery ending location"]),
            timeline=max(int(found[label]) for label in timelines),
            floor=Floor(**{name: int(found[label]) for name, label in _FLOOR_LABELS.items()}),
        )
    except KeyError:
        raise ServerError(f"cannot read pg_control in {data_dir}: {report}") from None


def is_below_floor(cluster: Cluster, session: Session) -> bool:
    """Whether replay has met a higher setting than it runs with (CheckRequiredParameterValues)."""
    return any(
        int(session.value("select current_setting(%s)", [name])) < least
        for name, least in asdict(control_file(cluster).floor).items()
    )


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


def describe(cluster: Cluster, *, is_standby: bool) -> str:
    """Where its WAL stands, for a report."""
    if not cluster.find_running():
        control = control_file(cluster)
        how = "stopped" if control.is_shut_down else "crashed"
        return f"{how}, last checkpoint at {control.checkpoint} on timeline {control.timeline}"
    with Session(cluster, control=True, timeout=MIN_QUERY_TIME) as session:
        if not is_standby:
            [(flushed, _, timeline, _)] = session.rows(_PRIMARY_STATE)
            return f"flushed {flushed} on timeline {int(timeline, 16)}"
        [(replayed, pause, receiver, _)] = session.rows(_REPLAY_STATE)
        received = session.value(f"select {_RECEIVED}::text")
    paused = "" if pause == "not paused" else ", paused"
    return f"received {received}, replayed {replayed}{paused}, WAL receiver {receiver}"


def end_after_shutdown(cluster: Cluster) -> ReplayTarget | None:
    """The last position of a cluster that was stopped cleanly. None after a crash."""
    control = control_file(cluster)
    if not control.is_shut_down:
        return None
    # Replay reports the end of a record, and pg_control the start of the shutdown checkpoint.
    end = max(int(control.checkpoint) + 1, int(control.min_recovery_point))
    return ReplayTarget(LSN(f"{end >> 32:X}/{end & 0xFFFFFFFF:X}"))


def require_same_history(standby: Cluster, stopped: Cluster) -> None:
    """A position alone proves nothing: a standby with other WAL may be past it too."""
    theirs = control_file(stopped)
    with Session(standby, control=True, replication="database") as session:
        [(identifier, timeline, *_)] = session.rows("IDENTIFY_SYSTEM")
    if identifier != theirs.system_identifier:
        raise ServerError(
            f"{standby.title} cannot catch up with {stopped.title}: they are unrelated clusters, "
            "with different system identifiers"
        )
    if timeline != theirs.timeline:
        raise ServerError(
            f"{standby.title} has diverged from {stopped.title}: it is on timeline {timeline}, "
            f"not {theirs.timeline}; start that node, and follow() it with rewind=True"
        )


def flush(primary: Cluster, timeout: float) -> ReplayTarget:
    """Flush all WAL written so far, and return its end.

    This takes no transaction id, and adds nothing that logical decoding would show.
    """
    with Session(primary, control=True, timeout=timeout) as session:
        [(end, is_flushed, timeline, wal_level)] = session.rows(_PRIMARY_STATE)
        if not is_flushed:
            end = _flush_by_message(primary, session, wal_level, timeout) or _flush_by_wal_writer(
                primary, session, timeout
            )
    return ReplayTarget(LSN(end), int(timeline, 16))


def _flush_by_message(
    primary: Cluster, session: Session, wal_level: str, timeout: float
) -> str | None:
    query = "select pg_logical_emit_message(false, 'walshadow', '', flush => true)::text"
    if primary.major < 17:  # which added `flush`
        return None
    if wal_level != "logical":
        return str(session.value(query))
    # A slot skips the messages of other databases (logicalmsg_decode).
    with (
        contextlib.suppress(psycopg.OperationalError),
        Session(primary, control=True, timeout=timeout, dbname="template1") as elsewhere,
    ):
        return str(elsewhere.value(query))
    return None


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

    what = f"{primary.title} to flush its WAL up to {end}"
    wait_until(is_flushed, timeout=timeout, what=what, diagnose=primary.diagnosis)
    return str(end)


def wal_files(cluster: Cluster) -> list[str]:
    """The segments and timeline histories in pg_wal."""
    return [*filter(WAL_FILE.fullmatch, cluster.runtime.list_dir(cluster.data_dir / "pg_wal"))]


def has_first_wal_files(cluster: Cluster) -> bool:
    """Whether pg_wal holds the very files that the cluster was made with, and no others."""
    first = cluster.origin.wal_files if cluster.origin else ()
    return wal_files(cluster) == [*filter(WAL_FILE.fullmatch, first)]


def finish_segment(primary: Cluster) -> list[str]:
    """Switch to a new segment, and name the finished ones that pg_wal still holds."""
    with Session(primary, control=True) as session:
        rows = session.rows(
            "select name from pg_ls_waldir(), pg_walfile_name(pg_switch_wal() - 1) as last"
            " where name ~ '^[0-9A-F]{24}$' and name <= last or name ~ '\\.history$' order by name"
        )
    return [name for (name,) in rows]


class ReplayWatch:
    """Follows a standby's replay towards a target, over one session.

    `pass_floor` is called when replay has paused at a raised floor, and `revive` when the server
    has ended. Each returns whether it has started the server anew.
    """

    def __init__(
        self,
        cluster: Cluster,
        target: ReplayTarget,
        limit: float,
        pass_floor: Callable[[], bool],
        revive: Callable[[], bool],
    ) -> None:
        self._cluster = cluster
        self._target = target
        self._timeout = max(limit, MIN_QUERY_TIME)
        self._pass_floor = pass_floor
        self._revive = revive
        self._session: Session | None = None
        self._last_seen = "it never answered"

    def has_arrived(self) -> bool:
        cluster, target = self._cluster, self._target
        try:
            self._session = self._session or Session(cluster, control=True, timeout=self._timeout)
            [(replayed, pause, receiver, timeline)] = self._session.rows(_REPLAY_STATE)
            is_at_floor = pause == "paused" and is_below_floor(cluster, self._session)
        except psycopg.OperationalError as error:
            self._note_lost_session(error)
            return False
        self._last_seen = f"replay is at {replayed} and the WAL receiver is {receiver}"
        if timeline and target.timeline not in (None, timeline):
            self._last_seen += f" on timeline {timeline}, not {target.timeline}"
        if is_at_floor and self._pass_floor():
            self._last_seen += ", where a raised floor forced a restart"
            self.close()
            return False
        if pause != "not paused":
            self._last_seen += "; replay was paused on request, so call resume() first"
        is_streaming = target.timeline is None or (receiver, timeline) == (
            "streaming",
            target.timeline,
        )
        return is_streaming and target.lsn <= replayed

    def _note_lost_session(self, error: Exception) -> None:
        """A lost session is a recovery conflict, a crash restart, or the end of the server."""
        self.close()
        self._last_seen = str(error).partition("\n")[0]
        if not self._cluster.find_running() and not self._revive():
            raise ServerError(
                f"{self._cluster.title} is not running, so it cannot catch up; call start() first"
                f"\n{self._cluster.diagnosis()}"
            ) from None

    def describe(self, role: str) -> str:
        """What was last seen, and what replay is waiting for."""
        with contextlib.suppress(psycopg.Error, ServerError, IndexError):
            if self._session and (obstacle := self._session.value(_STARTUP_WAIT, [role])):
                return f"{self._last_seen}; replay waits for {obstacle}"
        return self._last_seen

    def close(self) -> None:
        if self._session:
            self._session.connection.close()
            self._session = None
