"""Run the benchmarks named, or all of them, and print each beside its peer."""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks import check, containers, exhaustive, footprint, model, oracle, processes
from benchmarks.sandbox import Sandbox
from pytest_walshadow.errors import UnavailableError

RACES: dict[str, tuple[str, Callable[[Sandbox], tuple[float, float]]]] = {
    "pair": ("testgres", processes.pair),
    "primary": ("pytest-postgresql's database per test", processes.one_more_primary),
    "cascade": ("testgres", processes.cascade),
    "migrated": ("pytest-postgresql with a template", processes.migrated),
    "backup-pair": ("a bare pair", processes.pair_from_backup),
    **{
        f"{work}-limit": ("the servers' CPU time", partial(processes.limit, work=work))
        for work in processes.LIMITED
    },
    "one-test": ("pytest-postgresql", processes.one_test),
    "container-pair": ("a container per node", lambda _: containers.measure()),
    "unrelated": (
        "the plugin uninstalled",
        lambda sandbox: processes.unrelated(sandbox, "walshadow's dependencies"),
    ),
    "unrelated-bare": ("pytest alone", lambda sandbox: processes.unrelated(sandbox, "pytest")),
    "oracle": ("postgres -C", lambda _: oracle.measure()),
    "evaluate": ("pgtoolkit", lambda _: model.measure()),
    "exhaustive": ("the random fuzzer", lambda _: exhaustive.measure()),
    "check": ("python -c pass", check.one_conf),
    "repository": ("python -c pass", check.repository),
    "conformance": ("25 testgres pairs", processes.conformance),
}


def report(name: str, sandbox: Sandbox) -> str:
    if name == "footprint":
        memory, disk = footprint.measure()
        return f"{memory / 2**20:.0f} MB of memory and {disk / 2**20:.0f} MB of files a pair"
    peer, measure = RACES[name]
    try:
        ours, theirs = measure(sandbox)
    except UnavailableError as error:
        return f"skipped: {error}"
    ratio = f"{theirs / ours:.2f}x faster" if ours < theirs else f"{ours / theirs:.2f}x as long"
    return f"{ours * 1e3:10.3f} ms  {theirs * 1e3:10.3f} ms  {ratio:<15} against {peer}"


def main() -> None:
    names = [*RACES, "footprint"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("chosen", nargs="*", metavar="NAME", help=", ".join(names))
    chosen = parser.parse_args().chosen or names
    if unknown := set(chosen) - set(names):
        parser.error(f"no benchmark is named {min(unknown)}; choose from {', '.join(names)}")
    with (
        tempfile.TemporaryDirectory(prefix="walshadow-bench-") as directory,
        closing(Sandbox(Path(directory))) as sandbox,
    ):
        for name in chosen:
            print(f"{name:<16}{report(name, sandbox)}", flush=True)


if __name__ == "__main__":
    main()
