"""Install actionlint from conda-forge into the folder given, for the tests of the workflows."""

import asyncio
import sys
from pathlib import Path

import rattler

_TIMEOUT = 300


async def install(prefix: Path) -> None:
    packages = await rattler.solve(
        ["conda-forge"],
        ["actionlint"],
        gateway=rattler.Gateway(cache_dir=prefix.with_suffix(".index")),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    cache = prefix.with_suffix(".packages")
    await rattler.install(packages, prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(install(Path(sys.argv[1])), _TIMEOUT))
