"""Will PostgreSQL do what you meant? A real server is the judge.

Names load on first use, so a pytest run that never asks for a server pays nothing for them.

PYTEST_DONT_REWRITE
"""

from typing import TYPE_CHECKING

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout, WalshadowError

if TYPE_CHECKING:
    from pytest_walshadow import guc
    from pytest_walshadow.harness.daemons import DaemonFactory
    from pytest_walshadow.harness.databases import DatabaseFactory
    from pytest_walshadow.harness.factory import NodeFactory, ShadowFactory
    from pytest_walshadow.nodes.backups import Backup
    from pytest_walshadow.nodes.daemons import Daemon
    from pytest_walshadow.nodes.database import Database
    from pytest_walshadow.nodes.links import Link
    from pytest_walshadow.nodes.node import Node
    from pytest_walshadow.nodes.server import ProgramError
    from pytest_walshadow.nodes.sessions import NodeUnreachable
    from pytest_walshadow.nodes.subscriptions import Subscription
    from pytest_walshadow.nodes.wal import LSN
    from pytest_walshadow.servers.oracle import Oracle
    from pytest_walshadow.settings import (
        Bridge,
        Floor,
        Layout,
        Settings,
        SettingsError,
        load_settings,
        materialize,
    )
    from pytest_walshadow.shadow.shadow import Shadow, Source

__all__ = [
    "LSN",
    "Backup",
    "Bridge",
    "Daemon",
    "DaemonFactory",
    "Database",
    "DatabaseFactory",
    "Floor",
    "Layout",
    "Link",
    "Node",
    "NodeFactory",
    "NodeUnreachable",
    "Oracle",
    "ProgramError",
    "ServerError",
    "Settings",
    "SettingsError",
    "SetupError",
    "Shadow",
    "ShadowFactory",
    "Source",
    "Subscription",
    "WaitTimeout",
    "WalshadowError",
    "guc",
    "load_settings",
    "materialize",
]

if not TYPE_CHECKING:  # or a type checker would accept any misspelled name

    def __getattr__(name: str) -> object:
        match name:
            case "guc":
                import pytest_walshadow.guc as home

                return home
            case "NodeFactory" | "ShadowFactory":
                import pytest_walshadow.harness.factory as home
            case "Daemon" | "DaemonFactory":
                import pytest_walshadow.harness.daemons as home
            case "Shadow" | "Source":
                import pytest_walshadow.shadow.shadow as home
            case "Database" | "DatabaseFactory":
                import pytest_walshadow.harness.databases as home
            case "Oracle":
                import pytest_walshadow.servers.oracle as home
            case "Node" | "Backup" | "Link" | "Subscription" | "LSN":
                import pytest_walshadow.nodes.node as home
            case "ProgramError":
                import pytest_walshadow.nodes.server as home
            case "NodeUnreachable":
                import pytest_walshadow.nodes.sessions as home
            case _ if name in __all__:
                import pytest_walshadow.settings as home
            case _:
                raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(home, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
