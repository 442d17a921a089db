"""A running server that reads configurations. Its postmaster is never told to reload one."""

import contextlib
import json
import signal
import string
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

from pytest_walshadow.errors import ServerError
from pytest_walshadow.guc.problems import Entry, Problem
from pytest_walshadow.guc.text import encode, fold
from pytest_walshadow.runtime.base import Process
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.servers.oracle.answers import ServerCatalog, ServerSetting, Shown, as_problem
from pytest_walshadow.servers.oracle.routes import (
    FALSE_ALARM,
    RUNNING_OPTIONS,
    UNKNOWN_NAME,
    Routes,
)
from pytest_walshadow.servers.oracle.tree import MAIN, ConfTree, ScratchCluster, conf_text
from pytest_walshadow.servers.oracle.wire import (
    QueryFailed,
    QueryReply,
    ServerMessage,
    SessionLost,
    Wire,
)

_T = TypeVar("_T")

# In SQL_ASCII a session takes any bytes, and cuts names where a postmaster does. The main file
# may travel with the query, as a large object, which spares a container a round trip.
_SET_UP = b"""
    update pg_database set encoding = pg_char_to_encoding('SQL_ASCII') where datname = 'postgres';
    select lo_create(1);
    create function put(content bytea) returns bool language plpgsql as $$ begin
        perform lo_put(1, 0, content);
        perform lo_truncate(lo_open(1, 131072), length(content));
        return lo_export(1, current_setting('config_file')) = 1;
    end $$;
    create function read(content bytea) returns setof pg_file_settings language plpgsql as $$ begin
        if content is not null then perform public.put(content); end if;
        perform set_config('client_min_messages', 'debug3', true);
        return query select * from pg_file_settings;
    end $$
"""
_READ = b"select sourcefile, sourceline, name, setting, error from public.read($1)"
_CATALOG = b"""
    select json_build_array(name, vartype, context, unit, boot_val, min_val, max_val,
                            coalesce(enumvals, '{}'))
    from pg_settings where name not like '%.%'
"""
_HAS_FILE = b"""
    select not (pg_stat_file(case when $1 ~ '^[$]libdir(/|$)' then setting || substr($1, 8)
                             else $1 end, true)).isdir
    from pg_config where name = 'PKGLIBDIR'
"""
_SHOW = b"select pg_catalog.current_setting($1, true)"
_SETTING = b", (select setting from pg_catalog.pg_settings where name = $1)"
_SET = b" where (select pg_catalog.set_config($1, $2, true)) is not null"
_MAX_CACHED_REPLIES = 8192
_MAX_CACHED_BYTES = 2048
_GIVING_UP = "too many syntax errors"  # in a session, one is too many

_MEMORY = {"TB": 2**40, "GB": 2**30, "MB": 2**20, "kB": 2**10, "B": 1}
_TIME = {"d": 86_400_000, "h": 3_600_000, "min": 60_000, "s": 1000, "ms": 1}


class FileSettings(NamedTuple):
    """What pg_file_settings says, less the complaints that a start would not make."""

    entries: Sequence[Entry]
    unreadable: Sequence[Problem]
    """Syntax and include errors."""
    refused: Sequence[Problem]
    is_complete: bool
    """Whether it judged every line as a server without libraries would."""


