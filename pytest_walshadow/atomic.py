"""Replace files so that a reader or a crash never finds a part, and no two writers lose an edit."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol, TypeVar

from pytest_walshadow.errors import SetupError

LOCK_TIMEOUT = 60.0

_Path = str | os.PathLike[str]


class Update(Protocol):
    @property
    def before(self) -> Mapping[str, bytes]:
        """The content of each file that the update rests on, the changed ones included."""

    @property
    def changed(self) -> Mapping[str, bytes]:
        """The new content of the files to change."""


_U = TypeVar("_U", bound=Update)


def update_files(plan: Callable[[], _U]) -> _U:
    """Write what `plan` works out from the files, and return it. No other writer's edit is lost.

    Which files to lock is known only once they are read. So the first plan is made without a lock;
    if a file has changed since, it is made again, while the other writers wait.
    """
    update = plan()
    deadline = time.monotonic() + LOCK_TIMEOUT
    while update.changed:
        paths = set(update.before)
        with locked(paths):
            if _stale(update):
                update = plan()
            if not (stale := _stale(update) or sorted(set(update.before) - paths)):
                rewrite_files(update.changed)
                break
        if time.monotonic() > deadline:
            raise SetupError(
                f"nothing was changed: another program has kept changing {stale[0]} "
                f"for {LOCK_TIMEOUT:g} s; try again when it has finished"
            )
    return update


def _stale(update: Update) -> list[str]:
    def holds(path: str, content: bytes) -> bool:
        with suppress(FileNotFoundError), open(path, "rb") as file:
            return file.read(len(content) + 1) == content
        return False

    return [path for path, content in update.before.items() if not holds(path, content)]


@contextmanager
def locked(paths: Iterable[_Path]) -> Iterator[None]:
    """Keep this package's other writers from these files, which need not exist. Not reentrant.

    The lock is on the directory that really holds each file. Unlike one on the file, it outlasts
    the rename that replaces the file; unlike a lock file, it leaves nothing behind.
    """
    deadline = time.monotonic() + LOCK_TIMEOUT
    with ExitStack() as cleanup:
        opened = {}
        for directory in {os.path.dirname(os.path.realpath(path)) for path in paths}:
            with suppress(PermissionError):  # a file that is only read may be in such a directory
                descriptor = os.open(directory, os.O_RDONLY)
                cleanup.callback(os.close, descriptor)
                status = os.fstat(descriptor)
                opened[status.st_dev, status.st_ino] = descriptor, directory
        # Everyone locks in one order, so no two writers wait for each other.
        for _, (descriptor, directory) in sorted(opened.items()):
            while not _try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise SetupError(
                        f"nothing was changed: another program has held a lock (flock) on "
                        f"{directory} for {LOCK_TIMEOUT:g} s; try again when it has finished"
                    )
                time.sleep(0.005)
            # A child that was forked meanwhile would keep the lock past our close.
            cleanup.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def replace_file(
    path: _Path, content: bytes, *, mode: int | None = 0o600, sync: bool = True
) -> None:
    """Create or replace a file. Root gives it to the owner of its directory, such as a server.

    With no `mode`, the umask decides.
    """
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


def save_file(path: _Path, content: bytes) -> None:
    """Write a file of the user's, whole or not at all, whether or not it exists."""
    if os.path.exists(path):
        rewrite_files({os.fspath(path): content})
    else:
        replace_file(os.path.realpath(path), content, mode=None)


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
    path: _Path,
    content: bytes,
    mode: int | None,
    owner: tuple[int, int],
    sync: bool,
    cleanup: ExitStack,
) -> str:
    directory, name = os.path.split(os.path.abspath(path))
    # include_dir passes over names that start with a dot.
    copy = os.path.join(directory, f".{name[:50]}.{os.urandom(6).hex()}")
    at_first = 0o666 if mode is None else 0o600
    with open(copy, "xb", opener=lambda path, flags: os.open(path, flags, at_first)) as file:
        cleanup.callback(_remove_if_there, copy)
        try:
            os.fchown(file.fileno(), *owner)
        except PermissionError:
            raise OSError(errno.EPERM, "this account cannot keep its owner and group") from None
        if mode is not None:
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
