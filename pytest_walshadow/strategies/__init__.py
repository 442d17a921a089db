"""Hypothesis strategies for PostgreSQL's configuration, from one name to a tree of files.

`version=None` stands for what every supported major has. With `allow_invalid=False`, a strategy
gives only what a server starts with, whatever its build and host.
"""

from pytest_walshadow.strategies._files import conf_files
from pytest_walshadow.strategies._layouts import conninfos, layouts, paths
from pytest_walshadow.strategies._names import setting_names
from pytest_walshadow.strategies._numbers import number_spellings, unit_spellings
from pytest_walshadow.strategies._tables import shadow_tables
from pytest_walshadow.strategies._text import text_values
from pytest_walshadow.strategies._trees import include_trees
from pytest_walshadow.strategies._values import assignments, setting_values

__all__ = [
    "assignments",
    "conf_files",
    "conninfos",
    "include_trees",
    "layouts",
    "number_spellings",
    "paths",
    "setting_names",
    "setting_values",
    "shadow_tables",
    "text_values",
    "unit_spellings",
]
