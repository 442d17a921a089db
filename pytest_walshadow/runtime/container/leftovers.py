"""Removing the containers that cannot end by themselves.

A running container ends with its owner's connection. One that was created but not yet started
has a guard, which runs this module if the owner dies. The next run removes whatever is left.
"""

import contextlib
import os
import re
import socket
import sys
from collections.abc import Iterator
from os import urandom

from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime.container.engine import ENGINE_ERRORS, Engine
from pytest_walshadow.runtime.unpatched import System, start_helper
from pytest_walshadow.runtime.waits import poll

OWNER_LABEL = "pytest-walshadow.owner"
KEPT_SUFFIX = "-kept"  # of the name, since a label cannot be added later

# The label alone proves nothing: `docker commit` passes it on to a user's own containers.
_NAME = re.compile("/?walshadow-[0-9]+-[0-9a-f]{12}")
_CREATION_SECONDS = 3.0
_AT_END_OF_INPUT = 'read -r _ || exec "$@" >/dev/null 2>&1'


def new_name(major: int) -> str:
    return f"walshadow-{major}-{urandom(6).hex()}"


def owner() -> str:
    return f"{os.getpid()}@{_pid_space()}"


def _pid_space() -> str:
    """Runs in several containers may share an engine, and cannot see each other's processes."""
    try:
        return f"{socket.gethostname()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()


def remove_orphans(engine: Engine) -> None:
    """Remove our containers whose owner is known to be dead. A kept one has another name."""
    with contextlib.suppress(SetupError, *ENGINE_ERRORS):
        for container in engine.docker.api.containers(all=True, filters={"label": OWNER_LABEL}):
            pid, _, space = container["Labels"][OWNER_LABEL].partition("@")
            is_ours = space == _pid_space() and any(map(_NAME.fullmatch, container["Names"]))
            if is_ours and _has_ended(pid):
                engine.remove(container["Id"])


def _has_ended(pid: str) -> bool:
    """The kernel is asked, since /proc may hide the processes of other users."""
    try:
        os.getpgid(int(pid))
    except (OSError, ValueError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False


@contextlib.contextmanager
def guarding(name: str) -> Iterator[None]:
    """Have the container removed if this process dies, or is interrupted, within the block."""
    command = ["/bin/sh", "-c", _AT_END_OF_INPUT, "sh", sys.executable, "-m", __name__, name]
    ours, theirs = System.socketpair()
    with contextlib.closing(ours), start_helper(command, theirs, theirs) as guard:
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
