"""A default source that is started early, while the previous test's servers shut down."""

import contextlib
import os
from typing import TYPE_CHECKING

from pytest_walshadow.errors import WalshadowError

if TYPE_CHECKING:
    from pytest_walshadow.servers.source import Source


class HeadStart:
    def __init__(self) -> None:
        self._source: Source | None = None
        self._environment: dict[str, str] = {}
        self._teardown = contextlib.ExitStack()

    def begin(self, making: "contextlib.AbstractContextManager[Source]") -> None:
        self.close()
        # Whoever needs the source meets the same fault again, and reports it.
        with contextlib.suppress(WalshadowError, OSError), contextlib.ExitStack() as stack:
            source = stack.enter_context(making)
            source._cluster.spawn()
            self._source, self._environment = source, _environment()
            self._teardown = stack.pop_all()

    def take(self, teardown: contextlib.ExitStack) -> "Source | None":
        """The source, ready, if it is what a start at this moment would give."""
        source = self._when_ready()
        if source and self._environment == _environment():
            teardown.push(self._teardown.pop_all())
            return source
        self.close()
        return None

    def close(self) -> None:
        with self._teardown:
            self._when_ready()  # a server that quits while starting may leave shared memory behind

    def _when_ready(self) -> "Source | None":
        source, self._source = self._source, None
        if source:
            with contextlib.suppress(WalshadowError):
                source._cluster.await_ready()
                return source
        return None


def _environment() -> dict[str, str]:
    """Servers inherit it, and a test may have patched it."""
    return {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
