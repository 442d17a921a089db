"""What a running server does when it reloads its configuration: ProcessConfigFileInternal."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.evaluation import Result, apply_entries
from pytest_walshadow.guc.hooks.replication import RECOVERY_TARGETS
from pytest_walshadow.guc.problems import Entry, Fault, Problem, problem_at
from pytest_walshadow.guc.state import State, settle, spell, visible_value
from pytest_walshadow.guc.text import Names
from pytest_walshadow.guc.values import Value

Effect = Literal["reload", "new-sessions", "restart", "refused"]

# After an error of one of these kinds, the server applies none of the file.
_FATAL = ("syntax", "too-many-errors", "include", "unknown-setting")
_NEW_SESSIONS = ("backend", "superuser-backend")
# SelectConfigFiles makes these absolute, after which they no longer count as set by a file.
_LOCATIONS = ("config_file", "data_directory", "hba_file", "hosts_file", "ident_file")


class SettingChange(NamedTuple):
    """What becomes of one setting."""

    name: str
    effect: Effect
    """`reload`: at once. `new-sessions`: in sessions that begin after the reload. `restart`: at
    the next start. `refused`: the server logs an error and keeps the old value."""
    old: str | None
    """As SHOW spells it. None for an unset custom setting, or a default that the build chooses."""
    new: str | None
    """Likewise; for a refused or undecided value, the file's text."""
    entry: Entry | None
    """The line that asks for it. None if that was removed, or the value follows other settings."""
    undecided: str | None = None
    """Why only the build, the host or an extension can tell whether this is so."""


class _Server:
    """What a postmaster holds, from its start through its reloads."""

    def __init__(self, started: Result) -> None:
        self.state = state = _copy(started.state)
        self.unparsed = {
            key: entry.value
            for key in state.undecided
            if (entry := started.entry(key)) and entry is not state.origins.get(key)
        }
        """The text of each value that only the build can parse."""
        self.from_file = {
            key
            for key in (*state.origins, *self.unparsed)
            if key not in _LOCATIONS and not self._is_automatic(key)
        }
        self.pending: set[str] = set()

    def copy(self) -> "_Server":
        other = copy.copy(self)
        other.state, other.unparsed = _copy(self.state), dict(self.unparsed)
        other.from_file, other.pending = set(self.from_file), set(self.pending)
        return other

    def context(self, key: str) -> str:
        setting = self.state.catalog.settings.get(key)
        return setting.context if setting else "user"

    def value(self, key: str) -> Value | None:
        if key in self.unparsed:
            return self.unparsed[key]
        setting = self.state.catalog.settings.get(key)
        has_default = setting is not None and setting.default is not None
        return self.state[key] if key in self.state.values or has_default else None

    def spelled(self, key: str) -> str | None:
        value = self.value(key)
        if value is None or isinstance(value, str):
            return value
        return spell(key, self.state.catalog.settings.get(key), value)[1]

    def reset_all_but(self, keys: set[str]) -> None:
        state = self.state
        for key in self.from_file - keys:
            if self.context(key) == "postmaster":
                self.pending.add(key)
                continue
            self.from_file.remove(key)
            for facts in (state.values, state.origins, state.undecided, self.unparsed):
                facts.pop(key, None)
            if key not in state.catalog.settings:
                state.values[key] = ""  # a placeholder is never dropped
        settle(state)

    def apply(self, entry: Entry) -> Fault | None:
        """set_config_with_handle in the context PGC_SIGHUP. Returns the reason for a refusal."""
        key = self.state.catalog.key(entry.name)
        if self.context(key) != "postmaster":
            return self._assign(key, entry)
        trial = self.copy()
        if key in RECOVERY_TARGETS:  # they clash in assign hooks, which do not run here
            trial.state.values.update(dict.fromkeys(RECOVERY_TARGETS, ""))
        if fault := trial._assign(key, entry):
            return fault
        if trial.value(key) == self.value(key):
            self.pending.discard(key)
        else:
            self.pending.add(key)
        return None

    def _assign(self, key: str, entry: Entry) -> Fault | None:
        state = self.state
        doubt = state.undecided.pop(key, None)
        state.origins.pop(key, None)
        apply_entries([entry], state)
        if state.faults:
            if doubt:
                state.undecided[key] = doubt
            return state.faults.pop()
        self.from_file.add(key)
        self.unparsed.pop(key, None)
        if key not in state.origins:
            self.unparsed[key] = entry.value
        return None

    def _is_automatic(self, key: str) -> bool:
        """Whether the line says `choose for me`. The start's choice then overrides the file."""
        if self.context(key) != "postmaster" or key in self.unparsed:
            return False
        alone = State(self.state.catalog, self.state.traits)
        apply_entries([self.state.origins[key]], alone)
        return alone.values.get(key) in (-1, 0) and alone.values[key] != self.state[key]


