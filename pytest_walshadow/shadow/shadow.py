"""The source, and the shadow: a hot standby whose conf is written anew at every start."""

import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple, replace
from functools import partial
from pathlib import PurePosixPath
from typing import cast, final

from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.nodes import conf, control, wal
from pytest_walshadow.nodes.backups import Backup, copy_of
from pytest_walshadow.nodes.links import Link
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.replay import Replay
from pytest_walshadow.nodes.sessions import node_conninfo
from pytest_walshadow.runtime.cluster import STANDBY_SIGNAL, Cluster
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.settings import (
    Bridge,
    Floor,
    Layout,
    Settings,
    SettingsError,
    load_settings,
    materialize,
    shadow_files,
)
from pytest_walshadow.shadow import segments
from pytest_walshadow.shadow.materializers import ConfWriter, DaemonTable

PRELOAD = "shared_preload_libraries"


@final
class Source(Node):
    """A primary. Get one from the `shadow_source` fixture, or as `shadow.source`."""


@final
class Shadow(Node):
    """A managed hot standby. Get one from the `shadow` or `shadow_factory` fixture."""

    _WAL_LEVEL_REMEDY = "walshadow owns that setting, so use a standby() of its source instead"

    def __init__(
        self,
        factory: ClusterFactory,
        source: Source,
        settings: Settings | DaemonTable,
        *,
        walsender: bool = True,
        bridge: Bridge | None = None,
        preload: Sequence[str] = (),
        backup: Backup | None = None,
        materializer: ConfWriter | None = None,
    ) -> None:
        making: AbstractContextManager[Cluster]
        if backup:
            tcp, disk = source._cluster.endpoint.is_tcp, source._cluster.is_on_disk
            making = copy_of(backup, factory, "shadow", tcp=tcp, disk=disk)
        else:
            making = source._copy_for_standby("shadow")
        super().__init__(factory, making, "shadow", source._group)
        self.source = source
        """The primary that it was made from."""
        self._settings = settings
        self._preload = preload
        self._materializer = materializer
        self._pid_paused_at_floor: int | None = None
        self._is_followed = False
        with self._closed_on_failure():
            self._attach(source, None)
            layout = _first_layout(self._cluster, source._cluster)
            self._layout = replace(
                layout, walsender=layout.walsender if walsender else None, bridge=bridge
            )
            self._write_files({STANDBY_SIGNAL: b""})
            self._cluster.spawn()
            # The source does its part while the shadow starts.
            theirs = wal.history(source._cluster) if walsender else None
            self._await_start()
            if theirs:
                self._past_floor(
                    partial(
                        Replay([self._cluster, source._cluster], theirs.end, theirs.timeline).wait,
                        self.timeout,
                    )
                )
                if not backup:
                    self._reached_by = [(self._cluster, self.pid), (source._cluster, source.pid)]

    @property
    def settings(self) -> Settings:
        """The `[shadow]` settings, over their defaults, that the next start writes.

        With `materializer=` it is a mapping of the table alone: the defaults are the daemon's.
        """
        return cast(Settings, self._settings)

    @property
    def layout(self) -> Layout:
        """What walshadow derives for it, as its conf was last written."""
        return self._layout

    @property
    def segment_dir(self) -> PurePosixPath:
        """Where its `restore_command` looks for WAL (inside its container, if it has one)."""
        return PurePosixPath(self._layout.segment_dir)

    def start(self) -> None:
        """Rewrite the conf and start. A shadow found running is adopted, and keeps its values."""
        if not self._is_up():
            self._spawn(control.read(self._cluster).floor)
            self._await_start()

    def _spawn(self, floor: Floor) -> None:
        self._layout = replace(self._layout, floor=floor)
        self._write_files()
        self._cluster.spawn()

    def _await_start(self) -> None:
        while True:
            try:
                self._cluster.await_ready()
                return
            except ServerError as error:
                floor = self._floor_needed()
                if floor == self._layout.floor or isinstance(error, WaitTimeout):
                    raise
            self._spawn(floor)

    def _write_files(self, more: Mapping[str, bytes] = {}) -> None:
        files = shadow_files(self._own_settings(), self._layout)
        del files[STANDBY_SIGNAL]  # a promoted shadow stays a primary
        text = files[conf.MAIN].decode(errors="surrogateescape")
        if self._materializer:
            text = self._materializer(self._settings, self._layout)
        files[conf.MAIN] = conf.encoded(self._with_preload(text))
        if self._is_followed:
            files[conf.AUTO] = conf.encoded(self._keeping_wal("", text))
        self._cluster.runtime.write(self.data_dir, {**files, **more})

    def _keeping_wal(self, text: str, whole: str) -> str:
        """The text with our wal_keep_size, unless the `whole` conf has its own."""
        is_set = "wal_keep_size" in conf.values(whole, self.version)
        return conf.changed(text, {} if is_set else {"wal_keep_size": conf.KEPT_WAL}, self.version)

    def _keep_wal(self) -> None:
        """walshadow's conf keeps none, so this is done as by ALTER SYSTEM, and only at need."""
        if not self._is_followed and self.pid:
            self._is_followed, cluster = True, self._cluster
            self._write({conf.AUTO: self._keeping_wal(cluster.read(conf.AUTO), conf.read(cluster))})
            cluster.signal(signal.SIGHUP)

    def _require_followable(self, via: Link | None) -> None:
        super()._require_followable(via)
        self._keep_wal()

    def _own_settings(self) -> Settings:
        """Beside another daemon's conf, the other files are those of a default shadow."""
        if isinstance(self._settings, DaemonTable):
            return load_settings(version=self.version, memory_limit=1)
        return self._settings

    def _with_preload(self, text: str) -> str:
        if not self._preload:
            return text
        libraries = library_list(conf.values(text, self.version).get(PRELOAD), self._preload)
        return conf.changed(text, {PRELOAD: libraries}, self.version)

    def _inheritable_conf(self) -> str:
        """Without the bridge, whose socket only one server can have."""
        layout = replace(self._layout, bridge=None)
        if self._materializer:
            text = self._materializer(self._settings, layout)
        else:
            text = materialize(self._own_settings(), layout)
        return conf.inheritable(self._with_preload(self._keeping_wal(text, text)), self.version)

    def adopt(self, settings: Mapping[str, object] | None = None) -> None:
        """Take over the running server, as a new daemon does: `settings` wait for a restart."""
        merged = self._merged(settings or {})
        if not self._cluster.pid:
            raise ServerError(f"{self._cluster.title} is not running, so there is none to adopt")
        self._settings = merged

    def _merged(self, settings: Mapping[str, object]) -> Settings | DaemonTable:
        try:
            merged = self._settings.merged(settings)
        except SettingsError as error:
            raise with_alternatives(error) from None
        if self._materializer:  # a table that it refuses changes nothing
            self._materializer(merged, self._layout)
        return merged

    def _plan_change(
        self, settings: Mapping[str, object]
    ) -> tuple[Callable[[], None], Callable[[], None]]:
        def write(chosen: Settings | DaemonTable) -> None:
            self._settings = chosen
            self._write_files()

        before, after = self._settings, self._merged(settings)
        return lambda: write(after), lambda: write(before)

    def _become_standby(self, path: Node | Link, floor: Floor) -> None:
        self._layout = replace(self._layout, walsender=path.conninfo)
        self._write_files({STANDBY_SIGNAL: b""})
        for name in self.list_dir(self.segment_dir):  # they may be of another history
            self._cluster.runtime.remove(self.segment_dir / name)

    def _fetch_wal(self) -> bool:
        if not self._layout.walsender:
            segments.feed(self, self.source, self.segment_dir)
        return bool(self._layout.walsender)

    def _await_streaming(self, target: int, timeline: int = 0) -> None:
        self._past_floor(partial(super()._await_streaming, target, timeline))

    def catch_up(self, timeout: float | None = None, *, lsn: str | None = None) -> None:
        """As on any node, but replay that has stopped at a raised floor is restarted."""
        if self._pid_paused_at_floor and self._pid_paused_at_floor == self.pid:
            raise WaitTimeout(
                f"{self._cluster.title} was paused on request, so call resume() first"
            )
        self._past_floor(partial(super().catch_up, timeout, lsn=lsn))

    def _past_floor(self, call: Callable[[], object]) -> None:
        """Repeat the call after a restart, for as long as a raised floor is what stops it."""
        while True:
            try:
                call()
                return
            except ServerError as error:
                was_stopped = self.pid is None and not self._cluster.has_died
                is_late = isinstance(error, WaitTimeout)
                if was_stopped or is_late or self._floor_needed() == self._layout.floor:
                    raise
            self.stop()
            self._spawn(self._floor_needed())
            self._await_start()

    def pause(self) -> None:
        """Pause replay, and wait until it has paused. A restart ends the pause."""
        super().pause()
        # If a raised floor got there first, the server cannot tell that a pause was also asked for.
        if self._floor_needed() != self._layout.floor:
            self._pid_paused_at_floor = self.pid

    def resume(self) -> None:
        """Resume replay. Against a raised floor that takes a restart, or the server would quit."""
        self._past_floor(super().resume)

    def promote(self) -> None:
        """End recovery and wait until writes are accepted. A second call does nothing."""
        if self.is_standby:
            self._keep_wal()
            self._past_floor(super().promote)

    def _floor_needed(self) -> Floor:
        """Never lower than the last: replay may pass several changes before it can open."""
        floors = control.read(self._cluster).floor, self._layout.floor
        return Floor(*map(max, *map(astuple, floors)))


