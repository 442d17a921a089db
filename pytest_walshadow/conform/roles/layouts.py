"""Layouts as their departures from a plain one, which is all that a report need show."""

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_walshadow.conform.roles.derived import Layout
from pytest_walshadow.conform.roles.texts import PLAIN, simpler_texts, text_cause

Departures = Mapping[str, Any]
"""Fields of the layout, its floor and its bridge, side by side. `bridge` says that there is one."""

_TOP = {"socket_dir": "/socket/x", "port": 5432, "segment_dir": "/segments/x", "walsender": None}
_FLOOR = {
    "max_connections": 100,
    "max_worker_processes": 8,
    "max_wal_senders": 10,
    "max_prepared_transactions": 0,
    "max_locks_per_transaction": 128,
}
_BRIDGE = {
    "socket_path": "/bridge/x",
    "databases": ["x"],
    "library_dir": None,
    "io_timeout_ms": 30000,
    "lock_timeout_ms": 1000,
    "workers": 1,
}
_PLAIN_FIELDS: Departures = {**_TOP, **_FLOOR, **_BRIDGE, "bridge": False}

# Each field that holds text, and what stands before the part that varies.
_FRAMES = {
    "socket_dir": "/socket/",
    "segment_dir": "/segments/",
    "walsender": "host=a.invalid user=",
    "socket_path": "/bridge/",
    "library_dir": "/library/",
}
_AWKWARD = (
    *(f"x{char}x" for char in " '\\\",%$:#;*`é\n\0"),
    *("x ", "x\\", "x''x", "x%fx", "x%%x", "$libdir"),
)
_CONNINFO_VALUES = ("'x x'", "'x\\'x'", "x\\\\x", "x\\ x", "''", "'x#x'", "é", "'x\nx'")
_OTHER_VALUES: dict[str, list[Any]] = {
    "port": [5433],
    "segment_dir": ["x", "-x"],
    "walsender": ["postgresql://x:x%27x@a.invalid:5433/x"],
    "databases": [["x", "y"], ["X"], *([f"x{char}x"] for char in " '\\\",é")],
    "io_timeout_ms": [7],
    "lock_timeout_ms": [7],
    "workers": [3],
    **{name: [value + 21, value // 2] for name, value in _FLOOR.items()},
}


def expanded(departures: Departures) -> Layout:
    def filled(plain: Mapping[str, object]) -> dict[str, object]:
        return {field: departures.get(field, value) for field, value in plain.items()}

    bridge = filled(_BRIDGE) if departures.get("bridge") else None
    return {**filled(_TOP), "floor": filled(_FLOOR), "bridge": bridge}


def departures_of(layout: Layout) -> Departures:
    fields = {**layout, **layout["floor"], **(layout["bridge"] or {})}
    return _changed({}, {**fields, "bridge": bool(layout["bridge"])})


def _changed(departures: Departures, changes: Departures) -> Departures:
    fields = {**departures, **changes}
    if changes.get("bridge") is False:
        fields = {field: value for field, value in fields.items() if field not in _BRIDGE}
    elif changes.keys() & _BRIDGE.keys():
        fields["bridge"] = True
    return {f: fields[f] for f, plain in _PLAIN_FIELDS.items() if fields.get(f, plain) != plain}


def _framed(departures: Departures, field: str, text: str = PLAIN) -> Departures:
    return _changed(departures, {field: _FRAMES[field] + text})


def shapes() -> Iterator[Departures]:
    """No bridge, a bridge, and a bridge with a library folder; without a walsender and with one."""
    for departures in ({}, {"bridge": True}, _framed({}, "library_dir")):
        yield from (departures, _framed(departures, "walsender"))


def variations() -> Iterator[Departures]:
    """Layouts in which one thing is out of the ordinary."""
    for field in _FRAMES:
        texts = _CONNINFO_VALUES if field == "walsender" else _AWKWARD
        yield from (_framed({}, field, text) for text in texts)
    for field, values in _OTHER_VALUES.items():
        yield from (_changed({}, {field: value}) for value in values)
    yield _changed({}, {"workers": 3, "databases": ["x", "y"]})


def simpler_layouts(departures: Departures) -> Iterator[Departures]:
    yield {}
    yield from (_changed(departures, {field: _PLAIN_FIELDS[field]}) for field in departures)
    for field, value in departures.items():
        if field in _FRAMES and value.startswith(_FRAMES[field]):
            texts = simpler_texts(value.removeprefix(_FRAMES[field]))
            yield from (_framed(departures, field, text) for text in texts)
        elif field in _FRAMES:
            yield _framed(departures, field, value.lstrip("/"))
        elif field == "databases":
            lists = [[name] for name in (value if value[1:] else simpler_texts(value[0]))]
            lists += [["x", "y"]] if value[1:] else []
            yield from (_changed(departures, {field: names}) for names in lists)


def layout_features(departures: Departures) -> set[str]:
    features = {field.replace("_", "-") for field in _causes(departures)}
    for field, value in departures.items():
        if field in _FRAMES:
            features |= text_cause(value.removeprefix(_FRAMES[field])).features
        elif field == "databases" and len(value) == 1:
            features |= text_cause(value[0]).features
    return features


def layout_without(departures: Departures, smallest: Departures) -> Departures:
    blamed = _causes(smallest) & departures.keys()
    return _changed(departures, {field: _PLAIN_FIELDS[field] for field in blamed})


def _causes(smallest: Departures) -> set[str]:
    """That there is a bridge goes without saying, if one of its fields matters."""
    return set(smallest) - ({"bridge"} if smallest.keys() & _BRIDGE.keys() else set())
