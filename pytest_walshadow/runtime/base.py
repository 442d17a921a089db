"""What a runtime does: run a program, move files and say how to connect.

Paths are the runtime's own (inside the container, for that one). Everything that knows
PostgreSQL is written above this interface.
"""

import contextlib
import re
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout, WalshadowError

KEPT_MARK = "KEPT"
"""A file of this name spares its directory, and the server in it, from every clean-up."""

NOT_INHERITED = ("PG", "LC_", "LANG", "TZ", "TMPDIR")
"""Prefixes of the environment variables that PostgreSQL's programs do not get."""

COPY_TIMEOUT = 600.0

NO_SPACE_REMEDY = (
    "nodes keep their files in memory by default: pass disk=True to the shadow marker or the "
    "factory to put a test's nodes on a real disk, or point TMPDIR at a directory with more room"
)


class Completed(NamedTuple):
    """A finished program. A negative status is the signal that ended it."""

    status: int
    stdout: bytes
    stderr: bytes

    @property
    def output(self) -> str:
        """Both streams, for a message."""
        return (self.stdout + self.stderr).decode(errors="replace").strip()


@dataclass(frozen=True)
class Endpoint:
    """One server's address."""

    socket_dir: PurePosixPath
    """The private socket's directory, by which servers of one runtime reach each other."""
    port: int
    client: Mapping[str, str]
    """The libpq parameters (host, port, perhaps password) that reach it from this process."""
    server_options: Mapping[str, str] = field(default_factory=dict)
    """Settings for the server's command line that make it reachable; never part of the conf."""

    @property
    def is_tcp(self) -> bool:
        return not self.client["host"].startswith("/")


class Process(Protocol):
    """A program running in the background."""

    pid: int

    def poll(self) -> int | None:
        """The exit status, or None while it runs."""
        return self.wait(0)

    def wait(self, timeout: float) -> int | None:
        """The exit status, or None if it still runs after `timeout` seconds."""

    def signal(self, number: signal.Signals) -> None:
        """Signal this process alone. Does nothing once it has ended."""

    def kill_tree(self) -> None:
        """SIGKILL it and its descendants, even orphaned ones, and free their shared memory."""

    def take_output(self) -> tuple[bytes, bytes]:
        """What it wrote to each stream, if it was started without a log."""


class Launch(NamedTuple):
    """A program to start. Its output is appended to `log`, or else held for `take_output`."""

    words: Sequence[str]
    cwd: PurePosixPath | None
    env: Mapping[str, str]
    endpoint: Endpoint | None
    log: PurePosixPath | None = None
    input: bytes = b""

    @property
    def servers_in(self) -> PurePosixPath | None:
        """Where servers end along with it. A `run` must spare the one that it works beside."""
        return self.cwd if self.log else None


class Runtime(Protocol):
    """One major's programs and a private scratch directory. Methods may be called from any thread.

    Programs run as the server's account, in the C locale, without the caller's PG* variables.
    """

    kind: str
    """`local` or `container`."""
    origin: str
    """Where the programs came from, for the run's header."""
    version: str
    """The release, such as `18.6`, as `confirm_major` found it."""

    @property
    def root(self) -> PurePosixPath:
        """The scratch directory, in memory if there is room. Other majors may share it."""

    @property
    def disk_root(self) -> PurePosixPath:
        """A scratch directory on a real disk."""

    def template(self, name: str, build: Callable[[PurePosixPath], None]) -> PurePosixPath:
        """A directory to copy. `build(path)` creates it, unless a sound one exists already."""

    def start(self, launch: Launch) -> Process: ...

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
        """Run one of PostgreSQL's programs, `sh`, `perl` or a path. A late one is ended."""
        process = self.start(Launch([program, *args], cwd, env or {}, endpoint, input=input or b""))
        status = None
        try:
            status = process.wait(timeout)
        finally:
            if status is None:  # also on Ctrl-C
                with contextlib.suppress(WalshadowError):
                    process.kill_tree()
            done = Completed(status or 0, *process.take_output())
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
        """Start a program, appending its output to `log`. It may listen on `endpoint`."""
        return self.start(Launch([program, *args], cwd, env or {}, endpoint, log))

    def find_process(self, pid: int, cwd: PurePosixPath) -> Process | None:
        """The live process with this id, if it works in this scratch directory."""

    def read(self, path: PurePosixPath, offset: int = 0, limit: int | None = None) -> bytes | None:
        """At most `limit` of the file's bytes from `offset` on; None if there is no such file."""

    def size(self, path: PurePosixPath) -> int | None:
        """The file's length, or None if there is no such file."""

    def peek(self, path: PurePosixPath) -> bytes | None:
        """Like `read`, for a few lines of text, and cheap enough to poll."""

    def write(self, directory: PurePosixPath, files: Mapping[str, bytes]) -> None:
        """Replace each file atomically, mode 0600. Missing directories are made, mode 0700."""

    def try_overwrite(self, path: PurePosixPath, content: bytes) -> bool:
        """Change a file in place. False if that fails, or costs more than having a server do it."""

    def patch(self, path: PurePosixPath, offset: int, content: bytes) -> None:
        """Overwrite a few bytes of a file in place."""

    def list_dir(self, directory: PurePosixPath) -> list[str]:
        """The names in a directory, sorted; none if it does not exist."""

    def make_dir(self, directory: PurePosixPath) -> None: ...

    def copy_tree(self, source: PurePosixPath, target: PurePosixPath) -> None:
        """Copy a directory to a new one that belongs to the server's account.

        A template's copy is made one node ahead.
        """

    def remove(self, path: PurePosixPath) -> None:
        """Remove a file or a tree, if it exists, and the shared memory of servers killed there."""

    def open_endpoint(self, tcp: bool = False) -> Endpoint:
        """Reserve an address for one server; with `tcp`, also a port on the loopback."""

    def close_endpoint(self, endpoint: Endpoint) -> None: ...

    def keep(self, directory: PurePosixPath, endpoint: Endpoint) -> str:
        """Let a server outlive the run. Returns the shell command that removes it."""

    def close(self) -> None:
        """Release whatever the runtime itself holds, except what is kept."""


def cannot_write(path: object, reason: object) -> SetupError:
    remedy = f"; {NO_SPACE_REMEDY}" if re.search("(?i)no space|quota", str(reason)) else ""
    return SetupError(f"cannot write {path}: {reason}{remedy}")


@contextlib.contextmanager
def writing(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error.strerror) from None


def confirm_major(answer: Completed, major: int, *, source: str) -> str:
    """The release in the answer of `postgres --version`, which must be of this major."""
    found = re.search(rb"\(PostgreSQL\) (([0-9]+)\S*)", answer.stdout)
    if answer.status or not found:
        raise SetupError(f"{source} does not run: `postgres --version` said {answer.output!r}")
    version = found[1].decode()
    if int(found[2]) != major:
        raise SetupError(f"{source} is PostgreSQL {version}, not {major}")
    return version


def run_checked(runtime: Runtime, program: str, args: Sequence[str], *, timeout: float) -> str:
    """Run a program that must succeed, and return its standard output."""
    done = runtime.run(program, args, timeout=timeout)
    if done.status:
        said = done.stderr.decode(errors="replace").strip()
        raise ServerError(f"{program} failed on PostgreSQL {runtime.version}:\n{said}")
    return done.stdout.decode(errors="replace")
