"""A materializer as a daemon might write one: right, until it is given mistakes."""

import re
import shlex

from pytest_walshadow.conform import spec
from pytest_walshadow.subjects import Refused
from pytest_walshadow.subjects.builtin import Builtin
from tests.conform.file_tools import key
from tests.conform.writers import carried, quote

DEFAULTS = {"shared_buffers": "256MB", **spec.DEFAULTS}
# Each with a piece of the id that it must get.
MISTAKES = {
    "ignores-port": "setting-port",
    "port-wraps": "setting-port",
    "no-unit-check": "accepted/name-shared_buffers",
    "sorts-databases": "setting-walshadow.databases",
    "workers-not-times-databases": "setting-max_worker_processes",
    "swaps-timeouts": "_timeout_ms",
    "zero-timeout-is-default": "io-timeout-ms",
    "percent-not-doubled": "segment-dir.percent",
    "no-shell-quoting": "setting-restore_command",
    "repeats-defaults": "repeated/",
    "backslash-raw": "changed/backslash",
    "three-part-names": "accepted/name-dots",
    "owned-in-lower-case-only": "accepted/name-",
    "no-fsync": "dropped/setting-fsync",
    "legacy-defaults": "setting-max_wal_size",
    "redacts-password": "setting-primary_conninfo",
    "owned-as-plain-keys-only": "sub-table",
}


class Daemon:
    def __init__(self, *mistakes, **rules):
        self.mistakes = set(mistakes)
        self.rules = {"validates": ["shared_buffers"], **rules}

    def __add__(self, other):
        return Daemon(*self.mistakes, *other.mistakes)

    def materialize(self, shadow, layout, *, version):
        has = self.mistakes.__contains__
        tuned = dict(self.rules.get("defaults", DEFAULTS))
        if has("legacy-defaults"):
            tuned |= {"max_wal_size": "512MB", "wal_init_zero": "on"}
        lines = list(tuned.items()) if has("repeats-defaults") else []
        given = self.checked(shadow, version)
        derived = self.derived(layout)
        if not derived.keys().isdisjoint(given):
            raise Refused("that follows from the layout")
        lines += [*(given if lines else tuned | given).items(), *derived.items()]
        conf = "".join(f"{name} = {quote(str(value))}\n" for name, value in lines)
        return conf.replace("\\\\", "\\") if has("backslash-raw") else conf

    def checked(self, shadow, version):
        has, given = self.mistakes.__contains__, {}
        owned = self.rules.get("owned") or (*spec.OWNED, *(f"{p}*" for p in spec.OWNED_PREFIXES))
        for name, value in spec.leaves(shadow):
            if isinstance(value, list) or key(name) in given or key(name) in spec.OWNED[-3:]:
                raise Refused("an array, a second key or a directive")
            parts = name.split(".") if has("three-part-names") else [name]
            text, known = (
                spec.as_text(value),
                name if has("owned-in-lower-case-only") else key(name),
            )
            if not all(carried(part, text) for part in parts):
                raise Refused("no file can carry it")
            if has("owned-as-plain-keys-only") and name not in shadow:
                known = ""
            if any(re.fullmatch(re.escape(each).replace("\\*", ".*"), known) for each in owned):
                raise Refused("owned")
            if key(name) in self.rules["validates"] and not has("no-unit-check"):
                Builtin().check(name, text, version=version)
            given[key(name)] = text
        return given

    def derived(self, layout):
        has, port, segments = self.mistakes.__contains__, layout["port"], layout["segment_dir"]
        bridge = layout["bridge"] or {}
        texts = (
            layout["socket_dir"],
            segments,
            bridge.get("socket_path"),
            bridge.get("library_dir"),
        )
        if "\0" in "".join(filter(None, texts)) or ":" in (texts[-1] or "") or segments[0] == "-":
            raise Refused("a path cannot be written")
        segments = segments if has("percent-not-doubled") else segments.replace("%", "%%")
        segments = segments if has("no-shell-quoting") else shlex.quote(segments)
        port = (port + 2**15) % 2**16 - 2**15 if has("port-wraps") else port
        derived = {
            **spec.STANDBY,
            "unix_socket_directories": double_quoted(layout["socket_dir"]),
            "port": 5432 if has("ignores-port") else port,
            **layout["floor"],
            "restore_command": f"cp {segments}/%f %p",
            **spec.RECOVERY,
        }
        if has("no-fsync"):
            del derived["fsync"]
        if layout["walsender"]:
            derived["primary_conninfo"] = layout["walsender"]
            if has("redacts-password"):
                derived["primary_conninfo"] = layout["walsender"].replace(
                    "password=x", "password=*"
                )
        if bridge:
            names = sorted(bridge["databases"]) if has("sorts-databases") else bridge["databases"]
            count = 1 if has("workers-not-times-databases") else len(names)
            derived["max_worker_processes"] += bridge["workers"] * count
            io, lock = bridge["io_timeout_ms"], bridge["lock_timeout_ms"]
            io, lock = (lock, io) if has("swaps-timeouts") else (io, lock)
            derived |= {
                "shared_preload_libraries": "walshadow",
                "walshadow.socket_path": bridge["socket_path"],
                "walshadow.databases": ",".join(map(double_quoted, names)),
                "walshadow.io_timeout_ms": io or 30000 * has("zero-timeout-is-default"),
                "walshadow.lock_timeout_ms": lock,
                "walshadow.bridge_workers": bridge["workers"],
            }
            if bridge["library_dir"]:
                derived["dynamic_library_path"] = bridge["library_dir"] + ":$libdir"
        return derived


def double_quoted(text):
    return '"' + text.replace('"', '""') + '"'
