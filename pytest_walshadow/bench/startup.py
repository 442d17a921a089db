"""Time to ready, and new connections a second, by major and shared_buffers."""

import contextlib
import re
import time
from argparse import Namespace
from collections.abc import Sequence

from pytest_walshadow.bench import workloads
from pytest_walshadow.bench.experiment import (
    Document,
    Site,
    Trial,
    describe_settings,
    given_by,
    interleave,
    require_memory,
    summarize,
)
from pytest_walshadow.errors import ServerError
from pytest_walshadow.lab import disks
from pytest_walshadow.lab.sizes import MB, parse_size
from pytest_walshadow.nodes.server import cluster_of
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.settings import Settings, load_settings
from pytest_walshadow.settings.memory import memory_limit
from pytest_walshadow.shadow.pair import start_shadow, start_source
from pytest_walshadow.shadow.shadow import Shadow

_USUAL_SIZES = ("128MB", "1GB", "8GB", "64GB")
_ROOM_PER_MAJOR = 128 * MB


def run(site: Site, options: Namespace) -> Document:
    servers, reasons = site.pool.select(options.pg)
    for reason in reasons:
        site.say(f"skipped: {reason}")
    site.disk.require_room(_ROOM_PER_MAJOR * len(servers), "name fewer majors")
    with given_by("--shared-buffers"):
        compared = _variants(servers, options)
    trials: dict[str, list[Trial]] = {name: [] for name in compared}
    with contextlib.ExitStack() as stack:
        shadows = {factory.major: _stopped_shadow(factory, stack) for factory in servers}
        for name, label in interleave(list(compared), options.rounds):
            trial = _measure(shadows[compared[name].version], compared[name], options)
            trials[name].append(trial)
            site.say(
                f"{label}: ready in {trial['ready_ms']:.0f} ms, "
                f"{trial['connections_per_second']:.0f} connections/s"
            )
    return {
        "postgres": ", ".join(factory.version for factory in servers),
        "rounds": options.rounds,
        "clients": options.clients,
        "variants": {
            name: {"major": compared[name].version} | describe_settings(compared[name]) | measures
            for name, measures in summarize(trials).items()
        },
    }


def _variants(servers: Sequence[ClusterFactory], options: Namespace) -> dict[str, Settings]:
    fitting = [size for size in _USUAL_SIZES if parse_size(size) <= memory_limit() / 2]
    compared = {}
    for factory in servers:
        workloads.require_pgbench(factory)
        for size in options.shared_buffers or fitting or _USUAL_SIZES[:1]:
            name = f"{factory.major}/{size}"
            compared[name] = load_settings({"shared_buffers": size}, version=factory.major)
            require_memory(name, compared[name])
    return compared


def _stopped_shadow(factory: ClusterFactory, stack: contextlib.ExitStack) -> Shadow:
    source = stack.enter_context(start_source(factory))
    settings = load_settings({"shared_buffers": _USUAL_SIZES[0]}, version=factory.major)
    shadow = stack.enter_context(start_shadow(factory, source, settings, walsender=False))
    for node in (shadow, source):
        node.stop()
        disks.flush(node.data_dir)
    return shadow


def _measure(shadow: Shadow, settings: Settings, options: Namespace) -> Trial:
    shadow.apply({"shared_buffers": settings["shared_buffers"]})
    shadow.stop()
    started = time.monotonic()
    cluster_of(shadow).start()  # the server alone, without the writing of its conf
    ready = time.monotonic() - started
    args = [*workloads.script_arguments(shadow, "select 1"), "--connect"]
    args += [f"--client={options.clients}", f"--jobs={options.clients}"]
    report = shadow.run("pgbench", *args, f"-t{-(-options.connections // options.clients)}").stdout
    shadow.stop()
    rate = re.search(r"^tps = ([0-9.]+)", report, re.MULTILINE)
    if not rate:
        raise ServerError(f"pgbench reported no rate:\n{report}")
    return {"ready_ms": ready * 1000, "connections_per_second": float(rate[1])}
