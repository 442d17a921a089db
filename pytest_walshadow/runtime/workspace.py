"""A run's private directory, which goes away with the run however the run ends.

walshadow-run-XXXX/    locked while its supervisor lives
    outside/N          a link to an empty directory elsewhere, a cgroup say, to remove last
    servers/D-I-PID-S  a data directory's device and inode, and its server's id and start time
    work/              the server account's: clusters and sockets
    work/NAME/KEPT     spares NAME from every clean-up
    ...                the caller's own, such as a subject's files
    pids/PID           only from 0.1.0: one empty file for each program that was running
"""

import contextlib
import fcntl
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime import processes, shared_memory
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.base import KEPT_MARK, writing
from pytest_walshadow.runtime.shared_memory import Origin
from pytest_walshadow.runtime.trees import remove
from pytest_walshadow.runtime.waits import poll

SHORT_TMP = Path("/tmp")

_PREFIX = "walshadow-run-"
_NAME = re.compile(f"{_PREFIX}[a-z0-9_]{{8}}")  # as mkdtemp makes it
_LAYOUT = {"outside", "servers", "work", "pids"}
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
    with writing(parent):
        directory = _create_locked(parent)
        directory.chmod(0o700 if account.is_caller else 0o711)
        (directory / "work").mkdir(mode=0o700)
        account.give(directory / "work")
    return directory


def _create_locked(parent: Path) -> Path:
    while True:  # another run may clear the directory in the instant before it is locked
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


def record_server(server: processes.Identity, data_dir: Path) -> None:
    """A test may remove or replace the directory, which is what names the shared memory."""
    with contextlib.suppress(OSError):
        for records in _records_for(data_dir):
            status = data_dir.stat()
            records.mkdir(exist_ok=True)
            (records / f"{status.st_dev}-{status.st_ino}-{server[0]}-{server[1]}").touch()


def _records_for(path: Path) -> list[Path]:
    return [one / "servers" for one in (path, *path.parents) if _NAME.fullmatch(one.name)][:1]


def free_shared_memory(*doomed: Path, near: Path) -> None:
    """That of the ended servers of the run at `near`, and of any in trees that are about to go."""
    ended = {}
    for record in (path for records in _records_for(near) for path in _entries(records)):
        with contextlib.suppress(ValueError, OverflowError):
            device, inode, pid, start = map(int, record.name.split("-", 3))
            if not processes.find((pid, start)):
                ended[record] = Origin(device, inode, pid)
    found = [origin for tree in doomed for origin in shared_memory.origins_in(tree)]
    shared_memory.free([*ended.values(), *found])
    for record, origin in ended.items():
        if not origin.segments():  # or a child of the server is still there
            record.unlink(missing_ok=True)


def clear_dead_runs(*parents: Path) -> None:
    """Clear this user's run directories whose runs are over."""
    inherited = Path(os.environ.get(processes.RUN_VARIABLE, "")).parent  # it would end our caller
    for parent in {*parents, *_chosen(), _MEMORY_DISK, SHORT_TMP, _DISK_TMP}:
        for directory in _entries(parent):
            # However damaged a leftover is, it must not fail this run.
            with contextlib.suppress(Exception):
                if _is_run_directory(directory) and directory != inherited:
                    with _locked(directory):
                        clear([directory])


def _is_run_directory(path: Path) -> bool:
    """Its name, its mode and its layout are the label: a user's may have a name like it."""
    if not (_NAME.fullmatch(path.name) and _is_private(path)):
        return False
    return _LAYOUT.issuperset(os.listdir(path)) or _is_private(path / "work")


def _is_private(directory: Path) -> bool:
    mode = directory.lstat().st_mode if os.path.lexists(directory) else 0
    return mode & ~(0o011 | stat.S_ISGID) == stat.S_IFDIR | 0o700


def end_programs(directories: Sequence[Path], family: Sequence[psutil.Process] = ()) -> None:
    """End what is marked as these runs' or descends from `family`, unless it is kept."""
    kept = _contents(directories)[1]

    def end_some() -> bool:
        found = [*processes.marked(directories), *_recorded(directories), *family]
        found = processes.with_descendants(found)
        spared = processes.with_descendants(one for one in found if processes.works_in(one, kept))
        spared.append(psutil.Process())
        doomed = [one for one in found if one not in spared and processes.is_alive(one)]
        processes.end(doomed, spared)
        return not doomed

    poll(end_some, _CLEAN_UP_TIMEOUT)  # again, for whatever was detached in the meantime


def clear(directories: Sequence[Path], family: Sequence[psutil.Process] = ()) -> None:
    """End a run's programs and remove its directories, sparing what is marked as kept."""
    end_programs(directories, family)
    for directory in directories:
        _remove_run_directory(directory, is_kept=bool(_contents(directories)[1]))


def _contents(directories: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """What is to go, and what is kept."""
    contents = [path for directory in directories for path in _entries(directory / "work")]
    kept = [path for path in contents if os.path.exists(path / KEPT_MARK)]
    return [path for path in contents if path not in kept], kept


def remove_kept(paths: Sequence[Path]) -> None:
    """What the command does that a run prints for a kept server. No process id is trusted."""
    for path in filter(Path.exists, paths):
        if path.parent.name != "work" or not _is_run_directory(path.parents[1]):
            raise SystemExit(f"{path} is not the directory of a kept server")
        processes.end(processes.servers_in(path))
        free_shared_memory(path, near=path)
        remove(path)
        clear_dead_runs(path.parents[2])


def _remove_run_directory(directory: Path, *, is_kept: bool) -> None:
    unwanted, kept = _contents([directory])
    links = filter(Path.is_symlink, _entries(directory / "outside"))
    outside = sorted(map(Path.readlink, links), reverse=True)
    # A killed process stays in its cgroup until its throttled write ends.
    patience = 0 if is_kept else _CLEAN_UP_TIMEOUT
    is_done = poll(lambda: all([*map(_remove_empty, outside)]), patience)
    with contextlib.suppress(OSError):
        free_shared_memory(*unwanted, near=directory)
    for path in [directory] if is_done and not kept else unwanted:
        with contextlib.suppress(OSError):
            remove(path)


def _recorded(directories: Sequence[Path]) -> Iterator[psutil.Process]:
    for record in (path for directory in directories for path in _entries(directory / "pids")):
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            process = processes.working_in(int(record.name), record.parents[1])
            # One that is younger than the record has only the same id. Boot time is in seconds.
            if process and process.create_time() <= record.stat().st_mtime + 1:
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


if __name__ == "__main__":
    processes.require_own_proc()
    remove_kept([Path(os.path.abspath(word)) for word in sys.argv[1:]])
