"""I/O faults for tests. The public names are the types of what their fixtures return."""

from pytest_walshadow.lab.faults import Backpressure, Decision, SlowArchiver, WriteCap

__all__ = ["Backpressure", "Decision", "SlowArchiver", "WriteCap"]
