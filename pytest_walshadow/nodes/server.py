"""One server by itself: its files, programs, SQL, settings and life cycle."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, Literal

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.nodes import backups, conf, passwords, sessions
from pytest_walshadow.nodes.queries import Queryable
from pytest_walshadow.nodes.sessions import DATABASE, SUPERUSER, Connection, Session
from pytest_walshadow.runtime.cluster import (
    RECOVERY_SIGNAL,
    Cluster,
    StopMode,
    password_file,
    with_hint,
)
from pytest_walshadow.runtime.local import LocalRuntime
from pytest_walshadow.runtime.waits import LogSearch, time_limit


class ProgramError(ServerError, subprocess.CalledProcessError):
    """A program that `Node.run` started has failed. It is subprocess's error too."""

    def __init__(self, returncode: int, cmd: list[str], output: str, stderr: str) -> None:
        subprocess.CalledProcessError.__init__(self, returncode, cmd, output, stderr)

    def __str__(self) -> str:
        said = self.stderr or self.output
        message = f"{shlex.join(self.cmd)} exited with {self.returncode}:\n{said}"
        return with_hint(mask_passwords(message))


class Server(sessions.Address, Queryable):
    """The base of `Node`."""

    def __init__(self, making: contextlib.AbstractContextManager[Cluster], name: str) -> None:
        self._stack = contextlib.ExitStack()  # unwinds what depends on the node, then the node
        self._close_callbacks = self._stack.enter_context(contextlib.ExitStack())
        self._connections: list[Connection] = []
        # After the server's end, which wakes any thread that is blocked on one of them.
        self._stack.callback(close_connections, self)
        self._cluster = cluster = self._stack.enter_context(making)
        super().__init__(cluster.endpoint.client, cluster)
        self.name = name
        """What reports call it. A node from `standby` streams under it as `application_name`."""
        self.version = cluster.major
        """The PostgreSQL major."""
        self._owes_password = False  # it has another primary's, from a backup

    def __repr__(self) -> str:
        state = f"pid {self.pid}" if self.pid else "stopped"
        release = self._cluster.runtime.version
        return f"<{type(self).__name__} {self.name!r} on PostgreSQL {release}, {state}>"

    @property
    def dsn(self) -> str:
        """A connection URI for the superuser, in libpq's form."""
        return self.url()

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that aim a program on this machine at the node.

        For a local node, `PATH` has this major's programs first.
        """
        env = {"PGHOST": self.host, "PGPORT": str(self.port), "PGUSER": SUPERUSER}
        env |= {"PGDATABASE": DATABASE, "DATABASE_URL": self.url()}
        if self._password:
            env["PGPASSWORD"] = self._password
        if isinstance(runtime := self._cluster.runtime, LocalRuntime):
            env["PATH"] = os.pathsep.join([str(runtime.install.bindir), *os.get_exec_path()])
        return env

    @property
    def conninfo(self) -> str:
        """How another node reaches this one."""
        return sessions.node_conninfo(self._cluster.endpoint)

    @property
    def pid(self) -> int | None:
        """The postmaster's id (inside its container, if it has one); None while stopped."""
        return self._cluster.pid

    @property
    def timeout(self) -> float:
        """The seconds that a wait or a query may take, unless it is given its own limit."""
        return self._cluster.timeout

    # Files and programs

    @property
    def data_dir(self) -> PurePosixPath:
        """The data directory (inside its container, if it has one)."""
        return self._cluster.data_dir

    @property
    def log(self) -> str:
        """All that the server has logged, across restarts."""
        self._cluster.require_open()
        return self._cluster.log()

    @property
    def conf(self) -> str:
        """The text of postgresql.conf."""
        self._cluster.require_open()
        return self._cluster.read(conf.MAIN)

    def read_file(self, name: str | os.PathLike[str]) -> str:
        """A file's text. A relative name starts from the data directory.

        Bytes that are not UTF-8 come back with `text.encode(errors="surrogateescape")`.
        """
        content = self._cluster.runtime.read(path := self._path(name))
        if content is None:
            raise SetupError(f"{self._cluster.title} has no file {path}")
        return content.decode(errors="surrogateescape")

    def write_file(self, name: str | os.PathLike[str], content: str | bytes) -> None:
        """Replace a file atomically, as the server's account. Missing directories are made."""
        path = self._path(name)
        if not isinstance(content, str | bytes):
            raise SetupError(f"write_file() takes text or bytes, not {type(content).__name__}")
        self._cluster.has_leftovers = True
        encoded = conf.encoded(content) if isinstance(content, str) else content
        self._cluster.runtime.write(path.parent, {path.name: encoded})

    def list_dir(self, name: str | os.PathLike[str] = ".") -> list[str]:
        """The names in a directory, sorted; none if it does not exist."""
        return self._cluster.runtime.list_dir(self._path(name))

    def _path(self, name: str | os.PathLike[str]) -> PurePosixPath:
        self._cluster.require_open()
        return self.data_dir / name

    def run(
        self,
        program: str,
        *args: object,
        input: str | bytes | None = None,
        check: bool = True,
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run one of this major's programs, or `sh`, as the server's account.

        It works in the data directory, and PGHOST, PGPORT, PGUSER, PGDATABASE and PGDATA aim it
        at this node. With `check`, a failure raises `ProgramError`.
        """
        cluster, words = self._cluster, [*map(str, args)]
        cluster.require_open()
        if " " in str(program) and not str(program).startswith("/"):
            raise SetupError(
                f'run() takes each argument by itself, like run("pg_dump", "-s"), not {program!r}'
            )
        environment = {
            "PGHOST": str(cluster.endpoint.socket_dir),
            "PGPORT": str(cluster.endpoint.port),
            "PGUSER": SUPERUSER,
            "PGDATABASE": DATABASE,
            "PGPASSFILE": str(password_file(cluster.endpoint)),
            "PGDATA": str(self.data_dir),
        }
        done = cluster.runtime.run(
            program,
            [*self._pg_ctl_options(words), *words] if program == "pg_ctl" else words,
            timeout=time_limit(timeout, cluster.timeout),
            cwd=self.data_dir,
            input=conf.encoded(input) if isinstance(input, str) else input,
            env=environment,
            endpoint=cluster.endpoint,
        )
        command = [program, *words]
        stdout, stderr = (text.decode(errors="surrogateescape") for text in done[1:])
        if check and done.status:
            raise ProgramError(done.status, command, stdout, stderr)
        return subprocess.CompletedProcess(command, done.status, stdout, stderr)

    def _pg_ctl_options(self, words: list[str]) -> list[str]:
        """A server that pg_ctl starts must log and listen where one of ours would."""
        options = ["-l", str(self._cluster.log_path)] if {"start", "restart"} & {*words} else []
        if "start" in words or (options and "-o" in words):
            for name, value in self._cluster.endpoint.server_options.items():
                options += ["-o", shlex.quote(f"--{name}={value}")]
        return options

    # SQL

    def connect(self, **keywords: Any) -> Connection:
        """A psycopg connection, closed with the node. Keywords are those of `psycopg.connect`."""
        connection = sessions.connect(cluster := self._cluster, **keywords)
        if limit := cluster.statement_timeout:
            session = sessions.TimedSession(connection, limit, cluster.title, cluster.diagnosis)
            # Every statement, commit and copy of psycopg's blocks in this one method.
            vars(connection)["wait"] = session.limited("a statement")(connection.wait)
        self._connections = [*(held for held in self._connections if not held.closed), connection]
        return connection

    def _session(self, timeout: float | None, dbname: str | None, user: str | None) -> Session:
        dbname, user = dbname or DATABASE, user or SUPERUSER
        timeout = self._cluster.statement_timeout if timeout is None else timeout
        return Session(self._cluster, timeout=timeout, dbname=dbname, user=user)

    @property
    def _title(self) -> str:
        return self._cluster.title

    def _log_tail(self) -> str:
        return self._cluster.diagnosis()

    def _require_open(self) -> None:
        self._cluster.require_open()

    def wait_for_log(
        self, pattern: str | re.Pattern[str], offset: int = 0, *, timeout: float | None = None
    ) -> int:
        """Wait for a regular expression to match `log[offset:]`, and return where it ends."""
        search = LogSearch(pattern, offset, self._cluster.log_size, lambda: [self.log])
        self._cluster.require_open()
        goal = f"log {search.wanted.pattern!r} after offset {offset}"
        self._cluster.wait_until(search.has_matched, goal, timeout)
        return search.end

    # Starting, stopping and configuring

    def start(self) -> None:
        """Start the server and wait until it accepts connections. A running one is left alone.

        Recovery from an archive is also waited for, until it has ended or paused at its target.
        """
        if self._is_up():
            return
        if self._owes_password and not self.is_standby:
            self._owes_password = not passwords.try_renew_stopped(self._cluster)
        if self._cluster.runtime.peek(self.data_dir / RECOVERY_SIGNAL) is None:
            self._cluster.start()
        else:
            backups.recover(self._cluster)
        self._settle_password()

    def _settle_password(self) -> None:
        """A node from a backup takes a password of its own as soon as it can write."""
        if self._owes_password and self.pid and not self.is_standby:
            passwords.renew(self._cluster)
            self._owes_password = False

    @property
    def is_standby(self) -> bool:
        """Whether it is in recovery, or would be at its next start."""
        self._cluster.require_open()
        return self._cluster.is_standby

    def stop(self, mode: StopMode = "fast") -> None:
        """Shut down as `pg_ctl stop --mode` does: "smart", "fast" or "immediate"."""
        self._cluster.stop(mode)

    def restart(self, mode: StopMode = "fast") -> None:
        """`stop`, then `start`."""
        self.stop(mode)
        self.start()

    def kill(self) -> None:
        """Crash: SIGKILL every process of the server. `start` then runs crash recovery."""
        self._cluster.kill()

    def reload(self) -> None:
        """Have the server read its files again, and wait until new sessions see the result."""
        if not conf.reload(cluster := self._cluster):
            raise ServerError(f"{cluster.title} has not reloaded a file\n{cluster.diagnosis()}")

    def apply(self, settings: Mapping[str, object]) -> Literal["reload", "restart"]:
        """Merge in `settings` (None removes an entry), make them live, and say how.

        If they are refused, or the server fails on them, it runs on with the previous ones.
        """
        self._cluster.require_open()
        change, undo = self._plan_change(settings)
        try:
            return self._make_live(change)
        except ServerError as error:
            try:
                self._make_live(undo)
            except ServerError:  # the refused values may keep sessions out
                self.restart()
            raise ServerError(f"{error}\nThe previous settings are back in force.") from None
        except BaseException:
            undo()
            raise

    def _plan_change(
        self, settings: Mapping[str, object]
    ) -> tuple[Callable[[], None], Callable[[], None]]:
        """A call that writes the changed files, and one that writes the present ones back."""
        changes = conf.checked(settings, self.version)
        before = {name: self._cluster.read(name) for name in (conf.MAIN, conf.AUTO)}
        after = {
            conf.MAIN: conf.changed(before[conf.MAIN], changes, self.version),
            conf.AUTO: conf.changed(before[conf.AUTO], dict.fromkeys(changes), self.version),
        }
        return lambda: self._write(after), lambda: self._write(before)

    def _write(self, files: Mapping[str, str]) -> None:
        conf.write(self._cluster, files)

    def _make_live(self, write: Callable[[], None]) -> Literal["reload", "restart"]:
        try:
            is_up, running_conf = self._is_up(), conf.read(self._cluster)
        finally:
            write()
        has_reloaded = (
            is_up
            and self._cluster.takes_connections
            and conf.try_reload(self._cluster, running_conf)
        )
        if not has_reloaded:
            self.restart()
        if self._cluster.takes_connections:
            conf.confirm_accepted(self._cluster)
        return "reload" if has_reloaded else "restart"

    def _is_up(self) -> bool:
        """Whether a server runs already. One that is still starting or dying is waited for."""
        cluster = self._cluster
        cluster.require_open()

        def is_settled() -> bool:
            return (
                not cluster.pid
                or sessions.accepts_connections(cluster)
                or not cluster.takes_connections
            )

        cluster.wait_until(is_settled, "accept connections, as it is running")
        return cluster.pid is not None

    def close(self) -> None:
        """End and remove it now, with its standbys and links, as the end of its test would."""
        self._stack.close()

    @contextlib.contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


def cluster_of(node: Server) -> Cluster:
    """Its data directory and postmaster, which are for the plugin and not for tests."""
    return node._cluster


def control_session(node: Server, timeout: float | None = None, dbname: str = DATABASE) -> Session:
    """A session that no setting under test can disable."""
    return Session(node._cluster, control=True, timeout=timeout, dbname=dbname)


def close_connections(node: Server) -> None:
    """Close those that `connect` has made."""
    for connection in node._connections:
        connection.close()
