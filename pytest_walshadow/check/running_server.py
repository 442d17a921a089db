"""Compare a configuration with a running server, in one read-only transaction."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import class_row

from pytest_walshadow import guc
from pytest_walshadow.check.changes import Transition, ValueChange, compare
from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.values import evaluate, evaluate_entries
from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.guc.reader import AUTO_FILE
from pytest_walshadow.majors import Version, require_supported
from pytest_walshadow.masking import mask_value
from pytest_walshadow.output import shown

_TIMEOUT = 30
# reset_val, unlike setting, is untouched by SET and by show hooks such as tcp_keepalives_idle's.
_SETTINGS = """
    select name, coalesce(reset_val, '') as value, pg_catalog.current_setting(name) as shown,
           source, sourcefile, context
    from pg_catalog.pg_settings where context <> 'internal'
"""
# A custom setting that no library defines is not in pg_settings.
_PLACEHOLDERS = """
    select name, value, value as shown, 'default' as source, null as sourcefile, 'user' as context
    from pg_catalog.unnest(%s::text[]) as name, pg_catalog.current_setting(name, true) as value
    where value is not null
"""
_IS_PRIVILEGED = "select pg_catalog.pg_has_role('pg_read_all_settings', 'usage')"
_SESSION_SOURCES = ("global", "database", "user", "database user", "client")


class _Row(NamedTuple):
    name: str
    value: str
    shown: str
    source: str
    sourcefile: str | None
    context: str

    @property
    def pinned_by(self) -> str | None:
        """What gives the value, if that takes precedence over postgresql.conf."""
        if self.source == "command line":
            return "the server's command line"
        return "ALTER SYSTEM" if (self.sourcefile or "").endswith(f"/{AUTO_FILE}") else None


def compare_with_server(configuration: Configuration, dsn: str) -> Transition:
    """What the server would do if `configuration` took the place of its postgresql.conf."""
    try:
        with _connect(dsn) as connection:
            version = Version(*divmod(connection.info.server_version, 10_000))
            require_supported(version.major)
            wanted = evaluate(configuration, version)
            connection.read_only = True
            is_privileged = connection.execute(_IS_PRIVILEGED).fetchone() == (True,)
            rows = _read_settings(connection, wanted, is_privileged)
    except psycopg.Error as error:
        raise ServerError(f"cannot read the server's settings: {shown(str(error))}") from None
    if not wanted.ok:
        return compare(evaluate_entries([], version), wanted, version)._replace(changes=())
    transition = _compare(rows, wanted, version, is_whole=configuration.kind == "conf")
    if not is_privileged:
        note = "without pg_read_all_settings, some settings and all of ALTER SYSTEM are hidden"
        transition = transition._replace(notes=[*transition.notes, note])
    return transition


def _connect(dsn: str) -> psycopg.Connection[tuple[object, ...]]:
    try:
        parameters = conninfo_to_dict(dsn)
    except psycopg.ProgrammingError:  # its message quotes a piece of the DSN
        parameters = {"host": "?@"}
    if "@" in str(parameters.get("host"))[1:]:  # the rest of a password that has an @
        raise SetupError(
            "--server is not a connection string; write it like 'host=db user=me' or "
            "postgresql://me@db/postgres, with special characters percent-encoded"
        )
    # A statement_timeout would hide the server's own value of it, so TCP gets the limit instead.
    limits = {"connect_timeout": _TIMEOUT, "tcp_user_timeout": _TIMEOUT * 1000}
    return psycopg.connect(make_conninfo("", **(limits | parameters)))


def _read_settings(
    connection: psycopg.Connection[tuple[object, ...]], wanted: guc.Result, is_privileged: bool
) -> dict[str, _Row]:
    known = wanted.catalog
    cursor = connection.cursor(row_factory=class_row(_Row))
    rows = {known.key(_text(row.name)): row for row in cursor.execute(_SETTINGS)}
    names = {known.key(entry.name) for entry in wanted.entries} - rows.keys()
    # For other roles, current_setting raises an error at a setting that is hidden from them.
    readable = [name for name in names if is_privileged or not known.with_extensions().find(name)]
    rows |= {_text(row.name): row for row in cursor.execute(_PLACEHOLDERS, [readable])}
    return {key: _Row._make(cell and _text(cell) for cell in row) for key, row in rows.items()}


def _text(cell: str | bytes) -> str:
    """psycopg gives bytes from a database whose encoding is SQL_ASCII."""
    return cell if isinstance(cell, str) else cell.decode(errors="surrogateescape")


def _compare(
    rows: Mapping[str, _Row], wanted: guc.Result, version: Version, *, is_whole: bool
) -> Transition:
    """Without `is_whole`, a tool adds settings of its own, so those that are missing stay."""
    known = wanted.catalog
    keys = {known.key(entry.name) for entry in wanted.entries}
    in_auto_file = {known.key(entry.name) for entry in wanted.config.auto_entries}
    can_replace = in_auto_file | {known.key(entry.name) for entry in wanted.config.arguments}
    can_replace |= {known.key(e.name) for e in wanted.config.alterations if isinstance(e, tuple)}
    hidden = {key for key, row in rows.items() if row.source in _SESSION_SOURCES}
    running, kept = [], []
    for key, row in rows.items():
        is_set = row.source == "configuration file" or row.pinned_by
        if key in hidden or not (is_set or key in keys) or not (known.find(key) or "." in key):
            continue
        running.append(guc.Entry(row.name, row.value))
        if (row.pinned_by and key not in can_replace) or not (is_whole or key in keys):
            kept.append(running[-1])
    hidden |= {key for key in keys - rows.keys() if known.with_extensions().find(key)}
    entries = [entry for entry in wanted.entries if known.key(entry.name) not in hidden]
    new = evaluate_entries([*entries, *kept], version)
    transition = compare(evaluate_entries(running, version), new, version)
    changes = [
        *_with_the_servers_facts(transition, rows, wanted),
        *_overridden(kept, rows, wanted, new),
        *_hidden(hidden & keys, rows, wanted),
    ]
    return transition._replace(changes=sorted(changes, key=lambda change: change.name.lower()))


def _with_the_servers_facts(
    transition: Transition, rows: Mapping[str, _Row], wanted: guc.Result
) -> Iterator[ValueChange]:
    """Of an extension that has no catalog, only the server knows the units and the context."""
    known = wanted.catalog
    for change in transition.changes:
        row, entry = rows.get(known.key(change.name)), wanted.entry(change.name)
        if row and entry and entry.value in (row.value, row.shown) and not row.pinned_by:
            continue
        if row and row.context == "postmaster" and change.effect == "reload":
            change = change._replace(effect="restart")
        yield change


def _overridden(
    kept: list[guc.Entry], rows: Mapping[str, _Row], wanted: guc.Result, new: guc.Result
) -> Iterator[ValueChange]:
    for name, value, *_ in kept:
        entry, row = wanted.entry(name), rows[wanted.catalog.key(name)]
        if entry and (wanted.show(name) or entry.value) != (new.show(name) or value):
            old, note = mask_value(name, row.shown), f"{row.pinned_by} sets it"
            value = mask_value(name, wanted.show(name) or entry.value)
            yield ValueChange(name, "overridden", old, value, entry.file, entry.line, note)


def _hidden(keys: set[str], rows: Mapping[str, _Row], wanted: guc.Result) -> Iterator[ValueChange]:
    for key in keys:
        entry, setting = wanted.entry(key), wanted.catalog.with_extensions().find(key)
        assert entry
        if key in rows:
            note = f"this session has its value from the {rows[key].source}"
        else:
            note = "the server does not show it: it is for superusers, or its library is not loaded"
        effect = "unknown" if setting and setting.context == "postmaster" else "reload"
        new = mask_value(key, wanted.show(key) or entry.value)
        yield ValueChange(entry.name, effect, "?", new, entry.file, entry.line, note)
