"""Any story of failovers, backups and restores leaves each node with the right rows."""

import os

from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from pytest_walshadow.harness import options
from tests.nodes.machine import Topology
from tests.nodes.support import any_major
from tests.support import IS_THOROUGH


@any_major
def test_a_call_that_returns_has_had_its_effect(node_factory, shadow_factory, pytestconfig):
    is_contained = pytestconfig.stash[options.KEY].backend == "container"
    usual = ((2, 25) if is_contained else (4, 1000))[IS_THOROUGH]
    factories = {"node_factory": node_factory, "shadow_factory": shadow_factory}
    chosen = settings(
        max_examples=int(os.environ.get("WALSHADOW_MACHINE_EXAMPLES", usual)),
        stateful_step_count=20,
        derandomize=not IS_THOROUGH,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(type("Topology", (Topology,), factories), settings=chosen)
