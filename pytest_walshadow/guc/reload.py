"""What a running server does when it reloads its configuration: ProcessConfigFileInternal."""

import copy
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.evaluation import Result, apply_entry
from pytest_walshadow.guc.extensions import SHARED, extension_of, library_name
from pytest_walshadow.guc.hooks.lists import items_if_well_formed, split_paths
from pytest_walshadow.guc.hooks.replication import RECOVERY_TARGETS
from pytest_walshadow.guc.outcome import UNREADABLE
from pytest_walshadow.guc.problems import Entry, Fault, Problem, problem_at
from pytest_walshadow.guc.state import State, settle, spell, spellings
from pytest_walshadow.guc.text import Names, fold
from pytest_walshadow.guc.values import Value

Effect = Literal["reload", "new-sessions", "restart", "refused"]

# After an error of one of these kinds, the server applies none of the file.
_VOIDING = (*UNREADABLE, "unknown-setting")
_SHUTS_DOWN = "; a reload with this line shuts the server down"
_SLOTS = "synchronized_standby_slots"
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


class _Postmaster(State):
    """What a server holds, from its start through its reloads."""

    def __init__(self, started: Result) -> None:
        super().__init__(started.catalog, started.state.traits)
        self.values.update(started.state.values)
        self.origins.update(started.state.origins)
        self.undecided.update(started.reasons)
        self.unparsed = {
            key: entry.value
            for key in self.undecided
            if (entry := started.entry(key)) and entry is not self.origins.get(key)
        }
        """The text of each value that the model cannot parse."""
        self.on_command_line = frozenset(map(self.key, started.config.arguments))
        self.from_file = {
            key
            for key in (*self.origins, *self.unparsed)
            if not (key in _LOCATIONS or key in self.on_command_line or self._is_automatic(key))
        }
        self.pending: set[str] = set()
        self.maybe_pending: dict[str, str] = {}
        """The reason for each setting whose mark in `pending` the model cannot vouch for."""

    def copy(self) -> "_Postmaster":
        other = copy.copy(self)
        for name, facts in vars(self).items():
            if isinstance(facts, dict | list | set):
                setattr(other, name, facts.copy())
        return other

    def defines(self, key: str) -> bool:
        return key in self.catalog.settings

    def context(self, key: str) -> str:
        return self.catalog.settings[key].context if self.defines(key) else "user"

    def value(self, key: str) -> Value | None:
        if key in self.unparsed:
            return self.unparsed[key]
        has_default = self.defines(key) and self.catalog.settings[key].default is not None
        return self[key] if key in self.values or has_default else None

    def spelled(self, key: str) -> str | None:
        value = self.value(key)
        if value is None or isinstance(value, str):
            return value
        return spell(key, self.catalog.settings.get(key), value)[1]

    def reset_all_but(self, keys: set[str]) -> None:
        for key in self.from_file - keys:
            if self.context(key) == "postmaster":
                self.pending.add(key)
                continue
            self.from_file.remove(key)
            for facts in (self.values, self.origins, self.undecided, self.unparsed):
                facts.pop(key, None)
            if not self.defines(key):
                self.values[key] = ""  # a placeholder is never dropped
        settle(self)

    def apply(self, entry: Entry, *, is_template: bool) -> Fault | None:
        """set_config_with_handle in the context PGC_SIGHUP. Returns the reason for a refusal."""
        key = self.key(entry)
        needs_restart = self.context(key) == "postmaster"
        if not needs_restart and key not in self.on_command_line:
            return self._assign(key, entry, is_template)
        trial = self.copy()
        if key in RECOVERY_TARGETS:  # they clash in assign hooks, which do not run here
            trial.values.update(dict.fromkeys(RECOVERY_TARGETS, ""))
        fault = trial._assign(key, entry, is_template)
        if needs_restart and not fault:
            is_same = trial.value(key) == self.value(key)
            (self.pending.discard if is_same else self.pending.add)(key)
            self.maybe_pending.pop(key, None)
            if key in trial.undecided:
                self.maybe_pending[key] = trial.undecided[key]
        return fault

    def _assign(self, key: str, entry: Entry, is_template: bool) -> Fault | None:
        doubt = self.undecided.pop(key, None)
        self.origins.pop(key, None)
        apply_entry(entry, self, is_placeholder=is_template)
        if self.faults:
            if doubt:
                self.undecided[key] = doubt
            return self.faults.pop()
        if key == _SLOTS and entry.value and "slot_lists_are_checked" not in self.catalog.rules:
            self.undecided[key] = "at a reload, this minor release may want each slot to exist"
        self.from_file.add(key)
        self.unparsed.pop(key, None)
        if key not in self.origins:
            self.unparsed[key] = entry.value
        return None

    def _is_automatic(self, key: str) -> bool:
        """Whether the line asks for an automatic size. The start then overrides the file."""
        if self.context(key) != "postmaster" or key in self.unparsed:
            return False
        alone = State(self.catalog, self.traits)
        apply_entry(self.origins[key], alone)
        return alone.values.get(key) in (-1, 0) and alone.values[key] != self[key]


