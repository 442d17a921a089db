"""Fetching a server from conda-forge into the cache."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Coroutine
from pathlib import Path, PurePath

import rattler

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.majors import release
from pytest_walshadow.runtime.installs import Install, add_to_cache, cache_entry

_FETCH_TIMEOUT = 600.0


def fetch(major: int) -> Install:
    def build(tree: Path) -> None:
        unpack(major, tree, prefix=cache_entry(major))

    return add_to_cache(major, build, source="conda-forge", bindir="bin")


def unpack(major: int, tree: Path, *, prefix: PurePath) -> None:
    """Create `tree` with a server that will run from `prefix`. Its parent is scratch space."""
    try:
        _run(asyncio.wait_for(_install(major, tree, prefix), _FETCH_TIMEOUT))
    except Exception as error:  # rattler's errors share no base class
        is_late = isinstance(error, asyncio.TimeoutError)
        reason = f"no end after {_FETCH_TIMEOUT:g} s" if is_late else " ".join(str(error).split())
        raise UnavailableError(
            f"PostgreSQL {major} could not be fetched from conda-forge ({reason}); check the "
            f"network and the free space and run again, or set WALSHADOW_PG{major}_BINDIR"
        ) from None


def _run(work: Coroutine[object, object, None]) -> None:
    """`asyncio.run` would leave the tests no current event loop, but only on a cold cache."""
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(work)
        try:
            loop.run_until_complete(task)
        finally:  # after Ctrl-C, the download must end before its folder is removed
            task.cancel()
            loop.run_until_complete(asyncio.gather(task, return_exceptions=True))


async def _install(major: int, tree: Path, prefix: PurePath) -> None:
    _say(f"looking for PostgreSQL {major} on conda-forge")
    packages = await rattler.solve(
        [os.environ.get("WALSHADOW_CONDA_CHANNEL") or "conda-forge"],
        [str(release(major).conda)],
        gateway=rattler.Gateway(cache_dir=tree.with_name("index")),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(package.size or 0 for package in packages) / 1e6
    _say(f"fetching {len(packages)} packages ({megabytes:.0f} MB) into {prefix}")
    await rattler.install(
        packages,
        tree,
        cache_dir=tree.with_name("packages"),
        alternative_target_prefix=prefix,
        execute_link_scripts=False,
        show_progress=sys.stderr.isatty(),
    )


def _say(message: str) -> None:
    print(f"walshadow: {message}", file=sys.stderr, flush=True)
