"""One running container: an idle shell, a scratch folder, and ports on the host's loopback."""

import contextlib
import secrets
import socket
from pathlib import Path, PurePosixPath
from typing import Any

from docker.types import LogConfig
from testcontainers.core.labels import LABEL_SESSION_ID, create_labels

from pytest_walshadow.runtime.container import leftovers
from pytest_walshadow.runtime.container.engine import ENGINE_ERRORS, Engine, explained, reason_of
from pytest_walshadow.runtime.container.images import Choice
from pytest_walshadow.runtime.container.shell import ContainerLost, Shell, command

ROOT = PurePosixPath("/dev/shm/walshadow")  # in memory, and shared along with the IPC namespace
HOST = "127.0.0.1"

_NOT_INHERITED = ("PG", "LC_", "LANG", "TZ", "TMPDIR")
_HBA = """\
local all all trust
local replication all trust
host all all all scram-sha-256
host replication all all scram-sha-256
"""


class Instance:
    """With `main`, an annex: it shares that one's files and processes, and ends with it."""

    def __init__(
        self, engine: Engine, choice: Choice, ports: range, main: "Instance | None" = None
    ) -> None:
        self.name = f"walshadow-{choice.major}-{secrets.token_hex(6)}"
        self.ports = ports
        self.hba_file = ROOT / f"{self.name}.hba"
        self._engine = engine
        self._is_kept = False
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(engine.remove, self.name)
            try:
                options = _options(choice, ports) | _namespaces(engine, main)
                with leftovers.guarding(self.name):
                    self._container = engine.docker.containers.create(name=self.name, **options)
                    self.shell = Shell(self._attach(), self.name)
                    on_failure.callback(self.shell.close)
                    self._container.start()
                self._prepare(choice)
                self._container.reload()
            except (*ENGINE_ERRORS, ContainerLost) as error:
                raise choice.unfit(
                    f"a container of {choice.name}, which needs sh and an account named postgres, "
                    f"does not start ({reason_of(error)})"
                ) from None
            on_failure.pop_all()

    def host_port(self, port: int) -> str:
        published = self._container.attrs["NetworkSettings"]["Ports"]
        return str(published[f"{port}/tcp"][0]["HostPort"])

    def is_running(self) -> bool:
        with contextlib.suppress(ContainerLost):
            return not self.shell.is_inherited and self.shell.ask(":").status == 0
        return False

    def keep(self, folder: PurePosixPath) -> None:
        """Spare the container, and the servers in `folder`, from every clean-up."""
        self.shell.ask(command("keep", folder))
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
        unwanted = [name for name in variables if name.startswith(_NOT_INHERITED)]
        functions = Path(__file__).with_name("agent.sh").read_text(encoding="ascii")
        steps = [functions, command("unset", "LANG", *filter(str.isidentifier, unwanted))]
        reply = self.shell.ask("\n".join([*steps, command("prepare", ROOT, self.hba_file, _HBA)]))
        if reply.status:
            raise OSError(reply.output.decode(errors="replace"))


def _options(choice: Choice, ports: range) -> dict[str, Any]:
    labels = create_labels(choice.name, {leftovers.OWNER_LABEL: leftovers.owner()})
    del labels[LABEL_SESSION_ID]  # or a Ryuk of the user's own tests would remove what is kept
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
        return {"entrypoint": ["sh", "-c", "exec sh 3>&2"], "ipc_mode": shared, "pid_mode": shared}
    return {
        "entrypoint": ["sh", "-c", "sh 3>&2; exit"],  # the outer shell collects orphans
        "ipc_mode": "shareable",
        "shm_size": engine.docker.info()["MemTotal"] // 2,
    }
