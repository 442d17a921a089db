"""A shadow's layout: its classes, how it is reduced, and the settings that follow from it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_walshadow.conform import nested, spec
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.reduction import simpler_texts
from pytest_walshadow.strategies import classes, vocabulary
from pytest_walshadow.strategies.classes import InputClass

LayoutJson = Mapping[str, Any]
"""As in the protocol's request."""
Overrides = Mapping[str, Any]
"""The fields that differ from the plain layout's, those of its floor and bridge among them.

`bridge` says that there is one.
"""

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
_PLAIN_FIELDS: Overrides = {**_TOP, **_FLOOR, **_BRIDGE, "bridge": False}

# Each field that holds text, and what stands before the part that varies.
_FRAMES = {
    "socket_dir": "/socket/",
    "segment_dir": "/segments/",
    "walsender": "host=a.invalid user=",
    "socket_path": "/bridge/",
    "library_dir": "/library/",
}
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./]{1,64}")

FIELDS = {
    field: InputClass(field.replace("_", "-"), pattern=".", is_broad=field == "bridge")
    for field in _PLAIN_FIELDS
}
_CHOICES: Mapping[str, Sequence[Any]] = {
    "databases": [list(names) for names in vocabulary.DATABASE_LISTS],
    **vocabulary.LAYOUT_NUMBERS,
    "walsender": vocabulary.CONNINFOS,
    "library_dir": [_FRAMES["library_dir"] + "x"],
}
DIMENSIONS = {
    field: [(None, _PLAIN_FIELDS[field]), *((FIELDS[field], each) for each in choices)]
    for field, choices in _CHOICES.items()
}
"""The values of each field that no materializer may refuse."""

_PERCENT = InputClass(
    "percent", "In restore_command the server expands %f, %p and %r, so a path's % must be %%."
)
_DASH = InputClass("dash-first", "A path that starts with - is an option to cp: write cp -- first.")
_RULES = {
    "restore_command": "restore_command's directory must survive the conf's escapes and a shell.",
    "unix_socket_directories": "The socket directory stands in a list, where a comma, a blank "
    'and " are special, and that list between quotes.',
    "dynamic_library_path": "dynamic_library_path is the library directory, a colon and $libdir.",
    "walshadow.databases": 'The databases stand in order, each in double quotes, with " doubled.',
    "port": "The port is the layout's, from 1 to 65535.",
    "primary_conninfo": "primary_conninfo is the layout's walsender, if it has one.",
    **dict.fromkeys(
        spec.FLOOR,
        "A standby needs the floor's values, and one more worker for each database and worker.",
    ),
    **dict.fromkeys((*spec.STANDBY, *spec.RECOVERY), "Every shadow has this setting and value."),
}


def rule_of(name: str) -> str:
    """For a setting that follows from the layout."""
    return _RULES.get(name, "The bridge's settings follow from the layout's bridge.")


def expanded(overrides: Overrides) -> LayoutJson:
    def filled(plain: Mapping[str, object]) -> dict[str, object]:
        return {field: overrides.get(field, value) for field, value in plain.items()}

    bridge = filled(_BRIDGE) if overrides.get("bridge") else None
    return {**filled(_TOP), "floor": filled(_FLOOR), "bridge": bridge}


def overrides_of(layout: LayoutJson) -> Overrides:
    fields = {**layout, **layout["floor"], **(layout["bridge"] or {})}
    return changed({}, {**fields, "bridge": bool(layout["bridge"])})


def changed(overrides: Overrides, changes: Overrides) -> Overrides:
    fields = {**overrides, **changes}
    if changes.get("bridge") is False:
        fields = {field: value for field, value in fields.items() if field not in _BRIDGE}
    elif any(fields.get(field, plain) != plain for field, plain in _BRIDGE.items()):
        fields["bridge"] = True
    return {f: fields[f] for f, plain in _PLAIN_FIELDS.items() if fields.get(f, plain) != plain}


def _framed(overrides: Overrides, field: str, text: str = "x") -> Overrides:
    return changed(overrides, {field: _FRAMES[field] + text})


def shapes() -> Iterator[Overrides]:
    """No bridge, a bridge, and one with a library directory; each with a walsender too."""
    for overrides in ({}, {"bridge": True}, _framed({}, "library_dir")):
        yield from (overrides, _framed(overrides, "walsender"))


