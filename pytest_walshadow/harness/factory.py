"""Pairs on demand, for tests that need several or that run under `@given`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, final

import pytest

from pytest_walshadow.errors import SetupError
from pytest_walshadow.shadow.pair import start_shadow, start_source

if TYPE_CHECKING:
    from pytest_walshadow.harness.run import Run
    from pytest_walshadow.runtime.factory import ClusterFactory
    from pytest_walshadow.settings import Bridge
    from pytest_walshadow.shadow.shadow import Shadow


@final
class ShadowFactory:
    """The type of the `shadow_factory` fixture. It takes the `shadow` marker's arguments."""

    def __init__(self, run: Run, postgres: ClusterFactory) -> None:
        self._run = run
        self._postgres = postgres
        self._pid = os.getpid()

    def __repr__(self) -> str:
        return f"<ShadowFactory for PostgreSQL {self._postgres.version}>"

    @contextlib.contextmanager
    def __call__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        policy: str = "strict",
        source: Mapping[str, object] | None = None,
        walsender: bool = True,
        bridge: Bridge | None = None,
    ) -> Iterator[Shadow]:
        if os.getpid() != self._pid:  # forks would pick the same folders and ports
            raise SetupError(
                "shadow_factory cannot make a pair in a forked process; "
                "make it before the fork, or use a thread"
            )
        run, postgres = self._run, self._postgres
        loaded = run.load_settings(postgres, config, settings, policy)
        with contextlib.ExitStack() as stack:
            primary = stack.enter_context(run.failures.watching(start_source(postgres, source)))
            making = start_shadow(postgres, primary, loaded, walsender=walsender, bridge=bridge)
            shadow = stack.enter_context(run.failures.watching(making))
            try:
                yield shadow
            except (Exception, pytest.fail.Exception):
                run.failures.note_failed_pair(shadow, stack)
                raise
