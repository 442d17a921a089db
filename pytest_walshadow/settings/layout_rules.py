"""Refuse, by name, a layout that the grammars nested in the conf cannot carry."""

import sys
from collections.abc import Iterator

from pytest_walshadow.guc import Problem
from pytest_walshadow.guc.text import encode
from pytest_walshadow.settings.faults import Origin
from pytest_walshadow.settings.layout import Bridge, Layout
from pytest_walshadow.settings.rules import why_uncarriable

LAYOUT = Origin("<layout>")

_SOCKET_BYTES = 103 if sys.platform == "darwin" else 107
_DATABASE_BYTES = 63
_CONNINFO_BYTES = 1023  # a walreceiver cuts the rest off without a word

_Fault = tuple[str, str, str]  # the field, what would happen, the fix


def layout_problems(layout: Layout) -> list[Problem]:
    faults = list(_text_faults(layout)) or [
        *_socket_faults(layout),
        *_walsender_faults(layout.walsender or ""),
        *(_bridge_faults(layout.bridge) if layout.bridge else ()),
    ]
    return [LAYOUT.error("layout", *fault) for fault in faults]


def _text_faults(layout: Layout) -> Iterator[_Fault]:
    texts = [
        (field, getattr(layout, field)) for field in ("socket_dir", "segment_dir", "walsender")
    ]
    if bridge := layout.bridge:
        texts += [("bridge.socket_path", bridge.socket_path)]
        texts += [("bridge.library_dir", bridge.library_dir)]
        texts += [("bridge.databases", name) for name in bridge.databases]
    for field, text in texts:
        if text == "":
            yield field, "an empty text names nothing", "give it a value"
        elif text and (reason := why_uncarriable(text)):
            yield field, reason, "remove that character"


def _socket_faults(layout: Layout) -> Iterator[_Fault]:
    folder = layout.socket_dir
    reasons = {
        "holds a comma, which every libpq client reads as a list of hosts": "," in folder,
        "holds a newline, which would break postmaster.pid": "\n" in folder,
        "starts with @, so the socket would be abstract and open to all": folder[0] == "@",
    }
    for reason, applies in reasons.items():
        if applies:
            yield "socket_dir", f'"{folder}" {reason}', "choose another folder"
    yield from _socket_length_faults("socket_dir", f"{folder.rstrip('/')}/.s.PGSQL.{layout.port}")


def _socket_length_faults(field: str, path: str) -> Iterator[_Fault]:
    if (size := len(encode(path))) > _SOCKET_BYTES:
        message = f'the socket "{path}" takes {size} bytes, and the system allows {_SOCKET_BYTES}'
        yield field, message, "choose a shorter path"


def _walsender_faults(conninfo: str) -> Iterator[_Fault]:
    if len(encode(conninfo)) > _CONNINFO_BYTES:
        message = f"PostgreSQL would cut this conninfo to {_CONNINFO_BYTES} bytes"
        yield "walsender", message, "move some of it to a service file"


def _bridge_faults(bridge: Bridge) -> Iterator[_Fault]:
    yield from _socket_length_faults("bridge.socket_path", bridge.socket_path)
    folder = bridge.library_dir
    if folder and ":" in folder:
        message = f'dynamic_library_path would split "{folder}" at its colon, and has no escape'
        yield "bridge.library_dir", message, "choose another folder, or link to this one"
    elif folder and not folder.startswith("/"):
        message = f'PostgreSQL would refuse the relative path "{folder}" in dynamic_library_path'
        yield "bridge.library_dir", message, "give an absolute path"
    for name in bridge.databases:
        if len(encode(name)) > _DATABASE_BYTES:
            message = f'PostgreSQL would cut "{name}" to {_DATABASE_BYTES} bytes'
            yield "bridge.databases", message, "give the name as pg_database has it"
    if len(set(bridge.databases)) < len(bridge.databases):
        yield "bridge.databases", "a database is named twice", "name each once"
    for field, least in (("workers", 1), ("io_timeout_ms", 0), ("lock_timeout_ms", 0)):
        if not least <= getattr(bridge, field) < 2**31:
            yield f"bridge.{field}", "it is out of range", f"give {least} to {2**31 - 1}"
