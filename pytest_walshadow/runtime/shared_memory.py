"""Freeing the shared memory of killed servers, without reading their data directories.

A server's System V segment has the inode number of its data directory for a key, and a header
that names that directory, its creator and the control segment (PGShmemHeader). The control
segment lists the dynamic segments (dsm_control_header).
"""

import contextlib
import ctypes
import mmap
import os
import signal
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow.runtime.account import server_account

_KEYS_TRIED = 16  # a server takes the next key while another directory's server has this one
_HEADER = struct.Struct("iiNNI")  # magic, creatorPID, two sizes, dsm_control
_HEADER_BYTES = 56  # device and inode come last; 19 has one field fewer before them
_CONTROL = struct.Struct("III0N")  # magic, nitems, maxitems
_CONTROL_ITEM = struct.Struct("IINNP?0N")  # handle, refcnt and the rest
_CONTROL_MAGIC = 0x9A503D32
_IPC_RMID, _SHM_RDONLY = 0, 0o10000
_TIMEOUT = 10
_TABLE = Path("/proc/sysvipc/shm")
_LIBC = ctypes.CDLL(None)
_LIBRT = _LIBC if hasattr(_LIBC, "shm_open") else ctypes.CDLL("librt.so.1")  # before glibc 2.34
_LIBC.shmat.restype = ctypes.c_ssize_t


class Origin(NamedTuple):
    """Where a server that has ended was running."""

    device: int
    inode: int
    pid: int = 0
    """The postmaster's. It is needed once the directory has gone, for its inode is used again."""

    def segments(self) -> list[int]:
        """The System V segments that may be this server's."""
        found = (_find(self.inode + step) for step in range(_KEYS_TRIED))
        return [segment for segment in found if segment >= 0]


def origins_in(tree: Path) -> Iterator[Origin]:
    """Any directory may have been a data directory, whatever it is called or holds now."""
    if not tree.is_symlink() and (_unattached() or not _TABLE.exists()):
        for directory, _, _ in os.walk(tree):
            with contextlib.suppress(OSError):
                status = os.lstat(directory)
                yield Origin(status.st_dev, status.st_ino)


def free(origins: Iterable[Origin], handles: Iterable[int] = ()) -> None:
    """Remove what these servers have left, and the POSIX segments with these handles."""
    suspects = [(origin, segment) for origin in origins for segment in origin.segments()]
    creators = _unattached() if suspects else {}
    if suspects := [one for one in suspects if one[1] in creators or not _TABLE.exists()]:
        _free_as_account(suspects, creators)
    for handle in handles:  # last, since the control segment is among them
        _LIBRT.shm_unlink(_posix_name(handle))


def _free_as_account(suspects: list[tuple[Origin, int]], creators: dict[int, int]) -> None:
    """Root in a container may not touch another account's segment, and a thread cannot switch."""
    if child := os.fork():
        with contextlib.suppress(ChildProcessError):  # another thread has collected it
            os.waitpid(child, 0)
        return
    try:
        signal.alarm(_TIMEOUT)
        os.setuid(server_account().uid)
        for origin, segment in suspects:
            _free_if_from(origin, segment, creators.get(segment))
    finally:
        os._exit(0)


def _unattached() -> dict[int, int]:
    """The creator of each System V segment that no process uses. Only Linux lists them."""
    lines = _TABLE.read_text().splitlines()[1:] if _TABLE.exists() else []
    return {int(row[1]): int(row[4]) for row in map(str.split, lines) if row[6] == "0"}


def _free_if_from(origin: Origin, segment: int, kernels_creator: int | None) -> None:
    if not (header := _read(segment, _HEADER_BYTES)):
        return
    _, creator, _, _, control = _HEADER.unpack_from(header)
    is_named = struct.pack("QQ", origin.device, origin.inode) in header
    if is_named and origin.pid in (0, creator):
        if control:
            _free_dynamic(control)
    elif control or not origin.pid or origin.pid != kernels_creator:
        return  # and not one whose creator was killed before it had written the header
    _LIBC.shmctl(segment, _IPC_RMID, None)


def _free_dynamic(control: int) -> None:
    """A handle is a name or a key, as dynamic_shared_memory_type is posix or sysv."""
    if (descriptor := _LIBRT.shm_open(_posix_name(control), os.O_RDONLY, 0)) >= 0:
        content = mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)[:]
        for handle in _listed(content, control):
            _LIBRT.shm_unlink(_posix_name(handle))
    elif start := _read(segment := _find_dynamic(control), _CONTROL.size):
        magic, count, _ = _CONTROL.unpack(start)
        size = _CONTROL.size + count * _CONTROL_ITEM.size * (magic == _CONTROL_MAGIC)
        for handle in _listed(_read(segment, size), control):
            _LIBC.shmctl(_find_dynamic(handle), _IPC_RMID, None)


def _listed(content: bytes, control: int) -> list[int]:
    """The handles in a control segment, and its own. An odd one is a part of the main segment."""
    magic, count, _ = _CONTROL.unpack_from(content)
    if magic != _CONTROL_MAGIC:
        return []
    items = _CONTROL_ITEM.iter_unpack(content[_CONTROL.size :][: count * _CONTROL_ITEM.size])
    return [*(handle for handle, users, *_ in items if users and handle % 2 == 0), control]


def _posix_name(handle: int) -> bytes:
    return b"/PostgreSQL.%d" % handle


def _find(key: int) -> int:
    """The System V segment with this key, or -1. With no size, none is ever made."""
    return int(_LIBC.shmget(ctypes.c_int(key), ctypes.c_size_t(0), 0))


def _find_dynamic(handle: int) -> int:
    return _find(abs(ctypes.c_int(handle).value))


def _read(segment: int, size: int) -> bytes:
    if (address := _LIBC.shmat(segment, None, _SHM_RDONLY)) == -1:
        return b""
    try:
        return ctypes.string_at(address, size)
    finally:
        _LIBC.shmdt(ctypes.c_void_p(address))
