"""A network path to a node that a test can cut, silence or slow down."""

import contextlib
import json
import os
import secrets
import socket
import sys
import threading
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, final

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes.sessions import Address, node_conninfo
from pytest_walshadow.runtime.base import Endpoint
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.waits import wait_until

_RELAY = Path(__file__).with_name("relay.py")
_TUNNEL = Path(__file__).with_name("tunnel.pl").read_text(encoding="ascii")
_MAX_DELAY = 86400


@final
class Link(Address):
    """A path to a node, for a standby (`via=link`) or a client (`link.url()`).

    `Node.link` makes one, and it ends with that node. It is in one state at a time: `cut`,
    `stall`, `delay` and `heal` each replace the last.
    """

    def __init__(self, factory: ClusterFactory, target: Cluster, stack: contextlib.ExitStack):
        self._target = target
        self._stack = stack
        self._state = "open"
        self._endpoints: list[Endpoint] = []
        self._lock = threading.Lock()
        self._channel, far_end = socket.socketpair()
        stack.enter_context(self._channel).settimeout(target.timeout)
        with far_end, open(os.devnull, "wb") as nowhere:
            command = [sys.executable, "-I", "-S", str(_RELAY)]
            stdio = (far_end.fileno(), far_end.fileno(), nowhere.fileno())
            relay = factory.supervisor.start(command, cwd="/", stdio=stdio)
        stack.callback(relay.kill_tree)
        self._replies = stack.enter_context(self._channel.makefile("rb"))
        client = target.endpoint.client
        if target.endpoint.is_tcp:
            port = self._ask("listen", None, int(client["port"]))
            super().__init__({**client, "port": str(port)}, target)
        else:
            super().__init__(self._socket.client, target)

    def __repr__(self) -> str:
        return f"<Link to {self._target.title}, {self._state}>"

    @property
    def conninfo(self) -> str:
        """How a node reaches the link's node through it, as in `CREATE SUBSCRIPTION`."""
        is_local = self._target.runtime.kind == "local"
        return node_conninfo(self._target.endpoint, self._socket if is_local else self._tunnel)

    def cut(self) -> None:
        """Reset every connection, and refuse new ones."""
        self._set("cut", is_cut=True, delay=0)

    def stall(self) -> None:
        """Deliver nothing, and tell neither side. What is sent meanwhile arrives on `heal`."""
        self._set("stalled", is_cut=False, delay=None)

    def delay(self, seconds: float) -> None:
        """Deliver everything this much later, in each direction."""
        if not (isinstance(seconds, int | float) and 0 <= seconds <= _MAX_DELAY):
            raise SetupError(f"a delay is 0 to {_MAX_DELAY} seconds, not {seconds!r}")
        self._set(f"delayed by {seconds:g} s", is_cut=False, delay=seconds)

    def heal(self) -> None:
        """Accept connections, and deliver at once."""
        self._set("open", is_cut=False, delay=0)

    def _set(self, state: str, *, is_cut: bool, delay: float | None) -> None:
        self._ask("set", is_cut, delay)
        self._state = state

    def _ask(self, *request: object) -> Any:
        self._target.require_open()
        with self._lock:
            try:
                self._channel.sendall(json.dumps(request).encode() + b"\n")
                reply = json.loads(self._replies.readline() or b'{"error": "it has ended"}')
            except OSError as error:
                reply = {"error": error}
        if "error" in reply:
            raise ServerError(f"the link to {self._target.title} has failed: {reply['error']}")
        return reply["result"]

    def _open_endpoint(self) -> Endpoint:
        self._target.require_open()
        endpoint = self._target.runtime.open_endpoint()
        self._stack.callback(self._target.runtime.close_endpoint, endpoint)
        self._endpoints.append(endpoint)
        return endpoint

    @cached_property
    def _socket(self) -> Endpoint:
        """A local node's way in: a socket on which the relay itself listens."""
        endpoint = self._open_endpoint()
        self._ask("listen", _socket_path(endpoint), _socket_path(self._target.endpoint))
        return endpoint

    @cached_property
    def _tunnel(self) -> Endpoint:
        """The way in for a node in a container: a socket that leads out to the relay."""
        runtime, timeout = self._target.runtime, self._target.timeout
        if runtime.run("sh", ["-c", "command -v perl"], timeout=timeout).status:
            raise SetupError(
                f"a link between two nodes in a container needs perl, which {runtime.origin} "
                "lacks; use an image that has it, such as the Debian-based official ones"
            )
        endpoint, token = self._open_endpoint(), secrets.token_hex(16)
        path = PurePosixPath(_socket_path(endpoint))
        log = self._target.directory / "tunnel.log"
        args = ["-e", _TUNNEL, str(path), str(endpoint.port)]
        tunnel = runtime.spawn("perl", args, log=log, env={"TOKEN": token}, endpoint=endpoint)
        self._stack.callback(runtime.remove, path)
        self._stack.callback(tunnel.kill_tree)
        wait_until(
            lambda: path.name in runtime.list_dir(path.parent),
            timeout=timeout,
            what=f"the link to {self._target.title} to listen in its container",
            diagnose=lambda: (runtime.read(log) or b"").decode(errors="replace"),
        )
        target_port = int(self._target.endpoint.client["port"])
        self._ask("tunnel", int(endpoint.client["port"]), token, target_port)
        return endpoint


def state_of(link: Link) -> str:
    """`open`, `cut`, `stalled` or `delayed by N s`."""
    return link._state


def listens_at(link: Link, host: str, port: int) -> bool:
    """Whether a connection to this address goes through the link."""
    sockets = [(str(endpoint.socket_dir), endpoint.port) for endpoint in link._endpoints]
    return (host, port) in [(link.host, link.port), *sockets]


def _socket_path(endpoint: Endpoint) -> str:
    return f"{endpoint.socket_dir}/.s.PGSQL.{endpoint.port}"
