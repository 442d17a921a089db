"""Fixtures for I/O faults. The lab is imported when one of them first runs.

Each fixture is a function that starts a fault. A cap is lifted before any node is torn down,
since a process that waits for a throttled disk cannot even be killed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_walshadow.errors import UnavailableError

if TYPE_CHECKING:
    from pathlib import Path

    from pytest_walshadow.harness.run import Run
    from pytest_walshadow.lab import Backpressure, SlowArchiver, WriteCap
    from pytest_walshadow.lab.cgroups import Throttler
    from pytest_walshadow.lab.sizes import Rate
    from pytest_walshadow.nodes.node import Node


@pytest.fixture(scope="session")
def _walshadow_real_disk(_walshadow_run: Run) -> Throttler:
    """Puts the `shadow_source` and `shadow` of any test that depends on it on a real disk."""
    from pytest_walshadow.lab.cgroups import Throttler

    try:
        return Throttler(_walshadow_run.disk_pool.supervisor)
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def write_cap(
    request: pytest.FixtureRequest, _walshadow_real_disk: Throttler
) -> Callable[[Node, Rate], WriteCap]:
    """`write_cap(node, "10MB/s")` limits a node's write bandwidth, with a cgroup."""
    from pytest_walshadow.lab.faults import WriteCap, move_into_cgroup

    if _walshadow_real_disk.version == 2:
        for node in _nodes_of_test(request, "shadow_source", "shadow"):
            move_into_cgroup(node, _walshadow_real_disk)

    def start(node: Node, rate: Rate) -> WriteCap:
        cap = WriteCap(node, rate, _walshadow_real_disk)
        _lift_at_end(request.node, node, cap.cgroup, cap.lift)
        return cap

    return start


@pytest.fixture
def slow_archiver() -> Callable[[Node, Rate | None], SlowArchiver]:
    """`slow_archiver(source, "4MB/s")` archives WAL at that rate; with None, not at all."""
    from pytest_walshadow.lab import SlowArchiver

    return SlowArchiver


@pytest.fixture
def wal_backpressure(
    request: pytest.FixtureRequest, _walshadow_real_disk: Throttler
) -> Callable[..., Backpressure]:
    """`wal_backpressure(source, baseline="100MB/s", thresholds=(100, 500, 1000), interval=15)`
    caps the clients' writes at 80%, 50% and 20% of the baseline as segments wait to be archived."""
    from pytest_walshadow.lab.faults import Backpressure, charge_each_process

    if _walshadow_real_disk.version == 2:
        for node in _nodes_of_test(request, "shadow_source"):
            charge_each_process(node, _walshadow_real_disk)

    def start(source: Node, **options: Any) -> Backpressure:
        controller = Backpressure(source, _walshadow_real_disk, **options)
        _lift_at_end(request.node, source, controller.cgroup, controller.stop)
        return controller

    return start


def _nodes_of_test(request: pytest.FixtureRequest, *fixtures: str) -> Iterator[Node]:
    """On cgroup v2 a fault needs a restart. These nodes get it before the test can connect."""
    for name in fixtures:
        if name in request.fixturenames:
            yield request.getfixturevalue(name)


def _lift_at_end(test: pytest.Item, node: Node, cgroup: Path, lift: Callable[[], None]) -> None:
    from pytest_walshadow.nodes.server import cluster_of

    def finish() -> None:
        lift()
        if cluster_of(node).keeper:
            note = f"{cgroup} stays, uncapped, until the first run after its kept server has gone"
            test.warn(pytest.PytestWarning(note))

    test.addfinalizer(finish)
