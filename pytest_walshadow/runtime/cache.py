"""The cache of fetched servers and cluster templates. An entry appears whole or not at all."""

import contextlib
import fcntl
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.trees import remove
from pytest_walshadow.runtime.waits import poll

_FORMAT_DIRECTORY = "v1"
_APP_NAME = "pytest-walshadow"
_LOCK_TIMEOUT = 900.0
_QUIET_WAIT = 3.0
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
REMEDY = "set WALSHADOW_CACHE_DIR to another directory"


def cache_dir() -> Path:
    """Where entries live. It need not exist yet; if it does, no other account may own it."""
    top = _chosen_directory()
    for directory in (top, top / _FORMAT_DIRECTORY):
        _secure(directory)
    return top / _FORMAT_DIRECTORY


def _chosen_directory() -> Path:
    account = server_account()
    if chosen := os.environ.get("WALSHADOW_CACHE_DIR"):
        directory = Path(os.path.realpath(os.path.expanduser(chosen)))
        if not account.can_reach(directory):
            raise SetupError(
                f"servers run as {account.name}, who cannot reach {directory}; {REMEDY}"
            )
        return directory

    if not os.path.isabs(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~")):
        return Path(f"/var/tmp/{_APP_NAME}-{os.geteuid()}")  # no HOME, and no passwd entry
    directory = platformdirs.user_cache_path(_APP_NAME)
    return directory if account.can_reach(directory) else platformdirs.site_cache_path(_APP_NAME)


def _secure(directory: Path) -> None:
    try:
        status = directory.stat()
    except OSError:
        return
    is_open = status.st_mode & _WRITABLE_BY_OTHERS and not status.st_mode & stat.S_ISVTX
    if status.st_uid == os.geteuid():
        if is_open:
            directory.chmod(stat.S_IMODE(status.st_mode) & ~_WRITABLE_BY_OTHERS)
    elif status.st_uid != 0 or is_open:
        raise SetupError(f"another account can plant programs in the cache {directory}; {REMEDY}")


def has(entry: Path) -> bool:
    if os.path.lexists(entry) and entry.lstat().st_uid not in (0, os.geteuid()):
        raise SetupError(f"another account made {entry}; remove it, or {REMEDY}")
    return os.path.isdir(entry)


def publish(entry: Path, build: Callable[[Path], None]) -> None:
    """Unless `entry` exists, have `build` create a directory at the path given, and move it there.

    That path's parent is private scratch space. Concurrent runs take turns.
    """
    with _staging(entry) as staging:
        if not has(entry):
            remove(entry)  # a file or a dead link in its place
            build(staging / "entry")
            share_read_only(staging / "entry")
            (staging / "entry").rename(entry)


def tidy(entry: Path) -> None:
    """Remove the scratch space of a build that was cut off just after it finished `entry`."""
    if os.path.isdir(entry) and os.path.lexists(f"{entry}.partial"):
        with contextlib.suppress(OSError), _locked(entry):
            remove(Path(f"{entry}.partial"))


def discard(entry: Path) -> None:
    with _staging(entry) as staging, contextlib.suppress(FileNotFoundError):
        entry.rename(staging / "entry")


def make_parents(path: Path) -> None:
    """Whatever the umask is, the server's account must be able to enter them."""
    for directory in reversed(path.parents):
        if not directory.is_dir():
            directory.mkdir(mode=0o755, exist_ok=True)
            directory.chmod(0o755)


@contextlib.contextmanager
def _locked(entry: Path) -> Iterator[None]:
    make_parents(entry)
    path = Path(f"{entry}.lock")
    if os.path.lexists(path) and not stat.S_ISREG(path.lstat().st_mode):
        remove(path)

    def acquire() -> bool:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb") as lock:
        if not poll(acquire, _QUIET_WAIT):
            print(f"walshadow: waiting for another run to finish {entry}", file=sys.stderr)
            if not poll(acquire, _LOCK_TIMEOUT):
                raise SetupError(
                    f"waited {_LOCK_TIMEOUT:g} s for the run that holds {path}; "
                    f"end that run, or {REMEDY}"
                )
        yield


@contextlib.contextmanager
def _staging(entry: Path) -> Iterator[Path]:
    """The entry's lock, and private scratch space beside it."""
    staging = Path(f"{entry}.partial")
    with _locked(entry), contextlib.ExitStack() as stack:
        # Under a umask that takes the owner's rights away, a build could not fill its tree.
        stack.callback(os.umask, umask := os.umask(0o077))
        os.umask(umask & 0o077)
        remove(staging)  # left by a run that was killed
        staging.mkdir(mode=0o700)
        stack.callback(remove, staging)
        yield staging


def share_read_only(tree: Path) -> None:
    """Whatever the umask was, the server's account must read it and only we may write it."""
    for directory, _, files in os.walk(tree):
        os.chmod(directory, 0o755)
        for name in files:
            path = os.path.join(directory, name)
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                os.chmod(path, 0o755 if mode & stat.S_IXUSR else 0o644)