def awkward_texts() -> Iterator[tuple[tuple[InputClass, ...], Overrides]]:
    """Each piece that another grammar or a habit gives a meaning, in each field that holds text."""
    habits = ["$HOME", "${PATH}", "~", "{port}", "{{x}}", "".join(classes.UNICODE_FORM.members[:4])]
    paths = [f"x{piece}x" for piece in (*vocabulary.PATH_PIECES, "\0")]
    paths += ["x ", "x\\", "$libdir", "x/", *habits, *("x" * size for size in (50, 300, 1100))]
    values = [*vocabulary.CONNINFO_VALUES, "%x", *habits, "x" * 900]
    for field in _FRAMES:
        for text in values if field == "walsender" else paths:
            own = [_PERCENT] * (field == "segment_dir" and "%" in text)
            yield (FIELDS[field], *own), _framed({}, field, text)
    for name in (*(f"x{char}x" for char in " '\\\",é%"), *habits):
        yield (FIELDS["databases"],), changed({}, {"databases": [name]})
    yield from (((FIELDS["segment_dir"],), {"segment_dir": path}) for path in ("x", "~/x"))
    yield (FIELDS["segment_dir"], _DASH), {"segment_dir": "-x"}


def simpler_layouts(overrides: Overrides) -> Iterator[Overrides]:
    yield {}
    yield from (changed(overrides, {field: _PLAIN_FIELDS[field]}) for field in overrides)
    for field, value in overrides.items():
        if field in _FRAMES and value.startswith(_FRAMES[field]):
            texts = simpler_texts(value.removeprefix(_FRAMES[field]))
            yield from (_framed(overrides, field, text) for text in texts)
        elif field in _FRAMES:
            yield _framed(overrides, field, value.lstrip("/"))
        elif field == "databases":
            lists = [[name] for name in (value if value[1:] else simpler_texts(value[0]))]
            lists += [["x", "y"]] if value[1:] else []
            yield from (changed(overrides, {field: names}) for names in lists)


def classes_in(overrides: Overrides) -> set[InputClass]:
    found = {FIELDS[field] for field in overrides}
    for field, value in overrides.items():
        texts = [value.removeprefix(_FRAMES[field])] if field in _FRAMES else []
        found = found.union(*map(classes.in_text, value if field == "databases" else texts))
    return found


class Nested(NamedTuple):
    """A value in another grammar. It is right if `decode` gives `meant`."""

    decode: Callable[[str], object]
    meant: object
    shown: str
    """What was meant, for a report."""


Wanted = dict[str, str | Nested]


def derived(layout: LayoutJson) -> Wanted:
    """In the order of the conf."""
    floor, bridge = dict(layout["floor"]), layout["bridge"]
    if bridge:
        floor["max_worker_processes"] += bridge["workers"] * len(bridge["databases"])
    sockets, segments = nested.tidy(layout["socket_dir"]), nested.tidy(layout["segment_dir"])
    wanted: Wanted = {
        **spec.STANDBY,
        "unix_socket_directories": Nested(
            nested.directories, [sockets], f"a list of the one directory {quoted(sockets)}"
        ),
        "port": str(layout["port"]),
        **{name: str(floor[name]) for name in spec.FLOOR},
        "restore_command": Nested(
            nested.restored_from,
            segments,
            f"a command that copies %f from {quoted(segments)} to %p",
        ),
        **spec.RECOVERY,
    }
    if (conninfo := layout["walsender"]) is not None:
        wanted["primary_conninfo"] = Nested(_conninfo, _conninfo(conninfo), quoted(conninfo))
    return wanted | _bridge(bridge) if bridge else wanted


def _conninfo(text: str) -> object:
    return nested.connection_options(text) or text


def _bridge(bridge: Mapping[str, Any]) -> Wanted:
    wanted: Wanted = {}
    if (directory := bridge["library_dir"]) is not None:
        wanted["dynamic_library_path"] = Nested(
            nested.library_directories,
            [nested.tidy(directory), "$libdir"],
            f"the directory {quoted(directory)}, then $libdir",
        )
    socket, names = nested.tidy(bridge["socket_path"]), list(bridge["databases"])
    listed = f"a list of {', '.join(map(quoted, names))}, each in double quotes"
    return wanted | {
        "shared_preload_libraries": Nested(nested.directories, ["walshadow"], quoted("walshadow")),
        "walshadow.socket_path": Nested(nested.tidy, socket, quoted(socket)),
        "walshadow.databases": Nested(nested.quoted_names, names, listed),
        "walshadow.io_timeout_ms": str(bridge["io_timeout_ms"]),
        "walshadow.lock_timeout_ms": str(bridge["lock_timeout_ms"]),
        "walshadow.bridge_workers": str(bridge["workers"]),
    }


def _paths(layout: LayoutJson) -> Iterator[str]:
    yield from (layout["socket_dir"], layout["segment_dir"])
    if bridge := layout["bridge"]:
        yield from filter(None, (bridge["socket_path"], bridge["library_dir"]))


def has_awkward_path(layout: LayoutJson) -> bool:
    """Such a path must work or be refused."""
    return not all(map(_PLAIN_PATH.fullmatch, _paths(layout)))
