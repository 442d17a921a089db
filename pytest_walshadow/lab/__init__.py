"""I/O faults for tests, and the experiments behind `walshadow-conf bench`.

The public names are the types of what the I/O fault fixtures return.
"""

from pytest_walshadow.lab.archiver import SlowArchiver
from pytest_walshadow.lab.backpressure import Backpressure, Decision
from pytest_walshadow.lab.write_cap import WriteCap

__all__ = ["Backpressure", "Decision", "SlowArchiver", "WriteCap"]
