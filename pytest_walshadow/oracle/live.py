"""A running server that reads configurations. Its postmaster is never told to reload one."""

import contextlib
import signal
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from pytest_walshadow.errors import ServerError
from pytest_walshadow.guc import Entry, Problem
from pytest_walshadow.guc.text import encode, fold
from pytest_walshadow.oracle.complaints import as_problem
from pytest_walshadow.oracle.facts import Fact, Facts, Value
from pytest_walshadow.oracle.routes import LIVE_SETTINGS, is_false_alarm
from pytest_walshadow.oracle.spelling import without_unit
from pytest_walshadow.oracle.stage import Stage
from pytest_walshadow.oracle.tree import MAIN, Tree
from pytest_walshadow.oracle.wire import (
    Message,
    QueryFailed,
    Reply,
    SessionLost,
    Wire,
)
from pytest_walshadow.runtime.base import Process
from pytest_walshadow.runtime.factory import ClusterFactory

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
_FACTS = b"select name, vartype, context, unit, coalesce(boot_val, '') from pg_settings"
_SHOW = b"select pg_catalog.current_setting($1, true)"
_SETTING = b", (select setting from pg_catalog.pg_settings where name = $1)"
_SET = b" where (select pg_catalog.set_config($1, $2, true)) is not null"
_REMEMBERED, _LONGEST_REMEMBERED = 8192, 2048
_UNKNOWN_NAME = "no_value_is_checked_after_an_unknown_name"
_GIVING_UP = "too many syntax errors"  # a session stops at a file's first


class Report(NamedTuple):
    """What a reload would say, less the complaints that a start would not make."""

    entries: Sequence[Entry]
    unreadable: Sequence[Problem]
    """Syntax and include errors."""
    refused: Sequence[Problem]
    is_complete: bool
    """Whether it judged every line as a server without libraries would."""


