"""The oracle's time for a verdict over a conformance run, against one `postgres -C` each.

This module is also the pytest plugin that times that run. Reading values back and starting the
oracle's servers count as the oracle's time. Questions that demand a real start are left out. The
peer is sampled all through the run, so that a busy spell hits both alike.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any
from weakref import WeakSet

from benchmarks.sandbox import MAJOR
from pytest_walshadow.runtime.base import run_checked
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.servers.oracle import Answer, Oracle

_TOTALS_FILE = "WALSHADOW_BENCHMARK_TOTALS"
_VERDICTS_PER_PEER_RUN = 150
_RUN_TIMEOUT = 1800

_totals = {"verdicts": 0.0, "judging": 0.0, "reading": 0.0, "peer runs": 0.0, "peer": 0.0}
_started: WeakSet[Answer] = WeakSet()


def _timed(method: Callable[..., Any], account: str) -> Callable[..., Any]:
    @wraps(method)
    def timed(self: Any, *args: Any, **keywords: Any) -> Any:
        before = time.perf_counter()
        outcome = method(self, *args, **keywords)
        if keywords.get("start"):
            _started.add(outcome)
        elif self not in _started:
            _totals[account] += time.perf_counter() - before
            if account == "judging":
                _totals["verdicts"] += len(outcome) if isinstance(outcome, list) else 1
                _sample_the_peer(self.factory)
        return outcome

    return timed


def _sample_the_peer(factory: ClusterFactory) -> None:
    if _totals["peer runs"] * _VERDICTS_PER_PEER_RUN < _totals["verdicts"]:
        directory = factory.new_path("peer")
        before = time.perf_counter()
        factory.runtime.write(directory, {"postgresql.conf": b"work_mem = 8MB\n"})
        args = ["-C", "work_mem", "-D", str(directory)]
        run_checked(factory.runtime, "postgres", args, timeout=factory.timeout)
        _totals["peer"] += time.perf_counter() - before
        _totals["peer runs"] += 1


def pytest_configure() -> None:
    for name in ("evaluate", "evaluate_file", "check_values", "read"):
        setattr(Oracle, name, _timed(getattr(Oracle, name), "judging"))
    Oracle.start_together = _timed(Oracle.start_together, "reading")  # type: ignore[method-assign]
    for name in ("setting", "show"):
        setattr(Answer, name, _timed(getattr(Answer, name), "reading"))


def pytest_unconfigure() -> None:
    Path(os.environ[_TOTALS_FILE]).write_text(json.dumps(_totals))


def _time_the_suite() -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="walshadow-bench-") as directory:
        totals = Path(directory, "totals.json")
        command = [sys.executable, "-m", "pytest", "-p", "walshadow", "-p", "benchmarks.oracle"]
        command += ["--walshadow-conformance", f"--walshadow-pg={MAJOR}", "-q"]
        env = {_TOTALS_FILE: str(totals), "PYTHONPATH": str(Path(__file__).parent.parent)}
        run = subprocess.run(
            command, cwd=directory, env=os.environ | env, capture_output=True, timeout=_RUN_TIMEOUT
        )
        if run.returncode:
            sys.exit(f"the conformance run failed:\n{run.stdout.decode(errors='replace')[-4000:]}")
        return dict(json.loads(totals.read_text()))


def measure() -> tuple[float, float]:
    totals = _time_the_suite()
    print(
        f"{totals['verdicts']:,.0f} verdicts in {totals['judging']:.2f} s, "
        f"and {totals['reading']:.2f} s more to read values back",
        file=sys.stderr,
    )
    ours = (totals["judging"] + totals["reading"]) / totals["verdicts"]
    return ours, totals["peer"] / totals["peer runs"]
