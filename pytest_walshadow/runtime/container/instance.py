"""One container: an idle shell, and some ports on the host's loopback."""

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
from pytest_walshadow.runtime.container.images import Choice, unfit
from pytest_walshadow.runtime.container.shell import ContainerLost, Shell, command
from pytest_walshadow.runtime.waits import poll

ROOT = PurePosixPath("/dev/shm/walshadow")  # in memory, and shared along with the IPC namespace
DISK_ROOT = PurePosixPath("/var/tmp/walshadow")  # on a volume, which containers can share
HOST = "127.0.0.1"

_AGENT = Path(__file__).with_name("agent.sh").read_text(encoding="ascii")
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
        self.mark: str = main.mark if main else self.name
        self._engine = engine
        self.ports = ports
        self.host_ports: dict[int, str] = {}
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(engine.remove, self.name)
            try:
                options = _options(choice, labels, ports) | _namespaces(engine, main)
                with leftovers.guarding(self.name):
                    self._container = engine.docker.containers.create(name=self.name, **options)
                    self.shell = Shell(self._attach(), self.name)
                    on_failure.callback(self.shell.close)
                    self._container.start()
                self._prepare(choice)
                if not poll(self._find_host_ports, _PUBLISH_TIMEOUT):
                    raise OSError(f"its ports were not published within {_PUBLISH_TIMEOUT:g} s")
            except (*ENGINE_ERRORS, ContainerLost) as error:
                raise unfit(
                    choice.major,
                    f"a container of {choice.name}, which needs sh and an account named postgres, "
                    f"does not start ({reason_of(error)})",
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
        if not self.name.endswith(leftovers.KEPT_SUFFIX):
            with explained(f"cannot keep the container {self.name}"):
                self._container.rename(self.name + leftovers.KEPT_SUFFIX)
            self.name += leftovers.KEPT_SUFFIX

    def close(self) -> None:
        self.shell.close()
        if not self.name.endswith(leftovers.KEPT_SUFFIX):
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
        steps.append(command("prepare", ROOT, DISK_ROOT, self.mark))
        reply = self.shell.ask("\n".join(steps))
        if reply.status:
            raise OSError(reply.output.decode(errors="replace"))


def labels_for(choice: Choice) -> dict[str, str]:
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
        shared = f"container:{main._container.id}"
        return {
            "entrypoint": ["sh", "-c", "exec sh 3>&2"],
            "ipc_mode": shared,
            "pid_mode": shared,
            "volumes_from": [main._container.id],
        }
    return {
        "entrypoint": ["sh", "-c", "sh 3>&2; exit"],  # the outer shell collects orphans
        "ipc_mode": "shareable",
        "mounts": [Mount(str(DISK_ROOT.parent), None)],
        "shm_size": engine.docker.info()["MemTotal"] // 2,
    }
