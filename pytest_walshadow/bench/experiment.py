"""What the experiments share: where they run, the settings that they compare, and statistics."""

import contextlib
import os
import platform
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.lab.disks import Volume
from pytest_walshadow.lab.sizes import KB, format_size
from pytest_walshadow.majors import DEFAULT_MAJORS, release
from pytest_walshadow.masking import mask_value
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.runtime.workspace import disk_parent
from pytest_walshadow.settings import Settings, SettingsError
from pytest_walshadow.settings.memory import memory_limit

Document = dict[str, Any]
Trial = Mapping[str, float]

_TIMEOUT = 600.0  # one fsync on a capped disk may take minutes
_BUFFER = 8 * KB


class Site(NamedTuple):
    """A directory on a real disk, and local servers in it."""

    pool: ServerPool
    disk: Volume
    say: Callable[[str], None]
    """Reports progress."""

    def one_server(self, major: int | None) -> ClusterFactory:
        """That major; or else the newest that is available, released ones first."""
        if major is None:
            for candidate in sorted(DEFAULT_MAJORS, key=lambda m: (not release(m).conda, -m)):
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
        raise SetupError(f"--scratch {scratch}: there is no such directory; create it first")
    disk = Volume.under(scratch.absolute() if scratch else disk_parent(), "--scratch")
    with ServerPool("local", timeout=_TIMEOUT, scratch=disk.directory) as pool:
        yield Site(pool, disk, say)


@contextlib.contextmanager
def given_by(flag: str) -> Iterator[None]:
    """A faulty setting that came from no file came from this flag."""
    try:
        yield
    except SettingsError as error:
        raise SettingsError(
            problem._replace(file=flag) if problem.file in ("<mapping>", "<overrides>") else problem
            for problem in error.problems
        ) from None


def describe_settings(settings: Settings) -> Document:
    return {"settings": {name: mask_value(name, value) for name, value in settings.items()}}


def require_memory(variant: str, settings: Settings) -> None:
    verdict = guc.check_value(
        "shared_buffers", settings["shared_buffers"], version=settings.version
    )
    if int(verdict.setting or 0) * _BUFFER >= memory_limit():
        raise SetupError(
            f"{variant}: shared_buffers = {verdict.show} does not fit in the "
            f"{format_size(memory_limit())} of memory here; choose a smaller size"
        )


def interleave(names: Sequence[str], rounds: int) -> Iterator[tuple[str, str]]:
    """Each variant once a round, with a label for progress. The variants take turns to go first."""
    for number in range(rounds):
        for place in range(len(names)):
            name = names[(number + place) % len(names)]
            done = number * len(names) + place + 1
            yield name, f"[{done}/{rounds * len(names)}] round {number + 1}, {name}"


def summarize(trials: Mapping[str, Sequence[Trial]]) -> dict[str, Document]:
    """For each variant and measure: mean, deviation, values, and ratio to the first variant.

    A measure that a trial lacks was zero in it.
    """
    measures = dict.fromkeys(key for runs in trials.values() for run in runs for key in run)
    summary: dict[str, Document] = {name: {} for name in trials}
    for measure in measures:
        series = {name: [run.get(measure, 0) for run in runs] for name, runs in trials.items()}
        reference = statistics.fmean(next(iter(series.values())))
        for name, values in series.items():
            mean = statistics.fmean(values)
            summary[name][measure] = {
                "mean": mean,
                "stdev": statistics.stdev(values) if len(values) > 1 else None,
                "ratio": mean / reference if reference else None,
                "values": values,
            }
    return summary
