"""A real server's verdict on a configuration, by the cheapest means that is sound."""

from pytest_walshadow.oracle.answer import Answer
from pytest_walshadow.oracle.comparison import disagreements
from pytest_walshadow.oracle.oracle import Oracle
from pytest_walshadow.oracle.reading import Reading

__all__ = ["Answer", "Oracle", "Reading", "disagreements"]
