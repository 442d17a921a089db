"""A real server's verdict on a configuration, by the cheapest probe that is sound.

Nothing here may use the model's rules: a fault there must not reach its judge.
"""

from pytest_walshadow.oracle.answers import Answer, Reading, ReloadAnswer
from pytest_walshadow.oracle.oracle import Oracle

__all__ = ["Answer", "Oracle", "Reading", "ReloadAnswer"]
