"""A cgroup that lives as long as one node."""

import weakref
from collections.abc import Mapping

from psycopg.sql import SQL, Identifier, Literal

from pytest_walshadow.errors import SetupError
from pytest_walshadow.lab.cgroups import Cgroup, Throttler
from pytest_walshadow.nodes import reloads
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.shadow.source import Source

_throttled: weakref.WeakSet[Node] = weakref.WeakSet()


def cgroup_for(node: Node, throttler: Throttler) -> Cgroup:
    """An empty cgroup, removed with the node. A source's fsync is turned on."""
    if not isinstance(node, Node) or not node.data_dir.is_relative_to(throttler.workspace.directory):
        raise SetupError(
            f"cannot cap the writes of {node!r}: only the `shadow` and `shadow_source` "
            "fixtures give nodes on a real disk"
        )
    if node in _throttled:
        raise SetupError(
            f"{node!r} has a write cap or a backpressure controller already, and a process can "
            "be in one cgroup only; to change a cap, call its set()"
        )
    if isinstance(node, Source):  # without fsync, it would never wait for its disk
        alter_system(node, {"fsync": "on"})
    cgroup = throttler.new_cgroup()
    node._cluster.on_close.append(cgroup.remove)
    _throttled.add(node)
    return cgroup


def alter_system(source: Source, settings: Mapping[str, str]) -> None:
    with source._control() as session:
        for name, value in settings.items():
            session.rows(SQL("alter system set {} = {}").format(Identifier(name), Literal(value)))
    reloads.reload(source._cluster)
