"""Copies of data directories, which the supervisor makes ahead of time.

A test opens about a hundred of a cluster's thousand files, so the others can serve again. No
modification time is trusted for that. A file is reused only if the kernel, which watches its
inode, has seen nobody open, link or change it since it was written. It then moves to a new
directory, so no handle, mapping or working directory that a test has left can reach the next.
"""

import contextlib
import ctypes
import itertools
import os
import shutil
import stat
import struct
import threading
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.trees import remove

_MAX_CONTENT_BYTES = 128 * 1024**2
_MAX_READY_EACH, _MAX_READY = 3, 6
_MIN_FREE_BYTES = 1024**3
_ZEROS = bytes(64 * 1024)
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

# From <sys/inotify.h>: IN_MODIFY, IN_ATTRIB (which covers links), IN_OPEN and IN_ONESHOT.
_ANY_USE = 0x2 | 0x4 | 0x20 | 0x80000000
_EVENT = struct.Struct("iIII")  # no name follows, since only files are watched
_OVERFLOW = -1


class FileContent(NamedTuple):
    head: bytes
    size: int
    """Zeros follow the head, and become a hole: a WAL segment is little else."""


Tree = dict[str, "FileContent | Tree"]
"""A directory's content, in memory."""


def load(directory: Path) -> Tree | None:
    """None if it is too large for memory, or holds anything but files and directories."""
    distinct: dict[bytes, bytes] = {}  # the three databases have nearly the same files
    total = 0

    def read(path: str) -> Tree:
        nonlocal total
        tree: Tree = {}
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False):
                tree[entry.name] = read(entry.path)
                continue
            status = entry.stat(follow_symlinks=False)
            if not stat.S_ISREG(status.st_mode) or total + status.st_size > _MAX_CONTENT_BYTES:
                raise ValueError(entry.path)
            head = _read_head(entry.path, status.st_size)
            total += len(head)
            tree[entry.name] = FileContent(distinct.setdefault(head, head), status.st_size)
        return tree

    try:
        return read(str(directory))
    except ValueError:
        return None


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


class _Watcher:
    """Which files nobody has used since they were written. Without inotify, none is known."""

    def __init__(self, is_enabled: bool) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor = -1
        if is_enabled and hasattr(self._libc, "inotify_init1"):
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._lock = threading.Lock()
        self._unused: set[int] = set()

    def watch(self, path: str) -> int:
        """The watch's number; negative if there is none, as when the user's limit is reached."""
        if self._descriptor < 0:
            return -1
        mask = ctypes.c_uint32(_ANY_USE)
        with self._lock:
            watch: int = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask)
            if watch >= 0:
                self._unused.add(watch)
            return watch

    def unused(self) -> set[int]:
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                while self._descriptor >= 0:
                    events = _EVENT.iter_unpack(os.read(self._descriptor, 4096 * _EVENT.size))
                    used = {event[0] for event in events}
                    self._unused -= self._unused if _OVERFLOW in used else used
            return self._unused.copy()


class _Copy(NamedTuple):
    original: Path
    path: Path
    files: dict[str, tuple[int, int]]
    """The inode and the watch of each file, by its path below the top."""


