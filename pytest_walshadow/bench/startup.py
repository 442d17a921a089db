"""Time to ready, and new connections a second, by major and shared_buffers."""

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_walshadow.bench import variants, workloads
from pytest_walshadow.bench.rounds import Trial, interleave, summarize
from pytest_walshadow.bench.site import Document, Site, require_memory
from pytest_walshadow.errors import ServerError
from pytest_walshadow.lab import disks
from pytest_walshadow.lab.sizes import MB, parse_size
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.settings import Settings, load_settings
from pytest_walshadow.settings.memory import memory_limit
from pytest_walshadow.shadow.pair import shadow_settings, start_shadow, start_source
from pytest_walshadow.shadow.shadow import Shadow

_USUAL_SIZES = ("128MB", "1GB", "8GB", "64GB")
_ROOM_PER_MAJOR = 128 * MB


@dataclass(frozen=True)
class Plan:
    sizes: Sequence[str]
    """Of shared_buffers. If empty, the usual ones that fit in half of the memory."""
    rounds: int
    clients: int
    connections: int


def run(site: Site, servers: Sequence[ClusterFactory], plan: Plan) -> Document:
    site.disk.require_room(_ROOM_PER_MAJOR * len(servers), "name fewer majors")
    compared = _variants(servers, plan)
    machine = site.describe()
    trials: dict[str, list[Trial]] = {name: [] for name in compared}
    with contextlib.ExitStack() as stack:
        shadows = {postgres.major: _stopped_shadow(postgres, stack) for postgres in servers}
        for name, label in interleave(list(compared), plan.rounds):
            trial = _measure(shadows[compared[name].version], compared[name], plan)
            trials[name].append(trial)
            site.say(
                f"{label}: ready in {trial['ready_ms']:.0f} ms, "
                f"{trial['connections_per_second']:.0f} connections/s"
            )
    return {
        "bench": "startup",
        "postgres": ", ".join(postgres.version for postgres in servers),
        "machine": machine,
        "rounds": plan.rounds,
        "clients": plan.clients,
        "variants": {
            name: {"major": compared[name].version} | variants.describe(compared[name]) | measures
            for name, measures in summarize(trials).items()
        },
    }


def _variants(servers: Sequence[ClusterFactory], plan: Plan) -> dict[str, Settings]:
    fitting = [size for size in _USUAL_SIZES if parse_size(size) <= memory_limit() / 2]
    compared = {}
    for postgres in servers:
        workloads.require_pgbench(postgres)
        for size in plan.sizes or fitting or _USUAL_SIZES[:1]:
            name = f"{postgres.major}/{size}"
            compared[name] = load_settings({"shared_buffers": size}, version=postgres.major)
            require_memory(name, compared[name])
    return compared


def _stopped_shadow(postgres: ClusterFactory, stack: contextlib.ExitStack) -> Shadow:
    source = stack.enter_context(start_source(postgres))
    shadow = stack.enter_context(
        start_shadow(postgres, source, shadow_settings(postgres), walsender=False)
    )
    for node in (shadow, source):
        node.stop()
        disks.flush(node.data_dir)
    return shadow


def _measure(shadow: Shadow, settings: Settings, plan: Plan) -> Trial:
    shadow._settings = settings
    shadow._write_files()
    started = time.monotonic()
    shadow._cluster.start()
    ready = time.monotonic() - started
    args = [*workloads.script_arguments(shadow, "select 1"), "--connect"]
    args += [f"--client={plan.clients}", f"--jobs={plan.clients}"]
    report = workloads.pgbench(shadow, [*args, f"-t{-(-plan.connections // plan.clients)}"])
    shadow.stop()
    rate = re.search(r"^tps = ([0-9.]+)", report, re.MULTILINE)
    if not rate:
        raise ServerError(f"pgbench reported no rate:\n{report}")
    return {"ready_ms": ready * 1000, "connections_per_second": float(rate[1])}
