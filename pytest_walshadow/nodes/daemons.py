"""A program that runs beside the nodes, on this machine."""

import codecs
import contextlib
import fcntl
import inspect
import os
import re
import shlex
import shutil
import signal
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import final

from psycopg import pq

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout
from pytest_walshadow.masking import mask_passwords, visible
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.base import Process, cannot_write
from pytest_walshadow.runtime.log_tail import log_tail
from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.runtime.waits import LogSearch, poll, time_limit, wait_until
from pytest_walshadow.runtime.workspace import disk_parent

Word = str | int | os.PathLike[str]
Ready = str | re.Pattern[str] | Callable[[], object] | Callable[["Daemon"], object]

_GRACE_SECONDS = 2.0
_PIECE_BYTES = 1024**2
_HARMLESS_VARIABLES = {"PGAPPNAME", "PGCLIENTENCODING", "PGCONNECT_TIMEOUT", "PGOPTIONS"}


def environment_with(added: Mapping[str, str]) -> dict[str, str]:
    """This process's variables and `added`.

    If those name a server, none is inherited that could lead elsewhere, as PGSERVICE does.
    """
    libpq = {option.envvar.decode() for option in pq.Conninfo.get_defaults() if option.envvar}
    dropped = {*libpq, "PGCLUSTER", "PGDATA"} - _HARMLESS_VARIABLES if "PGHOST" in added else ()
    return {name: text for name, text in os.environ.items() if name not in dropped} | dict(added)


def describe_status(status: int) -> str:
    if status >= 0:
        return f"exited with {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


class _Output:
    """A program's log: a nameless file on disk, which lasts as long as this object."""

    def __init__(self) -> None:
        file = tempfile.TemporaryFile(dir=disk_parent())  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.descriptor = file.fileno()
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_APPEND)

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def read(self, start: int) -> bytes:
        return os.pread(self.descriptor, _PIECE_BYTES, start)

    def pieces(self) -> Iterator[str]:
        chunks = map(self.read, range(0, self.size(), _PIECE_BYTES))
        yield from codecs.iterdecode(chunks, "utf-8", errors="replace")
        yield ""  # an empty log is searched too


