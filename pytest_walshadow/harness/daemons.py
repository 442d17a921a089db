"""The `daemon_factory` fixture's type."""

from __future__ import annotations

import collections
import contextlib
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, final

from pytest_walshadow.errors import SetupError
from pytest_walshadow.harness.blocks import block
from pytest_walshadow.harness.run import Run
from pytest_walshadow.nodes.daemons import Daemon, Ready, Word
from pytest_walshadow.runtime.unpatched import System

# Below the range from which Linux and macOS number outgoing connections and port 0.
_PORTS = range(12000, 32768)
_MAX_CLAIMS = 100


@final
class DaemonFactory:
    """The type of the `daemon_factory` fixture."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._claims: collections.deque[Any] = collections.deque()
        run.teardown.callback(self._release_ports, keep=0)

    def __repr__(self) -> str:
        return "<DaemonFactory>"

    @block
    def __call__(
        self,
        argv: Sequence[Word],
        *,
        env: Mapping[str, Word] | None = None,
        files: Mapping[str, str | bytes] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        ready: Ready | None = None,
        as_server: bool = False,
        name: str | None = None,
    ) -> Iterator[Daemon]:
        """A program that runs, on this machine, for the `with` block.

        It works in `cwd`, or else in a new directory, which gets the `files`. `env` adds to the
        test's environment. `ready` is a pattern to await in its output, or a function to poll.
        """
        timeout = self._run.pool.timeout
        daemon = Daemon(argv, env or {}, files or {}, cwd, ready, as_server, name, timeout)
        with self._run.failures.watching(contextlib.closing(daemon)):
            daemon.start()
            yield daemon
            daemon.finish()

    def port(self) -> int:
        """A free TCP port on 127.0.0.1, which no other test run is given meanwhile."""
        start = int.from_bytes(os.urandom(4), "big")
        for step in range(len(_PORTS)):
            address = ("127.0.0.1", _PORTS[(start + step) % len(_PORTS)])
            # Holding the TCP port would keep the daemon out, so runs hold the UDP port instead.
            claim = System.socket(socket.AF_INET, socket.SOCK_DGRAM)
            try:
                claim.bind(address)
                with contextlib.closing(System.socket()) as trial:
                    trial.bind(address)
            except OSError:
                claim.close()
                continue
            self._claims.append(claim)
            self._release_ports(keep=_MAX_CLAIMS)
            return address[1]
        raise SetupError("no port of 127.0.0.1 is free; is the loopback interface up?")

    def _release_ports(self, keep: int) -> None:
        while len(self._claims) > keep:
            self._claims.popleft().close()
