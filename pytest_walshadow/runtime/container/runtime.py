"""One major's servers, in a container that lasts for the run unless something ends it.

The container's shell (`agent.sh`) does what the supervisor does for local servers.

A container's ports are fixed when it is created, and the engine takes tens of milliseconds to
withdraw each, one at a time. So a container has few, and another is added when all are taken.
"""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.runtime.base import (
    COPY_TIMEOUT,
    Endpoint,
    Launch,
    Process,
    Runtime,
    confirm_major,
)
from pytest_walshadow.runtime.container.engine import Engine
from pytest_walshadow.runtime.container.images import Choice, unfit
from pytest_walshadow.runtime.container.instance import DISK_ROOT, HOST, ROOT, Instance, labels_for
from pytest_walshadow.runtime.container.processes import find_process, start_job
from pytest_walshadow.runtime.container.shell import ContainerLost, ShellReply, command, printing
from pytest_walshadow.runtime.waits import poll

_STAGING = ROOT / ".staging"
_NO_SUCH_FILE = 3  # the status of read_file and peek_file
_VERSION_TIMEOUT = 60.0
_FIRST_PORT = 5432
_PORTS_EACH = 4


class ContainerRuntime(Runtime):
    kind = "container"
    root = ROOT
    disk_root = DISK_ROOT

    def __init__(self, engine: Engine, choice: Choice) -> None:
        self.origin = choice.origin
        self._engine = engine
        self._lock = threading.RLock()
        self._serial = itertools.count(1)
        self._templates: set[PurePosixPath] = set()
        self._choice = choice
        # Found once: a container may be added in mid-test, perhaps on a fake file system.
        self._labels = labels_for(choice)
        self._next_port = _FIRST_PORT  # never reused, so that a stale endpoint frees nothing
        self._taken_ports: set[int] = set()
        self._containers: list[Instance] = []
        self.main = self._add_container(None)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._remove_containers)
            try:
                answer = self.run("postgres", ["--version"], timeout=_VERSION_TIMEOUT)
                self.version = confirm_major(
                    answer, choice.major, source=f"the image {choice.name}"
                )
            except SetupError as error:
                raise unfit(choice.major, error) from None
            on_failure.pop_all()

    def _add_container(self, main: Instance | None) -> Instance:
        ports = range(self._next_port, self._next_port + _PORTS_EACH)
        self._next_port = ports.stop
        self._containers.append(Instance(self._engine, self._choice, self._labels, ports, main))
        return self._containers[-1]

    def _remove_containers(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._containers:
                stack.callback(self._containers.pop(0).close)

    def _publisher_of(self, endpoint: Endpoint | None) -> Instance:
        """A server must run in the container that publishes its port."""
        found = (one for one in self._containers if endpoint and endpoint.port in one.ports)
        return next(found, self.main)

    def _ask(self, script: str) -> ShellReply:
        return self.main.shell.ask(script)

    def template(self, name: str, build: Callable[[PurePosixPath], None]) -> PurePosixPath:
        path = ROOT / f"{name}-{self.main.mark}"
        if path not in self._templates:
            built = ROOT / f"{name}-{next(self._serial)}"
            try:
                build(built)
                if self._ask(command("sparse_copy", built, path)).status:
                    self._ask(f"{command('remove', path)} && {command('mv', built, path)}")
            finally:
                self.remove(built)
            self._templates.add(path)
        return path

    def start(self, launch: Launch) -> Process:
        return start_job(self._publisher_of(launch.endpoint).shell, launch)

    def find_process(self, pid: int, cwd: PurePosixPath) -> Process | None:
        return find_process(self.main.shell, pid, cwd)

    def read(self, path: PurePosixPath, offset: int = 0, limit: int | None = None) -> bytes | None:
        return self._read("read_file", path, offset, *([] if limit is None else [limit]))

    def size(self, path: PurePosixPath) -> int | None:
        with contextlib.suppress(ContainerLost, ValueError):
            return int(self._ask(command("file_size", path)).output)
        return None

    def peek(self, path: PurePosixPath) -> bytes | None:
        return self._read("peek_file", path)

    def _read(self, function: str, path: PurePosixPath, *args: int) -> bytes | None:
        try:
            reply = self._ask(command(function, path, *args))
        except ContainerLost:
            return None
        if reply.status and reply.status != _NO_SUCH_FILE:
            raise ServerError(f"cannot read {path} in the container: {_cause(reply.output)}")
        return None if reply.status else reply.output

    def write(self, directory: PurePosixPath, files: Mapping[str, bytes]) -> None:
        by_directory: dict[PurePosixPath, dict[PurePosixPath, bytes]] = {}
        for name, content in files.items():
            path = directory / name
            # On the same file system, or the move would not be atomic.
            staging = DISK_ROOT / _STAGING.name if path.is_relative_to(DISK_ROOT) else _STAGING
            by_directory.setdefault(path.parent, {})[staging / path.name] = content
        for parent, staged in by_directory.items():
            steps = [f"{printing(content)} >{command(path)}" for path, content in staged.items()]
            steps = [command("make_dir", parent), *steps, command("mv", "-f", *staged, parent)]
            reply = self._ask(" &&\n".join(steps))
            if reply.status:
                self._ask(command("rm", "-f", *staged))
                raise _cannot_write(parent, reply.output)

    def try_overwrite(self, path: PurePosixPath, content: bytes) -> bool:
        return False

    def patch(self, path: PurePosixPath, offset: int, content: bytes) -> None:
        writer = command("dd", f"of={path}", "bs=1", f"seek={offset}", "conv=notrunc")
        if (reply := self._ask(f"{printing(content)} | {writer}")).status:
            raise _cannot_write(path, reply.output)

    def list_dir(self, directory: PurePosixPath) -> list[str]:
        listing = self._ask(command("list_dir", directory)).output
        return sorted(os.fsdecode(listing).split("\0")[:-1])

    def make_dir(self, directory: PurePosixPath) -> None:
        if (reply := self._ask(command("make_dir", directory))).status:
            raise _cannot_write(directory, reply.output)

    def copy_tree(self, source: PurePosixPath, target: PurePosixPath) -> None:
        self.make_dir(target.parent)
        if source in self._templates and target.is_relative_to(ROOT):
            poll(lambda: self._ask(command("is_copying", source)).status, COPY_TIMEOUT)
            if not self._ask(command("take_next", source, target)).status:
                return
        copied = self.run("cp", ["-Rp", str(source), str(target)], timeout=COPY_TIMEOUT)
        if copied.status:
            self.remove(target)
            raise _cannot_write(target, copied.stderr)

    def remove(self, path: PurePosixPath) -> None:
        with contextlib.suppress(ContainerLost):
            self._ask(f"free_shared_memory; {command('remove', path)}")

    def open_endpoint(self, tcp: bool = False) -> Endpoint:
        with self._lock:
            if not self.main.is_running():
                self._remove_containers()
                self.main = self._add_container(None)
            for instance in self._containers:
                free = set(instance.ports) - self._taken_ports
                if free and (instance is self.main or instance.is_running()):
                    break
            else:
                instance = self._add_container(self.main)
                free = set(instance.ports)
            self._taken_ports.add(port := min(free))
        return Endpoint(
            socket_dir=ROOT,  # sockets are named after their ports, so they can share a directory
            port=port,
            client={"host": HOST, "port": instance.host_ports[port]},
            server_options={"listen_addresses": "0.0.0.0"},
        )

    def close_endpoint(self, endpoint: Endpoint) -> None:
        self._taken_ports.discard(endpoint.port)

    def keep(self, directory: PurePosixPath, endpoint: Endpoint) -> str:
        with self._lock:
            for instance in {self.main, self._publisher_of(endpoint)}:
                if instance.is_running():
                    instance.keep(directory)
        return f"docker rm --force --volumes {self.main.name}"  # the others end with it

    def close(self) -> None:
        with contextlib.closing(self._engine):
            self._remove_containers()


def _cause(complaint: bytes) -> str:
    return complaint.decode(errors="replace").partition("\n")[0].rpartition(": ")[2]


def _cannot_write(path: PurePosixPath, complaint: bytes) -> SetupError:
    cause = _cause(complaint)
    if cause in ("", "I/O error"):  # all that dash says of a failed write
        cause = "no space left"
    return SetupError(
        f"cannot write {path} in the container: {cause}; its files "
        "may take half of the engine's memory, so pass disk=True or give the engine more"
    )
