"""The back end that runs servers as processes of this machine."""

import contextlib
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import label
from pytest_walshadow.runtime import cache
from pytest_walshadow.runtime.account import finish, server_account
from pytest_walshadow.runtime.base import Completed, Endpoint, Process
from pytest_walshadow.runtime.installs import Install
from pytest_walshadow.runtime.local_process import ChildProcess, find_process
from pytest_walshadow.runtime.scratch import Scratch, cannot_write, explained
from pytest_walshadow.runtime.spares import Spares, copy_sparse
from pytest_walshadow.runtime.workspace import (
    KEPT_MARK,
    remove,
)

_PORT = 5432  # only names the socket file: each server has a folder of its own
_COPY_TIMEOUT = 600.0
# Only GNU's cp can keep times without keeping modes. With another, no copy is ever reused.
_GNU_COPY = ("cp", "-R", "--preserve=timestamps", "--reflink=auto")
_PORTABLE_COPY = ("cp", "-R")


class LocalRuntime:
    kind = "local"
    password = None

    def __init__(self, install: Install, scratch: Scratch) -> None:
        self.install = install
        self.version = install.version
        self.origin = f"{install.origin}, {install.bindir}"
        self._scratch = scratch
        self._account = server_account()
        self._spares: dict[PurePosixPath, Spares] = {}
        self._copies: dict[PurePosixPath, Spares] = {}

    @property
    def root(self) -> PurePosixPath:
        return PurePosixPath(self._scratch.main.work)

    def template(self, name: str, build: Callable[[PurePosixPath], None]) -> PurePosixPath:
        built = self.root / f"{name}-{self.install.major}"
        self.remove(built)  # what an earlier, failed build left

        def build_and_copy(entry: Path) -> None:
            build(built)
            shutil.copytree(built, entry / "data", copy_function=copy_sparse)
            (entry / "census").write_text(_census(entry / "data"))

        try:
            entry = cache.cache_dir() / f"template-{label(self.install.major)}-{self._key(name)}"
            # Cleaners and archivers drop old files and empty folders.
            if cache.has(entry) and not _is_whole(entry):
                cache.discard(entry)
            if not cache.has(entry):
                cache.publish(entry, build_and_copy)
        except OSError:  # a full or read-only cache only costs time
            self.remove(built)
            build(built)
            return built
        self.remove(built)
        template = PurePosixPath(entry / "data")
        self._spares[template] = Spares(Path(template), self._scratch.new_spare_path)
        return template

    def _key(self, name: str) -> str:
        """Changes whenever the programs do."""
        status = (self.install.bindir / "postgres").stat()
        identity = (name, str(self.install.bindir), status.st_size, status.st_mtime_ns)
        return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]

    def run(
        self, program: str, args: Sequence[str], *, timeout: float, cwd: PurePosixPath | None = None
    ) -> Completed:
        return self._run([self._locate(program), *args], timeout=timeout, cwd=cwd)

    def _run(
        self, command: Sequence[str], *, timeout: float, cwd: PurePosixPath | None = None
    ) -> Completed:
        child = self._start(command, cwd)
        try:
            return finish(child, what=os.path.basename(command[0]), timeout=timeout)
        finally:
            self._scratch.main.forget(child.pid)

    def spawn(
        self,
        program: str,
        args: Sequence[str],
        *,
        log: PurePosixPath,
        cwd: PurePosixPath | None = None,
    ) -> Process:
        with explained(log):
            descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with open(descriptor, "ab") as output:
            self._account.give(descriptor)
            child = self._start([self._locate(program), *args], cwd, output)
        return ChildProcess(child, cwd, self._scratch.main)

    def _start(
        self, command: Sequence[str], cwd: PurePosixPath | None, output: IO[bytes] | None = None
    ) -> "subprocess.Popen[bytes]":
        workspace = self._scratch.main
        try:
            child = self._account.popen(command, cwd=cwd or workspace.work, output=output)
        except OSError as error:
            raise SetupError(f"cannot run {command[0]}: {error}") from None
        with contextlib.suppress(OSError):  # on a full disk, the program's own error says more
            workspace.record(child.pid)
        return child

    def _locate(self, program: str) -> str:
        return program if program == "sh" else str(self.install.bindir / program)

    def find_process(self, pid: int, cwd: PurePosixPath) -> Process | None:
        return find_process(pid, cwd)

    def read(self, path: PurePosixPath, offset: int = 0) -> bytes | None:
        try:
            with open(path, "rb") as file:
                file.seek(offset)
                return file.read()
        except FileNotFoundError:
            return None

    def peek(self, path: PurePosixPath) -> bytes | None:
        try:
            return self.read(path)
        except PermissionError:  # as in a container; clean-up must get past a locked folder
            return None

    def write(self, folder: PurePosixPath, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            path = folder / name
            self.make_dir(path.parent)
            with explained(path):
                descriptor, temporary = tempfile.mkstemp(prefix=".new-", dir=path.parent)
                try:
                    with open(descriptor, "wb") as file:
                        os.fchmod(descriptor, 0o600)
                        self._account.give(descriptor)
                        file.write(content)
                    os.replace(temporary, path)
                except BaseException:
                    os.unlink(temporary)
                    raise

    def try_overwrite(self, path: PurePosixPath, content: bytes) -> bool:
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
            try:
                os.ftruncate(descriptor, len(content))
                return os.write(descriptor, content) == len(content)
            finally:
                os.close(descriptor)
        except OSError:
            return False

    def list_dir(self, folder: PurePosixPath) -> list[str]:
        try:
            return sorted(os.listdir(folder))
        except FileNotFoundError:
            return []

    def make_dir(self, folder: PurePosixPath) -> None:
        if not os.path.isdir(folder):
            self.make_dir(folder.parent)
            with explained(folder):
                Path(folder).mkdir(mode=0o700, exist_ok=True)
                os.chmod(folder, 0o700)
                self._account.give(folder)

    def copy_tree(self, source: PurePosixPath, target: PurePosixPath) -> None:
        self.make_dir(target.parent)
        spares = self._spares.get(source)
        if spares and spares.take(Path(target)):
            self._copies[target] = spares
            return
        for command in (_GNU_COPY, _PORTABLE_COPY):
            copied = self._run([*command, str(source), str(target)], timeout=_COPY_TIMEOUT)
            if copied.status == 0:
                if spares and command is _GNU_COPY:
                    self._copies[target] = spares
                return
            remove(Path(target))
        raise cannot_write(target, copied.output.partition("\n")[0].rpartition(": ")[2])

    def remove(self, path: PurePosixPath) -> None:
        for copy in [copy for copy in list(self._copies) if copy.is_relative_to(path)]:
            with contextlib.suppress(OSError):
                self._copies.pop(copy).offer(Path(copy))
        remove(Path(path))

    def open_endpoint(self) -> Endpoint:
        socket_dir = PurePosixPath(self._scratch.new_socket_dir())
        self.make_dir(socket_dir)
        return Endpoint(socket_dir, _PORT, {"host": str(socket_dir), "port": str(_PORT)})

    def close_endpoint(self, endpoint: Endpoint) -> None:
        self.remove(endpoint.socket_dir)

    def keep(self, folder: PurePosixPath, endpoint: Endpoint, process: Process | None) -> str:
        for kept in (folder, endpoint.socket_dir):
            self.write(kept, {KEPT_MARK: b""})
        removal = shlex.join(["rm", "-rf", str(folder), str(endpoint.socket_dir)])
        if process is None:
            return removal
        if isinstance(process, ChildProcess):
            process.disown()
        return f"kill -QUIT {process.pid}; {removal}"

    def close(self) -> None:
        for spares in self._spares.values():
            spares.close()


def _census(tree: Path) -> str:
    return str(sum(len(folders) + len(files) for _, folders, files in os.walk(tree)))


def _is_whole(entry: Path) -> bool:
    census = entry / "census"
    return census.exists() and census.read_text() == _census(entry / "data")
