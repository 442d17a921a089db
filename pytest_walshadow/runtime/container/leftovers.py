"""Removing the containers that cannot end by themselves.

A running container ends with its owner's connection. One that was created but not yet started
has a guard, which runs this module if the owner dies. The next run sweeps up whatever is left.
"""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime.container.engine import ENGINE_ERRORS, Engine
from pytest_walshadow.runtime.unpatched import System
from pytest_walshadow.runtime.waits import poll

OWNER_LABEL = "pytest-walshadow.owner"
KEPT_SUFFIX = "-kept"  # of the name, since a label cannot be added later

_CREATION_SECONDS = 3.0
_AT_END_OF_INPUT = 'read -r _ || exec "$@" >/dev/null 2>&1'


def owner() -> str:
    return f"{os.getpid()}@{_pid_space()}"


def _pid_space() -> str:
    """Runs in several containers may share an engine, and cannot see each other's processes."""
    try:
        return f"{socket.gethostname()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()


def sweep(engine: Engine) -> None:
    """Remove the containers whose owner is known to be dead, unless they are kept."""
    with contextlib.suppress(SetupError, *ENGINE_ERRORS):
        for container in engine.docker.api.containers(all=True, filters={"label": OWNER_LABEL}):
            pid, _, space = container["Labels"][OWNER_LABEL].partition("@")
            is_orphan = space == _pid_space() and pid.isdigit() and not psutil.pid_exists(int(pid))
            if is_orphan and not any(name.endswith(KEPT_SUFFIX) for name in container["Names"]):
                engine.remove(container["Id"])


@contextlib.contextmanager
def guarding(name: str) -> Iterator[None]:
    """Have the container removed if this process dies, or is interrupted, within the block."""
    search_path = [str(Path(__file__).parents[3]), *map(os.path.abspath, sys.path)]
    # Not Popen's own pipes, which a fake file system breaks.
    ours, theirs = System.socketpair()
    with (
        contextlib.closing(ours),
        contextlib.closing(theirs),
        System.Popen(
            ["/bin/sh", "-c", _AT_END_OF_INPUT, "sh", sys.executable, "-m", __name__, name],
            cwd="/",
            env={**os.environ, "PYTHONPATH": os.pathsep.join(search_path)},
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=theirs.fileno(),
            start_new_session=True,
        ) as guard,
    ):
        try:
            yield
        except Exception:  # the engine has answered, so the caller can clean up
            guard.kill()
            raise
        except BaseException:
            ours.close()  # ends the guard's input
            raise
        guard.kill()


def _remove_once_created(name: str) -> None:
    """The request that creates it may still be under way."""
    with contextlib.closing(Engine()) as engine:
        poll(
            lambda: engine.docker.api.containers(all=True, filters={"name": name}),
            _CREATION_SECONDS,
        )
        engine.remove(name)


if __name__ == "__main__":
    _remove_once_created(sys.argv[1])
