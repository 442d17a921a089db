"""Removing a directory tree, whatever a test has done to it."""

import errno
import os
import shutil
from pathlib import Path

from pytest_walshadow.runtime.waits import poll

_REMOVAL_TIMEOUT = 30.0


def remove(path: Path) -> None:
    """Remove a file or a tree, even one that is still being worked on. Links are not followed."""
    # The first try is not timed: on a busy disk it alone could use up the limit.
    if not (_try_remove(path) or poll(lambda: _try_remove(path), _REMOVAL_TIMEOUT)):
        reason = f"still being written to after {_REMOVAL_TIMEOUT:g} s"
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


def _remove_tree(directory: Path) -> None:
    try:
        shutil.rmtree(directory)
    except PermissionError:
        if os.geteuid() == 0:  # modes do not stop root, so they are not the cause
            raise
        _unlock(directory)
        shutil.rmtree(directory)


def _unlock(directory: Path) -> None:
    """Take back the rights that a test removed, as one that stages a fault may."""
    directory.chmod(0o700)
    for path in directory.iterdir():
        if not path.is_symlink() and path.is_dir():
            _unlock(path)
