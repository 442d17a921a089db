"""How PostgreSQL reads its configuration, in pure Python: no server is needed."""

from typing import TYPE_CHECKING

from pytest_walshadow.guc.catalogs import Catalog, Setting, canonical_name, catalog
from pytest_walshadow.guc.evaluation import Verdict, check_value, evaluate, evaluate_file
from pytest_walshadow.guc.lexer import is_valid_name
from pytest_walshadow.guc.problems import ConfError, Entry, LimitError, Problem
from pytest_walshadow.guc.result import Result
from pytest_walshadow.guc.traits import Traits
from pytest_walshadow.guc.writer import quote, render

__all__ = [
    "Catalog",
    "ConfError",
    "Entry",
    "LimitError",
    "Problem",
    "Result",
    "Setting",
    "Traits",
    "Verdict",
    "canonical_name",
    "catalog",
    "check_value",
    "edit",
    "evaluate",
    "evaluate_file",
    "is_valid_name",
    "quote",
    "render",
]

if TYPE_CHECKING:
    from pytest_walshadow.guc.editor import edit
else:

    def __getattr__(name: str) -> object:
        if name != "edit":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from pytest_walshadow.guc.editor import edit  # a checker never needs it

        return edit
