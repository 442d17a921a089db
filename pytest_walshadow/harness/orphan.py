"""Ending an xdist worker whose controller has gone.

xdist does so too, but only after 5 s, or 15 s if SIGINT is ignored. Until then its servers run on.
"""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Generator
from typing import Any

import pytest

_GRACE_SECONDS = 0.5  # after Ctrl-C the worker is ending already, and must not be cut short


class OrphanWatch:
    def __init__(self, config: pytest.Config) -> None:
        self._is_ending = threading.Event()
        plugins: set[Any] = config.pluginmanager.get_plugins()
        for plugin in plugins:
            if type(plugin).__name__ == "WorkerInteractor" and hasattr(plugin, "channel"):
                threading.Thread(target=self._watch, args=[plugin.channel], daemon=True).start()

    def _watch(self, channel: Any) -> None:
        with contextlib.suppress(Exception):  # however it closed
            channel.waitclose()
        if self._is_ending.wait(_GRACE_SECONDS):
            return
        if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
            os._exit(1)  # the reaper and the containers' shells clean up
        os.kill(os.getpid(), signal.SIGINT)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        self._is_ending.set()
        return (yield)
