"""Which WAL a data directory holds, and whether two directories hold the same."""

import itertools
import re
import sys
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from pytest_walshadow.errors import ServerError
from pytest_walshadow.nodes import control
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import poll

NEVER = 2**64

_SEGMENT = re.compile(r"[0-9A-F]{24}")
_PAGE_SIZE = 8192
_PAGE_ADDRESS = slice(8, 16)  # XLogPageHeaderData.xlp_pageaddr
_READ_SIZE = 32 * _PAGE_SIZE
_REPLACEMENT_SECONDS = 10.0


@dataclass(frozen=True)
class History:
    """A cluster's WAL from its beginning up to `end`. Positions are numbers here."""

    cluster: Cluster
    directory: PurePosixPath
    system_identifier: bytes | None
    segment_size: int
    timelines: tuple[tuple[int, int], ...]
    """The number of each, and where it begins."""
    end: int

    @classmethod
    def of(cls, cluster: Cluster, end: int | None = None) -> "History":
        """By default, up to the last record in pg_wal, whether or not that was replayed."""
        runtime, directory = cluster.runtime, cluster.data_dir / "pg_wal"
        names, size = _list_segments(cluster, directory)
        if not size:
            raise ServerError(f"{cluster.title} has no WAL in {directory}")
        newest = int(names[-1][:8], 16)
        text = cluster.read(f"pg_wal/{newest:08X}.history") if newest > 1 else ""
        parents = re.findall(r"(?m)^\s*(\d+)\s+(\w+/\w+)", text)
        numbers = [*(int(number) for number, _ in parents), newest]
        begins = [0, *(control.as_number(switch) for _, switch in parents)]
        identifier = runtime.read(cluster.data_dir / "global/pg_control", 0, 8)
        timelines = tuple(zip(numbers, begins, strict=True))
        history = cls(cluster, directory, identifier, size, timelines, end or 0)
        return history._read_to_end(names) if end is None else history

    def _read_to_end(self, names: list[str]) -> "History":
        known, cluster = control.read(self.cluster), self.cluster
        kept = tuple(one for one in self.timelines if one[0] <= known.timeline)
        if known.end > self.end_of(known.timeline):  # it has replayed past a fork that it knows of
            return replace(self, timelines=kept or ((known.timeline, 0),))._read_to_end(names)
        start = max(known.checkpoint, self.timelines[-1][1])
        first = self.segment(start)
        # Unless it is told the last file, pg_waldump waits 5 s for another.
        last = max((name for name in names if name[:8] == first[:8]), default=first)
        args = ["--stats", f"--start={control.as_text(start)}", first, last]
        done = cluster.runtime.run("pg_waldump", args, timeout=cluster.timeout, cwd=self.directory)
        read = re.findall(r"between \S+ and (\w+/\w+)", done.output)
        return replace(self, end=max(start, known.end, *map(control.as_number, read)))

    @property
    def timeline(self) -> int:
        return max(number for number, begin in self.timelines if begin < self.end or not begin)

    def end_of(self, timeline: int) -> int:
        """Where the next timeline begins."""
        return next((begin for number, begin in self.timelines if number > timeline), NEVER)

    def segment(self, position: int) -> str:
        """The file with this byte. A new timeline starts with a copy of its parent's last one."""
        size = self.segment_size
        timeline = max(n for n, begin in self.timelines if begin // size <= position // size)
        return f"{timeline:08X}{position >> 32:08X}{position % 2**32 // size:08X}"

    def segments(self, start: int) -> list[str]:
        size = self.segment_size
        return [self.segment(position) for position in range(start - start % size, self.end, size)]

    def files(self) -> list[str]:
        """The segments that are there, of whatever timeline, and unused ones too."""
        return _list_segments(self.cluster, self.directory)[0]

    def has_dropped(self, position: int) -> bool:
        """Whether all that is left of the WAL lies after this position."""
        return all(name[8:] > self.segment(position)[8:] for name in self.files())

    def missing_forks(self, timeline: int) -> dict[str, str]:
        """The first segment of each later timeline that is not there, and one with the same WAL.

        A standby on `timeline` would be sent these. An archiving node renames one when it is
        promoted within that segment.
        """
        copies = ((n, self.segment(begin)) for n, begin in self.timelines if n > timeline)
        firsts = {f"{n:08X}{copy[8:]}": copy for n, copy in copies}
        there = self.files() if firsts else []
        return {name: copy for name, copy in firsts.items() if name not in there and copy in there}

    def fork(self, other: "History") -> int:
        """Where their timelines part. This is all that PostgreSQL and pg_rewind go by."""
        pairs = itertools.zip_longest(self.timelines, other.timelines, fillvalue=(0, NEVER))
        return next((min(ours[1], theirs[1]) for ours, theirs in pairs if ours != theirs), NEVER)

    def includes(self, other: "History") -> bool:
        return other.end <= min(self.end, self.fork(other)) and self.agrees_with(other)

    def agrees_with(self, other: "History") -> bool:
        """Whether they hold the same bytes up to their fork, as far as both still have them.

        Two primaries can write under one timeline number: siblings that were promoted at the same
        position, or nodes from one backup. That shows where the timeline begins, and at the end.
        """
        end, size = min(self.end, other.end, self.fork(other)), self.segment_size
        begin = max(begin for _, begin in self.timelines if begin <= end)
        starts = {max(at - at % size, 0) for at in (begin, end - 1 - size, end - 1)}
        return self.system_identifier == other.system_identifier and all(
            self._agrees_in(other, start, min(start + size, end)) for start in starts
        )

    def _agrees_in(self, other: "History", start: int, end: int) -> bool:
        for position in range(start, end, _READ_SIZE):
            ours, theirs = (
                one._read(position, min(_READ_SIZE, end - position)) for one in (self, other)
            )
            for at in range(0, min(_READ_SIZE, end - position), _PAGE_SIZE):
                pages = ours[at : at + _PAGE_SIZE], theirs[at : at + _PAGE_SIZE]
                address = (position + at).to_bytes(8, sys.byteorder)
                if any(page[_PAGE_ADDRESS] != address for page in pages):
                    return True  # the file is gone, or this is the padding after a switch
                if pages[0] != pages[1]:
                    return False
        return True

    def _read(self, position: int, length: int) -> bytes:
        path = self.directory / self.segment(position)
        return self.cluster.runtime.read(path, position % self.segment_size, length) or b""

    def can_rewind_to(self, other: "History") -> bool:
        """pg_rewind takes equal timeline numbers for equal WAL, and reads ours from the fork."""
        is_readable = not self.has_dropped(min(self.fork(other), self.end) - 1)
        return is_readable and self.timeline != other.timeline and self.agrees_with(other)

    def remove_copies(self, oldest_needed: int) -> None:
        """Remove the files of older timelines that a later one has a copy of.

        The server keeps WAL by position, so it would hold one of these for each failover. A
        standby on a timeline is sent the next one's copy.
        """
        older = tuple(one for one in self.timelines if one[0] < oldest_needed)
        waiting = self.cluster.runtime.list_dir(self.directory / "archive_status")
        copied = {replace(self, timelines=older).segment(begin) for _, begin in older[1:]}
        for name in self.cluster.runtime.list_dir(self.directory):
            has_copy = any(name[8:24] == copy[8:] and name[:8] < copy[:8] for copy in copied)
            if has_copy and f"{name}.ready" not in waiting:
                self.cluster.runtime.remove(self.directory / name)


def _list_segments(cluster: Cluster, directory: PurePosixPath) -> tuple[list[str], int | None]:
    """Their names and their size, at a time when none is being replaced.

    Recovery removes a file before it puts a restored one there (KeepFileRestoredFromArchive).
    """
    runtime = cluster.runtime
    segments: list[str] = []
    size = None

    def is_whole() -> bool:
        nonlocal segments, size
        names = runtime.list_dir(directory)
        segments = [*filter(_SEGMENT.fullmatch, names)]
        size = runtime.size(directory / segments[-1]) if segments else None
        # A restore_command that has failed may leave an empty file.
        restored = (runtime.size(directory / name) for name in names if name.startswith("RECOVERY"))
        is_replacing = not size or any(length != 0 for length in restored)
        return not (is_replacing and cluster.is_standby and cluster.pid)

    poll(is_whole, _REPLACEMENT_SECONDS)
    return segments, size