class Copies:
    """Lends copies of directories that never change, and makes the next ones from them."""

    def __init__(self, *, reuse: bool) -> None:
        self._watcher = _Watcher(reuse)
        self._serial = itertools.count(1)
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1)
        self._trees: dict[Path, Tree | None] = {}
        self._asked_for: set[tuple[Path, Path]] = set()
        self._lent: dict[Path, _Copy] = {}
        self._ready: list[tuple[tuple[Path, Path], Future[_Copy]]] = []

    def add(self, original: Path, tree: Tree | None) -> None:
        self._trees[original] = tree

    def prepare(self, original: Path, work: Path, used: _Copy | None = None) -> None:
        """Make a copy in the background, in the scratch directory `work`."""
        with self._lock:
            making = self._worker.submit(self._make, original, self._new_path(work), used)
            self._ready.append(((original, work), making))
            same = [one for one in self._ready if one[0] == (original, work)]
            for surplus in same[:-_MAX_READY_EACH] or self._ready[:-_MAX_READY]:
                self._drop(surplus)

    def lend(self, original: Path, target: Path, work: Path) -> bool:
        """Put a copy at `target`. False if the original is not one to hold in memory."""
        if original not in self._trees:
            self.add(original, load(original))
        if self._trees[original] is None:
            return False
        copy = self._take_ready((original, work))
        watches = {watch for _, watch in copy.files.values() if watch >= 0} if copy else set()
        if not copy or not watches <= self._watcher.unused():
            copy = self._make(original, self._new_path(work), copy)
        self._lent[target] = copy._replace(path=copy.path.rename(target))
        return True

    def _take_ready(self, key: tuple[Path, Path]) -> _Copy | None:
        """None if the only spare is unfinished: a second copy then keeps one ahead of tests."""
        with self._lock:
            same = [one for one in self._ready if one[0] == key]
            is_first = key not in self._asked_for
            self._asked_for.add(key)
            if not same or not (same[0][1].done() or is_first or len(same) > 1):
                return None
            self._ready.remove(same[0])
        with contextlib.suppress(OSError):
            return same[0][1].result()
        return None

    def reclaim(self, doomed: Path) -> None:
        """Take back the copies in a directory that is about to be removed, and forget originals."""
        for path in [path for path in list(self._lent) if doomed in (path, path.parent)]:
            copy, work = self._lent.pop(path), path.parents[1]
            with contextlib.suppress(OSError):
                # On a cramped file system, the next test may need the room at once.
                if copy.original in self._trees and shutil.disk_usage(work).free >= _MIN_FREE_BYTES:
                    used = copy._replace(path=path.rename(self._new_path(work)))
                    self.prepare(copy.original, work, used)
        with self._lock:
            if self._trees.pop(doomed, None):
                for one in [one for one in self._ready if one[0][0] == doomed]:
                    self._drop(one)

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _drop(self, one: tuple[tuple[Path, Path], "Future[_Copy]"]) -> None:
        self._ready.remove(one)
        self._worker.submit(lambda: remove(one[1].result().path))

    def _new_path(self, work: Path) -> Path:
        return work / f"spare{next(self._serial)}"

    def _make(self, original: Path, path: Path, used: _Copy | None) -> _Copy:
        copy = _Copy(original, path, {})
        try:
            if not (tree := self._trees.get(original)):
                raise FileNotFoundError(f"{original} was removed")
            with contextlib.ExitStack() as stack:
                reusable = self._reusable(used) if used else {}
                old = _enter(stack, str(used.path), None) if used and reusable else None
                self._fill(copy, "", tree, old, reusable)
        except OSError:
            remove(path)
            raise
        finally:
            if used:
                remove(used.path)
        return copy

    def _reusable(self, used: _Copy) -> dict[str, tuple[int, int]]:
        """Nothing, unless the kernel reports the one file that is opened here as a trial."""
        with contextlib.suppress(OSError):
            os.close(os.open(used.path / "PG_VERSION", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW))
        unused = self._watcher.unused()
        reusable = {name: file for name, file in used.files.items() if file[1] in unused}
        return {} if "/PG_VERSION" in reusable else reusable

    def _fill(
        self,
        copy: _Copy,
        below: str,
        tree: Tree,
        old: int | None,
        reusable: dict[str, tuple[int, int]],
    ) -> None:
        """Create one directory. `old` is the same one in the used copy."""
        path, give = f"{copy.path}{below}", server_account().give
        os.mkdir(path, 0o700)
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, new := os.open(path, _DIRECTORY))
            give(new)
            inodes = dict(_inodes(old))
            for name, item in tree.items():
                key = f"{below}/{name}"
                if isinstance(item, dict):
                    inner = _enter(stack, name, old) if item and old is not None else None
                    self._fill(copy, key, item, inner, reusable)
                elif (file := reusable.get(key)) and inodes.get(name) == file[0]:
                    os.rename(name, name, src_dir_fd=old, dst_dir_fd=new)
                    copy.files[key] = file
                else:
                    with open(os.open(name, _CREATE, 0o600, dir_fd=new), "wb") as written:
                        give(written.fileno())
                        written.write(item.head)
                        if item.size > len(item.head):
                            written.truncate(item.size)
                        inode = os.fstat(written.fileno()).st_ino
                    copy.files[key] = inode, self._watcher.watch(f"{path}/{name}")


def _enter(stack: contextlib.ExitStack, name: str, parent: int | None) -> int | None:
    """Open a directory of a used copy, unless the test has put something else in its place."""
    try:
        descriptor = os.open(name, _DIRECTORY, dir_fd=parent)
    except OSError:
        return None
    stack.callback(os.close, descriptor)
    return descriptor


def _inodes(directory: int | None) -> Iterator[tuple[str, int]]:
    if directory is not None:
        with os.scandir(directory) as entries:
            yield from ((entry.name, entry.inode()) for entry in entries)