class RunningProbe:
    def __init__(self, factory: ClusterFactory) -> None:
        self._scratch = ScratchCluster(factory, "oracle")
        self._wire: Wire | None = None
        self._session: Process | None = None
        self._cached_reply = lru_cache(_MAX_CACHED_REPLIES)(self._reply)

    @cached_property
    def catalog(self) -> ServerCatalog:
        listed = (ServerSetting(*json.loads(row)) for row in self._column(_CATALOG))
        return ServerCatalog(listed, self._current_name)

    @cached_property
    def routes(self) -> Routes:
        return Routes(self.catalog, self.accepts)

    def close(self) -> None:
        self._discard()
        self._scratch.close()

    def read(self, tree: ConfTree) -> FileSettings:
        try:
            return self._retrying(lambda: self._read(tree))
        except SessionLost:
            crash = ServerMessage("reading this configuration crashes the server")
            problem = as_problem(crash, Entry("", "", tree.names[MAIN]), tree, "crash")
            return FileSettings((), [problem], (), is_complete=True)

    def lex(self, text: bytes) -> Sequence[Entry]:
        return self.read(ConfTree(text)).entries

    def accepts(self, text: str) -> bool:
        return not self.read(ConfTree(encode(text))).refused

    def time_zones(self) -> list[str] | None:
        """None if the server cannot list them, as when a link among them leads nowhere."""
        with contextlib.suppress(QueryFailed):
            return self._column(b"select name from pg_timezone_names")
        return None

    def has_file(self, path: str) -> bool:
        with contextlib.suppress(QueryFailed):  # the server may not look there, or it is no path
            return self._column(_HAS_FILE, encode(path)) == ["t"]
        return False

    def after_set(self, key: str, text: str | None) -> Shown | None:
        """A setting's value after SET LOCAL, if there is a text; None if SET refuses that."""
        with contextlib.suppress(QueryFailed):
            return self._retrying(lambda: self._value(key, text))
        return None

    def after_reload(self, key: str, text: str) -> Shown | None:
        """A setting's value after this probe's session, and no other process, has reloaded it."""

        def reload() -> Shown | None:
            wire, scratch = self._connected(), self._scratch
            self._remove_includes()
            wire.ask(b"select public.put($1)", conf_text([Entry(key, text)]))
            self._session = self._session or scratch.runtime.find_process(
                wire.pid, scratch.cluster.data_dir
            )
            if self._session is None:
                return None
            self._session.signal(signal.SIGHUP)
            return self._value(key, None)

        return self._retrying(reload)

    def _column(self, query: bytes, *params: bytes) -> list[str]:
        rows = self._retrying(lambda: self._connected().rows(query, *params))
        return [cell or "" for (cell,) in rows]

    def _value(self, key: str, text: str | None) -> Shown | None:
        """pg_settings is slow, and only a real with a unit has digits there that SHOW lacks."""
        listed = self.catalog.listed.get(key)
        unit = listed and listed.unit
        query = _SHOW + (_SETTING if listed and unit and listed.type == "real" else b", null")
        params = [encode(key)] if text is None else [encode(key), encode(text)]
        query += b"" if text is None else _SET
        ((show, setting),) = self._connected().rows(query, *params)
        if show is None:
            return None
        return Shown(setting or (_without_unit(show, unit) if unit else show), show)

    def _read(self, tree: ConfTree) -> FileSettings:
        files = tuple(tree.files.items())
        is_small = sum(len(content) for _, content in files) <= _MAX_CACHED_BYTES
        reply, is_checked = (self._cached_reply if is_small else self._reply)(files)
        found = _file_settings(reply, tree, str(self._scratch.cluster.directory))
        if is_checked:
            return found
        entries = [entry for entry in found.entries if entry.name != UNKNOWN_NAME]
        return FileSettings(entries, (), (), is_complete=False)

    def _reply(self, placed: tuple[tuple[str, bytes], ...]) -> tuple[QueryReply, bool]:
        """The rows of pg_file_settings, and whether it checked the values."""
        wire, scratch, files = self._connected(), self._scratch, dict(placed)
        if len(files) > 1:
            scratch.put(files)
        else:
            self._remove_includes()
        try:
            is_written = scratch.runtime.try_overwrite(scratch.main_file, files[MAIN])
            return wire.ask(_READ, None if is_written else files[MAIN]), True
        except QueryFailed:  # a check hook raised an error, so list the lines without checking any
            return wire.ask(_READ, files[MAIN] + f"\n{UNKNOWN_NAME} = 1".encode()), False
        finally:
            if any(b"'\0" in content for content in files.values()):
                self._disconnect()  # DeescapeQuotedString has written out of bounds

    def _remove_includes(self) -> None:
        if len(self._scratch.files) > 1:
            self._scratch.put({MAIN: b""})

    def _current_name(self, name: str) -> str | None:
        with contextlib.suppress(QueryFailed):
            query = f'show "{name}"'.encode()
            return fold(self._retrying(lambda: self._connected().heading(query)))
        return None

    def _retrying(self, action: Callable[[], _T]) -> _T:
        """Try again on a new server if this one has died, but not after a timeout or Ctrl-C."""
        for is_last_try in (False, True):
            try:
                return action()
            except QueryFailed:
                raise
            except BaseException as error:
                self._discard()
                is_lost = isinstance(error, ServerError) and not isinstance(error, TimeoutError)
                if is_last_try or not is_lost:
                    raise
        raise AssertionError("unreachable")

    def _connected(self) -> Wire:
        scratch = self._scratch
        if not scratch.files:  # a new cluster
            scratch.put({MAIN: b""})
            scratch.cluster.start(RUNNING_OPTIONS | scratch.own_options)
            with contextlib.closing(Wire(scratch.cluster, "UTF8")) as wire:
                wire.ask(_SET_UP)
        if self._wire is None:
            self._wire = Wire(scratch.cluster, "SQL_ASCII")
            self._wire.ask(b"set synchronous_commit = off; set jit = off; do $$ begin end $$")
        return self._wire

    def _discard(self) -> None:
        self._cached_reply.cache_clear()  # replies hold paths in this server's directory
        self._disconnect()
        self._scratch.discard()

    def _disconnect(self) -> None:
        if self._wire:
            self._wire.close()
        self._wire = self._session = None


