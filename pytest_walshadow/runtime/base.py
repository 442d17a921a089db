"""What a back end does: run a program, move files and say how to connect.

Paths are the back end's own (inside the container, for that one). Everything that knows
PostgreSQL is written above this interface.
"""

import re
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol

from pytest_walshadow.errors import ServerError, SetupError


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
    """The private socket's folder, by which servers of one back end reach each other."""
    port: int
    client: Mapping[str, str]
    """The libpq parameters (host, port, perhaps password) that reach it from this process."""
    server_options: Mapping[str, str] = field(default_factory=dict)
    """Settings for the server's command line that make it reachable; never part of the conf."""


class Process(Protocol):
    """A program running in the background."""

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None:
        """The exit status, or None while it runs."""

    def signal(self, number: signal.Signals) -> None:
        """Signal this process alone. Does nothing once it has ended."""

    def kill_tree(self) -> None:
        """SIGKILL it and its descendants, also those that it left behind, and wait for them."""


class Runtime(Protocol):
    """One major's programs and a private scratch folder. Methods may be called from any thread.

    Programs run as the server's account, in the C locale, without the caller's PG* variables.
    """

    @property
    def kind(self) -> str:
        """`local` or `container`."""

    @property
    def origin(self) -> str:
        """Where the programs came from, for the run's header."""

    @property
    def version(self) -> str:
        """The release, such as `18.6`, as `confirm_major` found it."""

    @property
    def password(self) -> str | None:
        """The superuser's password, if endpoints need one."""

    @property
    def root(self) -> PurePosixPath:
        """The scratch folder. Back ends of other majors may share it."""

    def template(self, name: str, build: Callable[[PurePosixPath], None]) -> PurePosixPath:
        """A folder to copy from. `build(path)` creates it, unless an earlier run left one."""

    def run(
        self, program: str, args: Sequence[str], *, timeout: float, cwd: PurePosixPath | None = None
    ) -> Completed:
        """Run one of PostgreSQL's programs, or `sh`. Raises WaitTimeout after ending it."""

    def spawn(
        self,
        program: str,
        args: Sequence[str],
        *,
        log: PurePosixPath,
        cwd: PurePosixPath | None = None,
    ) -> Process:
        """Start a program, appending both of its output streams to `log`."""

    def find_process(self, pid: int, cwd: PurePosixPath) -> Process | None:
        """The live process with this id, if it works in this scratch folder."""

    def read(self, path: PurePosixPath, offset: int = 0) -> bytes | None:
        """The file's bytes from `offset` on, or None if there is no such file."""

    def peek(self, path: PurePosixPath) -> bytes | None:
        """Like `read`, for a few lines of text, and cheap enough to poll."""

    def write(self, folder: PurePosixPath, files: Mapping[str, bytes]) -> None:
        """Replace each file atomically, mode 0600. Missing folders are made, mode 0700."""

    def try_overwrite(self, path: PurePosixPath, content: bytes) -> bool:
        """Change a file in place. False if that fails, or costs more than having a server do it."""

    def list_dir(self, folder: PurePosixPath) -> list[str]:
        """The names in a folder, sorted; none if it does not exist."""

    def make_dir(self, folder: PurePosixPath) -> None: ...

    def copy_tree(self, source: PurePosixPath, target: PurePosixPath) -> None:
        """Copy a folder to a new one that belongs to the server's account."""

    def remove(self, path: PurePosixPath) -> None:
        """Remove a file or a tree, if it exists."""

    def open_endpoint(self) -> Endpoint:
        """Reserve an address for one server."""

    def close_endpoint(self, endpoint: Endpoint) -> None: ...

    def keep(self, folder: PurePosixPath, endpoint: Endpoint, process: Process | None) -> str:
        """Let a server outlive the run. Returns the shell command that removes it."""

    def close(self) -> None:
        """Release whatever the back end itself holds, except what is kept."""


def confirm_major(answer: Completed, major: int, *, source: str) -> str:
    """The release in the answer of `postgres --version`, which must be of this major."""
    found = re.search(rb"\(PostgreSQL\) (([0-9]+)\S*)", answer.stdout)
    if answer.status or not found:
        raise SetupError(f"{source} does not run: `postgres --version` said {answer.output!r}")
    version = found[1].decode()
    if int(found[2]) != major:
        raise SetupError(f"{source} is PostgreSQL {version}, not {major}")
    return version


def run_checked(backend: Runtime, program: str, args: Sequence[str], *, timeout: float) -> str:
    """Run a program that must succeed, and return its standard output."""
    done = backend.run(program, args, timeout=timeout)
    if done.status:
        said = done.stderr.decode(errors="replace").strip()
        raise ServerError(f"{program} failed on PostgreSQL {backend.version}:\n{said}")
    return done.stdout.decode(errors="replace")
