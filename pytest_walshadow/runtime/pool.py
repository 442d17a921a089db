"""Every server that a run can have, and the choice of back end for each major."""

import contextlib
import os
from os import getpid
from pathlib import Path
from typing import Literal

from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.majors import MAJORS, require_supported
from pytest_walshadow.runtime.base import Runtime
from pytest_walshadow.runtime.container import open_backend
from pytest_walshadow.runtime.extensions import private_install
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.installs import EXTENSIONS, find_install
from pytest_walshadow.runtime.local import LocalRuntime
from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.runtime.waits import DEFAULT_TIMEOUT

BackendChoice = Literal["auto", "local", "container"]


def downloads_allowed() -> bool:
    return os.environ.get("WALSHADOW_NO_DOWNLOAD", "").lower() in ("", "0", "false", "no", "off")


class ServerPool:
    """Starts nothing until asked, and leaves nothing once closed.

    `scratch` is the directory under which local clusters go, if not the usual one. `extensions` are
    from `parse_extensions`. With a directory among them, or with `private`, local servers run from
    a copy of their programs that nobody else uses, where one can be made.
    """

    def __init__(
        self,
        backend: BackendChoice = "auto",
        *,
        download: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        scratch: Path | None = None,
        extensions: tuple[str, ...] = (),
        private: bool = False,
    ) -> None:
        self._owner = getpid()
        self._choice = backend
        self._download = download and downloads_allowed()
        self.timeout = timeout
        self._extensions = tuple(name for name in extensions if name in EXTENSIONS)
        self._sources = [Path(name) for name in extensions if name not in EXTENSIONS]
        self._is_private = private
        self.supervisor = Supervisor(scratch)
        self._outcomes: dict[int, ClusterFactory | SetupError] = {}
        self._exit_stack = contextlib.ExitStack()
        self._exit_stack.callback(self.supervisor.close)

    def __enter__(self) -> "ServerPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if getpid() == self._owner:  # and not a fork of it
            self._exit_stack.close()

    def get(self, major: int) -> ClusterFactory:
        """Raises UnavailableError if it is not available, or SetupError if it is set up wrong."""
        if require_supported(major) not in self._outcomes:
            try:
                runtime = self._open_runtime(major)
            except SetupError as error:
                self._outcomes[major] = error
            else:
                self._exit_stack.callback(runtime.close)
                factory = ClusterFactory(major, runtime, self.supervisor, self.timeout)
                self._outcomes[major] = factory
        outcome = self._outcomes[major]
        if isinstance(outcome, SetupError):
            raise outcome.with_traceback(None)
        return outcome

    def select(self, majors: tuple[int, ...] | None) -> tuple[list[ClusterFactory], list[str]]:
        """The servers asked for; or, for None, all that are available and why the rest are not."""
        servers, reasons = [], []
        for major in majors or MAJORS:
            try:
                servers.append(self.get(major))
            except UnavailableError as error:
                if majors:
                    raise
                reasons.append(str(error))
        if not servers:
            distinct = dict.fromkeys(reasons)  # a missing engine is every major's reason
            raise SetupError("\n".join(["no PostgreSQL server is available:", *distinct]))
        return servers, reasons

    def _open_runtime(self, major: int) -> Runtime:
        if self._choice == "container":
            return self._open_container(major)
        try:
            install = find_install(major, download=self._download, extensions=self._extensions)
            if self._sources:
                install = private_install(install, self.supervisor, self._sources)
            elif self._is_private:
                with contextlib.suppress(UnavailableError):  # most commands install nothing
                    install = private_install(install, self.supervisor, ())
            return LocalRuntime(install, self.supervisor)
        except UnavailableError as no_programs:
            if self._choice == "local":
                raise
            try:
                return self._open_container(major)
            except UnavailableError as no_container:
                raise UnavailableError(
                    f"{no_programs}. No container either: {no_container}"
                ) from None

    @property
    def why_no_container(self) -> str | None:
        if not self._sources:
            return None
        return (
            f"the extension in {self._sources[0]} is built for local servers only; "
            "for containers, leave it out and use an image that has it"
        )

    def _open_container(self, major: int) -> Runtime:
        if self.why_no_container:
            raise UnavailableError(self.why_no_container)
        return open_backend(major, download=self._download, extensions=self._extensions)
