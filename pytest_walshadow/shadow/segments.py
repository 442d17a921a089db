"""Feeding a shadow that has no walsender, as the daemon does: through its segment directory."""

from pathlib import PurePosixPath

from pytest_walshadow.nodes import backups, wal
from pytest_walshadow.nodes.node import Node

_UNFINISHED = ".unfinished"


def ship(source: Node, segment_dir: PurePosixPath) -> None:
    """Finish the source's current segment, and copy every finished one that the directory lacks.

    A stopped source cannot finish its last one, so that is marked to be copied again.
    """
    cluster, runtime = source.cluster, source.cluster.runtime
    present = set(runtime.list_dir(segment_dir))
    marks = {name for name in present if name.endswith(_UNFINISHED)}
    present -= {mark.removesuffix(_UNFINISHED) for mark in marks}
    if cluster.find_running():
        names = wal.finish_segment(cluster)
    else:
        last = wal.control_file(cluster).redo_segment
        names = [name for name in wal.wal_files(cluster) if name <= last]
        marks.discard(last + _UNFINISHED)
        runtime.write(segment_dir, {last + _UNFINISHED: b""})
    missing = [source.data_dir / "pg_wal" / name for name in names if name not in present]
    backups.copy_wal(cluster, missing, segment_dir)
    for mark in marks:
        runtime.remove(segment_dir / mark)
