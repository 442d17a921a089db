"""What walshadow derives for a shadow, as opposed to what an operator sets."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from pytest_walshadow.errors import SetupError
from pytest_walshadow.masking import mask_passwords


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
    floor: Floor = field(default_factory=Floor)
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
