"""What a back end does: run a program, move files and say how to connect.

Paths are the back end's own (inside the container, for that one). Everything that knows
PostgreSQL is written above this interface.
"""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol


class Completed(NamedTuple):
    """A finished program. A negative status is the signal that ended it."""

    status: int
    stdout: bytes
    stderr: bytes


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
        """SIGKILL it and its descendants."""


class Backend(Protocol):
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
    def root(self) -> PurePosixPath:
        """The scratch folder, removed on close."""

    @property
    def template_dir(self) -> PurePosixPath:
        """A folder for work worth keeping; it may outlive the run, and is specific to the build."""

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

    def read(self, path: PurePosixPath, offset: int = 0) -> bytes | None:
        """The file's bytes from `offset` on, or None if there is no such file."""

    def write(self, folder: PurePosixPath, files: Mapping[str, bytes]) -> None:
        """Replace each file atomically, mode 0600. Missing folders are made, mode 0700."""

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

    def keep(self, folder: PurePosixPath, process: Process | None) -> str:
        """Let a folder and its server outlive the run. Returns the command that removes them."""

    def close(self) -> None:
        """End whatever still runs and remove the scratch folder, except what is kept."""
