"""The runtime that runs servers in a container."""

# ruff: noqa: PLC0415

import contextlib

from pytest_walshadow.runtime.base import Runtime
from pytest_walshadow.runtime.container.discovery import require_possible_engine


def open_backend(major: int, *, download: bool, extensions: tuple[str, ...] = ()) -> Runtime:
    """Raises UnavailableError if there is no engine or no image, SetupError for a wrong image."""
    require_possible_engine()

    # The engine's client is slow to import, and most machines without an engine stop above.
    from pytest_walshadow.runtime.container.engine import Engine
    from pytest_walshadow.runtime.container.images import choose_image
    from pytest_walshadow.runtime.container.leftovers import remove_orphans
    from pytest_walshadow.runtime.container.runtime import ContainerRuntime

    with contextlib.ExitStack() as on_failure:
        engine = on_failure.enter_context(contextlib.closing(Engine()))
        remove_orphans(engine)
        runtime = ContainerRuntime(
            engine, choose_image(engine, major, download=download, extensions=extensions)
        )
        on_failure.pop_all()
    return runtime
