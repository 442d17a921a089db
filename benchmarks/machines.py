"""How soon a machine finds each known anomaly, and how fast it runs.

pytest benchmarks/machines.py -s --walshadow-pg=18
"""

import importlib
import statistics
import time
from typing import Any

import pytest
from hypothesis import Phase, seed, settings

from pytest_walshadow.stateful import ClusterMachine, MachineRunner

TWINS: dict[Any, Any] = importlib.import_module("tests.stateful.anomalies").TWINS
SEEDS = 20

each_anomaly = pytest.mark.parametrize("anomaly", TWINS, ids=lambda one: one.__name__)


def timed(run: MachineRunner, machine: Any, number: int, **options: Any) -> tuple[float, int, int]:
    """The seconds, the examples, and the steps of the failure, which are 0 if there was none."""
    examples = steps = 0

    def counting(self: ClusterMachine) -> None:
        nonlocal examples
        examples += 1
        machine.__init__(self)

    seeded = seed(number)(type(machine.__name__, (machine,), {"__init__": counting}))
    started = time.perf_counter()
    try:
        run(seeded, settings=settings(database=None, derandomize=False, **options))
    except AssertionError as error:
        steps = "\n".join(vars(error)["__notes__"]).count("\nstate.") - 1
    return time.perf_counter() - started, examples, steps


@each_anomaly
def test_find(run_machine: MachineRunner, anomaly: Any) -> None:
    runs = [timed(run_machine, anomaly, n, phases=[Phase.generate]) for n in range(SEEDS)]
    seconds, examples, steps = zip(*runs, strict=True)
    print(
        f"\n{anomaly.__name__}: found on {sum(map(bool, steps))} of {SEEDS} seeds, in a median of "
        f"{statistics.median(seconds):.1f} s and {statistics.median(examples):.0f} examples, and "
        f"at most {max(seconds):.0f} s; {sum(examples) / sum(seconds) * 60:.0f} examples a minute"
    )
    assert any(steps)


@each_anomaly
def test_shrink(run_machine: MachineRunner, anomaly: Any) -> None:
    seconds, examples, steps = timed(run_machine, anomaly, 0)
    print(f"\n{anomaly.__name__}: {steps} steps after {seconds:.0f} s and {examples} examples")
    assert steps
