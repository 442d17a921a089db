"""The program that unpacks conda packages. `fetch.unpack_conda` runs it.

It has a process of its own because py-rattler is slow to import, needs an event loop, and starts
threads that never end. It exits when its standard input closes, so it cannot outlive its caller.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import rattler
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter

from pytest_walshadow.runtime.fetch import NO_SUCH_PACKAGE, say

MAX_RETRIES = 3
PROGRESS_STEPS = 4


class LineReporter(InstallerReporter):
    """Progress for a log, where a bar cannot be redrawn: a line for each quarter downloaded."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self._sizes = sizes
        self._names: dict[int, str] = {}
        self._done = 0

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self._names[operation] = package_name
        return operation

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        total, before = sum(self._sizes.values()) or 1, self._done
        self._done += self._sizes[self._names[cache_entry]]
        if self._done * PROGRESS_STEPS // total > before * PROGRESS_STEPS // total:
            say(f"downloaded {self._done / total:.0%}")


async def unpack(
    channel: str, specs: list[str], only: str | None, tree: str, prefix: str, scratch: str
) -> None:
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 1)
    # This client retries, reads .netrc, and honours the proxy variables.
    client = rattler.Client.default_client(max_retries=MAX_RETRIES)
    solution = await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway(cache_dir=Path(scratch, "index"), client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    packages = [one for one in solution if only in (None, one.name.normalized)]
    sizes = {one.name.normalized: one.size or 0 for one in packages}
    count = f"{len(packages)} packages" if packages[1:] else "1 package"
    say(f"fetching {count} ({sum(sizes.values()) / 1e6:.1f} MB) for {prefix}")
    await rattler.install(
        packages,
        tree,
        cache_dir=Path(scratch, "packages"),
        client=client,
        alternative_target_prefix=prefix,
        execute_link_scripts=False,
        reporter=None if sys.stderr.isatty() else LineReporter(sizes),  # type: ignore[abstract]
    )


def main() -> int:
    """Progress goes to standard error, and the reason for a failure to standard output."""
    try:
        asyncio.run(unpack(*json.loads(sys.argv[1])))
    except Exception as error:  # rattler's errors share no base class
        print(error, flush=True)
        return NO_SUCH_PACKAGE if isinstance(error, SolverError) else 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # rattler's threads may still call into Python while it shuts down
