"""The awkward features that each strategy promises, as conditions on one example."""

import re

from pytest_walshadow import guc
from pytest_walshadow import strategies as pg


def has(pattern):
    return lambda text: bool(re.search(pattern, text))


def whole(pattern):
    return lambda text: bool(re.fullmatch(pattern, text))


def in_some_file(pattern):
    return lambda tree: any(map(has(pattern), tree.values()))


def evaluate_tree(tree):
    return guc.evaluate(tree["postgresql.conf"], version=18, files=tree)


def repeats_a_setting(text):
    entries = guc.evaluate(text, version=18).entries
    return len({guc.canonical_name(entry.name, version=18) for entry in entries}) < len(entries)


def some_value(kind):
    return lambda table: any(type(value) is kind for value in table.values())


NAMES = {
    "known": lambda name: name in guc.catalog(18).settings,
    "custom": whole(r"\w+\.\w+"),
    "old": lambda name: name in ("sort_mem", "vacuum_mem", "ssl_ecdh_curve"),
    "owned": whole(r"(primary_|recovery_|walshadow\.|include|max_|port|fsync|hot_standby).*"),
    "mixed case": has("[A-Z]"),
    "non-ASCII": lambda name: not name.isascii(),
    "unknown": lambda name: name.isidentifier() and not guc.catalog(18).find(name),
    "malformed": lambda name: not guc.is_valid_name(name) and "include" not in name.lower(),
}
TEXTS = {
    "quote": has("'"),
    "backslash": has(r"\\"),
    "newline": has("\n"),
    "control character": has("[\x01-\x09\x0b-\x1f]"),
    "non-ASCII": lambda text: not text.isascii(),
    "leading blank": has(r"\A[ \t]"),
    "trailing blank": has(r"[ \t]\Z"),
    "empty": whole(""),
    "very long": lambda text: len(text) > 1000,
    "like a number": whole(r"[+-]?[0-9][0-9.]*"),
    "like a name": whole(r"[A-Za-z_]+\.[A-Za-z_0-9]+"),
    "like a quoted string": whole(r"(?s)'.*'"),
    "like another line": has(r"\n[a-z_.]+ = "),
}
NUMBERS = {
    "hexadecimal": has("0[xX][0-9a-fA-F]"),
    "octal": has(r"\A\s*0[0-7]"),
    "fraction": has(r"\.[0-9]"),
    "exponent": has("[0-9.][eE][+-]?[0-9]"),
    "sign": has(r"\A\s*[+-]"),
    "blank at an edge": lambda text: text != text.strip(),
    "near miss": lambda text: not guc.check_value("commit_delay", text, version=18).ok,
}
UNITS = {
    "memory": has(r"[0-9 ][kMGT]B\s*\Z"),
    "time": has(r"[0-9 ](ms|s|min|h)\s*\Z"),
    "fraction": has(r"\.[0-9]"),
    "gap": has(r"[0-9][ \t]+[A-Za-z]"),
    "wrong case": has(r"[0-9\s](mb|gb|KB|kb|Mb|Gb|tb|b|S|MS|Min|MIN|H|D|Us)\Z"),
    "two dots": has(r"\..*\."),
}
FILES = {
    "comment": has(r"(?m)^\s*#"),
    "duplicate": repeats_a_setting,
    "upper-case name": has(r"(?m)^\s*[A-Z]"),
    "old name": has("(?i)sort_mem|vacuum_mem"),
    "no equals sign": has(r"(?m)^\s*[\w.]+[ \t]+[\w']"),
    "bare value": has(r"= *\w"),
    "escape": has(r"\\"),
    "CRLF": has("\r\n"),
    "no final newline": has(r"[^\n]\Z"),
    "not UTF-8": has("[\udc80-\udcff]"),
    "flaw": lambda text: not guc.evaluate(text, version=18).ok,
}
TREES = {
    "include": in_some_file(r"(?i)include[ \t=]"),
    "include_if_exists": in_some_file("(?i)include_if_exists"),
    "include_dir": in_some_file("(?i)include_dir"),
    "nested": lambda tree: sum("include" in text.lower() for text in tree.values()) > 1,
    "as deep as allowed": lambda tree: "10.conf" in tree,
    "auto.conf": lambda tree: "postgresql.auto.conf" in tree,
    "flaw": lambda tree: not evaluate_tree(tree).ok,
}
TABLES = {
    "empty": lambda table: not table,
    "override": lambda table: bool(
        table.keys() & {"shared_buffers", "max_wal_size", "wal_recycle"}
    ),
    "Boolean": some_value(bool),
    "number": lambda table: some_value(int)(table) or some_value(float)(table),
    "sub-table": some_value(dict),
    "custom name": lambda table: any("." in name for name in table),
}
LAYOUTS = {
    "no walsender": lambda layout: layout.walsender is None,
    "walsender": lambda layout: layout.walsender is not None,
    "no bridge": lambda layout: layout.bridge is None,
    "bridge without a directory": lambda layout: layout.bridge and not layout.bridge.library_dir,
    "bridge with a directory": lambda layout: layout.bridge and layout.bridge.library_dir,
    "raised floor": lambda layout: layout.floor.max_connections > 100,
    **{f"{char!r} in a path": lambda it, char=char: char in it.segment_dir for char in " '\\%$,"},
}
CONNINFOS = {"URI": has("://"), "quote": has("'"), "backslash": has(r"\\")}

FEATURES = {
    "setting_names": (pg.setting_names(version=18), NAMES),
    "text_values": (pg.text_values(), TEXTS),
    "text_values with more": (
        pg.text_values(allow_nul=True, allow_non_utf8=True),
        {"NUL": has("\0"), "not UTF-8": has("[\udc80-\udcff]")},
    ),
    "number_spellings": (pg.number_spellings(), NUMBERS),
    "unit_spellings": (pg.unit_spellings(), UNITS),
    "conf_files": (pg.conf_files(version=18), FILES),
    "include_trees": (pg.include_trees(version=18), TREES),
    "shadow_tables": (pg.shadow_tables(version=18), TABLES),
    "layouts": (pg.layouts(), LAYOUTS),
    "conninfos": (pg.conninfos(), CONNINFOS),
}
