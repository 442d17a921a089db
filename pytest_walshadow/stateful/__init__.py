"""State machines that drive a primary and its standbys through faults."""

from pytest_walshadow.stateful.machine import ClusterMachine
from pytest_walshadow.stateful.running import MachineRunner

__all__ = ["ClusterMachine", "MachineRunner"]
