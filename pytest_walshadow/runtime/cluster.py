"""One data directory and its postmaster: process control, and no SQL."""

import contextlib
import signal
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Literal

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout, WalshadowError
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.runtime.base import Process, Runtime
from pytest_walshadow.runtime.waits import poll, wait_until
from pytest_walshadow.runtime.workspace import FREE_SHARED_MEMORY, OBSTACLES_TO_FREEING

StopMode = Literal["smart", "fast", "immediate"]

_STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_STATUS_LINE = 7  # of postmaster.pid
_TAIL_LINES = 20
_LONGEST_LOG_LINE = 1000
_QUIT_TIMEOUT = 3.0


class Cluster:
    def __init__(
        self, backend: Runtime, major: int, folder: PurePosixPath, title: str, timeout: float
    ) -> None:
        self.major = major
        self.runtime = backend
        self.folder = folder
        self.data_dir = folder / "data"
        self.title = title
        self.timeout = timeout
        self.endpoint = backend.open_endpoint()
        self.is_closed = False
        self.on_spawn: list[Callable[[], None]] = []
        self.on_close: list[Callable[[], None]] = []
        self.keeper: Callable[[str], None] | None = None
        """If set, closing leaves the cluster be, and hands this the command that removes it."""
        self._log_path = folder / "server.log"
        self._log_start = 0
        self._process: Process | None = None

    @property
    def pid(self) -> int | None:
        process = self._process
        return process.pid if process and process.poll() is None else None

    @property
    def has_died(self) -> bool:
        """Whether the server ended without being told to."""
        return self._process is not None and self.pid is None

    def require_open(self) -> None:
        if self.is_closed:
            raise ServerError(f"{self.title} was removed when its test or `with` block ended")

    def read(self, name: str) -> str:
        """The text of a file in the data directory; empty if there is none."""
        return (self.runtime.read(self.data_dir / name) or b"").decode(errors="surrogateescape")

    def log(self, offset: int = 0) -> str:
        parts = [self.runtime.read(self._log_path, offset)]
        for line in self.read("current_logfiles").splitlines():  # with logging_collector on
            if line.startswith("stderr "):
                parts.append(self.runtime.read(self.data_dir / line.removeprefix("stderr ")))
        return b"".join(filter(None, parts)).decode(errors="replace")

    def log_since_start(self) -> str:
        return self.log(self._log_start)

    def log_tail(self, offset: int = 0) -> str:
        lines = mask_passwords("\n".join(self.log(offset).splitlines()[-_TAIL_LINES:])).splitlines()
        return "\n".join(line[:_LONGEST_LOG_LINE] for line in lines) or "(the log is empty)"

    def diagnosis(self) -> str:
        try:
            tail = self.log_tail(self._log_start)
        except WalshadowError as error:  # never hide the failure that is being explained
            tail = f"({error})"
        return f"--- log of {self.title} ---\n{tail}"

    def start(self, options: Mapping[str, str] | None = None) -> None:
        """Start the server, with `options` on its command line, and wait until it is ready."""
        self.spawn(options)
        self.await_ready()

    def spawn(self, options: Mapping[str, str] | None = None) -> None:
        self.require_open()
        self._reap()
        settings = {**self.endpoint.server_options, **(options or {})}
        args = ["-D", str(self.data_dir), *(f"--{name}={text}" for name, text in settings.items())]
        self._log_start += len(self.runtime.read(self._log_path, self._log_start) or b"")
        self._process = self.runtime.spawn("postgres", args, log=self._log_path, cwd=self.data_dir)
        for callback in self.on_spawn:
            callback()

    def await_ready(self) -> None:
        def is_ready() -> bool:
            pid = self.pid
            if pid is None:
                raise ServerError(f"{self.title} did not start\n{self.diagnosis()}")
            lines = self._pid_file()
            is_current = lines[0] == str(pid) and len(lines) > _STATUS_LINE
            return is_current and lines[_STATUS_LINE].strip() in ("ready", "standby")

        try:
            wait_until(
                is_ready,
                timeout=self.timeout,
                what=f"{self.title} to accept connections",
                diagnose=self.diagnosis,
            )
        except WaitTimeout:
            self.halt()
            raise

    def _pid_file(self) -> list[str]:
        content = self.runtime.peek(self.data_dir / "postmaster.pid") or b""
        return content.decode(errors="replace").split("\n")

    def find_running(self) -> bool:
        """Whether a postmaster runs here. One that someone else started becomes ours."""
        if self.pid is None and (named := self._pid_file()[0]).isdigit():
            self._process = self.runtime.find_process(int(named), self.data_dir) or self._process
        return self.pid is not None

    def signal(self, number: signal.Signals) -> None:
        if self._process:
            self._process.signal(number)

    def stop(self, mode: StopMode = "fast") -> None:
        if mode not in _STOP_SIGNALS:
            raise SetupError(f"mode must be one of {', '.join(_STOP_SIGNALS)}, not {mode!r}")
        if self.find_running():
            self.signal(_STOP_SIGNALS[mode])
            wait_until(
                lambda: self.pid is None,
                timeout=self.timeout,
                what=f"{self.title} to stop ({mode})",
                diagnose=self.diagnosis,
            )
        self._reap()

    def kill(self) -> None:
        self.find_running()
        if self._process:
            self._process.kill_tree()
            self._process = None

    def halt(self) -> None:
        """End the server at once, whatever state it is in."""
        if self.find_running():
            self.signal(signal.SIGQUIT)
            if not poll(lambda: self.pid is None, _QUIT_TIMEOUT):
                self.kill()
        self._reap()

    def _reap(self) -> None:
        """Forget a postmaster that has ended. If it was killed, end the children that it left."""
        if self._process and self.pid is None:
            if self._was_killed():
                self._process.kill_tree()
            self._process = None

    def _was_killed(self) -> bool:
        return self.runtime.peek(self.data_dir / "postmaster.pid") is not None

    def close(self) -> None:
        if self.is_closed:
            return
        if self.keeper:
            self.is_closed = True
            process = self._process if self.find_running() else None
            self.keeper(self.runtime.keep(self.folder, self.endpoint, process))
            return
        self.halt()
        if self._was_killed():
            self._free_shared_memory()
        self.is_closed = True
        self.runtime.remove(self.folder)
        self.runtime.close_endpoint(self.endpoint)
        for callback in self.on_close:
            callback()

    def _free_shared_memory(self) -> None:
        for name in OBSTACLES_TO_FREEING:
            self.runtime.remove(self.data_dir / name)
        args = [*FREE_SHARED_MEMORY, str(self.data_dir)]
        with contextlib.suppress(WalshadowError):
            self.runtime.run("postgres", args, timeout=self.timeout, cwd=self.data_dir)
