"""The containers of one runtime: each has an idle shell, and ports on the host's loopback.

A container's ports are fixed when it is created, and the engine takes tens of milliseconds to
withdraw each, one at a time. So a container has few, and another is added when all are taken.
"""

import contextlib
import socket
from pathlib import Path, PurePosixPath
from typing import Any

from docker.types import LogConfig, Mount
from testcontainers.core.labels import LABEL_SESSION_ID, create_labels

from pytest_walshadow.runtime.base import NOT_INHERITED
from pytest_walshadow.runtime.container import leftovers
from pytest_walshadow.runtime.container.discovery import require_shared_loopback
from pytest_walshadow.runtime.container.engine import ENGINE_ERRORS, Engine, explained, reason_of
from pytest_walshadow.runtime.container.images import Choice
from pytest_walshadow.runtime.container.shell import ContainerLost, Shell, command
from pytest_walshadow.runtime.waits import poll

ROOT = PurePosixPath("/dev/shm/walshadow")  # in memory, and shared along with the IPC namespace
DISK_ROOT = PurePosixPath("/var/tmp/walshadow")  # on a volume, which containers can share
HOST = "127.0.0.1"

_AGENT = Path(__file__).with_name("agent.sh").read_text(encoding="ascii")
_FIRST_PORT = 5432
_PORTS_EACH = 4
_PUBLISH_TIMEOUT = 30.0


class Instance:
    """With `main`, it shares that one's files and processes, and ends with it."""

    def __init__(
        self,
        engine: Engine,
        choice: Choice,
        labels: dict[str, str],
        ports: range,
        main: "Instance | None",
    ) -> None:
        self.name = leftovers.new_name(choice.major)
        self.ports = ports
        self._mark: str = main._mark if main else self.name
        self._engine = engine
        self._is_kept = False
        self.host_ports: dict[int, str] = {}
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(engine.remove, self.name)
            try:
                options = _options(choice, labels, ports) | _namespaces(engine, main)
                with leftovers.guarding(self.name):
                    self._container = engine.docker.containers.create(name=self.name, **options)
                    self.id = self._container.id
                    self.shell = Shell(self._attach(), self.name)
                    on_failure.callback(self.shell.close)
                    self._container.start()
                self._prepare(choice)
                if not poll(self._find_host_ports, _PUBLISH_TIMEOUT):
                    raise OSError(f"its ports were not published within {_PUBLISH_TIMEOUT:g} s")
            except (*ENGINE_ERRORS, ContainerLost) as error:
                raise choice.unfit(
                    f"a container of {choice.name}, which needs sh and an account named postgres, "
                    f"does not start ({reason_of(error)})"
                ) from None
            require_shared_loopback(int(self.host_ports[ports[0]]))
            on_failure.pop_all()

    def _find_host_ports(self) -> bool:
        """Docker Desktop reports the bindings some time after the start."""
        self._container.reload()
        published = self._container.attrs["NetworkSettings"].get("Ports") or {}
        for port in self.ports:
            for binding in published.get(f"{port}/tcp") or ():
                if binding.get("HostPort") not in (None, "", "0"):
                    self.host_ports[port] = str(binding["HostPort"])
        return len(self.host_ports) == len(self.ports)

    def is_running(self) -> bool:
        with contextlib.suppress(ContainerLost):
            return not self.shell.is_inherited and self.shell.ask(":").status == 0
        return False

    def keep(self, directory: PurePosixPath) -> None:
        """Spare the container, and the servers in `directory`, from every clean-up."""
        self.shell.ask(command("keep", directory))
        if not self._is_kept:
            with explained(f"cannot keep the container {self.name}"):
                self._container.rename(self.name + leftovers.KEPT_SUFFIX)
            self.name += leftovers.KEPT_SUFFIX
            self._is_kept = True

    def close(self) -> None:
        self.shell.close()
        if not self._is_kept:
            self._engine.remove(self.name)

    def _attach(self) -> socket.socket:
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        stream: Any = self._container.attach_socket(params=streams)
        connection: socket.socket = stream  # as it is under TLS
        if hasattr(stream, "_sock"):  # the client's wrappers would keep it from closing
            connection = socket.socket(fileno=stream._sock.detach())
            stream._response.close()
        return connection

    def _prepare(self, choice: Choice) -> None:
        entries = choice.image.attrs["Config"].get("Env") or ()
        variables = [entry.partition("=")[0] for entry in entries]
        unwanted = [name for name in variables if name.startswith(NOT_INHERITED)]
        steps = [_AGENT, command("unset", "LANG", *filter(str.isidentifier, unwanted))]
        steps.append(command("prepare", ROOT, DISK_ROOT, self._mark))
        reply = self.shell.ask("\n".join(steps))
        if reply.status:
            raise OSError(reply.output.decode(errors="replace"))


class ContainerGroup:
    """A runtime's main container, and those that add ports to it."""

    def __init__(self, engine: Engine, choice: Choice) -> None:
        self._engine = engine
        self._choice = choice
        # Found once: a container may be added in mid-test, perhaps on a fake file system.
        self._labels = _labels(choice)
        self._next_port = _FIRST_PORT  # never reused, so that a stale endpoint frees nothing
        self._taken: set[int] = set()
        self._instances: list[Instance] = []
        self.main = self._add(None)

    def _add(self, main: Instance | None) -> Instance:
        ports = range(self._next_port, self._next_port + _PORTS_EACH)
        self._next_port = ports.stop
        instance = Instance(self._engine, self._choice, self._labels, ports, main)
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

    def publisher_of(self, port: int) -> Instance:
        return next((one for one in self._instances if port in one.ports), self.main)

    def keep(self, directory: PurePosixPath, port: int) -> str:
        """Returns the command that removes all that is kept: the others end with the main one."""
        for instance in self._instances:
            if (instance is self.main or port in instance.ports) and instance.is_running():
                instance.keep(directory)
        return f"docker rm --force --volumes {self.main.name}"

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for instance in self._instances:
                stack.callback(instance.close)
            self._instances = []


def _labels(choice: Choice) -> dict[str, str]:
    labels: dict[str, str] = create_labels(choice.name, {leftovers.OWNER_LABEL: leftovers.owner()})
    del labels[LABEL_SESSION_ID]  # or a Ryuk of the user's own tests would remove what is kept
    return labels


def _options(choice: Choice, labels: dict[str, str], ports: range) -> dict[str, Any]:
    return {
        "image": choice.name,
        "user": "postgres",
        "stdin_open": True,  # and closed for good when we detach
        "auto_remove": True,
        "stop_signal": "SIGKILL",
        "labels": labels,
        "ports": {f"{port}/tcp": (HOST, None) for port in ports},
        "cap_drop": ["ALL"],
        "healthcheck": {"test": ["NONE"]},
        "log_config": LogConfig(type="none"),  # the output is whatever files we read
    }


def _namespaces(engine: Engine, main: Instance | None) -> dict[str, Any]:
    if main:
        shared = f"container:{main.id}"
        return {
            "entrypoint": ["sh", "-c", "exec sh 3>&2"],
            "ipc_mode": shared,
            "pid_mode": shared,
            "volumes_from": [main.id],
        }
    return {
        "entrypoint": ["sh", "-c", "sh 3>&2; exit"],  # the outer shell collects orphans
        "ipc_mode": "shareable",
        "mounts": [Mount(str(DISK_ROOT.parent), None)],
        "shm_size": engine.docker.info()["MemTotal"] // 2,
    }