def _file_settings(reply: QueryReply, tree: ConfTree, directory: str) -> FileSettings:
    """Each row that has an error comes with one complaint, in the same order."""
    entries, failed = [], []
    for file, line, name, value, error in reply.rows:
        known_as = tree.name_of((file or "").removeprefix(f"{directory}/"))
        entry = Entry(name or "", value or "", known_as or None, int(line) if line else None)
        if name:
            entries.append(entry)
        if error:
            failed.append((entry, ServerMessage(error)))
    complaints = [each for each in reply.complaints if not each.text.startswith(_GIVING_UP)]
    is_paired = len(failed) == len(complaints)
    unreadable: list[Problem] = []
    refused: list[Problem] = []
    for index, (entry, terse) in enumerate(failed):
        message = complaints[index] if is_paired else terse
        if not entry.name:
            message = message._replace(text=tree.in_callers_terms(message.text, directory))
            unreadable.append(as_problem(message, entry, tree, "include"))
        elif is_paired and "." not in entry.name and not FALSE_ALARM.match(message.text):
            refused.append(as_problem(message, entry, tree, "invalid-value"))
    # PL/pgSQL is loaded here, and objects to names under its prefix.
    is_complete = is_paired and not any("." in entry.name for entry, _ in failed)
    return FileSettings(entries, unreadable, refused, is_complete)


def with_unit(setting: str, unit: str) -> str:
    """An integer as SHOW spells it. The model's code for this is not used, on purpose."""
    if int(setting) <= 0:
        return setting
    amount = int(setting) * _size(unit)
    family = _TIME if unit in _TIME else _MEMORY
    return next(f"{amount // size}{name}" for name, size in family.items() if amount % size == 0)


def _without_unit(shown: str, unit: str) -> str:
    return shown if shown[-1].isdigit() else str(_size(shown) // _size(unit))


def _size(amount: str) -> int:
    """`kB`, `8kB` or `90s`, in bytes or milliseconds."""
    unit = amount.lstrip(string.digits)
    return int(amount.removesuffix(unit) or 1) * (_TIME.get(unit) or _MEMORY[unit])
