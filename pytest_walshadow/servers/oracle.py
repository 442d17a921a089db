"""The import path that 0.1.0 gave the oracle."""

from pytest_walshadow.conform.agreement import disagreements
from pytest_walshadow.oracle import Answer, Oracle, Reading

__all__ = ["Answer", "Oracle", "Reading", "disagreements"]
