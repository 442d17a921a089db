"""The runtime whose servers are processes of this machine.

The supervisor starts programs and handles trees. Single files are read and written here.
"""

import contextlib
import itertools
import os
import shlex
import sys
from collections.abc import Callable, Mapping
from hashlib import sha256
from os import getpid
from pathlib import PurePosixPath
from typing import IO

from pytest_walshadow.errors import ServerError, SetupError, WalshadowError
from pytest_walshadow.majors import label
from pytest_walshadow.runtime import cache, template
from pytest_walshadow.runtime.account import plain_environment, server_account
from pytest_walshadow.runtime.base import (
    COPY_TIMEOUT,
    KEPT_MARK,
    Endpoint,
    Launch,
    Process,
    Runtime,
    cannot_write,
    writing,
)
from pytest_walshadow.runtime.installs import Install
from pytest_walshadow.runtime.supervisor import LocalProcess, Supervisor
from pytest_walshadow.runtime.unpatched import System

_LOOPBACK = "127.0.0.1"
_SOCKET_PORT = 5432  # only names the socket file: each server has a directory of its own

_serial = itertools.count(1)


class LocalRuntime(Runtime):
    kind = "local"

    def __init__(self, install: Install, supervisor: Supervisor) -> None:
        self.install = install
        self.version = install.version
        self.origin = f"{install.origin}, {install.bindir}"
        self._supervisor = supervisor
        self._account = server_account()
        self._cache_dir = str(cache.cache_dir())
        supervisor.begin("load_template", self._entry(template.name(())))

    @property
    def root(self) -> PurePosixPath:
        return PurePosixPath(self._supervisor.call("root", "clusters"))

    @property
    def disk_root(self) -> PurePosixPath:
        return PurePosixPath(self._supervisor.call("root", "disk"))

    def template(self, name: str, build: Callable[[PurePosixPath], None]) -> PurePosixPath:
        entry = self._entry(name)
        if not self._supervisor.call("load_template", entry):
            built = self.root / entry.rpartition("/")[2]
            if self.size(built) is not None:  # the cache could not take it
                return built
            try:
                build(built)
            except BaseException as error:
                self.remove(built)
                if isinstance(error, ServerError) and self.install.if_damaged:
                    raise ServerError(f"{error}\n{self.install.if_damaged}") from None
                raise
            if not self._supervisor.call("store_template", str(built), entry, timeout=COPY_TIMEOUT):
                return built
            self.remove(built)
        return PurePosixPath(entry, "data")

    def _entry(self, name: str) -> str:
        """A template's place in the cache, which changes whenever the programs do."""
        key = sha256(ascii((name, self.install.fingerprint)).encode()).hexdigest()[:16]
        return f"{self._cache_dir}/template-{label(self.install.major)}-{key}"

    def start(self, launch: Launch) -> Process:
        with contextlib.ExitStack() as stack:
            stdin = stack.enter_context(self._anonymous_file())
            stdin.write(launch.input)
            stdin.seek(0)
            if launch.log:
                with writing(launch.log):
                    log = stack.enter_context(_open(launch.log, "ab"))
                    self._account.give(log.fileno())
                return self._start_on(launch, stdin, log, log)
            with contextlib.ExitStack() as on_failure:
                outputs = [on_failure.enter_context(self._anonymous_file()) for _ in range(2)]
                process = self._start_on(launch, stdin, *outputs)
                process.outputs = outputs
                on_failure.pop_all()
            return process

    def _anonymous_file(self) -> IO[bytes]:
        """Not a pipe, which a daemon could hold open."""
        if System.memfd_create:  # needs no room on a file system that may be full
            file: IO[bytes] = System.open(System.memfd_create("walshadow"), "w+b")
        else:
            file = _open(path := self.root / f".stream{next(_serial)}", "x+b")
            System.unlink(path)
        self._account.give(file.fileno())  # a program may open /dev/stdout anew
        return file

    def _start_on(self, launch: Launch, *files: IO[bytes]) -> LocalProcess:
        cwd, bindir = launch.cwd or self.root, str(self.install.bindir)
        program, *args = map(str, launch.words)
        # Never another major's program of that name, from elsewhere on the PATH.
        is_ours = "/" not in program and program not in ("sh", "perl")
        path = f"{bindir}/{program}" if is_ours else program
        try:
            return self._supervisor.start(
                [path, *args],
                stdio=[file.fileno() for file in files],
                cwd=cwd,
                env={**plain_environment(cwd, bindir), **launch.env},
                as_server=True,
                servers_in=launch.servers_in,
            )
        except WalshadowError:
            raise
        except OSError as error:
            if is_ours and error.filename == path and program not in System.listdir(bindir):
                hint = "only this major's programs, `sh` and absolute paths can be run"
            else:
                hint = self.install.if_damaged if error.filename == path else ""
            raise SetupError(f"cannot run {program}: {error}; {hint}".rstrip("; ")) from None

    def find_process(self, pid: int, cwd: PurePosixPath) -> Process | None:
        identity = self._supervisor.call("find", pid, str(cwd))
        return LocalProcess(self._supervisor, identity, cwd) if identity else None

    def read(self, path: PurePosixPath, offset: int = 0, limit: int | None = None) -> bytes | None:
        try:
            with _open(path, "rb") as file:
                if (left := System.stat(file.fileno()).st_size - offset) <= 0:
                    return b""
                file.seek(offset)
                return file.read(left if limit is None else min(left, limit))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def size(self, path: PurePosixPath) -> int | None:
        try:
            return System.stat(path).st_size
        except OSError:
            return None

    def peek(self, path: PurePosixPath) -> bytes | None:
        try:
            return self.read(path)
        except OSError:  # clean-up must get past whatever a test has put there
            return None

    def write(self, directory: PurePosixPath, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            path = directory / name
            self.make_dir(path.parent)
            temporary = f"{path.parent}/.new-{getpid()}-{next(_serial)}"
            try:
                with _open(temporary, "xb") as file:
                    System.chmod(file.fileno(), 0o600)
                    self._account.give(file.fileno())
                    file.write(content)
                System.replace(temporary, path)
            except OSError as error:
                with contextlib.suppress(OSError):
                    System.unlink(temporary)
                raise cannot_write(path, error.strerror) from None

    def try_overwrite(self, path: PurePosixPath, content: bytes) -> bool:
        try:
            with _open(path, "r+b") as file:
                file.write(content)
                file.truncate()
        except OSError:
            return False
        return True

    def patch(self, path: PurePosixPath, offset: int, content: bytes) -> None:
        with writing(path), _open(path, "r+b") as file:
            file.seek(offset)
            file.write(content)

    def list_dir(self, directory: PurePosixPath) -> list[str]:
        try:
            return sorted(System.listdir(directory))
        except FileNotFoundError:
            return []

    def make_dir(self, directory: PurePosixPath) -> None:
        if self.size(directory) is None:
            self.make_dir(directory.parent)
            with writing(directory):
                with contextlib.suppress(FileExistsError):
                    System.mkdir(directory, 0o700)
                System.chmod(directory, 0o700)
                self._account.give(directory)

    def copy_tree(self, source: PurePosixPath, target: PurePosixPath) -> None:
        self.make_dir(target.parent)
        paths = str(source), str(target)
        if not self._supervisor.call("copy_template", *paths, timeout=COPY_TIMEOUT):
            copied = self.run("sh", ["-c", 'exec cp -R "$0" "$1"', *paths], timeout=COPY_TIMEOUT)
            if copied.status:
                self.remove(target)
                raise cannot_write(target, copied.output.partition("\n")[0])

    def remove(self, path: PurePosixPath) -> None:
        self._supervisor.call("remove", str(path), timeout=COPY_TIMEOUT)

    def open_endpoint(self, tcp: bool = False) -> Endpoint:
        socket_dir = PurePosixPath(self._supervisor.call("root", "sockets"), f"s{next(_serial)}")
        self.make_dir(socket_dir)
        if not tcp:
            client = {"host": str(socket_dir), "port": str(_SOCKET_PORT)}
            return Endpoint(socket_dir, _SOCKET_PORT, client)
        port = self._supervisor.call("reserve_port")
        client = {"host": _LOOPBACK, "port": str(port)}
        return Endpoint(socket_dir, port, client, {"listen_addresses": _LOOPBACK})

    def close_endpoint(self, endpoint: Endpoint) -> None:
        self.remove(endpoint.socket_dir)
        if endpoint.is_tcp:
            self._supervisor.call("release_port", endpoint.port)

    def keep(self, directory: PurePosixPath, endpoint: Endpoint) -> str:
        kept = [directory, endpoint.socket_dir]
        kept += [PurePosixPath(self.install.private_dir)] if self.install.private_dir else []
        for path in kept:
            self.write(path, {KEPT_MARK: b""})
        # Not `kill PID`: by the time that it is run, the id may be another process's.
        return shlex.join([sys.executable, "-m", f"{__package__}.workspace", *map(str, kept)])

    def close(self) -> None:
        """The supervisor holds everything, and other majors share it."""


def _open(path: PurePosixPath | str, mode: str) -> IO[bytes]:
    """Whatever a test has put there, this never waits for a pipe, nor writes through a link."""
    added = os.O_NONBLOCK | (0 if mode == "rb" else os.O_NOFOLLOW)
    return System.open(
        path, mode, opener=lambda name, flags: System.open_descriptor(name, flags | added, 0o600)
    )
