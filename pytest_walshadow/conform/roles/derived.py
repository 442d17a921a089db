"""The settings that a shadow's conf must hold, and what each must mean."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.conform import nested, spec
from pytest_walshadow.conform.roles import reading
from pytest_walshadow.conform.roles.base import Trial
from pytest_walshadow.oracle import Oracle, Reading
from pytest_walshadow.subjects.display import quoted
from pytest_walshadow.subjects.findings import Symptom

Layout = Mapping[str, Any]
"""As in the protocol's request."""

_BLOCKS_A_MB = 128
_ANY_DEFAULT_SIZE = "a whole number of MB from 256MB to 8GB"
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./]{1,64}")


class Nested(NamedTuple):
    """A value in another grammar. It is right if `decode` gives `meant`."""

    decode: Callable[[str], object]
    meant: object


Wanted = dict[str, str | Nested]


def defaults(oracle: Oracle) -> Wanted:
    """The subject's memory limit is not known, so any size that it could lead to will do."""
    buffers = Nested(functools.partial(_size_class, oracle), _ANY_DEFAULT_SIZE)
    return {"shared_buffers": buffers, **spec.DEFAULTS}


@functools.lru_cache(maxsize=8)
def _size_class(oracle: Oracle, text: str) -> str:
    name = "effective_cache_size"  # it has the same unit, and needs no memory
    blocks = oracle.evaluate(spec.conf([(name, text)])).setting(name)
    megabytes = int(blocks or 0) / _BLOCKS_A_MB
    return _ANY_DEFAULT_SIZE if megabytes.is_integer() and 256 <= megabytes <= 8192 else text


def given(table: spec.Table, catalog: guc.Catalog) -> Wanted:
    """Languages differ on the decimal text of a float: 1.0 may be written `1`."""
    return {
        catalog.key(name): Nested(_number, value) if type(value) is float else spec.as_text(value)
        for name, value in spec.leaves(table)
    }


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?", text) else None


def derived(layout: Layout) -> Wanted:
    """In the order of the conf."""
    floor, bridge = dict(layout["floor"]), layout["bridge"]
    if bridge:
        floor["max_worker_processes"] += bridge["workers"] * len(bridge["databases"])
    wanted: Wanted = {
        **spec.STANDBY,
        "unix_socket_directories": Nested(nested.folders, [nested.tidy(layout["socket_dir"])]),
        "port": str(layout["port"]),
        **{name: str(floor[name]) for name in spec.FLOOR},
        "restore_command": Nested(nested.restored_from, nested.tidy(layout["segment_dir"])),
        **spec.RECOVERY,
    }
    if layout["walsender"] is not None:
        wanted["primary_conninfo"] = Nested(_conninfo, _conninfo(layout["walsender"]))
    return wanted | _bridge(bridge) if bridge else wanted


def _conninfo(text: str) -> object:
    return nested.connection_options(text) or text


def _bridge(bridge: Mapping[str, Any]) -> Wanted:
    wanted: Wanted = {}
    if (folder := bridge["library_dir"]) is not None:
        folders = [nested.tidy(folder), "$libdir"]
        wanted["dynamic_library_path"] = Nested(nested.library_folders, folders)
    return wanted | {
        "shared_preload_libraries": Nested(nested.folders, ["walshadow"]),
        "walshadow.socket_path": Nested(nested.tidy, nested.tidy(bridge["socket_path"])),
        "walshadow.databases": Nested(nested.quoted_names, list(bridge["databases"])),
        "walshadow.io_timeout_ms": str(bridge["io_timeout_ms"]),
        "walshadow.lock_timeout_ms": str(bridge["lock_timeout_ms"]),
        "walshadow.bridge_workers": str(bridge["workers"]),
    }


def _paths(layout: Layout) -> Iterator[str]:
    yield from (layout["socket_dir"], layout["segment_dir"])
    if bridge := layout["bridge"]:
        yield from filter(None, (bridge["socket_path"], bridge["library_dir"]))


def has_awkward_path(layout: Layout) -> bool:
    """Such a path must work or be refused."""
    return not all(map(_PLAIN_PATH.fullmatch, _paths(layout)))


def differences(wanted: Wanted, found: Reading, trial: Trial) -> Iterator[tuple[Symptom, str, str]]:
    """Each way in which a conf is wrong: the symptom, the setting, and what the server reads."""
    values, key = found.values, guc.catalog(trial.major).key
    for name, count in Counter(key(entry.name) for entry in found.entries).items():
        if count > 1:
            yield Symptom.REPEATED, name, f"{count} lines for {name}"
    for name in {**wanted, **values}:
        meant = wanted.get(name)
        if meant is None:
            yield Symptom.ADDED, name, reading.assignment(name, values)
        elif name not in values:
            yield Symptom.DROPPED, name, reading.assignment(name, values)
        elif not _means(name, values[name], meant, trial):
            target = quoted(meant if isinstance(meant, str) else str(meant.meant))
            yield Symptom.CHANGED, name, f"{reading.assignment(name, values)}; meant was {target}"


def _means(name: str, text: str, meant: str | Nested, trial: Trial) -> bool:
    if isinstance(meant, Nested):
        return meant.decode(text) == meant.meant
    return reading.same_meaning(name, meant, text, trial)