@final
class Daemon:
    """A running program. Get one from the `daemon_factory` fixture."""

    def __init__(
        self,
        argv: Sequence[Word],
        env: Mapping[str, Word],
        files: Mapping[str, str | bytes],
        cwd: str | os.PathLike[str] | None,
        ready: Ready | None,
        as_server: bool,
        name: str | None,
        timeout: float,
    ) -> None:
        _check_arguments(argv, env, files, cwd, ready)
        self._argv = [*map(str, argv)]
        self.name = name or os.path.basename(self._argv[0])
        """What reports call it."""
        self.timeout = timeout
        """The seconds that a wait may take, unless it is given its own limit."""
        self._title = f"the daemon {self.name!r}"
        self._ready = ready
        self._as_server = as_server and not server_account().is_caller
        self._owner = os.getpid()
        self._process: Process | None = None
        self._is_end_expected = False
        self._is_closed = False
        self._output = _Output()
        self._log_start = 0
        if self._as_server:
            server_account().give(self._output.descriptor)  # a program may open /dev/stdout anew
        with contextlib.ExitStack() as stack:
            # All that the program starts stays below a supervisor of its own, even if it detaches.
            self._supervisor = stack.enter_context(Supervisor())
            # In Docker, for one, nothing in /dev/shm can be run.
            has_script = any(text[:2] in ("#!", b"#!") for text in files.values())
            root = Path(self._supervisor.call("root", "disk" if has_script else "sockets"))
            self.directory = Path(os.path.abspath(cwd)) if cwd else root / "daemon"
            """Where it works, and where its `files` are."""
            self._write(files, stack)
            own = {"HOME": str(self.directory)} if as_server else {}
            added = {key: str(value) for key, value in env.items()}
            self._env = environment_with({"PYTHONUNBUFFERED": "1", **own, **added})
            self._program = self._find_program()
            self._stack = stack.pop_all()

    def __repr__(self) -> str:
        return f"<Daemon {self.describe()}>"

    def _write(self, files: Mapping[str, str | bytes], undo: contextlib.ExitStack) -> None:
        """A `cwd` is the user's: nothing in it is overwritten, and only `files` are taken back."""
        try:
            if not self.directory.exists():
                self._create(self.directory, None, undo)
            for name, text in files.items():
                content = text.encode(errors="surrogateescape") if isinstance(text, str) else text
                self._create(self.directory / name, content, undo)
        except OSError as error:
            raise cannot_write(error.filename or self.directory, error.strerror) from None

    def _create(self, path: Path, content: bytes | None, undo: contextlib.ExitStack) -> None:
        if not path.parent.exists():
            self._create(path.parent, None, undo)
        if content is None:
            path.mkdir(0o700)
            undo.callback(_remove_if_empty, path)
        else:
            path.touch(0o700 if content.startswith(b"#!") else 0o600, exist_ok=False)
            undo.callback(path.unlink, missing_ok=True)
            path.write_bytes(content)
        if self._as_server:
            server_account().give(path)

    @property
    def pid(self) -> int | None:
        """The program's id; None once it has ended."""
        return self._process.pid if self._process and self.returncode is None else None

    @property
    def returncode(self) -> int | None:
        """The exit status, or minus the signal that ended it; None while it runs."""
        return self._process.poll() if self._process else None

    @property
    def log(self) -> str:
        """All that it has printed, on both streams and across restarts."""
        return "".join(self._output.pieces())

    def log_tail(self, start: int = 0) -> str:
        """For the plugin: the last lines, safe to show."""
        return log_tail(self._output.read, range(start, self._output.size()))

    def describe(self) -> str:
        """One line: its name, its state and its command."""
        status = self.returncode
        state = f"pid {self.pid}" if status is None else describe_status(status)
        return f"{self.name}: {state}, {visible(mask_passwords(shlex.join(self._argv)))}"

    def _diagnosis(self) -> str:
        return f"--- log of {self._title} ---\n{self.log_tail(self._log_start)}"

    def wait_for_log(
        self, pattern: str | re.Pattern[str], offset: int = 0, *, timeout: float | None = None
    ) -> int:
        """Wait for a regular expression to match `log[offset:]`, and return where it ends."""
        search = LogSearch(pattern, offset, self._output.size, self._output.pieces)
        what = f"to log {search.wanted.pattern!r}"
        self._await(search.has_matched, what, timeout, self._diagnosis)
        return search.end

    def _await(
        self, test: Callable[[], object], what: str, timeout: float | None, why: Callable[[], str]
    ) -> None:
        def is_done() -> bool:
            status = self.returncode  # first, so that its last words are still seen
            if test():
                return True
            if status is not None:
                self._is_end_expected = True
                raise ServerError(
                    f"waited for {self._title} {what}, but it {describe_status(status)}"
                    f"{self._hint(status)}\n{why()}"
                )
            return False

        self._require_open()
        limit = time_limit(timeout, self.timeout)
        wait_until(is_done, timeout=limit, what=f"{self._title} {what}", diagnose=why)

    def _hint(self, status: int) -> str:
        if status == 0:
            return "; a program that detaches must be told to stay in the foreground"
        for path in (Path(self._program), self.directory) if self._as_server else ():
            if not (account := server_account()).can_reach(path):
                return f"; it runs as {account.name}, and that account cannot reach {path}"
        return ""

    def start(self) -> None:
        """Start it again after it has ended, and wait until it is ready."""
        self.check()
        self._require_open()
        if self.pid:
            return
        offset, self._log_start = sum(map(len, self._output.pieces())), self._output.size()
        with open(os.devnull) as null:
            try:
                self._process = self._supervisor.start(
                    [self._program, *self._argv[1:]],
                    stdio=[null.fileno(), self._output.descriptor, self._output.descriptor],
                    cwd=self.directory,
                    env=self._env,
                    as_server=self._as_server,
                )
            except (OSError, ValueError) as error:
                raise SetupError(f"cannot start {self._title}: {error}{self._hint(1)}") from None
        self._is_end_expected = False
        if callable(self._ready):
            self._poll_until_ready(self._ready)
        elif self._ready is not None:
            self.wait_for_log(self._ready, offset)

    def _find_program(self) -> str:
        program, path = self._argv[0], self._env.get("PATH", os.defpath)
        found = shutil.which(str(self.directory / program)) if os.sep in program else None
        if not (found := found or shutil.which(program, path=path)):
            where = "that can be run" if os.sep in program else f"on the PATH {path}"
            raise SetupError(
                f"there is no program {program!r} {where}; install it, or give its full path"
            )
        return os.path.abspath(found)

    def _poll_until_ready(self, ready: Callable[..., object]) -> None:
        try:
            inspect.signature(ready).bind()
        except TypeError:
            arguments = [self]
        else:
            arguments = []
        last_seen = ""

        def is_ready() -> object:
            nonlocal last_seen
            try:
                answer = ready(*arguments)
            except Exception as error:  # such as a refused connection
                last_seen = f"`ready` raised {type(error).__name__}: {error}"
                return False
            last_seen = f"`ready` returned {answer!r:.200}"
            return answer

        self._await(
            is_ready,
            "to be ready",
            None,
            lambda: f"{mask_passwords(last_seen)}\n{self._diagnosis()}",
        )

    def wait(self, timeout: float | None = None) -> int:
        """Wait for it to end by itself, which then fails no test. Returns `returncode`."""
        assert self._process
        if (status := self._process.wait(limit := time_limit(timeout, self.timeout))) is None:
            raise WaitTimeout(f"waited {limit:g} s for {self._title} to end\n{self._diagnosis()}")
        self._is_end_expected = True
        return status

    def stop(self, timeout: float | None = None) -> None:
        """Send SIGTERM to its process group, and wait for that to end.

        What it has detached, like a server from pg_ctl, runs on for the next start to find.
        """
        self._require_open()
        if not self._try_stop(limit := time_limit(timeout, self.timeout)):
            self.kill()
            raise WaitTimeout(
                f"waited {limit:g} s for {self._title} to stop on SIGTERM, and then killed it\n"
                + self._diagnosis()
            )

    def _try_stop(self, timeout: float) -> bool:
        self.check()
        if not (process := self._process):
            return True
        was_running, self._is_end_expected = self.returncode is None, True
        self._supervisor.signal_group(process, signal.SIGTERM)
        has_stopped = poll(
            lambda: self.returncode is not None and not self._supervisor.signal_group(process, 0),
            timeout,
        )
        # Another signal got there first, or it crashed on its way out.
        if was_running and (self.returncode or 0) < 0 and self.returncode != -signal.SIGTERM:
            self._is_end_expected = False
            self.check()
        return has_stopped

    def kill(self) -> None:
        """Crash: end it at once with all that it started, as the loss of its machine would."""
        self._require_open()
        self.check()
        self._end_all()

    def _end_all(self) -> None:
        self._is_end_expected = True
        self._supervisor.end_all()
        if self._process:
            self.wait()

    def restart(self) -> None:
        """`stop`, then `start`."""
        self.stop()
        self.start()

    def check(self) -> None:
        """For the plugin: raise, once, if it has ended without being asked to."""
        if not self._is_end_expected and (status := self.returncode) is not None:
            self._is_end_expected = True
            raise ServerError(
                f"{self._title} {describe_status(status)}, though nothing stopped it"
                f"{self._hint(status)}. If it is meant to end, call its wait()\n{self._diagnosis()}"
            )

    def finish(self) -> None:
        """For the plugin: give it a moment to stop in good order, and to write its coverage."""
        if os.getpid() == self._owner:
            self._try_stop(_GRACE_SECONDS)

    def _require_open(self) -> None:
        if self._is_closed:
            raise ServerError(f"{self._title} was removed when its `with` block ended")

    def close(self) -> None:
        """For the plugin: end all that it started, and remove its files."""
        if not self._is_closed and os.getpid() == self._owner:  # and not a fork of it
            self._is_closed = True
            with self._stack:
                self._end_all()


