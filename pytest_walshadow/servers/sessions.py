"""The import path that 0.1.0 gave `NodeUnreachable`."""

from pytest_walshadow.nodes.sessions import NodeUnreachable

__all__ = ["NodeUnreachable"]
