"""Where an experiment runs: a folder on a real disk, and local servers in it."""

import contextlib
import os
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.lab.disks import Disk
from pytest_walshadow.lab.sizes import KB, format_size
from pytest_walshadow.majors import MAJORS, release
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.runtime.workspace import disk_parent
from pytest_walshadow.settings import Settings
from pytest_walshadow.settings.memory import memory_limit

Document = dict[str, Any]

_TIMEOUT = 600.0  # one fsync on a capped disk may take minutes
_BUFFER = 8 * KB


class Site(NamedTuple):
    pool: ServerPool
    disk: Disk
    say: Callable[[str], None]
    """Reports progress."""

    def one_server(self, major: int | None) -> ClusterFactory:
        """That major; or else the newest that can be had, released ones first."""
        if major is None:
            for candidate in sorted(MAJORS, key=lambda m: (bool(release(m).conda), m))[::-1]:
                with contextlib.suppress(UnavailableError):
                    return self.pool.get(candidate)
        servers, _ = self.pool.select((major,) if major else None)
        return servers[0]

    def describe(self) -> Document:
        return {
            "cpus": len(os.sched_getaffinity(0)),
            "memory_bytes": memory_limit(),
            "kernel": platform.release(),
            "file_system": self.disk.file_system,
            "load_before": round(os.getloadavg()[0], 2),
        }


@contextlib.contextmanager
def open_site(scratch: Path | None, say: Callable[[str], None]) -> Iterator[Site]:
    if scratch and not scratch.is_dir():
        raise SetupError(f"--scratch {scratch}: there is no such folder; create it first")
    disk = Disk.under(scratch.absolute() if scratch else disk_parent(), "--scratch")
    with ServerPool("local", timeout=_TIMEOUT, scratch=disk.folder) as pool:
        yield Site(pool, disk, say)


def require_memory(variant: str, settings: Settings) -> None:
    verdict = guc.check_value(
        "shared_buffers", settings["shared_buffers"], version=settings.version
    )
    if int(verdict.setting or 0) * _BUFFER >= memory_limit():
        raise SetupError(
            f"{variant}: shared_buffers = {verdict.show} does not fit in the "
            f"{format_size(memory_limit())} of memory here; choose a smaller size"
        )