def _first_layout(shadow: Cluster, source: Cluster) -> Layout:
    """This also makes the segment directory."""
    shadow.restore_dir = segment_dir = shadow.directory / "segments"
    shadow.runtime.make_dir(segment_dir)
    return Layout(
        socket_dir=str(shadow.endpoint.socket_dir),
        port=shadow.endpoint.port,
        segment_dir=str(segment_dir),
        floor=control.read(shadow).floor,
        walsender=node_conninfo(source.endpoint),
    )


def library_list(present: object, added: Sequence[str]) -> str:
    """A value of shared_preload_libraries with more libraries, each quoted if it must be."""
    items = [name if name.isidentifier() else '"' + name.replace('"', '""') + '"' for name in added]
    return ",".join([str(present), *items] if present else items)


def with_alternatives(error: SettingsError) -> SettingsError:
    """The error, with what a test can do instead of setting what walshadow owns."""

    def alternative(name: str | None) -> str:
        if (name or "").lower() == PRELOAD:
            return "In a test, pass preload=[...] to the marker or the factory"
        return "In a test, shadow_source.standby(settings) gives an ordinary standby"

    return SettingsError(
        problem._replace(hint=". ".join(filter(None, (problem.hint, alternative(problem.name)))))
        if problem.code == "owned"
        else problem
        for problem in error.problems
    )
