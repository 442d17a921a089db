"""An archive_command that is only as fast as it is told to be."""

import re
import shlex
from pathlib import PurePosixPath
from typing import final

from pytest_walshadow.errors import SetupError
from pytest_walshadow.lab.node_cgroup import alter_system
from pytest_walshadow.lab.sizes import Rate, parse_rate
from pytest_walshadow.shadow.source import Source

_TICKS_PER_SECOND = 20
_SEGMENT = "[0-9A-F]{24}"
# The allowance is read at every tick, so a new rate also holds for the segment under way.
_SCRIPT = f"""
home=$(dirname "$0") left=$(wc -c < "$1") || exit
while [ $left -gt 0 ]; do
    read allowance < "$home/allowance" || exit
    [ $allowance = all ] && break
    sleep {1 / _TICKS_PER_SECOND}
    left=$((left - allowance))
done
cp "$1" "$home/partial" && mv "$home/partial" "$home/segments/$2"
"""


@final
class SlowArchiver:
    """What `slow_archiver(source, rate)` returns."""

    def __init__(self, source: Source, rate: Rate | None) -> None:
        self._source = require_source(source, "an archiver")
        self._backend = source._cluster.runtime
        self._home = source._cluster.folder / "archiver"
        if rate is None:
            self.hold()
        else:
            self.set(rate)
        self._backend.make_dir(self.directory)
        self._backend.write(self._home, {"archive.sh": _SCRIPT.encode()})
        script = shlex.quote(str(self._home / "archive.sh")).replace("%", "%%")
        was_off = source.show("archive_mode") == "off"
        alter_system(source, {"archive_mode": "on", "archive_command": f"sh {script} %p %f"})
        if was_off:
            source.restart()

    @property
    def directory(self) -> PurePosixPath:
        """Where archived files go (inside the source's container, if it has one)."""
        return self._home / "segments"

    @property
    def archived(self) -> list[str]:
        """The names of the files archived so far."""
        return self._backend.list_dir(self.directory)

    @property
    def backlog(self) -> int:
        """How many segments wait for the archiver."""
        return count_backlog(self._source)

    def set(self, rate: Rate) -> None:
        self._allow(parse_rate(rate) // _TICKS_PER_SECOND)

    def hold(self) -> None:
        """Archive nothing until `set` or `lift`."""
        self._allow(0)

    def lift(self) -> None:
        """Archive at full speed."""
        self._allow("all")

    def _allow(self, bytes_per_tick: int | str) -> None:
        self._backend.write(self._home, {"allowance": f"{bytes_per_tick}\n".encode()})


def count_backlog(source: Source) -> int:
    names = source._cluster.runtime.list_dir(source.data_dir / "pg_wal" / "archive_status")
    return sum(bool(re.fullmatch(rf"{_SEGMENT}\.ready", name)) for name in names)


def require_source(node: object, what: str) -> Source:
    if not isinstance(node, Source):
        raise SetupError(f"{what} goes on a source, not on {node!r}; pass `shadow_source`")
    return node
