"""The settings that walshadow writes itself, and the names that [shadow] may therefore not use."""

import shlex
from dataclasses import asdict

from pytest_walshadow.guc.lexer import INCLUDES
from pytest_walshadow.settings.layout import Bridge, Floor, Layout

_PREFIXES = {
    "primary_": "walshadow connects the shadow to its own walsender",
    "recovery_": "walshadow drives the shadow's recovery",
    "walshadow.": "walshadow configures its bridge",
}
_FILES = ("config_file", "data_directory", "hba_file", "ident_file")


def sections(layout: Layout) -> dict[str, dict[str, str]]:
    """The owned settings in the order of the conf, under the comment that heads each group."""
    groups = {
        "Derived by walshadow": _standby(layout),
        "The floor, from pg_control": _floor(layout),
        "Recovery": _recovery(layout),
    }
    if layout.bridge:
        groups["The bridge"] = _bridge(layout.bridge)
    return groups


def _standby(layout: Layout) -> dict[str, str]:
    directory = layout.socket_dir
    is_plain = directory == directory.strip() and '"' not in directory
    return {
        "hot_standby": "on",
        "wal_level": "replica",
        "autovacuum": "off",
        "fsync": "on",
        "full_page_writes": "on",
        "listen_addresses": "",
        "unix_socket_directories": directory if is_plain else _list_item(directory),
        "port": str(layout.port),
    }


def _floor(layout: Layout) -> dict[str, str]:
    floor = asdict(layout.floor)
    if layout.bridge:
        floor["max_worker_processes"] += layout.bridge.workers * len(layout.bridge.databases)
    return {name: str(value) for name, value in floor.items()}


def _recovery(layout: Layout) -> dict[str, str]:
    directory = layout.segment_dir
    if directory.startswith("-"):  # or cp would take it for an option
        directory = f"./{directory}"
    # The server expands % first, and then hands the command to a shell.
    values = {
        "restore_command": f"cp {shlex.quote(directory).replace('%', '%%')}/%f %p",
        "recovery_target_timeline": "latest",
        "wal_retrieve_retry_interval": "100ms",
    }
    if layout.walsender is not None:
        values["primary_conninfo"] = layout.walsender
    return values


def _bridge(bridge: Bridge) -> dict[str, str]:
    directory = bridge.library_dir
    return {
        **({} if directory is None else {"dynamic_library_path": f"{directory}:$libdir"}),
        "shared_preload_libraries": "walshadow",
        "walshadow.socket_path": bridge.socket_path,
        "walshadow.databases": ",".join(map(_list_item, bridge.databases)),
        "walshadow.io_timeout_ms": str(bridge.io_timeout_ms),
        "walshadow.lock_timeout_ms": str(bridge.lock_timeout_ms),
        "walshadow.bridge_workers": str(bridge.workers),
    }


def _list_item(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


_FLOOR = frozenset(asdict(Floor()))
_WRITTEN = frozenset().union(*sections(Layout(bridge=Bridge("", library_dir=""))).values())


def ownership(name: str) -> tuple[str, str] | None:
    """Why [shadow] may not set the lower-case `name`, and the fix; None if it may."""
    if name in _FLOOR:
        reason = "walshadow copies it from pg_control, as a standby may not fall below its source"
        return reason, "remove it, and set it on the source"
    for prefix, reason in _PREFIXES.items():
        if name.startswith(prefix):
            return f"{reason}, so it owns every name that starts with {prefix}", "remove it"
    if name in _WRITTEN:
        return "walshadow derives this setting, and PostgreSQL would obey that line", "remove it"
    if name in _FILES:
        return "it would point PostgreSQL away from the files that walshadow writes", "remove it"
    if name in INCLUDES:
        reason = "PostgreSQL would read settings that walshadow has not checked"
        return reason, "move them to a fragment in ch-config.d/"
    return None
