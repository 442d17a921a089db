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
_Access = tuple[str, int | None, tuple[int, int]]
"""The path at which a new file goes, its mode, and its owner and group."""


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
                _replace(update.changed, _as_it_is)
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


def replace_file(path: _Path, content: bytes, *, mode: int | None = 0o600) -> None:
    """Create or replace a file. Root gives it to the owner of its directory, such as a server.

    With no `mode`, the umask decides.
    """

    def access(path: str) -> _Access:
        parent = os.stat(os.path.dirname(os.path.abspath(path)))
        is_given = os.geteuid() == 0 and parent.st_uid != 0
        return os.path.abspath(path), mode, (parent.st_uid, parent.st_gid) if is_given else (-1, -1)

    _replace({os.fspath(path): content}, access)


def save_file(path: _Path, content: bytes) -> None:
    """Write a file of the user's, whole or not at all, whether or not it exists."""
    if os.path.exists(path):
        _replace({os.fspath(path): content}, _as_it_is)
    else:
        replace_file(os.path.realpath(path), content, mode=None)


def _as_it_is(path: str) -> _Access:
    """An existing file keeps its symbolic links, its mode and its owner."""
    old = os.stat(path)
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    return os.path.realpath(path), stat.S_IMODE(old.st_mode), (old.st_uid, old.st_gid)


def _replace(files: Mapping[str, bytes], access: Callable[[str], _Access]) -> None:
    """Every new file is written before any is moved into place, so a full disk changes nothing."""
    with ExitStack() as cleanup:
        copies = {}
        try:
            for path, content in files.items():
                target, mode, owner = access(path)
                copies[path] = _write_beside(target, content, mode, owner, cleanup), target
            for path in files:
                os.replace(*copies[path])
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        for directory in {os.path.dirname(target) for _, target in copies.values()}:
            descriptor = os.open(directory, os.O_RDONLY)
            cleanup.callback(os.close, descriptor)
            os.fsync(descriptor)


def _write_beside(
    path: str, content: bytes, mode: int | None, owner: tuple[int, int], cleanup: ExitStack
) -> str:
    directory, name = os.path.split(path)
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
        os.fsync(file.fileno())
    return copy


def _remove_if_there(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)
