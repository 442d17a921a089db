"""Replace files so that a reader, or a crash, finds the old content or the new, never a part."""

import errno
import os
import stat
from collections.abc import Mapping
from contextlib import ExitStack, suppress

_Path = str | os.PathLike[str]


def replace_file(path: _Path, content: bytes, *, mode: int = 0o600, sync: bool = True) -> None:
    """Create or replace a file. Root gives it to the owner of its directory, such as a server."""
    directory = os.path.dirname(os.path.abspath(path))
    with ExitStack() as cleanup:
        try:
            parent = os.stat(directory)
            is_given = os.geteuid() == 0 and parent.st_uid != 0
            owner = (parent.st_uid, parent.st_gid) if is_given else (-1, -1)
            os.replace(_write_beside(path, content, mode, owner, sync, cleanup), path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    if sync:
        _sync_directory(directory)


def rewrite_files(files: Mapping[str, bytes]) -> None:
    """Give existing files new content, keeping each one's mode, owner and symbolic links.

    Every new file is written before any is moved into place, so a full disk changes nothing.
    """
    with ExitStack() as cleanup:
        copies = {}
        for path, content in files.items():
            try:
                real = os.path.realpath(path)
                old = os.stat(real)
                if not stat.S_ISREG(old.st_mode):
                    raise OSError(errno.EINVAL, "not a regular file")
                mode, owner = stat.S_IMODE(old.st_mode), (old.st_uid, old.st_gid)
                copies[real] = _write_beside(real, content, mode, owner, True, cleanup)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
        for real, copy in copies.items():
            os.replace(copy, real)
    for directory in set(map(os.path.dirname, copies)):
        _sync_directory(directory)


def _write_beside(
    path: _Path, content: bytes, mode: int, owner: tuple[int, int], sync: bool, cleanup: ExitStack
) -> str:
    directory, name = os.path.split(os.path.abspath(path))
    # include_dir passes over names that start with a dot.
    copy = os.path.join(directory, f".{name[:50]}.{os.urandom(6).hex()}")
    with open(copy, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        cleanup.callback(_remove_if_there, copy)
        os.fchown(file.fileno(), *owner)
        os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        if sync:
            os.fsync(file.fileno())
    return copy


def _remove_if_there(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)


def _sync_directory(directory: str) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
