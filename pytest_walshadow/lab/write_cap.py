"""A limit on the write bandwidth of a whole node."""

from pathlib import Path
from typing import final

from pytest_walshadow.lab import family
from pytest_walshadow.lab.cgroups import Throttler
from pytest_walshadow.lab.node_cgroup import cgroup_for
from pytest_walshadow.lab.sizes import Rate, parse_rate
from pytest_walshadow.nodes.node import Node


@final
class WriteCap:
    """What `write_cap(node, rate)` returns. All of the node's processes share the rate."""

    def __init__(self, node: Node, rate: Rate, throttler: Throttler) -> None:
        per_second = parse_rate(rate)
        self._node = node
        self._cgroup = cgroup_for(node, throttler)
        self.set(per_second)
        node._cluster.on_spawn.append(self._enclose)
        self._enclose()

    @property
    def rate(self) -> int | None:
        """Bytes a second; None while lifted."""
        return self._rate

    @property
    def cgroup(self) -> Path:
        return self._cgroup.path

    def set(self, rate: Rate) -> None:
        self._limit(parse_rate(rate))

    def lift(self) -> None:
        self._limit(None)

    def _limit(self, per_second: int | None) -> None:
        self._cgroup.limit(per_second)
        self._rate = per_second

    def _enclose(self) -> None:
        if postmaster := self._node.pid:
            self._cgroup.add(postmaster)  # first, so that no child can be born outside
            for pid in family.descendants(postmaster):
                self._cgroup.add(pid)
