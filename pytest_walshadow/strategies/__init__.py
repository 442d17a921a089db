"""Hypothesis strategies for PostgreSQL's configuration, from one name to a tree of files.

`version=None` stands for what all the default majors have. With `allow_invalid=False`, a strategy
gives only what a server starts with, whatever its build and host.
"""

from pytest_walshadow.strategies.files import conf_files, include_trees
from pytest_walshadow.strategies.names import setting_names
from pytest_walshadow.strategies.shadow import conninfos, layouts, paths, shadow_tables
from pytest_walshadow.strategies.texts import number_spellings, text_values, unit_spellings
from pytest_walshadow.strategies.values import assignments, setting_values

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