def _remove_if_empty(directory: Path) -> None:
    with contextlib.suppress(OSError):
        directory.rmdir()


def _check_arguments(argv: object, env: object, files: object, cwd: object, ready: object) -> None:
    def are_words(values: object) -> bool:
        return isinstance(values, list | tuple) and all(
            isinstance(value, str | int | os.PathLike) for value in values
        )

    if not (argv and are_words(argv)):
        shown = mask_passwords(repr(argv))
        raise SetupError(f'argv is a list of words, like ["pgbouncer", "my.ini"], not {shown}')
    if not (isinstance(env, Mapping) and are_words([*env, *env.values()])):
        raise SetupError("env maps the names of variables to text, like node.env")
    if not isinstance(files, Mapping):
        raise SetupError('files maps names to text or bytes, like {"my.ini": "..."}')
    for name, content in files.items():
        if os.path.isabs(name) or ".." in Path(name).parts or not isinstance(content, str | bytes):
            raise SetupError(f"files: {name!r} must be inside the directory, and be text or bytes")
    if cwd is not None and not (isinstance(cwd, str | os.PathLike) and os.path.isdir(cwd)):
        raise SetupError(f"cwd must be a directory that exists, not {cwd!r}")
    if not (ready is None or callable(ready)):
        try:
            re.compile(ready)  # type: ignore[call-overload]
        except (re.error, TypeError) as error:
            raise SetupError(
                f"ready is a regular expression or a function, not {ready!r}: {error}"
            ) from None