class Live:
    def __init__(self, postgres: ClusterFactory) -> None:
        self._postgres = postgres
        self._stage: Stage | None = None
        self._wire: Wire | None = None
        self._session: Process | None = None
        self._remembered_reply = lru_cache(_REMEMBERED)(self._reply)
        rows = self._retrying(lambda: self._connected().rows(_FACTS))
        listed = (Fact(str(n), str(t), str(c), u, str(d)) for n, t, c, u, d in rows)
        self.facts = Facts((fact for fact in listed if "." not in fact.name), self._current_name)

    def close(self) -> None:
        self._remembered_reply.cache_clear()  # replies name this server's folder
        self._disconnect()
        if self._stage:
            self._stage.close()
            self._stage = None

    def read(self, tree: Tree) -> Report:
        try:
            return self._retrying(lambda: self._read(tree))
        except SessionLost:
            crash = Message("reading this configuration crashes the server")
            problem = as_problem(crash, Entry("", "", tree.names[MAIN]), tree, "crash")
            return Report((), [problem], (), is_complete=True)

    def lex(self, text: bytes) -> Sequence[Entry]:
        return self.read(Tree(text)).entries

    def time_zones(self) -> list[str] | None:
        """None if the server cannot list them, as when a link among them leads nowhere."""
        query = b"select name from pg_timezone_names"
        with contextlib.suppress(QueryFailed):
            return [str(name) for (name,) in self._retrying(lambda: self._connected().rows(query))]
        return None

    def as_set(self, key: str, text: str | None) -> Value | None:
        """A setting's value after SET LOCAL, if there is a text; None if SET refuses that."""
        with contextlib.suppress(QueryFailed):
            return self._retrying(lambda: self._value(key, text))
        return None

    def as_reloaded(self, key: str, text: str) -> Value | None:
        """A harmless setting's value after the oracle's own session alone has reloaded it."""

        def reload() -> Value | None:
            wire, stage = self._connected(), self._staged()
            self._clear(stage)
            wire.ask(b"select public.put($1)", Tree.of_lines([Entry(key, text)]).files[MAIN])
            self._session = self._session or stage.runtime.find_process(
                wire.pid, stage.cluster.data_dir
            )
            if self._session is None:
                return None
            self._session.signal(signal.SIGHUP)
            return self._value(key, None)

        return self._retrying(reload)

    def _value(self, key: str, text: str | None) -> Value | None:
        """pg_settings is slow, and only a real with a unit has digits there that SHOW lacks."""
        fact = self.facts.listed.get(key)
        unit = fact and fact.unit
        query = _SHOW + (_SETTING if fact and unit and fact.type == "real" else b", null")
        params = [encode(key)] if text is None else [encode(key), encode(text)]
        query += b"" if text is None else _SET
        ((show, setting),) = self._connected().rows(query, *params)
        if show is None:
            return None
        return Value(setting or (without_unit(show, unit) if unit else show), show)

    def _read(self, tree: Tree) -> Report:
        files = tuple(tree.files.items())
        is_small = sum(len(content) for _, content in files) <= _LONGEST_REMEMBERED
        reply, is_checked = (self._remembered_reply if is_small else self._reply)(files)
        report = _report(reply, tree, str(self._staged().cluster.folder))
        if is_checked:
            return report
        return Report(
            [each for each in report.entries if each.name != _UNKNOWN_NAME], (), (), False
        )

    def _reply(self, placed: tuple[tuple[str, bytes], ...]) -> tuple[Reply, bool]:
        """pg_file_settings, and whether it got through the values."""
        wire, stage, files = self._connected(), self._staged(), dict(placed)
        if len(files) > 1:
            stage.put(files)
        else:
            self._clear(stage)
        try:
            is_there = stage.runtime.try_overwrite(stage.main_file, files[MAIN])
            return wire.ask(_READ, None if is_there else files[MAIN]), True
        except QueryFailed:  # a check hook raised an error, so list the lines without checking any
            return wire.ask(_READ, files[MAIN] + f"\n{_UNKNOWN_NAME} = 1".encode()), False
        finally:
            if any(b"'\0" in content for content in files.values()):
                self._disconnect()  # the lexer writes out of bounds on a string that starts so

    def _clear(self, stage: Stage) -> None:
        if len(stage.files) > 1:
            stage.put({MAIN: b""})

    def _current_name(self, name: str) -> str | None:
        with contextlib.suppress(QueryFailed):
            query = f'show "{name}"'.encode()
            return fold(self._retrying(lambda: self._connected().heading(query)))
        return None

    def _retrying(self, action: Callable[[], _T]) -> _T:
        """A server that has died gets one successor; one that hangs or is interrupted, none."""
        for is_last_try in (False, True):
            try:
                return action()
            except QueryFailed:
                raise
            except BaseException as error:
                self.close()
                is_lost = isinstance(error, ServerError) and not isinstance(error, TimeoutError)
                if is_last_try or not is_lost:
                    raise
        raise AssertionError("unreachable")

    def _staged(self) -> Stage:
        if self._stage is None:
            self._stage = stage = Stage(self._postgres, "oracle")
            stage.put({MAIN: b""})
            stage.cluster.start(LIVE_SETTINGS | stage.own_options)
            with contextlib.closing(Wire(stage.cluster, "UTF8")) as wire:
                wire.ask(_SET_UP)
        return self._stage

    def _connected(self) -> Wire:
        if self._wire is None:
            self._wire = Wire(self._staged().cluster, "SQL_ASCII")
            self._wire.ask(b"set synchronous_commit = off; set jit = off; do $$ begin end $$")
        return self._wire

    def _disconnect(self) -> None:
        if self._wire:
            self._wire.close()
        self._wire = self._session = None


def _report(reply: Reply, tree: Tree, folder: str) -> Report:
    """Each row that has an error comes with one complaint, in the same order."""
    entries, failed = [], []
    for file, line, name, value, error in reply.rows:
        place = tree.name_of((file or "").removeprefix(f"{folder}/"))
        entry = Entry(name or "", value or "", place or None, int(line) if line else None)
        if name:
            entries.append(entry)
        if error:
            failed.append((entry, Message(error)))
    complaints = [each for each in reply.complaints if not each.text.startswith(_GIVING_UP)]
    is_paired = len(failed) == len(complaints)
    unreadable: list[Problem] = []
    refused: list[Problem] = []
    for index, (entry, terse) in enumerate(failed):
        message = complaints[index] if is_paired else terse
        if not entry.name:
            message = message._replace(text=tree.in_callers_terms(message.text, folder))
            unreadable.append(as_problem(message, entry, tree, "include"))
        elif is_paired and "." not in entry.name and not is_false_alarm(message.text):
            refused.append(as_problem(message, entry, tree, "invalid-value"))
    # PL/pgSQL is loaded here, and objects to names under its prefix.
    is_complete = is_paired and not any("." in entry.name for entry, _ in failed)
    return Report(entries, unreadable, refused, is_complete)
