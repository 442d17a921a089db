"""Used copies of a template, put back to its state, so that the next node need not copy it.

A test changes a few dozen of a cluster's thousand files. Copies carry the template's modification
times, which lie in the past, so any write shows in a file's status.
"""

import contextlib
import errno
import io
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.workspace import remove

_MOST_SPARES = 3  # a pair, and one to start from while that is restored
_READY = ".ready"
_RESTORE_TIMEOUT = 30.0  # after which the template is copied instead
_ROOMY_BYTES = 1024**3
_EMPTY_CHUNK = bytes(64 * 1024)
_FILE_MODE, _FOLDER_MODE = stat.S_IFREG | 0o600, stat.S_IFDIR | 0o700


class Spares:
    def __init__(self, template: Path, new_path: Callable[[], Path]) -> None:
        self._template = template
        self._new_path = new_path
        self._waiting: list[tuple[Path, threading.Thread]] = []
        self._originals: dict[str, os.stat_result] = {}
        self._has_reserve = False
        self._is_closed = False

    def take(self, target: Path) -> bool:
        """If not, the caller makes a copy. Doing so once more than needed spares later waits."""
        if not self._has_reserve and self._waiting and self._waiting[0][1].is_alive():
            self._has_reserve = True
            return False
        try:
            spare, restoring = self._waiting.pop(0)
            restoring.join(_RESTORE_TIMEOUT)
            if not restoring.is_alive():
                spare.with_suffix(_READY).rename(target)
                return True
        except (IndexError, OSError):
            pass
        return False

    def offer(self, used: Path) -> None:
        """Move a copy away and restore it, if there is use for it. Its server has ended."""
        if len(self._waiting) >= _MOST_SPARES:
            return
        spare = used.rename(self._new_path())
        # The next test's first server starts meanwhile, unless it may need the room.
        restoring = threading.Thread(target=self._make_ready, args=[spare], daemon=True)
        is_cramped = shutil.disk_usage(spare.parent).free < _ROOMY_BYTES
        restoring.start()
        self._waiting.append((spare, restoring))
        if is_cramped:
            self.settle()

    def settle(self) -> None:
        for _, restoring in self._waiting:
            restoring.join(_RESTORE_TIMEOUT)

    def close(self) -> None:
        self._is_closed = True
        self.settle()

    def _make_ready(self, spare: Path) -> None:
        try:
            self._restore(spare)
            spare.rename(spare.with_suffix(_READY))
        except OSError:
            with contextlib.suppress(OSError):
                remove(spare)

    def _restore(self, spare: Path) -> None:
        self._originals = self._originals or dict(_walk(self._template))
        if spare.lstat().st_mode != _FOLDER_MODE:
            raise NotADirectoryError(spare)
        if _is_occupied(spare):
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), str(spare))
        intact = set()
        for name, status in _walk(spare):
            if self._is_closed:
                raise InterruptedError
            if _is_intact(status, self._originals.get(name)):
                intact.add(name)
            else:
                remove(spare / name)
        for name, original in self._originals.items():
            if name not in intact:
                _copy_one(self._template / name, spare / name, original)


def _is_occupied(folder: Path) -> bool:
    """Whether a program that the server started works on there, and may write to the next test."""
    inside = f"{folder}/"
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        try:
            if f"{os.readlink(f'/proc/{pid}/cwd')}/".startswith(inside):
                return True
        except OSError:
            continue
    return False


def _walk(top: Path, below: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Each folder comes before its contents, which are skipped if the caller removes it."""
    with os.scandir(f"{top}/{below}") as entries:
        found = [(below + entry.name, entry.stat(follow_symlinks=False)) for entry in entries]
    for name, status in found:
        yield name, status
        if stat.S_ISDIR(status.st_mode) and os.path.lexists(top / name):
            yield from _walk(top, name + "/")


def _is_intact(status: os.stat_result, original: os.stat_result | None) -> bool:
    if original is None or status.st_uid != server_account().uid:
        return False
    if stat.S_ISDIR(original.st_mode):
        return status.st_mode == _FOLDER_MODE
    expected = (_FILE_MODE, 1, original.st_size, original.st_mtime_ns)
    return (status.st_mode, status.st_nlink, status.st_size, status.st_mtime_ns) == expected


def _copy_one(source: Path, target: Path, original: os.stat_result) -> None:
    if stat.S_ISDIR(original.st_mode):
        target.mkdir()
        target.chmod(_FOLDER_MODE)
    else:
        copy_sparse(source, target)
        target.chmod(_FILE_MODE)
        os.utime(target, ns=(original.st_atime_ns, original.st_mtime_ns))
    server_account().give(target)


def copy_sparse(source: str | Path, target: str | Path) -> None:
    """Copy a file, leaving its empty pages as holes: a WAL segment is little else."""
    with open(source, "rb", buffering=0) as reader, open(target, "xb") as writer:
        size = os.fstat(reader.fileno()).st_size
        while _seek_data(reader) and (chunk := reader.read(len(_EMPTY_CHUNK))):
            if chunk != _EMPTY_CHUNK:
                writer.seek(reader.tell() - len(chunk))
                writer.write(chunk)
        writer.truncate(size)


def _seek_data(file: io.FileIO) -> bool:
    try:
        file.seek(file.tell(), os.SEEK_DATA)
    except OSError as error:  # any other error means that the file system knows no holes
        return error.errno != errno.ENXIO
    return True
