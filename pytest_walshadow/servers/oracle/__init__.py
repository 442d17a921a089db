"""A real server's verdict on a configuration, by the cheapest probe that is sound.

No probe may use the model's rules: a fault there must not reach its judge.
"""

from pytest_walshadow.servers.oracle.answers import Answer, Reading, ReloadAnswer
from pytest_walshadow.servers.oracle.comparison import disagreements
from pytest_walshadow.servers.oracle.oracle import Oracle

__all__ = ["Answer", "Oracle", "Reading", "ReloadAnswer", "disagreements"]
