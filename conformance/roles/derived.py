"""The settings that a layout must turn into, and what each must mean."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .. import _nested, _spec

Layout = Mapping[str, Any]
"""As in the protocol's request."""

_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./]{1,64}")


class Nested(NamedTuple):
    """A value in another grammar. It is right if `decode` gives `meant`."""

    decode: Callable[[str], object]
    meant: object


def derived(layout: Layout) -> dict[str, str | Nested]:
    """In the order of the conf."""
    floor, bridge = dict(layout["floor"]), layout["bridge"]
    if bridge:
        floor["max_worker_processes"] += bridge["workers"] * len(bridge["databases"])
    wanted: dict[str, str | Nested] = {
        **_spec.STANDBY,
        "unix_socket_directories": Nested(_nested.folders, [_nested.tidy(layout["socket_dir"])]),
        "port": str(layout["port"]),
        **{name: str(floor[name]) for name in _spec.FLOOR},
        "restore_command": Nested(_nested.restored_from, _nested.tidy(layout["segment_dir"])),
        **_spec.RECOVERY,
    }
    if layout["walsender"] is not None:
        wanted["primary_conninfo"] = Nested(_conninfo, _conninfo(layout["walsender"]))
    return wanted | _bridge(bridge) if bridge else wanted


def _conninfo(text: str) -> object:
    return _nested.connection_options(text) or text


def _bridge(bridge: Mapping[str, Any]) -> dict[str, str | Nested]:
    wanted: dict[str, str | Nested] = {}
    if (folder := bridge["library_dir"]) is not None:
        folders = [_nested.tidy(folder), "$libdir"]
        wanted["dynamic_library_path"] = Nested(_nested.library_folders, folders)
    return wanted | {
        "shared_preload_libraries": Nested(_nested.folders, ["walshadow"]),
        "walshadow.socket_path": Nested(_nested.tidy, _nested.tidy(bridge["socket_path"])),
        "walshadow.databases": Nested(_nested.quoted_names, list(bridge["databases"])),
        "walshadow.io_timeout_ms": str(bridge["io_timeout_ms"]),
        "walshadow.lock_timeout_ms": str(bridge["lock_timeout_ms"]),
        "walshadow.bridge_workers": str(bridge["workers"]),
    }


def paths(layout: Layout) -> Iterator[str]:
    yield from (layout["socket_dir"], layout["segment_dir"])
    if bridge := layout["bridge"]:
        yield from filter(None, (bridge["socket_path"], bridge["library_dir"]))


def has_awkward_path(layout: Layout) -> bool:
    """Such a path must work or be refused."""
    return not all(map(_PLAIN_PATH.fullmatch, paths(layout)))
