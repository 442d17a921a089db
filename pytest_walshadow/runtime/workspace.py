"""A run's private directory, which goes away with the run however the run ends.

walshadow-run-XXXX/    locked while its supervisor lives
    outside/N          a link to an empty directory elsewhere, a cgroup say, to remove last
    work/              the server account's: clusters and sockets
    work/NAME/KEPT     spares NAME from every clean-up
    pids/PID           only from 0.1.0: one empty file for each program that was running
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from pytest_walshadow.errors import SetupError, WalshadowError
from pytest_walshadow.runtime import processes
from pytest_walshadow.runtime.account import finish, server_account
from pytest_walshadow.runtime.base import FREE_SHARED_MEMORY, KEPT_MARK, cannot_write
from pytest_walshadow.runtime.trees import remove
from pytest_walshadow.runtime.waits import poll

SHORT_TMP = Path("/tmp")

_PREFIX = "walshadow-run-"
_MEMORY_DISK = Path("/dev/shm")
_DISK_TMP = Path("/var/tmp")
_CLEAN_UP_TIMEOUT = 30.0
_MIN_FREE_MEMORY = 4 * 1024**3


def default_parent() -> Path:
    """TMPDIR if it is set, else memory if there is plenty, else /tmp."""
    is_roomy = _MEMORY_DISK.is_dir() and shutil.disk_usage(_MEMORY_DISK).free >= _MIN_FREE_MEMORY
    return _first_usable([*_chosen(), *[_MEMORY_DISK] * is_roomy, SHORT_TMP, _DISK_TMP])


def disk_parent() -> Path:
    """The first of TMPDIR, /var/tmp and /tmp that is not in memory, if there is one."""
    return _first_usable(sorted([*_chosen(), _DISK_TMP, SHORT_TMP], key=_is_in_memory))


def _chosen() -> list[Path]:
    return [Path(os.path.realpath(chosen))] if (chosen := os.environ.get("TMPDIR")) else []


def _is_in_memory(directory: Path) -> bool:
    mounts = psutil.disk_partitions(all=True)
    kinds = {
        one.mountpoint: one.fstype for one in mounts if directory.is_relative_to(one.mountpoint)
    }
    return kinds.get(max(kinds, key=len, default="")) in ("tmpfs", "ramfs")


def _first_usable(candidates: list[Path]) -> Path:
    account = server_account()
    for path in candidates:
        if os.path.isdir(path) and os.access(path, os.W_OK | os.X_OK) and account.can_reach(path):
            return path
    raise SetupError(
        f"no directory for temporary files can be used by the account {account.name}; "
        "point TMPDIR at one that can"
    )


def create(parent: Path) -> Path:
    """A new run directory, locked until this process ends."""
    account = server_account()
    if not account.can_reach(parent):
        raise SetupError(
            f"servers run as {account.name}, and that account cannot reach {parent}; "
            "choose another directory"
        )
    try:
        directory = _create_locked(parent)
        directory.chmod(0o700 if account.is_caller else 0o711)
        (directory / "work").mkdir(mode=0o700)
        account.give(directory / "work")
    except OSError as error:
        raise cannot_write(parent, error.strerror) from None
    return directory


def _create_locked(parent: Path) -> Path:
    while True:  # another run's sweep may take the directory in the instant before it is locked
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=os.path.realpath(parent)))
        with contextlib.suppress(FileNotFoundError, BlockingIOError), _locked(directory) as lock:
            if directory.exists():
                os.dup(lock)
                return directory


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError(f"{directory} is another user's")
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield descriptor
    finally:
        os.close(descriptor)


def remove_when_done(directory: Path, outside: str) -> None:
    (directory / "outside").mkdir(mode=0o700, exist_ok=True)
    (directory / "outside" / os.urandom(8).hex()).symlink_to(outside)


def sweep(*parents: Path) -> None:
    """Clear this user's run directories whose runs are over."""
    for parent in {*parents, *_chosen(), _MEMORY_DISK, SHORT_TMP, _DISK_TMP}:
        for directory in _entries(parent):
            if directory.name.startswith(_PREFIX):
                # However damaged a leftover is, it must not fail this run.
                with contextlib.suppress(Exception), _locked(directory):
                    clear([directory])


def clear(directories: Sequence[Path], *, is_own: bool = False) -> None:
    """End a run's programs and remove its directories, sparing what is marked as kept."""
    contents = [path for directory in directories for path in _entries(directory / "work")]
    kept = [path for path in contents if os.path.exists(path / KEPT_MARK)]

    def end_programs() -> bool:
        me = psutil.Process()
        found = [*processes.started_in(directories), *_recorded(directories), *[me] * is_own]
        family = processes.with_descendants(found)
        spared = processes.with_descendants(one for one in family if processes.works_in(one, kept))
        doomed = [one for one in family if one not in (me, *spared) and processes.is_alive(one)]
        processes.end(doomed)
        return not doomed

    poll(end_programs, _CLEAN_UP_TIMEOUT)  # again, for whatever was forked in the meantime
    for path in set(contents) - set(kept):
        if os.path.exists(path / "data" / "postmaster.pid"):
            with contextlib.suppress(OSError, WalshadowError):
                child = server_account().popen(["sh", "-c", FREE_SHARED_MEMORY], cwd=path / "data")
                finish(child, what="postgres --check", timeout=_CLEAN_UP_TIMEOUT)
    for directory in directories:
        _remove_run_directory(directory, kept)


def _remove_run_directory(directory: Path, kept: list[Path]) -> None:
    contents = _entries(directory / "work")
    unwanted = [path for path in contents if path not in kept]
    links = filter(Path.is_symlink, _entries(directory / "outside"))
    outside = sorted(map(Path.readlink, links), reverse=True)
    # A killed process stays in its cgroup until its throttled write ends.
    is_done = poll(lambda: all([*map(_remove_empty, outside)]), 0 if kept else _CLEAN_UP_TIMEOUT)
    for path in [directory] if is_done and unwanted == contents else unwanted:
        with contextlib.suppress(OSError):
            remove(path)


def _recorded(directories: Sequence[Path]) -> Iterator[psutil.Process]:
    for record in (path for directory in directories for path in _entries(directory / "pids")):
        with contextlib.suppress(psutil.Error, ValueError, OverflowError):
            if processes.works_in(process := psutil.Process(int(record.name)), directories):
                yield process


def _entries(directory: Path) -> list[Path]:
    is_ours = directory.parent.name.startswith(_PREFIX)
    try:
        return [] if is_ours and directory.is_symlink() else list(directory.iterdir())
    except OSError:
        return []


def _remove_empty(directory: Path) -> bool:
    with contextlib.suppress(OSError):
        directory.rmdir()
    return not os.path.isdir(directory)
