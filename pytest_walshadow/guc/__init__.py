"""How PostgreSQL reads its configuration, in pure Python: no server is needed."""

from pytest_walshadow.guc.catalogs import Catalog, Setting, canonical_name, catalog
from pytest_walshadow.guc.editor import edit
from pytest_walshadow.guc.evaluation import (
    Result,
    Verdict,
    check_value,
    evaluate,
    evaluate_config,
    evaluate_file,
)
from pytest_walshadow.guc.lexer import is_valid_name
from pytest_walshadow.guc.problems import ConfError, Entry, LimitError, Problem
from pytest_walshadow.guc.reader import Config
from pytest_walshadow.guc.traits import Traits
from pytest_walshadow.guc.writer import quote, render

__all__ = [
    "Catalog",
    "ConfError",
    "Config",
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
    "evaluate_config",
    "evaluate_file",
    "is_valid_name",
    "quote",
    "render",
]
