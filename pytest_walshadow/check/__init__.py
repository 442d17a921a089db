"""`walshadow-conf check` as a library: find the configurations in files, and check them."""

from pytest_walshadow.check.checker import check_paths
from pytest_walshadow.check.problems import Fix, ReportedProblem, TextEdit
from pytest_walshadow.check.report import CheckedInput, CheckReport

__all__ = ["CheckReport", "CheckedInput", "Fix", "ReportedProblem", "TextEdit", "check_paths"]
