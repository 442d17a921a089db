"""A run's private folder, which goes away with the run however the run ends.

walshadow-run-XXXX/    locked while its run or its reaper lives
    pids/PID           one empty file for each program that is running
    outside/N          a link to an empty folder elsewhere, a cgroup say, to remove last
    work/              the server account's: clusters and sockets
    work/NAME/KEPT     spares NAME from every clean-up
"""

import contextlib
import errno
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from pytest_walshadow.errors import SetupError, WalshadowError
from pytest_walshadow.runtime.account import finish, server_account
from pytest_walshadow.runtime.waits import poll

KEPT_MARK = "KEPT"
SHORT_TMP = Path("/tmp")

# A killed server's segments last until its next start. With these arguments, and then its data
# directory, `postgres` frees them and exits.
FREE_SHARED_MEMORY = ("--check", "-c", "config_file=/dev/null", "-D")
# These files could stop that. A postmaster that nobody has collected yet still counts as running.
OBSTACLES_TO_FREEING = ("postgresql.auto.conf", "postmaster.pid")

_PREFIX = "walshadow-run-"
_MEMORY_DISK = Path("/dev/shm")
_DISK_TMP = Path("/var/tmp")
_CLEAN_UP_TIMEOUT = 30.0
_ROOMY_BYTES = 4 * 1024**3


class Workspace:
    def __init__(self, parent: Path) -> None:
        for place in {parent, _MEMORY_DISK, SHORT_TMP, _DISK_TMP}:
            sweep(place)
        account = server_account()
        self.folder, self._lock = _create_locked(parent)
        self.work = self.folder / "work"
        self._reaper = _start_reaper(self.folder, self._lock)
        try:
            self.folder.chmod(0o700 if account.is_caller else 0o711)
            for folder in (self.folder / "pids", self.work):
                folder.mkdir()
                folder.chmod(0o700)
            account.give(self.work)
        except OSError:
            self.close()
            raise

    def record(self, pid: int) -> None:
        (self.folder / "pids" / str(pid)).touch()

    def forget(self, pid: int) -> None:
        (self.folder / "pids" / str(pid)).unlink(missing_ok=True)

    def remove_when_done(self, folder: Path) -> None:
        """Have an empty folder removed once the programs have ended. Call before making it."""
        links = self.folder / "outside"
        links.mkdir(mode=0o700, exist_ok=True)
        (links / uuid.uuid4().hex).symlink_to(folder)

    def close(self) -> None:
        clear(self.folder)
        with self._reaper:
            self._reaper.kill()
        os.close(self._lock)


def default_parent() -> Path:
    """TMPDIR if it is set, else memory if there is plenty, else /tmp."""
    return _first_usable([_MEMORY_DISK] * _has_room(_MEMORY_DISK) + [SHORT_TMP, _DISK_TMP])


def disk_parent() -> Path:
    """TMPDIR if it is set, else the temporary folder that by convention is not in memory."""
    return _first_usable([_DISK_TMP, SHORT_TMP])


def _first_usable(candidates: list[Path]) -> Path:
    if chosen := os.environ.get("TMPDIR"):
        candidates = [Path(os.path.realpath(chosen)), *candidates]
    account = server_account()
    for folder in candidates:
        if folder.is_dir() and os.access(folder, os.W_OK | os.X_OK) and account.can_reach(folder):
            return folder
    raise SetupError(
        f"no folder for temporary files can be used by the account {account.name}; "
        "point TMPDIR at one that can"
    )


def sweep(parent: Path) -> None:
    """Clear this user's workspaces whose runs are over."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), _opened(folder) as descriptor:
            if os.fstat(descriptor).st_uid == os.geteuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                clear(folder)


def clear(folder: Path) -> None:
    """End a workspace's programs and remove it, sparing what is marked as kept."""
    contents = list((folder / "work").glob("*"))
    unwanted = [path for path in contents if not os.path.exists(path / KEPT_MARK)]
    records = list((folder / "pids").glob("*"))
    if records or any(map(_has_pid_file, unwanted)):
        from pytest_walshadow.runtime import processes

        recorded = (processes.working_in(int(record.name), folder) for record in records)
        processes.end([process for process in recorded if process])
        for path in filter(_has_pid_file, unwanted):
            processes.end(processes.servers_in(path))
            for pid_file in path.glob("*/postmaster.pid"):
                _free_shared_memory(pid_file.parent)
    outside = sorted(map(Path.readlink, (folder / "outside").glob("*")), reverse=True)
    is_keeping = len(unwanted) < len(contents)
    # A killed process stays in its cgroup until its throttled write ends.
    is_done = poll(
        lambda: all([*map(_remove_empty, outside)]), 0 if is_keeping else _CLEAN_UP_TIMEOUT
    )
    for path in [folder] if is_done and not is_keeping else [*records, *unwanted]:
        with contextlib.suppress(OSError):
            remove(path)


def remove(path: Path) -> None:
    """Remove a file or a tree, even one that is still being worked on. Links are not followed."""
    # The first try is not timed: on a busy disk it alone could use up the limit.
    if not (_try_remove(path) or poll(lambda: _try_remove(path), _CLEAN_UP_TIMEOUT)):
        reason = f"still being written to after {_CLEAN_UP_TIMEOUT:g} s"
        raise OSError(errno.ENOTEMPTY, reason, str(path))


def _try_remove(path: Path) -> bool:
    try:
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        else:
            _remove_tree(path)
    except OSError as error:
        # rmtree gives up at the first entry that someone else adds, moves or removes.
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise
        return not os.path.lexists(path)
    return True


def _remove_tree(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except PermissionError:
        if os.geteuid() == 0:  # modes do not stop root, so they are not the cause
            raise
        _unlock(folder)
        shutil.rmtree(folder)


def _unlock(folder: Path) -> None:
    """Take back the rights that a test removed, as one that stages a fault may."""
    folder.chmod(0o700)
    for path in folder.iterdir():
        if not path.is_symlink() and path.is_dir():
            _unlock(path)


def _free_shared_memory(data_dir: Path) -> None:
    with contextlib.suppress(OSError, ValueError, WalshadowError):
        program = (data_dir / "postmaster.opts").read_text().partition(' "')[0]
        for name in OBSTACLES_TO_FREEING:
            remove(data_dir / name)
        child = server_account().popen([program, *FREE_SHARED_MEMORY, str(data_dir)], cwd=data_dir)
        finish(child, what=program, timeout=_CLEAN_UP_TIMEOUT)


def _remove_empty(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.rmdir()
    return not folder.exists()


def _has_pid_file(path: Path) -> bool:
    return any(path.glob("*/postmaster.pid"))


def _has_room(folder: Path) -> bool:
    return folder.is_dir() and shutil.disk_usage(folder).free >= _ROOMY_BYTES


def _open_folder(folder: Path) -> int:
    return os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = _open_folder(folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _create_locked(parent: Path) -> tuple[Path, int]:
    while True:  # another run's sweep may take the folder in the instant before it is locked
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=os.path.realpath(parent)))
        with contextlib.suppress(FileNotFoundError, BlockingIOError), _opened(folder) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if folder.exists():
                return folder, os.dup(descriptor)


def _start_reaper(folder: Path, lock: int) -> "subprocess.Popen[bytes]":
    script = Path(__file__).with_name("reaper.py")
    search_path = [str(script.parents[2]), *map(os.path.abspath, sys.path)]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", script, str(os.getpid()), folder, *search_path],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[lock],
        start_new_session=True,
    )
