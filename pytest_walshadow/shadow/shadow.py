"""The shadow: a hot standby whose conf is written anew at every start."""

import contextlib
from collections.abc import Mapping
from dataclasses import asdict, astuple, replace
from typing import Literal, final

import psycopg

from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.nodes import reloads
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import time_limit, wait_until
from pytest_walshadow.settings import Bridge, Floor, Layout, Settings, shadow_files
from pytest_walshadow.shadow import segments
from pytest_walshadow.shadow.control_file import read_floor
from pytest_walshadow.shadow.source import Source

_LEAST_QUERY_TIME = 2.0  # however short the wait, one look must be able to finish
_REPLAY_STATE = """
    select pg_last_wal_replay_lsn() >= %s::pg_lsn, pg_last_wal_replay_lsn()::text,
           pg_get_wal_replay_pause_state(),
           coalesce((select status from pg_stat_wal_receiver), 'stopped')
"""
_IS_IN_CONFLICT = """
    select count(*) > 0 from pg_stat_activity where backend_type = 'startup'
    and (wait_event_type = 'Lock' or wait_event ~ '^(RecoveryConflict|BufferPin|BufferCleanup)')
"""


@final
class Shadow(Node):
    """A managed hot standby. Get one from the `shadow` or `shadow_factory` fixture."""

    def __init__(
        self,
        cluster: Cluster,
        source: Source,
        settings: Settings,
        *,
        walsender: bool,
        bridge: Bridge | None,
    ) -> None:
        super().__init__(cluster)
        self.source = source
        self._settings = settings
        self._has_started = False
        self._pid_paused_at_floor: int | None = None
        self._segment_dir = cluster.folder / "segments"
        self._layout = Layout(
            socket_dir=str(cluster.endpoint.socket_dir),
            port=cluster.endpoint.port,
            segment_dir=str(self._segment_dir),
            floor=Floor(),  # every start reads the real one
            walsender=source._conninfo if walsender else None,
            bridge=bridge,
        )
        cluster.runtime.make_dir(self._segment_dir)

    @property
    def settings(self) -> Settings:
        """The `[shadow]` settings, over their defaults, that the next start writes."""
        return self._settings

    def start(self) -> None:
        """Rewrite the conf and start. A shadow found running is adopted, and keeps its values."""
        if not self._is_up():
            self._spawn(read_floor(self._cluster))
            self._await_start()

    def _start_streaming(self) -> None:
        """`start` and `catch_up`, with the source's part done while the shadow starts."""
        self._spawn(read_floor(self._cluster))
        target = self.source._flush_wal(self._cluster.timeout)
        self._await_start()
        self._await_replay(target, self._cluster.timeout)

    def _spawn(self, floor: Floor) -> None:
        self._layout = replace(self._layout, floor=floor)
        self._write_files()
        self._cluster.spawn()

    def _await_start(self) -> None:
        while True:
            try:
                self._cluster.await_ready()
            except ServerError as error:
                floor = self._floor_needed()
                if floor == self._layout.floor or isinstance(error, WaitTimeout):
                    raise
            else:
                self._has_started = True
                return
            self._spawn(floor)

    def adopt(self, settings: Mapping[str, object] | None = None) -> None:
        """Take over the running server, as a new daemon does: `settings` wait for a restart."""
        merged = self._settings.merged(settings or {})
        if not self._cluster.find_running():
            raise ServerError(f"{self._cluster.title} is not running, so there is none to adopt")
        self._settings = merged

    def apply(self, settings: Mapping[str, object]) -> Literal["reload", "restart"]:
        """Merge in `settings` (None removes an entry), make them live, and say how.

        If they are refused, or the server fails on them, it runs on with the previous ones.
        """
        self._cluster.require_open()
        previous, self._settings = self._settings, self._settings.merged(settings)
        try:
            return self._make_live()
        except ServerError as error:
            self._settings = previous
            try:
                self._make_live()
            except ServerError:  # the refused values may keep sessions out
                self.restart()
            raise ServerError(f"{error}\nThe previous settings are back in force.") from None
        except BaseException:
            self._settings = previous
            raise

    def _make_live(self) -> Literal["reload", "restart"]:
        has_reloaded = False
        if self._is_up():
            running_conf = self.conf
            self._write_files()
            has_reloaded = reloads.try_reload(self._cluster, running_conf)
        if not has_reloaded:
            self.restart()
        reloads.confirm_accepted(self._cluster)
        return "reload" if has_reloaded else "restart"

    def catch_up(self, timeout: float | None = None) -> None:
        """Wait until all that the source has written so far is replayed here.

        Replay that a raised floor stopped is recovered by a restart. A requested pause is not.
        """
        limit = time_limit(timeout, self._cluster.timeout)
        self._require_standby()
        target = self.source._flush_wal(max(limit, _LEAST_QUERY_TIME))
        if not self._layout.walsender:
            segments.ship(self.source, self._segment_dir)
        self._await_replay(target, limit)

    def _await_replay(self, target: str, limit: float) -> None:
        patience = max(limit, _LEAST_QUERY_TIME)
        with contextlib.closing(_ReplayWatch(self, target, patience)) as watch:
            wait_until(
                watch.has_arrived,
                timeout=limit,
                what=f"{self._cluster.title} to replay up to {target}",
                diagnose=watch.diagnosis,
            )

    def pause(self) -> None:
        """Pause replay, and wait until it has paused. A restart ends the pause."""
        self._require_standby()
        self._command("pg_wal_replay_pause()", "pg_get_wal_replay_pause_state() = 'paused'")
        # If a raised floor got there first, the server cannot tell that a pause was also asked for.
        if self._floor_needed() != self._layout.floor:
            self._pid_paused_at_floor = self.pid

    def resume(self) -> None:
        """Resume replay. Against a raised floor that takes a restart, or the server would quit."""
        self._require_standby()
        with self._control() as session:
            if not self._is_below_floor(session):
                session.rows("select pg_wal_replay_resume()")
                return
        self.restart()

    def promote(self) -> None:
        """End recovery and wait until writes are accepted. It stays a primary from then on."""
        self._cluster.require_open()
        while not self._is_promoted:
            try:
                self._command("pg_promote(wait => false)", "not pg_is_in_recovery()")
                return
            except psycopg.OperationalError:
                # Promotion first replays what was received, and the server quits at a raised floor.
                was_stopped = self.pid is None and not self._cluster.has_died
                if was_stopped or self._floor_needed() == self._layout.floor:
                    raise
            self.restart()

    def _require_standby(self) -> None:
        self._cluster.require_open()
        if self._is_promoted:
            raise ServerError(f"{self._cluster.title} was promoted, and replays nothing any more")

    @property
    def _is_promoted(self) -> bool:
        """By whatever means: the server removes this file when its recovery ends."""
        peek = self._cluster.runtime.peek
        return (
            self._has_started
            and peek(self.data_dir / "standby.signal") is None
            and peek(self.data_dir / "PG_VERSION") is not None  # or all of its files are gone
        )

    def _command(self, call: str, effect: str) -> None:
        with self._control() as session:
            session.rows(f"select {call}")
            wait_until(
                lambda: session.value(f"select {effect}"),
                timeout=self._cluster.timeout,
                what=f"{call} to take effect on {self._cluster.title}",
                diagnose=self._cluster.diagnosis,
            )

    def _write_files(self) -> None:
        files = shadow_files(self._settings, self._layout)
        if self._is_promoted:
            del files["standby.signal"]
        self._cluster.runtime.write(self.data_dir, files)

    def _is_below_floor(self, session: Session) -> bool:
        return any(
            int(session.value("select current_setting(%s)", [name])) < least
            for name, least in asdict(read_floor(self._cluster)).items()
        )

    def _floor_needed(self) -> Floor:
        """Never lower than the last: replay may pass several changes before it can open."""
        return Floor(*map(max, astuple(read_floor(self._cluster)), astuple(self._layout.floor)))


