"""Feeding a shadow that has no walsender, as the daemon does: through its segment folder."""

from pathlib import PurePosixPath

from pytest_walshadow.runtime.base import run_checked
from pytest_walshadow.shadow.source import Source

# restore_command must never see half a segment, even if several threads ship at once.
_COPY_EACH = """
from=$1 to=$2 partial=$2/partial.$$; shift 2
for name; do cp "$from/$name" "$partial" && mv "$partial" "$to/$name" || exit; done
"""
_FINISHED_SEGMENTS = """
    select name from pg_ls_waldir(), pg_walfile_name(pg_switch_wal() - 1) as last
    where name ~ '^[0-9A-F]{24}$' and name <= last order by name
"""


def ship(source: Source, segment_dir: PurePosixPath) -> None:
    """Finish the source's current segment, and copy every finished one that the folder lacks."""
    cluster = source._cluster
    with source._control() as session:
        finished = [name for (name,) in session.rows(_FINISHED_SEGMENTS)]
    present = set(cluster.runtime.list_dir(segment_dir))
    missing = [name for name in finished if name not in present]
    args = ["-c", _COPY_EACH, "sh", str(cluster.data_dir / "pg_wal"), str(segment_dir), *missing]
    run_checked(cluster.runtime, "sh", args, timeout=cluster.timeout)
