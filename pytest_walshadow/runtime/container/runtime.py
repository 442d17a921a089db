"""One major's servers, in a container that lasts for the run unless something ends it.

The container's shell (`agent.sh`) does what the supervisor does for local servers.
"""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.runtime.base import Completed, Endpoint, Process, confirm_major
from pytest_walshadow.runtime.container.engine import Engine
from pytest_walshadow.runtime.container.images import Choice
from pytest_walshadow.runtime.container.instance import DISK_ROOT, HOST, ROOT, ContainerGroup
from pytest_walshadow.runtime.container.leftovers import KEPT_SUFFIX
from pytest_walshadow.runtime.container.processes import Job, find_process
from pytest_walshadow.runtime.container.shell import (
    ContainerLost,
    Shell,
    ShellReply,
    command,
    printing,
)
from pytest_walshadow.runtime.waits import poll

_STAGING = ROOT / ".staging"
_NO_SUCH_FILE = 3  # the status of read_file and peek_file
_VERSION_TIMEOUT = 60.0
_COPY_TIMEOUT = 600.0


class ContainerRuntime:
    kind = "container"
    root = ROOT
    disk_root = DISK_ROOT

    def __init__(self, engine: Engine, choice: Choice) -> None:
        self.origin = choice.origin
        self._engine = engine
        self._lock = threading.RLock()
        self._serial = itertools.count(1)
        self._templates: set[PurePosixPath] = set()
        self.containers = ContainerGroup(engine, choice)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.containers.close)
            self.version = self._confirm_major(choice)
            on_failure.pop_all()

    def _confirm_major(self, choice: Choice) -> str:
        try:
            answer = self.run("postgres", ["--version"], timeout=_VERSION_TIMEOUT)
            return confirm_major(answer, choice.major, source=f"the image {choice.name}")
        except SetupError as error:
            raise choice.unfit(error) from None

    def _ask(self, script: str) -> ShellReply:
        return self.containers.main.shell.ask(script)

    def template(self, name: str, build: Callable[[PurePosixPath], None]) -> PurePosixPath:
        path = ROOT / f"{name}-{self.containers.main.name.removesuffix(KEPT_SUFFIX)}"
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

    def run(
        self,
        program: str,
        args: Sequence[str],
        *,
        timeout: float,
        cwd: PurePosixPath | None = None,
        input: bytes | None = None,
        env: Mapping[str, str] | None = None,
        endpoint: Endpoint | None = None,
    ) -> Completed:
        job = Job(self._shell_for(endpoint), [program, *args], cwd, env, input=input)
        return job.finish(timeout)

    def spawn(
        self,
        program: str,
        args: Sequence[str],
        *,
        log: PurePosixPath,
        cwd: PurePosixPath | None = None,
        env: Mapping[str, str] | None = None,
        endpoint: Endpoint | None = None,
    ) -> Process:
        return Job(self._shell_for(endpoint), [program, *args], cwd, env, log=log)

    def _shell_for(self, endpoint: Endpoint | None) -> Shell:
        """A server must run in the container that publishes its port."""
        group = self.containers
        return (group.publisher_of(endpoint.port) if endpoint else group.main).shell

    def find_process(self, pid: int, cwd: PurePosixPath) -> Process | None:
        return find_process(self.containers.main.shell, pid, cwd)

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
            poll(lambda: self._ask(command("is_copying", source)).status, _COPY_TIMEOUT)
            if not self._ask(command("take_next", source, target)).status:
                return
        copied = self.run("cp", ["-Rp", str(source), str(target)], timeout=_COPY_TIMEOUT)
        if copied.status:
            self.remove(target)
            raise _cannot_write(target, copied.stderr)

    def remove(self, path: PurePosixPath) -> None:
        with contextlib.suppress(ContainerLost):
            self._ask(f"free_shared_memory; {command('remove', path)}")

    def open_endpoint(self, tcp: bool = False) -> Endpoint:
        with self._lock:
            if not self.containers.main.is_running():
                self.containers.restart()
            instance, port = self.containers.take_port()
        return Endpoint(
            socket_dir=ROOT,  # sockets are named after their ports, so they can share a directory
            port=port,
            client={"host": HOST, "port": instance.host_ports[port]},
            server_options={"listen_addresses": "0.0.0.0"},
        )

    def close_endpoint(self, endpoint: Endpoint) -> None:
        self.containers.release_port(endpoint.port)

    def keep(self, directory: PurePosixPath, endpoint: Endpoint) -> str:
        with self._lock:
            return self.containers.keep(directory, endpoint.port)

    def close(self) -> None:
        with contextlib.closing(self._engine):
            self.containers.close()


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