class _ReplayWatch:
    """Follows a shadow's replay towards a WAL position, restarting it if a floor is in the way."""

    def __init__(self, shadow: Shadow, target: str, patience: float) -> None:
        self._patience = patience
        self._shadow = shadow
        self._cluster = shadow._cluster
        self._target = target
        self._session: Session | None = None
        self._last_seen = "the shadow never answered"

    def has_arrived(self) -> bool:
        try:
            self._session = self._session or self._shadow._control(self._patience)
            [(is_past, position, pause, receiver)] = self._session.rows(
                _REPLAY_STATE, [self._target]
            )
            is_held_by_floor = (
                pause == "paused"
                and self._shadow.pid != self._shadow._pid_paused_at_floor
                and self._shadow._is_below_floor(self._session)
            )
        except psycopg.OperationalError as error:
            self._recover_from(error)
            return False
        if is_held_by_floor:
            self._last_seen = f"replay was at {position}, where a raised floor forced a restart"
            self.close()
            self._shadow.restart()
            return False
        self._last_seen = f"replay is at {position} and the WAL receiver is {receiver}"
        if pause != "not paused":
            self._last_seen += "; replay was paused on request, so call resume() first"
        return bool(is_past and (receiver == "streaming" or not self._shadow._layout.walsender))

    def _recover_from(self, error: Exception) -> None:
        """A lost session is a recovery conflict, a crash restart, or the end of the server."""
        self.close()
        self._last_seen = str(error).partition("\n")[0]
        if self._cluster.find_running():
            return
        if not self._cluster.has_died or self._shadow._floor_needed() == self._shadow._layout.floor:
            raise ServerError(
                f"{self._cluster.title} is not running, so it cannot catch up; call start() first"
                f"\n{self._cluster.diagnosis()}"
            ) from None
        self._shadow.start()

    def diagnosis(self) -> str:
        source = self._shadow.source._cluster
        state = self._last_seen
        with contextlib.suppress(psycopg.Error, ServerError):
            if self._session and self._session.value(_IS_IN_CONFLICT):
                state += "; replay waits for a transaction that is open on the shadow, so end that"
        return "\n".join([state, self._cluster.diagnosis(), source.diagnosis()])

    def close(self) -> None:
        if self._session:
            self._session.connection.close()
            self._session = None