class Reload:
    """A running server after it has reloaded. Made by `evaluate_reload`."""

    def __init__(self, running: "Result | Reload", new: Result) -> None:
        self.version = new.version
        self.is_running = True
        """False if the reload shuts the server down, as a malformed interval in TimeZone does."""
        self._new = new
        self._before: _Postmaster = (
            running._after if isinstance(running, Reload) else _Postmaster(running)
        )
        self._after: _Postmaster = self._before.copy()
        self._refused: list[Fault] = []
        # A fault with a consequence of its own is a refused ALTER SYSTEM, which wrote nothing.
        self._is_void = any(
            fault.code in _VOIDING and not fault.consequence for fault in new.state.faults
        )
        if not self._is_void:
            self._apply(new.entries[: len(new.entries) - len(new.config.arguments)])

    def __repr__(self) -> str:
        changes = ", ".join(f"{change.name}: {change.effect}" for change in self.changes)
        return f"<Reload on {self.version}: {changes if self.is_applied else 'nothing applied'}>"

    @property
    def is_applied(self) -> bool:
        """False if a syntax error, a failed include or an unknown name voids the whole reload."""
        return self.is_running and not self._is_void

    @property
    def errors(self) -> Sequence[Problem]:
        """What voids the reload, or else each refused line. A start may object to more."""
        if self._is_void:
            return tuple(problem for problem in self._new.errors if problem.code in _VOIDING)
        return tuple(
            problem_at(fault.entry, fault.code, fault.message + fault.consequence, fault.hint)
            for fault in self._refused
        )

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
        return {**self._after.undecided, **self._after.maybe_pending, **self._new.reasons}

    @cached_property
    def changes(self) -> Sequence[SettingChange]:
        """By name. A setting stands twice if a restart would change it again after the reload."""
        if not self.is_applied:
            return ()
        restarted = _Postmaster(self._new)
        refused = defaultdict[str, list[Entry]](list)
        for fault in self._refused:
            refused[restarted.key(fault.entry)].append(fault.entry)
        keys = set(map(restarted.key, self._new.entries))
        for server in (self._before, restarted):
            keys.update(server.values, server.unparsed)
        return tuple(
            change for key in sorted(keys) for change in self._changes(key, restarted, refused[key])
        )

    def setting(self, name: str) -> str | None:
        """As pg_settings.setting in a new session. None if undecided or unknown."""
        return self._spellings(name)[0]

    def show(self, name: str) -> str | None:
        """As SHOW in a new session. None when `setting` is."""
        return self._spellings(name)[1]

    def _apply(self, entries: Sequence[Entry]) -> None:
        server, templates = self._after, self._new.config.placeholders
        server.reset_all_but(set(map(server.key, entries)))
        # A line escapes the checks only if a later one spells its name byte for byte alike.
        last = {entry.name: index for index, entry in enumerate(entries)}
        for entry in (entries[index] for index in sorted(last.values())):
            if fault := server.apply(entry, is_template=entry in templates):
                self._refused.append(fault)
                if server.key(entry) == "timezone" and self._is_unparsable(entry.value):
                    self._refused = [fault._replace(consequence=_SHUTS_DOWN)]
                    self.is_running = False
                    return

    def _is_unparsable(self, zone: str) -> bool:
        """check_timezone lets interval_in raise an error, which a postmaster does not survive."""
        words = re.fullmatch(r"interval\s*'([a-z ]*)'", fold(zone), re.ASCII)
        return words is not None and not (words[1].strip() == "infinity" and self.version >= 17)

    def _needs_restart_to_load(self, key: str) -> bool:
        """Whether the library that defines a setting is one that the postmaster is to load."""
        state = self._new.state
        extension = extension_of(key, state.catalog)
        shared = map(library_name, items_if_well_formed(SHARED, split_paths, state))
        return extension is None or extension.preload == "shared" or extension.library in shared

    def _spellings(self, name: str) -> tuple[str | None, str | None]:
        key = self._after.catalog.key(name)
        is_known = self.is_running and key not in self.reasons
        return spellings(key, self._after) if is_known else (None, None)

    def _changes(
        self, key: str, restarted: _Postmaster, refused: Sequence[Entry]
    ) -> Iterator[SettingChange]:
        before, after = self._before, self._after
        setting = after.catalog.find(key) or restarted.catalog.find(key)
        name = setting.name if setting else key
        entry, reason, live = self._new.entry(key), self.reasons.get(key), after.spelled(key)
        if restarted.defines(key) and not after.defines(key):  # its library is yet to be loaded
            if entry:
                when: Effect = "restart" if self._needs_restart_to_load(key) else "new-sessions"
                yield SettingChange(name, when, None, restarted.spelled(key), entry, reason)
            return
        if before.value(key) != after.value(key):
            effect: Effect = "new-sessions" if after.context(key) in _NEW_SESSIONS else "reload"
            yield SettingChange(name, effect, before.spelled(key), live, entry, reason)
        for line in refused:
            yield SettingChange(name, "refused", live, line.value, line)
        # A restart drops an emptied placeholder, and the settings of a library that it leaves out.
        remains = restarted.defines(key) or (entry is not None and setting is None)
        can_start = key not in self._new.state.refused
        if remains and can_start and after.value(key) != restarted.value(key):
            reason = self._new.reasons.get(key)  # what was in doubt about the old value is past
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
    if isinstance(running, Reload) and not running.is_running:
        raise SetupError(f"no server is left to reload: {running.errors[0]}")
    return Reload(running, new)
