"""Feeding a shadow that has no walsender, as the daemon does: through its segment directory."""

from pathlib import PurePosixPath

from pytest_walshadow.nodes import backups
from pytest_walshadow.nodes.history import History
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.server import cluster_of, control_session

_MAX_SEGMENTS = 16


def ship(source: Node, segment_dir: PurePosixPath, since: int = 0) -> None:
    """Finish the source's current segment if it can be, and copy all from `since` on."""
    if source.pid and not source.is_standby:
        with control_session(source) as session:
            end = session.value("select pg_switch_wal() - '0/0'")
        history = History.of(cluster_of(source), int(end))
    else:
        history = History.of(cluster_of(source))
    wanted = {*history.segments(since), *(f"{n:08X}.history" for n, _ in history.timelines)}
    names = [name for name in source.list_dir(history.directory) if name in wanted]
    # A new timeline's history must not be seen before its first segment.
    names.sort(key=lambda name: name.endswith(".history"))
    backups.copy_wal(cluster_of(source), [history.directory / name for name in names], segment_dir)


def feed(shadow: Node, source: Node, segment_dir: PurePosixPath) -> None:
    """Ship what the shadow lacks, and drop what it has replayed, which is in its pg_wal too."""
    ours = History.of(cluster_of(shadow), int(shadow.lsn("replay")))
    for name in shadow.list_dir(segment_dir):
        if len(name) == 24 and name[8:] < ours.segment(ours.end)[8:]:
            cluster_of(shadow).runtime.remove(segment_dir / name)
    if len(ours.files()) > _MAX_SEGMENTS:  # by itself it would wait for 8GB of them
        with control_session(shadow) as session:
            session.rows("checkpoint")
    ship(source, segment_dir, ours.end)
