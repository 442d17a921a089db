"""The disk under a directory, and the page cache of the files in it."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

import psutil

from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.lab.sizes import KB, format_size

_IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs")
_MIN_FLUSHED_SIZE = 64 * KB  # a cluster has a thousand smaller files, each costing a disk flush
_SECTOR, _SECTORS_WRITTEN_FIELD = 512, 6


class Volume(NamedTuple):
    directory: Path
    file_system: str
    source: str

    @classmethod
    def under(cls, directory: Path, chosen_by: str = "TMPDIR") -> "Volume":
        """Raises UnavailableError if the directory is in memory."""
        if sys.platform != "linux":
            raise UnavailableError("the lab needs Linux, for its cgroups and /proc/PID/io")
        real = directory.resolve()
        mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
        # Of two mounts on one point, the later hides the earlier.
        mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
        if mount and mount.fstype in _IN_MEMORY:
            raise UnavailableError(
                f"{directory} is on {mount.fstype}, where no write reaches a disk; "
                f"point {chosen_by} at a directory on a real one"
            )
        return (
            cls(directory, mount.fstype, mount.device) if mount else cls(directory, "unknown", "")
        )

    def bytes_written(self) -> int | None:
        """The block device's own count, of every process's writes; None if there is no device."""
        entry = self._device_entry()
        if entry is None:
            return None
        return int((entry / "stat").read_text().split()[_SECTORS_WRITTEN_FIELD]) * _SECTOR

    def _device_entry(self) -> Path | None:
        number = self.directory.stat().st_dev
        if not os.major(number) and Path(self.source).is_block_device():  # as on btrfs
            number = os.stat(self.source).st_rdev
        entry = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}")
        return entry if entry.exists() else None

    def device(self) -> str:
        """MAJOR:MINOR of the whole block device: the kernel throttles no partition."""
        entry = self._device_entry()
        if entry is None:
            raise UnavailableError(
                f"{self.directory} is on {self.file_system}, which has no block device to limit; "
                "point TMPDIR at a directory on a local disk (in a container, at a volume)"
            )
        whole = entry.resolve().parent if (entry / "partition").exists() else entry
        return (whole / "dev").read_text().strip()

    def require_room(self, needed: int, remedy: str) -> None:
        free = shutil.disk_usage(self.directory).free
        if free < needed:
            raise SetupError(
                f"not enough free disk space: this run needs about {format_size(needed)} in "
                f"{self.directory}, which has {format_size(free)}; {remedy}, or choose another "
                "directory with --scratch"
            )


def flush(directory: PurePath) -> None:
    """Write these files back, and no others. The kernel counts no write to a page still dirty."""
    for descriptor in _open_each(directory):
        if os.fstat(descriptor).st_size >= _MIN_FLUSHED_SIZE:
            os.fdatasync(descriptor)


def evict(directory: PurePath) -> None:
    """Drop these files, and no others, from the page cache."""
    flush(directory)  # dirty pages would stay
    for descriptor in _open_each(directory):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def _open_each(directory: PurePath) -> Iterator[int]:
    for parent, _, names in os.walk(directory):
        for path in filter(os.path.isfile, (os.path.join(parent, name) for name in names)):
            # A running server may have removed it.
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                yield file.fileno()
