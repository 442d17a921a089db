"""A template in the supervisor's memory, and copies of it, made one node ahead.

Every file of a copy is new, so no handle, mapping or link that a test has left can reach it.
"""

import contextlib
import itertools
import os
import shutil
import stat
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.trees import remove

_MAX_FILE_BYTES = 128 * 1024**2
_MIN_FREE_BYTES = 1024**3
_ZEROS = bytes(64 * 1024)
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class FileContent(NamedTuple):
    head: bytes
    size: int
    """Zeros follow the head, and become a hole: a WAL segment is little else."""


Tree = dict[str, "FileContent | Tree"]
"""A directory's content, in memory."""


def load(directory: Path) -> Tree:
    """Raises OSError if it holds anything but directories and files that fit in memory."""
    tree: Tree = {}
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        status = entry.stat(follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            tree[entry.name] = load(Path(entry))
        elif stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_FILE_BYTES:
            tree[entry.name] = FileContent(_read_head(entry.path, status.st_size), status.st_size)
        else:
            raise OSError(f"{entry.path} is not a template's file")
    return tree


def _read_head(path: str, size: int) -> bytes:
    """Holes are found by reading: on macOS, SEEK_DATA can skip data."""
    with open(path, "rb", buffering=0) as file:
        end, step = size, len(_ZEROS)
        while end > step and os.pread(file.fileno(), step, end - step) == _ZEROS:
            end -= step
        return file.read(end)


def checksum(tree: Tree) -> int:
    crc = 0
    for name, item in tree.items():
        facts = checksum(item) if isinstance(item, dict) else (item.size, zlib.crc32(item.head))
        crc = zlib.crc32(ascii((name, facts)).encode(), crc)
    return crc


def write(tree: Tree, path: Path) -> None:
    """Create a directory that belongs to the server's account. On failure, none is left."""
    try:
        _write_directory(tree, str(path), None)
    except FileExistsError:
        raise
    except OSError:
        remove(path)
        raise


def _write_directory(tree: Tree, name: str, parent: int | None) -> None:
    give = server_account().give
    os.mkdir(name, 0o700, dir_fd=parent)
    directory = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        give(directory)
        for entry, item in tree.items():
            if isinstance(item, dict):
                _write_directory(item, entry, directory)
                continue
            file = os.open(entry, _CREATE, 0o600, dir_fd=directory)
            try:
                give(file)
                rest = item.head
                while rest:
                    rest = rest[os.write(file, rest) :]
                if item.size > len(item.head):
                    os.ftruncate(file, item.size)
            finally:
                os.close(file)
    finally:
        os.close(directory)


class Copies:
    """Copies and removals in scratch directories, in the background while there is room."""

    def __init__(self) -> None:
        self.templates: dict[Path, Tree] = {}
        self._serial = itertools.count(1)
        # A copy waits its turn behind earlier removals, so those cannot pile up.
        self._workers = ThreadPoolExecutor(2)
        self._ahead: dict[tuple[Path, Path], tuple[Path, Future[None]]] = {}

    def prepare(self, template: Path, work: Path) -> None:
        """Begin the next node's copy, in the scratch directory `work`."""
        if (template, work) not in self._ahead and _is_roomy(work):
            path = work / f".next{next(self._serial)}"
            writing = self._workers.submit(write, self.templates[template], path)
            self._ahead[template, work] = path, writing

    def copy(self, template: Path, target: Path, work: Path) -> None:
        path, writing = self._ahead.pop((template, work), (target, None))
        if writing and not writing.exception() and path.is_dir():
            path.rename(target)
        else:
            write(self.templates[template], target)
        self.prepare(template, work)

    def discard(self, path: Path) -> None:
        """Remove an entry of a scratch directory. It is out of the way at once."""
        with contextlib.suppress(OSError):
            if _is_roomy(path.parent):
                self._workers.submit(
                    remove, path.rename(path.with_name(f".old{next(self._serial)}"))
                )
        remove(path)

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)


def _is_roomy(directory: Path) -> bool:
    return shutil.disk_usage(directory).free >= _MIN_FREE_BYTES
