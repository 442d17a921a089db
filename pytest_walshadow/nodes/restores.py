"""Replaying one node's WAL, archived or not, on a backup."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout
from pytest_walshadow.nodes import backups, conf, control, wal
from pytest_walshadow.nodes.history import NEVER, History
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import RECOVERY_SIGNAL, Cluster

_RECOVERY_TARGETS = [f"recovery_target{kind}" for kind in ("", "_lsn", "_name", "_time", "_xid")]


def restore(cluster: Cluster, source: Cluster, settings: Iterable[str], *, start: bool) -> None:
    """Replay the WAL of `source` on a copy of a backup. The test has chosen `settings`."""
    title, ours = source.title, History.of(cluster)
    backups.refuse_tablespaces(source, "a restored node")
    if source.pid and not source.is_standby:  # recovery_target_lsn needs a record after it
        with Session(source, control=True) as session:
            session.rows("select pg_log_standby_snapshot()")
    theirs = History.of(source) if source.is_standby else wal.history(source)
    if ours.system_identifier != theirs.system_identifier:
        raise SetupError(
            f"the backup was not taken from {title}, nor from a copy of it, so that node's "
            "WAL cannot be replayed on it: their system identifiers differ"
        )
    theirs = _gather_wal(cluster, theirs)
    values = conf.values(conf.read(cluster), cluster.major)
    chosen = values.get("recovery_target_timeline", "latest").replace("current", "0")
    timeline = int(chosen) or ours.timeline if chosen.isdecimal() else theirs.timeline
    if not (theirs.includes(ours) if timeline == theirs.timeline else theirs.agrees_with(ours)):
        raise SetupError(
            f"the backup has WAL that {title} never had, so that node's WAL cannot be "
            "replayed on it; use a backup from before the two parted"
        )
    # At a gap in the WAL, PostgreSQL would take recovery for complete.
    end = 0 if any(map(values.get, _RECOVERY_TARGETS)) else min(theirs.end, theirs.end_of(timeline))
    if missing := {*replace(theirs, end=end).segments(ours.end)} - {*theirs.files()}:
        raise ServerError(
            f"{title} has no segment {min(missing)}, nor has any node that it descends from; each "
            "one that wrote since the backup needs archive=True, and must still be open"
        )
    conf.write(cluster, {RECOVERY_SIGNAL: ""})
    while start:
        try:
            backups.recover(cluster)
            break
        except WaitTimeout:
            raise
        except ServerError:  # perhaps the source has raised a limit since the backup
            low = conf.shortfall(cluster, control.read(cluster).floor)
            if not low or low.keys() & map(str.lower, settings):
                raise
        cluster.stop()
        conf.write(cluster, {conf.MAIN: conf.changed(conf.read(cluster), low, cluster.major)})
    if start and end and (reached := History.of(cluster, NEVER).timelines[-1][1]) < end:
        raise ServerError(
            f"the restore has ended at {control.as_text(reached)}, before the end of {title}: "
            f"{theirs.segment(reached)} is damaged\n{cluster.diagnosis()}"
        )


def _gather_wal(cluster: Cluster, source: History) -> History:
    """Give `cluster` a copy of the WAL of `source`, archived or not, and return that.

    What its forebears went on to write is left out, but for older timelines, which
    recovery_target_timeline may name.
    """
    start = control.read(cluster).checkpoint
    first, path = source.segment(start), source.segments(start)
    timelines = {f"{number:08X}" for number, _ in source.timelines}
    own = {*path, *(f"{timeline}.history" for timeline in timelines)}
    older = timelines - {f"{source.timelines[-1][0]:08X}"}
    found: dict[str, PurePosixPath] = {}
    kinds, forebears = ("archive", "restore", "data/pg_wal"), cluster.forebears[1:]
    for directory in (source.directory, *(one.directory / at for one in forebears for at in kinds)):
        for name in cluster.runtime.list_dir(directory):
            is_older = name[:8] in older and name[8:24] >= first[8:]
            if name in own or (is_older and (directory.name != "pg_wal" or "." in name)):
                found.setdefault(name, directory / name)
    whole = [at for name, at in found.items() if re.fullmatch(r"\w{24}|\w{8}\.history", name)]
    partial = [at for name, at in found.items() if at.suffix == ".partial" and at.stem not in found]
    cluster.runtime.make_dir(_directory(cluster))
    backups.copy_wal(cluster, whole + partial, _directory(cluster))
    return replace(source, directory=_directory(cluster))


def command(cluster: Cluster) -> str:
    return f"cp {backups.command_word(_directory(cluster))}/%f %p"


def _directory(cluster: Cluster) -> PurePosixPath:
    return cluster.directory / "restore"
