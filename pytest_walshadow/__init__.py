"""Will PostgreSQL read this configuration the way you meant it? A real server is the judge.

Names load on first use, so a pytest run that never asks for a server pays nothing for them.

PYTEST_DONT_REWRITE
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_walshadow import guc
    from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout, WalshadowError
    from pytest_walshadow.harness.factory import ShadowFactory
    from pytest_walshadow.servers.oracle import Oracle
    from pytest_walshadow.servers.shadow import Shadow
    from pytest_walshadow.servers.source import Source
    from pytest_walshadow.settings import (
        Bridge,
        Floor,
        Layout,
        Settings,
        SettingsError,
        load_settings,
        materialize,
    )

__all__ = [
    "Bridge",
    "Floor",
    "Layout",
    "Oracle",
    "ServerError",
    "Settings",
    "SettingsError",
    "SetupError",
    "Shadow",
    "ShadowFactory",
    "Source",
    "WaitTimeout",
    "WalshadowError",
    "guc",
    "load_settings",
    "materialize",
]

# A wheel holds conformance/ and versions/ inside this package; a checkout, beside it.
if not os.path.isdir(os.path.join(__path__[0], "conformance")):
    __path__.append(os.path.dirname(__path__[0]))


class _PlainImports:
    """pytest would rewrite the asserts of this whole package, though only the suite has any.

    That bypasses the installed bytecode, and costs every run that cannot cache the result.
    """

    @staticmethod
    def find_spec(name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        is_ours = name.startswith(f"{__name__}.") and ".conformance" not in name
        return PathFinder.find_spec(name, path) if is_ours else None


if "_pytest" in sys.modules:
    sys.meta_path.insert(0, _PlainImports)

_HOMES = {
    "errors": ("ServerError", "SetupError", "WaitTimeout", "WalshadowError"),
    "harness.factory": ("ShadowFactory",),
    "servers.oracle": ("Oracle",),
    "servers.shadow": ("Shadow",),
    "servers.source": ("Source",),
    "settings": (
        "Bridge",
        "Floor",
        "Layout",
        "Settings",
        "SettingsError",
        "load_settings",
        "materialize",
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "guc":
            return import_module(f"{__name__}.guc")
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
