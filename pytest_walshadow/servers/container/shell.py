"""The import path that 0.1.0 gave `ContainerLost`."""

from pytest_walshadow.runtime.container.shell import ContainerLost

__all__ = ["ContainerLost"]
