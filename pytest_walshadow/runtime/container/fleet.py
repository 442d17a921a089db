"""The containers behind one back end, and the ports that they publish.

A container's ports are fixed when it is created, and the engine takes tens of milliseconds to
withdraw each, one at a time. So a container has few, and an annex is added when all are taken.
"""

import contextlib
from collections.abc import Sequence
from pathlib import PurePosixPath

from pytest_walshadow.runtime.container.engine import Engine
from pytest_walshadow.runtime.container.images import Choice
from pytest_walshadow.runtime.container.instance import Instance

_FIRST_PORT = 5432
_PORTS_EACH = 4


class Fleet:
    def __init__(self, engine: Engine, choice: Choice) -> None:
        self._engine = engine
        self._choice = choice
        self._next_port = _FIRST_PORT  # never reused, so that a stale endpoint frees nothing
        self._taken: set[int] = set()
        self._instances: list[Instance] = []
        self.main = self._add(None)

    def _add(self, main: Instance | None) -> Instance:
        ports = range(self._next_port, self._next_port + _PORTS_EACH)
        self._next_port = ports.stop
        instance = Instance(self._engine, self._choice, ports, main)
        self._instances.append(instance)
        return instance

    def restart(self) -> None:
        self.close()
        self.main = self._add(None)

    def take_port(self) -> tuple[Instance, int]:
        for instance in self._instances:
            free = [port for port in instance.ports if port not in self._taken]
            if free and (instance is self.main or instance.is_running()):
                break
        else:
            instance = self._add(self.main)
            free = list(instance.ports)
        self._taken.add(free[0])
        return instance, free[0]

    def release_port(self, port: int) -> None:
        self._taken.discard(port)

    def host_of(self, args: Sequence[str]) -> Instance:
        """A server must run where its port is published. Its endpoint's options tell where."""
        line = " ".join(args)
        return next((one for one in self._instances if str(one.hba_file) in line), self.main)

    def keep(self, folder: PurePosixPath, port: int) -> str:
        """Returns the command that removes all that is kept: annexes end with the main one."""
        for instance in self._instances:
            if (instance is self.main or port in instance.ports) and instance.is_running():
                instance.keep(folder)
        return f"docker rm --force --volumes {self.main.name}"

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for instance in self._instances:
                stack.callback(instance.close)
            self._instances = []
