"""Where a run's local clusters and sockets go."""

import contextlib
import itertools
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.workspace import SHORT_TMP, Workspace, default_parent

# A socket's path holds 103 bytes at most, and some drivers stumble on punctuation in it.
_FIT_FOR_SOCKETS = re.compile(r"[A-Za-z0-9_./-]{1,70}")


class Scratch:
    """The workspaces that a run's local back ends share, made when first needed."""

    def __init__(self, parent: Path | None) -> None:
        self._parent = parent
        self._lock = threading.RLock()
        self._workspaces: dict[str, Workspace] = {}
        self._serial = itertools.count(1)

    @property
    def main(self) -> Workspace:
        return self._workspace("main", lambda: self._parent or default_parent())

    def new_socket_dir(self) -> Path:
        workspace = self.main
        if not _FIT_FOR_SOCKETS.fullmatch(str(workspace.work)):
            workspace = self._workspace("sockets", lambda: SHORT_TMP)
        return workspace.work / f"s{next(self._serial)}"

    def new_spare_path(self) -> Path:
        return self.main.work / f"spare{next(self._serial)}"

    def close(self) -> None:
        while self._workspaces:
            self._workspaces.popitem()[1].close()

    def _workspace(self, name: str, choose_parent: Callable[[], Path]) -> Workspace:
        with self._lock:
            if name not in self._workspaces:
                parent, account = choose_parent(), server_account()
                if not account.can_reach(parent):
                    raise SetupError(
                        f"servers run as {account.name}, and that account cannot reach {parent}; "
                        "choose another folder"
                    )
                with explained(parent):
                    self._workspaces[name] = Workspace(parent)
            return self._workspaces[name]


def cannot_write(path: object, reason: object) -> SetupError:
    return SetupError(f"cannot write {path}: {reason}; make room, or point TMPDIR elsewhere")


@contextlib.contextmanager
def explained(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error.strerror) from None
