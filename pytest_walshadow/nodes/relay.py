"""The process behind a `Link`. It runs as a script, and imports only the standard library.

Each line of standard input is a JSON list: a method of `Relay`, then its arguments. Each gets one
line of JSON in reply, with a `result` or an `error`. The end of the input ends the process.
"""

import asyncio
import contextlib
import json
import os
import resource
import socket
import struct
import sys
from asyncio import StreamReader, StreamWriter
from functools import partial

Target = str | int  # a socket's path, or a port on loopback

_LOOPBACK = "127.0.0.1"
_CHUNK_BYTES = 256 * 1024
_MAX_BYTES_IN_FLIGHT = 1024**3  # in each direction, like a TCP window
_BACKLOG = socket.SOMAXCONN
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # SO_LINGER, with no time to linger
_TUNNEL_RETRY_SECONDS = 0.02


class Relay:
    def __init__(self) -> None:
        self._delay: float | None = 0.0  # None while stalled
        self._is_cut = False
        self._changed = asyncio.Event()
        self._routes: dict[Target, Target] = {}
        self._reserved_ports: list[socket.socket] = []
        self._listeners: dict[Target, asyncio.Server] = {}
        self._writers: set[StreamWriter] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def listen(self, path: str | None, target: Target) -> Target:
        """Forward from a socket's path or, for None, from a free port, which is returned."""
        place = path or self._reserve_port()
        self._routes[place] = target
        await self._open_listeners()
        return place

    async def tunnel(self, port: int, token: str, target: Target) -> None:
        """Forward the connections that tunnel.pl accepts inside a container."""
        self._keep(asyncio.create_task(self._serve_tunnel(port, token, target)))

    async def set(self, is_cut: bool, delay: float | None) -> None:
        self._is_cut, self._delay = is_cut, delay
        if is_cut:
            while self._listeners:
                self._listeners.popitem()[1].close()
            for writer in self._writers:
                _reset(writer)
        await self._open_listeners()
        self._changed.set()
        self._changed = asyncio.Event()
        await asyncio.sleep(0)  # lets asyncio close the sockets that were reset

    def _reserve_port(self) -> int:
        """A bound socket that never listens keeps the port ours while a cut refuses connections."""
        holder = socket.socket()
        holder.bind((_LOOPBACK, 0))
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            holder.setsockopt(socket.SOL_SOCKET, option, 1)
        self._reserved_ports.append(holder)
        return int(holder.getsockname()[1])

    async def _open_listeners(self) -> None:
        for place in () if self._is_cut else self._routes.keys() - self._listeners.keys():
            forward = partial(self._forward, self._routes[place])
            if isinstance(place, str):
                self._listeners[place] = await asyncio.start_unix_server(
                    forward, place, backlog=_BACKLOG
                )
                os.chmod(place, 0o777)  # as PostgreSQL's own: the directory is what is private
            else:
                self._listeners[place] = await asyncio.start_server(
                    forward, _LOOPBACK, place, backlog=_BACKLOG, reuse_port=True
                )

    def _keep(self, task: "asyncio.Task[None]") -> None:
        """The event loop holds only weak references to its tasks."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve_tunnel(self, port: int, token: str, target: Target) -> None:
        while True:
            with contextlib.suppress(OSError):
                reader, writer = await _dial(port)
                writer.write(token.encode())
                if await reader.read(1):  # a node has connected to the other end
                    self._keep(asyncio.create_task(self._forward(target, reader, writer)))
                    continue
                writer.close()
            await asyncio.sleep(_TUNNEL_RETRY_SECONDS)

    async def _forward(self, target: Target, requests: StreamReader, client: StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            self._track(client, stack)
            replies, server = await _dial(target)
            self._track(server, stack)
            stack.callback(asyncio.create_task(self._carry(requests, server)).cancel)
            await self._carry(replies, client)

    def _track(self, writer: StreamWriter, stack: contextlib.ExitStack) -> None:
        self._writers.add(writer)
        stack.callback(self._writers.discard, writer)
        stack.callback(writer.close)
        if self._is_cut:
            _reset(writer)
            raise ConnectionResetError

    async def _carry(self, reader: StreamReader, writer: StreamWriter) -> None:
        """Copy one direction. Reading runs ahead, so that a delay does not limit bandwidth."""
        clock = asyncio.get_running_loop().time
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        held_bytes, delivered = 0, asyncio.Event()

        async def receive() -> None:
            nonlocal held_bytes
            with contextlib.suppress(OSError):
                while chunk := await reader.read(_CHUNK_BYTES):
                    in_flight.put_nowait((clock(), chunk))
                    held_bytes += len(chunk)
                    # Only a delay needs a window. Otherwise a slow reader holds up its sender.
                    while held_bytes > (_MAX_BYTES_IN_FLIGHT if self._delay else _CHUNK_BYTES):
                        delivered.clear()
                        await delivered.wait()
            in_flight.put_nowait((clock(), b""))

        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(asyncio.create_task(receive()).cancel)
            while True:
                arrival, chunk = await in_flight.get()
                while self._delay is None or clock() < arrival + self._delay:
                    left = None if self._delay is None else arrival + self._delay - clock()
                    with contextlib.suppress(asyncio.TimeoutError):
                        await asyncio.wait_for(self._changed.wait(), left)
                if writer.is_closing():
                    return
                if not chunk:
                    writer.write_eof()
                    return
                writer.write(chunk)
                await writer.drain()
                held_bytes -= len(chunk)
                delivered.set()


async def _dial(target: Target) -> tuple[StreamReader, StreamWriter]:
    if isinstance(target, str):
        return await asyncio.open_unix_connection(target)
    return await asyncio.open_connection(_LOOPBACK, target)


def _reset(writer: StreamWriter) -> None:
    with contextlib.suppress(OSError):
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    writer.transport.abort()


async def _serve() -> None:
    relay = Relay()
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, *arguments = json.loads(line)
        try:
            reply = {"result": await getattr(relay, method)(*arguments)}
        except OSError as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    # Each connection takes two descriptors here, and one at its node.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS refuses "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(_serve())
