"""What walshadow derives for a shadow, as opposed to what an operator sets, and its limits."""

import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc import Problem
from pytest_walshadow.guc.text import encode
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.settings.table import Origin, why_uncarriable

LAYOUT = Origin("<layout>")

_MAX_SOCKET_BYTES = 103 if sys.platform == "darwin" else 107
_MAX_NAME_BYTES = 63
_MAX_CONNINFO_BYTES = 1023  # MAXCONNINFO: a walreceiver silently drops the rest

_Fault = tuple[str, str, str]  # the field, what would happen, the fix


@dataclass(frozen=True)
class Floor:
    """The settings that a hot standby may not hold lower than its source, from pg_control.

    The defaults suffice for a source of any major that sets none of them.
    """

    max_connections: int = 100
    max_worker_processes: int = 8
    max_wal_senders: int = 10
    max_prepared_transactions: int = 0
    max_locks_per_transaction: int = 128

    def __post_init__(self) -> None:
        _require(self, int, *(each.name for each in fields(self)))


@dataclass(frozen=True)
class Bridge:
    """walshadow's preloaded module, which runs `workers` workers in each of `databases`."""

    socket_path: str
    databases: Sequence[str] = ("postgres",)
    library_dir: str | None = None
    io_timeout_ms: int = 30000
    lock_timeout_ms: int = 1000
    workers: int = 1

    def __post_init__(self) -> None:
        _require(self, str, "socket_path", "library_dir")
        _require(self, int, "io_timeout_ms", "lock_timeout_ms", "workers")
        names = self.databases
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise SetupError(f"Bridge.databases must be a list of names, not {names!r}")
        object.__setattr__(self, "databases", tuple(names))


@dataclass(frozen=True, repr=False)
class Layout:
    """Where a shadow listens and finds its WAL. Relative paths start from its data directory."""

    socket_dir: str = "."
    port: int = 5432
    segment_dir: str = "segments"
    floor: Floor = dataclasses.field(default_factory=Floor)
    walsender: str | None = None
    bridge: Bridge | None = None

    def __post_init__(self) -> None:
        _require(self, str, "socket_dir", "segment_dir", "walsender")
        _require(self, int, "port")
        _require(self, Floor, "floor")
        _require(self, Bridge, "bridge")

    def __repr__(self) -> str:
        shown = {**vars(self), "walsender": self.walsender and mask_passwords(self.walsender)}
        return f"Layout({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def to_json(self) -> dict[str, Any]:
        """The `layout` object of the subject protocol's `materialize` request."""
        data = asdict(self)
        if self.bridge:
            data["bridge"]["databases"] = list(self.bridge.databases)
        return data

    @classmethod
    def from_json(cls, data: object) -> "Layout":
        """The reverse of `to_json`. Absent fields take their defaults; unknown ones are ignored."""
        if isinstance(data, cls):
            return data
        known = _known_fields(cls, data)
        if "floor" in known:
            known["floor"] = Floor(**_known_fields(Floor, known["floor"]))
        if known.get("bridge") is not None:
            bridge = _known_fields(Bridge, known["bridge"])
            known["bridge"] = Bridge(bridge.pop("socket_path", None), **bridge)
        return cls(**known)


def _known_fields(kind: type, data: object) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise SetupError(f"a {kind.__name__} must be a JSON object, not {type(data).__name__}")
    return {each.name: data[each.name] for each in fields(kind) if each.name in data}


def _require(record: Floor | Bridge | Layout, kind: type, *names: str) -> None:
    """Check the type of fields, and keep a path object as its text."""
    optional = {each.name for each in fields(record) if each.default is None}
    for name in names:
        value = getattr(record, name)
        if kind is str and isinstance(value, os.PathLike):
            object.__setattr__(record, name, os.fsdecode(value))
        elif value is None and name in optional:
            continue
        elif isinstance(value, bool) or not isinstance(value, kind):
            raise SetupError(
                f"{type(record).__name__}.{name} must be {kind.__name__}, "
                f"not {type(value).__name__}"
            )


def layout_problems(layout: Layout) -> list[Problem]:
    """The fields that the grammars nested in the conf (lists, paths, a conninfo) cannot hold."""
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
    directory = layout.socket_dir
    reasons = {
        "holds a comma, which every libpq client reads as a list of hosts": "," in directory,
        "holds a newline, which would break postmaster.pid": "\n" in directory,
        "starts with @, so the socket would be abstract and open to all": directory[0] == "@",
    }
    for reason, applies in reasons.items():
        if applies:
            yield "socket_dir", f'"{directory}" {reason}', "choose another directory"
    yield from _socket_length_faults(
        "socket_dir", f"{directory.rstrip('/')}/.s.PGSQL.{layout.port}"
    )


def _socket_length_faults(field: str, path: str) -> Iterator[_Fault]:
    if (size := len(encode(path))) > _MAX_SOCKET_BYTES:
        message = (
            f'the socket "{path}" takes {size} bytes, and the system allows {_MAX_SOCKET_BYTES}'
        )
        yield field, message, "choose a shorter path"


def _walsender_faults(conninfo: str) -> Iterator[_Fault]:
    if len(encode(conninfo)) > _MAX_CONNINFO_BYTES:
        message = f"PostgreSQL would cut this conninfo to {_MAX_CONNINFO_BYTES} bytes"
        yield "walsender", message, "move some of it to a service file"


def _bridge_faults(bridge: Bridge) -> Iterator[_Fault]:
    yield from _socket_length_faults("bridge.socket_path", bridge.socket_path)
    directory = bridge.library_dir
    if directory and ":" in directory:
        message = f'dynamic_library_path would split "{directory}" at its colon, and has no escape'
        yield "bridge.library_dir", message, "choose another directory, or link to this one"
    elif directory and not directory.startswith("/"):
        message = f'PostgreSQL would refuse the relative path "{directory}" in dynamic_library_path'
        yield "bridge.library_dir", message, "give an absolute path"
    for name in bridge.databases:
        if len(encode(name)) > _MAX_NAME_BYTES:
            message = f'PostgreSQL would cut "{name}" to {_MAX_NAME_BYTES} bytes'
            yield "bridge.databases", message, "give the name as pg_database has it"
    if len(set(bridge.databases)) < len(bridge.databases):
        yield "bridge.databases", "a database is named twice", "name each once"
    for field, least in (("workers", 1), ("io_timeout_ms", 0), ("lock_timeout_ms", 0)):
        if not least <= getattr(bridge, field) < 2**31:
            yield f"bridge.{field}", "it is out of range", f"give {least} to {2**31 - 1}"
