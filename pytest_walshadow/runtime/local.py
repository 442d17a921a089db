"""The runtime whose servers are processes of this machine.

The supervisor starts programs and handles trees. Single files are read and written here.
"""

import contextlib
import itertools
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from os import getpid
from pathlib import PurePosixPath

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout, WalshadowError
from pytest_walshadow.majors import label
from pytest_walshadow.runtime import cache, template
from pytest_walshadow.runtime.account import plain_environment, server_account
from pytest_walshadow.runtime.base import KEPT_MARK, Completed, Endpoint, Process, cannot_write
from pytest_walshadow.runtime.installs import Install
from pytest_walshadow.runtime.supervisor import COPY_TIMEOUT, LocalProcess, Supervisor
from pytest_walshadow.runtime.unpatched import System

_LOOPBACK = "127.0.0.1"
_SOCKET_PORT = 5432  # only names the socket file: each server has a directory of its own
_MAX_READ = 1024**3

_serial = itertools.count(1)


class LocalRuntime:
    kind = "local"

    def __init__(self, install: Install, supervisor: Supervisor) -> None:
        self.install = install
        self.version = install.version
        self.origin = f"{install.origin}, {install.bindir}"
        self._supervisor = supervisor
        self._account = server_account()
        self._cache_dir = str(cache.cache_dir())
        self._build = install.fingerprint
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
        key = sha256(ascii((name, self._build)).encode()).hexdigest()[:16]
        return f"{self._cache_dir}/template-{label(self.install.major)}-{key}"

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
        identity = self._start("run", [program, *args], cwd, env, input or b"")
        try:
            status, *streams = self._supervisor.call("output", identity, timeout, timeout=timeout)
        except BaseException:  # such as Ctrl-C
            with contextlib.suppress(WalshadowError):
                self._supervisor.call("kill_tree", identity, None)
            raise
        done = Completed(status, *streams)
        if status is None:
            raise WaitTimeout(f"waited {timeout:g} s for {program} to finish\n{done.output}")
        return done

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
        identity = self._start("spawn", [program, *args], cwd, env, str(log))
        return LocalProcess(self._supervisor, identity, str(cwd) if cwd else None)

    def _start(
        self,
        request: str,
        command: Sequence[str],
        cwd: PurePosixPath | None,
        env: Mapping[str, str] | None,
        stream: str | bytes,
    ) -> tuple[int, int]:
        cwd, bindir = cwd or self.root, str(self.install.bindir)
        variables = {**plain_environment(cwd, bindir), **(env or {})}
        program, *args = map(str, command)
        # Never another major's program of that name, from elsewhere on the PATH.
        is_ours = "/" not in program and program not in ("sh", "perl")
        words = [f"{bindir}/{program}" if is_ours else program, *args]
        try:
            pid, start_time = self._supervisor.call(request, words, str(cwd), variables, stream)
        except WalshadowError:
            raise
        except OSError as error:
            if is_ours and error.filename == words[0] and program not in System.listdir(bindir):
                hint = "only this major's programs, `sh` and absolute paths can be run"
            else:
                hint = self.install.if_damaged if error.filename == words[0] else ""
            raise SetupError(f"cannot run {program}: {error}; {hint}".rstrip("; ")) from None
        return pid, start_time

    def find_process(self, pid: int, cwd: PurePosixPath) -> Process | None:
        identity = self._supervisor.call("find", pid, str(cwd))
        return LocalProcess(self._supervisor, identity, str(cwd)) if identity else None

    def read(self, path: PurePosixPath, offset: int = 0, limit: int | None = None) -> bytes | None:
        try:
            with _opened(path, os.O_RDONLY | os.O_NONBLOCK) as file:
                end = System.stat(file).st_size
                end = end if limit is None else min(end, offset + limit)
                starts = range(offset, end, _MAX_READ)
                return b"".join(System.pread(file, min(end - at, _MAX_READ), at) for at in starts)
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
                with _opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file:
                    System.chmod(file, 0o600)
                    self._account.give(file)
                    _write_at(file, 0, content)
                System.replace(temporary, path)
            except OSError as error:
                with contextlib.suppress(OSError):
                    System.unlink(temporary)
                raise cannot_write(path, error.strerror) from None

    def try_overwrite(self, path: PurePosixPath, content: bytes) -> bool:
        try:
            with _opened(path, os.O_WRONLY | os.O_NOFOLLOW) as file:
                System.ftruncate(file, len(content))
                _write_at(file, 0, content)
        except OSError:
            return False
        return True

    def patch(self, path: PurePosixPath, offset: int, content: bytes) -> None:
        try:
            with _opened(path, os.O_WRONLY | os.O_NOFOLLOW) as file:
                _write_at(file, offset, content)
        except OSError as error:
            raise cannot_write(path, error.strerror) from None

    def list_dir(self, directory: PurePosixPath) -> list[str]:
        try:
            return sorted(System.listdir(directory))
        except FileNotFoundError:
            return []

    def make_dir(self, directory: PurePosixPath) -> None:
        if self.size(directory) is None:
            self.make_dir(directory.parent)
            try:
                with contextlib.suppress(FileExistsError):
                    System.mkdir(directory, 0o700)
                System.chmod(directory, 0o700)
                self._account.give(directory)
            except OSError as error:
                raise cannot_write(directory, error.strerror) from None

    def copy_tree(self, source: PurePosixPath, target: PurePosixPath) -> None:
        self.make_dir(target.parent)
        self._supervisor.call("copy_tree", str(source), str(target), timeout=COPY_TIMEOUT)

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


@contextlib.contextmanager
def _opened(path: PurePosixPath | str, flags: int) -> Iterator[int]:
    descriptor = System.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        System.close(descriptor)


def _write_at(descriptor: int, offset: int, content: bytes) -> None:
    written = 0
    while written < len(content):
        written += System.pwrite(descriptor, memoryview(content)[written:], offset + written)
