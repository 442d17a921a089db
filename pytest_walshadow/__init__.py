"""Will PostgreSQL read this configuration the way you meant it? A real server is the judge.

Names load on first use, so a pytest run that never asks for a server pays nothing for them.

PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_walshadow import guc
    from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout, WalshadowError
    from pytest_walshadow.harness.factory import ShadowFactory
    from pytest_walshadow.oracle import Oracle
    from pytest_walshadow.settings import (
        Bridge,
        Floor,
        Layout,
        Settings,
        SettingsError,
        load_settings,
        materialize,
    )
    from pytest_walshadow.shadow.shadow import Shadow
    from pytest_walshadow.shadow.source import Source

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

_HOMES = {
    "errors": ("ServerError", "SetupError", "WaitTimeout", "WalshadowError"),
    "harness.factory": ("ShadowFactory",),
    "oracle": ("Oracle",),
    "shadow.shadow": ("Shadow",),
    "shadow.source": ("Source",),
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
