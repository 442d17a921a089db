"""The supervisor process: it starts a run's programs, prepares its directories and cleans up.

It lives apart from the tests, so their mocks, clocks and forks cannot reach it, and it outlives
them: pytest runs no teardown on SIGTERM or SIGKILL, nor does a crashed xdist worker.
`supervisor.py` is the other end. Standard input is the socket on which connections arrive.
"""

import contextlib
import os
import re
import select
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import psutil

from pytest_walshadow.runtime import cache, copies, processes, workspace
from pytest_walshadow.runtime.account import caller, server_account
from pytest_walshadow.runtime.base import writing
from pytest_walshadow.runtime.processes import Identity
from pytest_walshadow.runtime.supervisor import AWAITED, receive, send
from pytest_walshadow.runtime.trees import remove
from pytest_walshadow.runtime.waits import sleep

_OWNER_POLL_SECONDS = 0.25
# A socket's path holds 103 bytes at most, and some drivers stumble on punctuation in it.
_FIT_FOR_SOCKETS = re.compile(r"[A-Za-z0-9_./-]{1,70}")


class Service:
    """Each public method is a request. Every connection has a thread of its own."""

    def __init__(self, owner: psutil.Process, parent: Path | None) -> None:
        self._owner = owner
        self._parent = parent
        self._callers_umask = os.umask(0o077)
        self._lock = threading.RLock()
        self._template_lock = threading.Lock()
        self._directories: dict[str, Path] = {}
        self._children = processes.Children()
        self._copies = copies.Copies()
        self._adopted: list[psutil.Process] = []
        self._ports: dict[int, socket.socket] = {}

    def root(self, purpose: str) -> str:
        """The scratch directory for `clusters`, for `sockets` or for clusters on `disk`."""
        with self._lock:
            if purpose == "sockets" and _FIT_FOR_SOCKETS.fullmatch(main := self.root("clusters")):
                return main
            if purpose not in self._directories:
                choose = workspace.disk_parent if purpose == "disk" else workspace.default_parent
                parent = workspace.SHORT_TMP if purpose == "sockets" else self._parent or choose()
                self._directories[purpose] = workspace.create(parent)
            return str(self._directories[purpose] / "work")

    def remove_when_done(self, path: str) -> None:
        workspace.remove_when_done(Path(self.root("clusters")).parent, path)

    def start(
        self,
        command: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        as_server: bool,
        servers_in: str | None,
        *stdio: int,
    ) -> Identity:
        """Start a program on the descriptors that came with the request."""
        account = server_account() if as_server else caller()
        umask = 0o077 if as_server else self._callers_umask
        popen = partial(account.popen, cwd=Path(cwd), stdio=stdio, env=self.marked(env))
        identity = self._children.start(partial(popen, command, umask=umask))
        if servers_in:
            workspace.record_server(identity, Path(servers_in))
        return identity

    def marked(self, env: Mapping[str, str]) -> dict[str, str]:
        return {**env, processes.RUN_VARIABLE: self.root("clusters")}

    def adopt(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).ppid() == self._owner.pid:
                self._adopted.append(process)

    def find(self, pid: int, cwd: str) -> Identity | None:
        """An id from a file or a query proves nothing, and nor does a working directory alone."""
        process = processes.working_in(pid, Path(cwd))
        if not (process and processes.is_marked(process, list(self._directories.values()))):
            return None
        workspace.record_server(identity := processes.identify(process), Path(cwd))
        return identity

    def wait(self, identity: Identity, timeout: float) -> int | None:
        return self._children.wait(identity, timeout)

    def signal(self, identity: Identity, number: int) -> None:
        self._children.signal(identity, number)

    def signal_group(self, leader: int, number: int) -> int:
        """Only our descendants count, since the id of a group that has ended is used again."""
        members = []
        for process in processes.with_descendants([psutil.Process()])[1:]:
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(process.pid) == leader and processes.is_alive(process):
                    members.append(process)
        processes.send(members if number else (), number)
        return len(members)

    def kill_tree(self, identity: Identity, cwd: str | None) -> None:
        servers = processes.servers_in(Path(cwd)) if cwd and self._work_around(Path(cwd)) else []
        processes.end(processes.find(identity) + servers)
        self.wait(identity, 1)
        if cwd:
            workspace.free_shared_memory(near=Path(cwd))

    def end_all(self) -> None:
        workspace.end_programs(list(self._directories.values()), self._family())

    def _family(self) -> list[psutil.Process]:
        return [psutil.Process(), *self._adopted]

    def signal_owner_after(self, pid: int, number: int) -> None:
        """Once the owner's parent, which has this id, has gone, send the owner this signal."""
        while self._owner.ppid() == pid:
            sleep(_OWNER_POLL_SECONDS)
        self._owner.send_signal(number)  # psutil refuses if the id has gone to another process

    def load_template(self, entry: str) -> bool:
        """Whether the cache has this template, exactly as it was stored."""
        data, census = Path(entry, "data"), Path(entry, "census")
        with self._template_lock, contextlib.suppress(OSError):
            if data not in self._copies.templates and cache.has(Path(entry)):
                tree = copies.load(data)
                if census.is_file() and census.read_bytes() == _census(tree):
                    self._copies.templates[data] = tree
                    self._copies.prepare(data, Path(self.root("clusters")))
        return data in self._copies.templates

    def store_template(self, built: str, entry: str) -> bool:
        """Cache a new template, in place of a damaged one. A full cache only costs time."""

        def copy(path: Path) -> None:
            census = _census(copies.load(Path(built)))
            shutil.copytree(built, path / "data")
            (path / "census").write_bytes(census)

        if not self.load_template(entry):
            with contextlib.suppress(OSError):
                if os.path.lexists(entry):
                    cache.discard(Path(entry))
                cache.publish(Path(entry), copy)
        return self.load_template(entry)

    def copy_template(self, source: str, target: str) -> bool:
        """False if `source` is not a template that has been loaded."""
        if Path(source) in self._copies.templates and (work := self._work_around(Path(target))):
            with writing(target):
                self._copies.copy(Path(source), Path(target), work)
            return True
        return False

    def remove(self, path: str) -> None:
        if (doomed := Path(path)).parent == self._work_around(doomed):
            workspace.free_shared_memory(doomed, near=doomed)
            self._copies.discard(doomed)
        else:
            remove(doomed)

    def _work_around(self, path: Path) -> Path | None:
        works = (directory / "work" for directory in list(self._directories.values()))
        return next(filter(path.is_relative_to, works), None)

    def reserve_port(self) -> int:
        """A loopback port that no other run gets, even while its server is stopped."""
        # On Linux a server can listen beside a bound socket, if both allow it. Elsewhere it
        # cannot, so runs keep out of each other's way by holding the UDP port of that number.
        kind = socket.SOCK_STREAM if sys.platform == "linux" else socket.SOCK_DGRAM
        holder = socket.socket(socket.AF_INET, kind)
        holder.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port: int = holder.getsockname()[1]
        self._ports[port] = holder
        return port

    def release_port(self, port: int) -> None:
        if holder := self._ports.pop(port, None):
            holder.close()

    def serve(self) -> None:
        """Answer requests until the owner says to stop, or dies. Then clean up."""
        parents = [self._parent] if self._parent else []
        clearing = threading.Thread(target=workspace.clear_dead_runs, args=parents)
        clearing.start()
        try:
            self._accept_connections()
        finally:
            self._children.close()
            self._copies.close()
            with self._lock:
                clearing.join()  # first, or its helper would be ended as our descendant
                workspace.clear(list(self._directories.values()), self._family())
                self._children.collect()
                os._exit(0)  # with the lock held, so that no late request makes a directory

    def _accept_connections(self) -> None:
        control = socket.socket(fileno=0)
        signals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno())
        handled = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
        for number in handled:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handled)
        # The socket closes with the owner, unless a fork of the owner still holds it.
        while os.getppid() == self._owner.pid:
            ready = select.select([control, signals], [], [], _OWNER_POLL_SECONDS)[0]
            if signals in ready and set(signals.recv(4096)) != {signal.SIGCHLD}:
                return
            self._children.collect()
            if control in ready:
                kind, descriptors, _, _ = socket.recv_fds(control, 1, 1)
                if not descriptors:
                    return
                if kind == AWAITED:
                    control.send(kind)
                connection = socket.socket(fileno=descriptors[0])
                threading.Thread(target=self._answer, args=[connection], daemon=True).start()

    def _answer(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        with connection, contextlib.suppress(OSError):
            while True:
                (name, args), descriptors = receive(connection)
                try:
                    reply = getattr(self, name)(*args, *descriptors)
                except Exception as error:
                    reply = error
                for descriptor in descriptors:
                    os.close(descriptor)
                send(connection, reply)


def _census(tree: copies.Tree) -> bytes:
    return b"crc32 %08x\n" % copies.checksum(tree)


if __name__ == "__main__":
    processes.require_own_proc()
    processes.adopt_orphans()
    pid, parent = sys.argv[1:]
    # Once the owner has died, our parent is whoever adopted us. So `serve` asks for the parent
    # after this, and only while the two agree is this process known to be the owner.
    try:
        owner = psutil.Process(int(pid))
    except psutil.NoSuchProcess:
        sys.exit()
    Service(owner, Path(parent) if parent else None).serve()
