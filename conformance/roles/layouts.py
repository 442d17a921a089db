"""Systematic layouts, and how to reduce one to the form that stands for its cause."""

from collections.abc import Iterator
from typing import Any

from .derived import Layout
from .texts import PLAIN, simpler_texts, text_cause

PLAIN_LAYOUT: Layout = {
    "socket_dir": "/socket/x",
    "port": 5432,
    "segment_dir": "/segments/x",
    "floor": {
        "max_connections": 100,
        "max_worker_processes": 8,
        "max_wal_senders": 10,
        "max_prepared_transactions": 0,
        "max_locks_per_transaction": 128,
    },
    "walsender": None,
    "bridge": None,
}
_PLAIN_BRIDGE: Layout = {
    "socket_path": "/bridge/x",
    "databases": ["x"],
    "library_dir": None,
    "io_timeout_ms": 30000,
    "lock_timeout_ms": 1000,
    "workers": 1,
}
# Each field that holds text, and the frame around the part that varies.
_FRAMES = {
    "socket_dir": "/socket/",
    "segment_dir": "/segments/",
    "walsender": "host=a.invalid user=",
    "socket_path": "/bridge/",
    "library_dir": "/library/",
}
_AWKWARD = (
    *(f"x{char}x" for char in " '\\\",%$:#;*`é\n\0"),
    *("x ", "x\\", "x\\nx", "x''x", "x%fx", "x%%x", "$libdir", "x\\'x"),
)
_CONNINFO_VALUES = ("'x x'", "'x\\'x'", "x\\\\x", "x\\ x", "''", "'x#x'", "é", "'x\nx'")
_OTHER_FIELDS: dict[str, list[Any]] = {
    "port": [5433],
    "segment_dir": ["x", "-x"],
    "walsender": ["postgresql://x:x%27x@a.invalid:5433/x"],
    "databases": [["x", "y"], ["X"], *([f"x{char}x"] for char in " '\\\",é")],
    "io_timeout_ms": [7],
    "lock_timeout_ms": [7],
    "workers": [3],
}


def changed(layout: Layout, field: str, value: object) -> Layout:
    """A copy with one field set, whether it is the layout's, its floor's or its bridge's."""
    if field in _PLAIN_BRIDGE:
        return {**layout, "bridge": {**(layout["bridge"] or _PLAIN_BRIDGE), field: value}}
    if field in PLAIN_LAYOUT["floor"]:
        return {**layout, "floor": {**layout["floor"], field: value}}
    return {**layout, field: value}


def _framed(layout: Layout, field: str, text: str = PLAIN) -> Layout:
    return changed(layout, field, _FRAMES[field] + text)


def shapes() -> Iterator[Layout]:
    """No bridge, a bridge, and a bridge with a library folder; without a walsender and with one."""
    bridged = changed(PLAIN_LAYOUT, "bridge", _PLAIN_BRIDGE)
    for layout in (PLAIN_LAYOUT, bridged, _framed(bridged, "library_dir")):
        yield from (layout, _framed(layout, "walsender"))


def variations() -> Iterator[Layout]:
    """Layouts in which one thing is out of the ordinary."""
    for field in _FRAMES:
        texts = _CONNINFO_VALUES if field == "walsender" else _AWKWARD
        yield from (_framed(PLAIN_LAYOUT, field, text) for text in texts)
    for field, values in _OTHER_FIELDS.items():
        yield from (changed(PLAIN_LAYOUT, field, value) for value in values)
    for field, value in PLAIN_LAYOUT["floor"].items():
        yield from (changed(PLAIN_LAYOUT, field, other) for other in (value + 21, value // 2))
    yield changed(changed(PLAIN_LAYOUT, "workers", 3), "databases", ["x", "y"])


def departures(layout: Layout) -> dict[str, Any]:
    """The fields in which it is not plain, each with its value."""
    plain = _PLAIN_FIELDS
    fields = {**layout, **layout["floor"], **(layout["bridge"] or {})}
    return {
        field: fields[field] for field in plain if fields.get(field, plain[field]) != plain[field]
    }


_PLAIN_FIELDS = {
    field: value
    for field, value in {**PLAIN_LAYOUT, **PLAIN_LAYOUT["floor"], **_PLAIN_BRIDGE}.items()
    if field not in ("floor", "bridge")
}


def simpler_layouts(layout: Layout) -> Iterator[Layout]:
    yield PLAIN_LAYOUT
    if layout["bridge"]:
        yield changed(layout, "bridge", None)
    for field, value in departures(layout).items():
        yield changed(layout, field, _PLAIN_FIELDS[field])
        if field in _FRAMES:
            text = value.removeprefix(_FRAMES[field])
            if text == value:
                yield _framed(layout, field, text.lstrip("/"))
            yield _framed(layout, field)
            if text != value:
                yield from (_framed(layout, field, other) for other in simpler_texts(text))
        elif field == "databases":
            names = value if len(value) > 1 else simpler_texts(value[0])
            yield from (changed(layout, field, [name]) for name in names)
            if len(value) > 1:
                yield changed(layout, field, ["x", "y"])


def layout_features(layout: Layout) -> set[str]:
    features = {"bridge"} if layout["bridge"] else set()
    for field, value in departures(layout).items():
        features.add(field.replace("_", "-"))
        if field in _FRAMES:
            features |= text_cause(value.removeprefix(_FRAMES[field])).features
        elif field == "databases" and len(value) == 1:
            features |= text_cause(value[0]).features
    return features


def layout_without(layout: Layout, smallest: Layout) -> Layout:
    blamed = departures(smallest).keys()
    if smallest["bridge"] and not blamed:
        return changed(layout, "bridge", None)
    for field in blamed & departures(layout).keys():
        layout = changed(layout, field, _PLAIN_FIELDS[field])
    return layout
