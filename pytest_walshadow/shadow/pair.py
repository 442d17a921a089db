"""Making a source, and a shadow of it."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_walshadow.errors import SetupError
from pytest_walshadow.nodes import conf
from pytest_walshadow.nodes.node import create_primary
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.settings import Settings, SettingsError, load_settings
from pytest_walshadow.shadow.materializers import DaemonTable
from pytest_walshadow.shadow.shadow import (
    PRELOAD,
    Shadow,
    Source,
    library_list,
    with_alternatives,
)

# With this limit, a shadow's default shared_buffers is the smallest that it can be.
_SMALL_MEMORY_LIMIT = 1024**3


@contextlib.contextmanager
def start_source(
    factory: ClusterFactory,
    settings: Mapping[str, object] | None = None,
    *,
    preload: Sequence[str] = (),
    **options: Any,
) -> Iterator[Source]:
    """A running primary. `options` are those of `create_primary`."""
    if not isinstance(preload, list | tuple) or not all(isinstance(one, str) for one in preload):
        raise SetupError(f'preload is a list of libraries, like ["auto_explain"], not {preload!r}')
    if preload:
        settings = conf.checked(settings, factory.major)
        inherited = getattr(options.get("backup"), "conf", "")
        present = conf.values(conf.changed(inherited, settings, factory.major), factory.major)
        settings[PRELOAD] = library_list(present.get(PRELOAD), preload)
    with contextlib.closing(
        create_primary(Source, factory, settings, name="source", **options)
    ) as source:
        yield source


@contextlib.contextmanager
def start_shadow(
    factory: ClusterFactory, source: Source, settings: Settings | DaemonTable, **options: Any
) -> Iterator[Shadow]:
    """A running hot standby of `source`. `options` are those of `Shadow`."""
    with contextlib.closing(Shadow(factory, source, settings, **options)) as shadow:
        yield shadow


def shadow_settings(
    factory: ClusterFactory,
    config: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, object] | None = None,
    *,
    policy: str = "strict",
) -> Settings:
    """Settings for a test's shadow: small buffers, and any name that this binary knows."""
    try:
        return load_settings(
            config,
            version=factory.major,
            policy=policy,
            overrides=overrides,
            memory_limit=_SMALL_MEMORY_LIMIT,
            allow_unknown=factory.knows_setting,
        )
    except SettingsError as error:
        raise with_alternatives(error) from None
