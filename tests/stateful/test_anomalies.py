"""A machine finds what is known to be there, and leaves sound applications green."""

import itertools

import pytest
from hypothesis import Phase, seed, settings

from tests.nodes.support import any_major
from tests.stateful import anomalies
from tests.support import IS_THOROUGH

pytestmark = any_major
thorough = pytest.mark.skipif(not IS_THOROUGH, reason="only with WALSHADOW_THOROUGH=1")


def each_on_one_major(machines):
    """A search takes many minutes. The last gets a major that can synchronize slots."""
    marks = (
        pytest.mark.shadow(versions=major) for major in itertools.cycle(["19", "16", "17", "18"])
    )
    cases = (pytest.param(one, marks=next(marks), id=one.__name__) for one in machines)
    return pytest.mark.parametrize("machine", [*cases])


def search(run_machine, machine, number, **options):
    """The steps that break the machine on this seed, or None."""
    seeded = seed(number)(type(machine.__name__, (machine,), {}))
    try:
        run_machine(seeded, settings=settings(database=None, derandomize=False, **options))
    except AssertionError as error:
        lines = "\n".join(error.__notes__).splitlines()
        return [line for line in lines if line.startswith("state.")][:-1]
    return None


def test_a_lost_write_is_found(run_machine):
    steps = search(run_machine, anomalies.LostWrite, 0, phases=[Phase.generate])
    assert "state.failover()" in steps


def test_a_synchronous_standby_loses_no_write(run_machine):
    class Machine(anomalies.NoLostWrite):
        faults = anomalies.EVERY_FAULT

    assert search(run_machine, Machine, 0, max_examples=4) is None


@thorough
@each_on_one_major(anomalies.TWINS)
def test_it_is_found_on_nearly_every_seed(run_machine, machine):
    found = [search(run_machine, machine, n, phases=[Phase.generate]) for n in range(20)]
    print(f"{machine.__name__} is found on {sum(map(bool, found))} seeds")
    assert sum(map(bool, found)) >= 19


@thorough
@each_on_one_major(anomalies.TWINS)
def test_it_shrinks_to_a_few_steps(run_machine, machine):
    print(steps := search(run_machine, machine, 0))
    assert len(steps) <= 6


@thorough
@each_on_one_major(dict.fromkeys(anomalies.TWINS.values()))
def test_a_sound_twin_stays_green(run_machine, machine):
    assert search(run_machine, machine, 0, max_examples=500) is None