class Reload:
    """A running server after it has reloaded. Made by `evaluate_reload`."""

    def __init__(self, running: "Result | Reload", new: Result) -> None:
        self.version = new.version
        self._new = new
        self._before: _Server = running._after if isinstance(running, Reload) else _Server(running)
        self._after: _Server = self._before.copy()
        self._fatal = [problem for problem in new.errors if problem.code in _FATAL]
        self._refused: list[Fault] = []
        if not self._fatal:
            self._after.reset_all_but({self._key(entry.name) for entry in new.entries})
            self._refused += filter(None, map(self._after.apply, _checked(new.entries)))

    def __repr__(self) -> str:
        changes = ", ".join(f"{change.name}: {change.effect}" for change in self.changes)
        return f"<Reload on {self.version}: {changes if self.is_applied else 'nothing applied'}>"

    @property
    def is_applied(self) -> bool:
        """False if a syntax error, a failed include or an unknown name voids the whole reload."""
        return not self._fatal

    @property
    def errors(self) -> Sequence[Problem]:
        """What voids the reload, or else each refused line. A start may object to more."""
        refused = (
            problem_at(each.entry, each.code, each.message, each.hint) for each in self._refused
        )
        return (*self._fatal, *refused)

    @property
    def pending_restart(self) -> frozenset[str]:
        """The names, in lower case, that pg_settings.pending_restart marks.

        The server also marks some whose value a restart would leave as it is, such as a removed
        line that gave the default. `changes` lists only real differences.
        """
        return Names(self._after.pending)

    @cached_property
    def reasons(self) -> Mapping[str, str]:
        """The reason for each name that only the build, the host or an extension can judge."""
        return {**self._after.state.undecided, **self._new.reasons}

    @cached_property
    def changes(self) -> Sequence[SettingChange]:
        """By name. A setting stands twice if a restart would change it again after the reload."""
        if not self.is_applied:
            return ()
        restarted = _Server(self._new)
        keys = {self._key(entry.name) for entry in self._new.entries}
        for server in (self._before, restarted):
            keys.update(server.state.values, server.unparsed)
        return tuple(change for key in sorted(keys) for change in self._changes(key, restarted))

    def setting(self, name: str) -> str | None:
        """As pg_settings.setting in a new session. None if undecided or unknown."""
        return self._spellings(name)[0]

    def show(self, name: str) -> str | None:
        """As SHOW in a new session. None when `setting` is."""
        return self._spellings(name)[1]

    def _key(self, name: str) -> str:
        return self._after.state.catalog.key(name)

    def _spellings(self, name: str) -> tuple[str | None, str | None]:
        key, state = self._key(name), self._after.state
        value = None if key in self.reasons else visible_value(key, state)
        if value is None:
            return None, None
        return spell(key, state.catalog.settings.get(key), value)

    def _changes(self, key: str, restarted: _Server) -> Iterator[SettingChange]:
        before, after = self._before, self._after
        setting = after.state.catalog.settings.get(key)
        name = setting.name if setting else key
        entry, reason, live = self._new.entry(key), self.reasons.get(key), after.spelled(key)
        if before.value(key) != after.value(key):
            effect: Effect = "new-sessions" if after.context(key) in _NEW_SESSIONS else "reload"
            yield SettingChange(name, effect, before.spelled(key), live, entry, reason)
        for fault in self._refused:
            if self._key(fault.entry.name) == key:
                yield SettingChange(name, "refused", live, fault.entry.value, fault.entry)
        is_empty_placeholder = setting is None and entry is None
        can_start = key not in self._new.state.refused
        if can_start and not is_empty_placeholder and after.value(key) != restarted.value(key):
            yield SettingChange(name, "restart", live, restarted.spelled(key), entry, reason)


def evaluate_reload(running: Result | Reload, new: Result) -> Reload:
    """What a server does when it reloads and finds the configuration of `new`.

    `running` is the evaluation of what it was started with, or an earlier reload. Both must be of
    one major.
    """
    if running.version != new.version:
        raise SetupError(
            f"a server of {running.version} cannot reload into {new.version}; "
            "evaluate both configurations for one major"
        )
    if isinstance(running, Result) and not running.ok:
        raise SetupError(f"no server runs with the old configuration: {running.errors[0]}")
    return Reload(running, new)


def _checked(entries: Sequence[Entry]) -> list[Entry]:
    """A line escapes the checks only if a later one spells its name byte for byte alike."""
    last = {entry.name: index for index, entry in enumerate(entries)}
    return [entry for index, entry in enumerate(entries) if last[entry.name] == index]


def _copy(state: State) -> State:
    other = copy.copy(state)
    other.values, other.origins = dict(state.values), dict(state.origins)
    other.undecided, other.refused, other.faults = dict(state.undecided), set(), []
    return other
