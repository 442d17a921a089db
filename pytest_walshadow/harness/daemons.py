"""The `daemon_factory` fixture's type."""

from __future__ import annotations

import collections
import contextlib
import os
import socket
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, final

import pytest

from pytest_walshadow.errors import SetupError
from pytest_walshadow.harness.failures import Failures
from pytest_walshadow.nodes.daemons import Daemon, Ready, Word
from pytest_walshadow.runtime.unpatched import System

# Below the range from which Linux and macOS number outgoing connections and port 0.
_PORTS = range(12000, 32768)
_MAX_CLAIMS = 100


@final
class DaemonFactory:
    """The type of the `daemon_factory` fixture."""

    def __init__(self, failures: Failures, timeout: float) -> None:
        self._failures = failures
        self._timeout = timeout
        self._claims: collections.deque[Any] = collections.deque()

    def __repr__(self) -> str:
        return "<DaemonFactory>"

    @contextlib.contextmanager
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
        with self._failures.block() as stack:
            daemon = Daemon(
                argv,
                env=env,
                files=files,
                cwd=cwd,
                ready=ready,
                as_server=as_server,
                name=name,
                timeout=self._timeout,
            )
            stack.callback(daemon.close)
            self._failures.daemons.append(daemon)
            stack.callback(self._failures.daemons.remove, daemon)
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
            if len(self._claims) > _MAX_CLAIMS:
                self._claims.popleft().close()
            return address[1]
        raise SetupError("no port of 127.0.0.1 is free; is the loopback interface up?")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        """A fixture's daemon fails the test during which it died, and not a later one."""
        __tracebackhide__ = True
        yield
        for daemon in self._failures.daemons:
            daemon.check()

    def pytest_unconfigure(self) -> None:
        for claim in self._claims:
            claim.close()
