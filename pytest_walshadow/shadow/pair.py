"""Making a source, and a shadow of it."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from pytest_walshadow.runtime.base import run_checked
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.settings import Bridge, Settings, load_settings
from pytest_walshadow.shadow.shadow import Shadow
from pytest_walshadow.shadow.source import Source

# An eighth of this is the least that a shadow's default shared_buffers can be.
_SMALL_MEMORY_LIMIT = 1024**3


@contextlib.contextmanager
def start_source(
    postgres: ClusterFactory, settings: Mapping[str, object] | None = None
) -> Iterator[Source]:
    """A running primary."""
    with postgres.cluster("source") as cluster:
        source = Source(cluster, settings or {})
        try:
            source.start()
            yield source
        finally:
            source._close()


@contextlib.contextmanager
def start_shadow(
    postgres: ClusterFactory,
    source: Source,
    settings: Settings,
    *,
    walsender: bool = True,
    bridge: Bridge | None = None,
) -> Iterator[Shadow]:
    """A running hot standby of `source`."""
    # The template is a base backup of any source that has hardly moved from it.
    origin, wal_files = (
        source._cluster.origin,
        postgres.runtime.list_dir(source.data_dir / "pg_wal"),
    )
    is_cheap = origin and not source._is_customized and wal_files == origin.wal_files
    like = source._cluster
    with (
        postgres.cluster("shadow", like=like)
        if is_cheap
        else postgres.empty_cluster("shadow") as cluster
    ):
        if not is_cheap:
            args = ["--pgdata", str(cluster.data_dir), "--dbname", source._conninfo]
            args += ["--checkpoint=fast", "--wal-method=fetch", "--no-sync", "--no-manifest"]
            run_checked(postgres.runtime, "pg_basebackup", args, timeout=postgres.timeout)
        shadow = Shadow(cluster, source, settings, walsender=walsender, bridge=bridge)
        try:
            if walsender:
                shadow._start_streaming()
            else:
                shadow.start()
            yield shadow
        finally:
            shadow._close()


def shadow_settings(
    postgres: ClusterFactory,
    config: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, object] | None = None,
    *,
    policy: str = "strict",
) -> Settings:
    """Settings for a test's shadow: small buffers, and any name that this binary knows."""
    return load_settings(
        config,
        version=postgres.major,
        policy=policy,
        overrides=overrides,
        memory_limit=_SMALL_MEMORY_LIMIT,
        allow_unknown=postgres.knows_setting,
    )
