"""One major's servers, in a container that lasts for the run unless something ends it."""

import contextlib
import os
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.runtime.base import Completed, Endpoint, Process, confirm_major
from pytest_walshadow.runtime.container.copies import Copies
from pytest_walshadow.runtime.container.engine import Engine
from pytest_walshadow.runtime.container.fleet import Fleet
from pytest_walshadow.runtime.container.images import Choice
from pytest_walshadow.runtime.container.instance import HOST, ROOT
from pytest_walshadow.runtime.container.processes import Job, find_process
from pytest_walshadow.runtime.container.shell import ContainerLost, Reply, command, printing

_STAGING = ROOT / ".staging"
_NO_SUCH_FILE = 3  # the status of read_file and peek_file
_VERSION_TIMEOUT = 60.0
_COPY_TIMEOUT = 600.0


class ContainerRuntime:
    kind = "container"
    root = ROOT

    def __init__(self, engine: Engine, choice: Choice) -> None:
        self.origin = choice.origin
        self.password = secrets.token_hex(16)
        self._engine = engine
        self._lock = threading.RLock()
        self._templates: dict[PurePosixPath, Callable[[PurePosixPath], None]] = {}
        self._copies: dict[PurePosixPath, Copies] = {}
        self._fleet = Fleet(engine, choice)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._fleet.close)
            self.version = self._confirm_major(choice)
            on_failure.pop_all()

    def _confirm_major(self, choice: Choice) -> str:
        answer = self.run("postgres", ["--version"], timeout=_VERSION_TIMEOUT)
        try:
            return confirm_major(answer, choice.major, source=f"the image {choice.name}")
        except SetupError as error:
            raise choice.unfit(error) from None

    def _ask(self, script: str) -> Reply:
        return self._fleet.main.shell.ask(script)

    def template(self, name: str, build: Callable[[PurePosixPath], None]) -> PurePosixPath:
        path = ROOT / name
        with self._lock:
            if path not in self._templates:
                self._build_template(path, build)
                self._templates[path] = build
        return path

    def _build_template(self, path: PurePosixPath, build: Callable[[PurePosixPath], None]) -> None:
        self.remove(path)  # what an earlier, failed build left
        build(path)
        self._copies[path] = Copies(self._fleet.main.shell, path)

    def run(
        self, program: str, args: Sequence[str], *, timeout: float, cwd: PurePosixPath | None = None
    ) -> Completed:
        return Job(self._fleet.host_of(args).shell, [program, *args], cwd).finish(timeout)

    def spawn(
        self,
        program: str,
        args: Sequence[str],
        *,
        log: PurePosixPath,
        cwd: PurePosixPath | None = None,
    ) -> Process:
        return Job(self._fleet.host_of(args).shell, [program, *args], cwd, log)

    def find_process(self, pid: int, cwd: PurePosixPath) -> Process | None:
        return find_process(self._fleet.main.shell, pid, cwd)

    def read(self, path: PurePosixPath, offset: int = 0) -> bytes | None:
        return self._read("read_file", path, offset)

    def peek(self, path: PurePosixPath) -> bytes | None:
        return self._read("peek_file", path)

    def _read(self, function: str, path: PurePosixPath, offset: int = 0) -> bytes | None:
        try:
            reply = self._ask(command(function, path, offset))
        except ContainerLost:
            return None
        if reply.status and reply.status != _NO_SUCH_FILE:
            raise ServerError(f"cannot read {path} in the container: {_cause(reply.output)}")
        return None if reply.status else reply.output

    def write(self, folder: PurePosixPath, files: Mapping[str, bytes]) -> None:
        by_folder: dict[PurePosixPath, dict[PurePosixPath, bytes]] = {}
        for name, content in files.items():
            path = folder / name
            by_folder.setdefault(path.parent, {})[_STAGING / path.name] = content
        for parent, staged in by_folder.items():
            steps = [command("make_dir", parent)]
            for path, content in staged.items():
                printed = " &&\n".join(printing(content)) or "true"
                steps.append(f"{{ {printed}; }} >{command(path)}")
            steps.append(command("mv", "-f", *staged, parent))
            reply = self._ask(" &&\n".join(steps))
            if reply.status:
                self._ask(command("rm", "-f", *staged))
                raise _cannot_write(parent, reply.output)

    def try_overwrite(self, path: PurePosixPath, content: bytes) -> bool:
        return False

    def list_dir(self, folder: PurePosixPath) -> list[str]:
        return sorted(os.fsdecode(self._ask(command("list_dir", folder)).output).split("\0")[:-1])

    def make_dir(self, folder: PurePosixPath) -> None:
        reply = self._ask(command("make_dir", folder))
        if reply.status:
            raise _cannot_write(folder, reply.output)

    def copy_tree(self, source: PurePosixPath, target: PurePosixPath) -> None:
        self.make_dir(target.parent)
        if source in self._copies and self._copies[source].take(target):
            return
        copied = self.run("cp", ["-Rp", str(source), str(target)], timeout=_COPY_TIMEOUT)
        if copied.status:
            self.remove(target)
            raise _cannot_write(target, copied.stderr)

    def remove(self, path: PurePosixPath) -> None:
        with contextlib.suppress(ContainerLost):
            for copies in list(self._copies.values()):
                copies.reclaim(path)
            self._ask(command("remove", path))

    def open_endpoint(self) -> Endpoint:
        with self._lock:
            if not self._fleet.main.is_running():
                self._fleet.restart()
                self._copies.clear()
                for path, build in self._templates.items():
                    self._build_template(path, build)
            instance, port = self._fleet.take_port()
        return Endpoint(
            socket_dir=ROOT,  # sockets are named after their ports, so they can share a folder
            port=port,
            client={"host": HOST, "port": instance.host_port(port), "password": self.password},
            server_options={"listen_addresses": "0.0.0.0", "hba_file": str(instance.hba_file)},
        )

    def close_endpoint(self, endpoint: Endpoint) -> None:
        self._fleet.release_port(endpoint.port)

    def keep(self, folder: PurePosixPath, endpoint: Endpoint, process: Process | None) -> str:
        with self._lock:
            return self._fleet.keep(folder, endpoint.port)

    def close(self) -> None:
        with contextlib.closing(self._engine):
            self._fleet.close()


def _cause(complaint: bytes) -> str:
    return complaint.decode(errors="replace").partition("\n")[0].rpartition(": ")[2]


def _cannot_write(path: PurePosixPath, complaint: bytes) -> SetupError:
    return SetupError(
        f"cannot write {path} in the container: {_cause(complaint) or 'no space left'}; "
        "its files may take half of the engine's memory"
    )
