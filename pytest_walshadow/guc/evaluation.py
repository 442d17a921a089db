"""A server's start, from a configuration to the verdict on it."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from pytest_walshadow.guc import advice, startup
from pytest_walshadow.guc.catalogs import Catalog, Setting, catalog
from pytest_walshadow.guc.extensions import extension_of, load_libraries
from pytest_walshadow.guc.hooks import check_hook
from pytest_walshadow.guc.lexer import is_valid_name
from pytest_walshadow.guc.outcome import StartOutcome
from pytest_walshadow.guc.problems import (
    ConfError,
    Diagnostic,
    Entry,
    Fault,
    InvalidValue,
    Problem,
    Undecided,
    removal,
)
from pytest_walshadow.guc.reader import Config, unwritable_name
from pytest_walshadow.guc.removed import REMOVED
from pytest_walshadow.guc.state import State, settle, spell, spellings
from pytest_walshadow.guc.text import encode, excerpt, fold, misspelt
from pytest_walshadow.guc.traits import DEBIAN_SETTINGS, DEVELOPER_SETTINGS, Traits
from pytest_walshadow.guc.values import Value, parse, refusal_fault
from pytest_walshadow.guc.writer import require_writable
from pytest_walshadow.majors import MAJORS

_NOT_ALTERED = "; ALTER SYSTEM would fail"


class Verdict(NamedTuple):
    """The verdict on one value. `undecided` is the reason, where the build or host must judge."""

    ok: bool
    undecided: str | None
    setting: str | None
    show: str | None
    problems: Sequence[Problem]


class Result(StartOutcome):
    """What one major does with a configuration when it starts."""

    def __init__(self, config: Config, state: State, entries: list[Entry], *, plain: bool) -> None:
        self.config = config
        self.state = state
        self.catalog = state.catalog
        """The settings that the server has, those of its preloaded extensions included."""
        self.version = state.catalog.major
        self.entries = tuple(entries)
        self.reasons = dict(state.undecided)
        self._plain = plain

    def __repr__(self) -> str:
        errors = "".join(f"; {problem}" for problem in self.errors[:3])
        undecided = f"; undecided: {', '.join(sorted(self.undecided))}" if self.undecided else ""
        return f"<Result on {self.version}: {'ok' if self.ok else 'refused'}{errors}{undecided}>"

    @property
    def ok(self) -> bool:
        """False only when the server is certain to refuse to start."""
        return not self.state.faults

    @cached_property
    def problems(self) -> Sequence[Problem]:  # type: ignore[override]
        """Every error and warning, by file and line."""
        return tuple(self._findings)

    @cached_property
    def diagnostics(self) -> Sequence[Diagnostic]:
        """For each of `problems`, the columns at fault and the remedy."""
        return tuple(advice.diagnose(*finding, self.config) for finding in self._findings.items())

    @cached_property
    def _findings(self) -> dict[Problem, Fault]:
        return advice.on_start(self.config, self.entries, self.state, every_bare_number=self._plain)

    def _key(self, name: str) -> str:
        return self.catalog.key(name.replace("-", "_") if self.config.arguments else name)

    def _spellings(self, name: str) -> tuple[str | None, str | None]:
        return spellings(self._key(name), self.state) if self.ok else (None, None)


def evaluate(
    text: str | bytes,
    *,
    version: int,
    minor: int | None = None,
    traits: Traits | None = None,
    files: Mapping[str, str | bytes] | None = None,
) -> Result:
    """What a major does when started with `text` as its postgresql.conf. The disk is not read.

    `files` holds the rest of the data directory by relative name, postgresql.auto.conf included.
    Without it, includes are undecided.
    """
    known = catalog(version).at_minor(minor)
    return evaluate_config(Config.from_memory(text, files), known, traits, plain=True)


def evaluate_file(
    path: str | os.PathLike[str],
    *,
    version: int,
    minor: int | None = None,
    traits: Traits | None = None,
) -> Result:
    """Evaluate a file or a data directory, with its includes and postgresql.auto.conf."""
    known, config = catalog(version).at_minor(minor), Config()
    config.read_path(path)
    return evaluate_config(config, known, traits, plain=True)


def evaluate_config(
    config: Config, catalog: Catalog, traits: Traits | None = None, *, plain: bool = False
) -> Result:
    """What a server with this catalog does when it is started with `config`.

    Unlike the server, this goes on after a phase has failed, so that it finds every problem.
    `plain` assumes less: the values of preloaded extensions stay undecided, as do the settings of
    a minor that `install` does not fetch yet, and every bare number gets a warning.
    """
    state = State(catalog, traits)
    state.faults += config.faults
    state.undecided.update(config.undecided)
    for fault in config.faults:
        if fault.code == "syntax":  # the line's first word may name a setting
            words = (fault.entry.name or fault.entry.text or "").replace("=", " ").split(maxsplit=1)
            state.refused.update(map(catalog.key, words[:1]))
    in_files = config.conf_entries + _altered_auto_file(config, state)
    for entry in config.arguments:  # PostmasterMain applies these before it reads a file
        apply_entry(entry, state, is_placeholder=entry in config.placeholders)
    apply_entries(in_files, state, set(map(state.key, config.arguments)), config.placeholders)
    if plain:
        _doubt_the_newest_settings(state)
    if state.values:  # the defaults break no rule and ask nothing of the host
        startup.check_rules(state, partial=config.partial)
        startup.note_host_demands(state)
        load_libraries(state, define=not plain)
    settle(state)
    return Result(config, state, in_files + config.arguments, plain=plain)


def check_value(
    name: str, value: str, *, version: int, minor: int | None = None, traits: Traits | None = None
) -> Verdict:
    """Judge one value by its setting's type, range and check hook.

    `value` is the value itself, without a file's quoting. Rules between settings are left out.
    """
    return evaluate_value(name, value, catalog(version).at_minor(minor), traits)


def evaluate_value(name: str, value: str, catalog: Catalog, traits: Traits | None) -> Verdict:
    """`check_value` on any catalog."""
    state = State(catalog, traits)
    entry = Entry(name, value)
    try:
        require_writable(entry)
    except ConfError as error:
        return Verdict(False, None, None, None, (error.problem,))
    apply_entry(entry, state)
    _doubt_the_newest_settings(state)
    key = state.key(entry)
    problems = tuple(advice.on_values(Config(), state, every_bare_number=True))
    if state.faults or state.undecided:
        return Verdict(not state.faults, state.undecided.get(key), None, None, problems)
    return Verdict(True, None, *spell(key, state.catalog.settings.get(key), state[key]), problems)


def apply_entries(
    entries: Sequence[Entry],
    state: State,
    on_command_line: Collection[str] = (),
    placeholders: Collection[Entry] = (),
) -> None:
    """Mirrors ProcessConfigFileInternal: check every name, and apply the values in order.

    A line escapes the value checks only if a later one spells its name byte for byte alike.
    """
    last = {entry.name: index for index, entry in enumerate(entries)}
    for index, entry in enumerate(entries):
        if last[entry.name] == index or not state.catalog.find(entry.name):
            is_beaten = bool(on_command_line) and state.key(entry) in on_command_line
            is_placeholder = bool(placeholders) and entry in placeholders
            apply_entry(entry, state, assign=not is_beaten, is_placeholder=is_placeholder)


def apply_entry(
    entry: Entry, state: State, *, assign: bool = True, is_placeholder: bool = False
) -> None:
    """Mirrors set_config_option: check one assignment and, if `assign`, make it."""
    key = state.key(entry)
    setting = state.catalog.settings.get(key)
    value: Value | None = entry.value
    if setting is None and not _is_custom_name(key):
        _refuse_name(key, entry, state)
        return
    if setting and setting.context == "internal":
        message = f"{setting.name} reports a fact of the server and cannot be set"
        remedy = removal(entry, certain=True)
        state.faults.append(Fault("read-only", entry, message, "remove the line", remedy))
        return
    if is_placeholder:
        if assign:
            state.undecided[key] = "a template fills in its value"
            state.values.pop(key, None)
            state.origins.pop(key, None)
        return
    if setting:
        value = _checked_value(key, setting, entry, state)
    if assign and value is not None:
        state.assign(key, value, entry)


def _is_custom_name(name: str) -> bool:
    """Mirrors valid_custom_variable_name, which takes more than a file's grammar does."""
    word = rb"[A-Za-z_\x80-\xff][A-Za-z_\x80-\xff0-9$]*"
    return "." in name and all(re.fullmatch(word, part) for part in encode(name).split(b"."))


def _checked_value(key: str, setting: Setting, entry: Entry, state: State) -> Value | None:
    last_without, first_with = state.catalog.arrivals.get(key, (0, 0))
    if last_without < (state.catalog.minor or 0) < first_with:
        state.undecided[key] = _arrival(key, state.catalog)
    value = None
    try:
        if key == "debug_discard_caches" and state.traits.developer is not False:
            if parse(setting._replace(max=5), entry.value, state.traits):
                raise Undecided("it needs a build with assertions")
            return 0
        value = parse(setting, entry.value, state.traits)
        return check_hook(setting, value, state)
    except Undecided as doubt:
        state.undecided[key] = str(doubt)
        return value
    except InvalidValue as refusal:
        state.faults.append(refusal_fault(setting, entry, refusal))
        state.refused.add(key)
        return None


def _refuse_name(key: str, entry: Entry, state: State) -> None:
    """An unknown name is an error, unless another build or a newer minor may know it."""
    known = state.catalog
    newer = f"a minor newer than {known.release}, the newest recorded, may have it"
    if key in DEVELOPER_SETTINGS and state.traits.developer is not False:
        state.undecided[key] = "it exists only in builds with a debugging switch"
    elif known.major <= DEBIAN_SETTINGS.get(key, 0) and not known.is_exact:
        state.undecided[key] = "it exists only in Debian's builds"
    elif key in known.back_patched:
        state.undecided[key] = f"{newer}, as {known.back_patched[key]} does"
    elif known.is_past_the_record and _may_be_new(key, known):
        state.undecided[key] = newer
    else:
        message = f"PostgreSQL {known.major} has no setting {excerpt(entry.name)}"
        state.faults.append(Fault("unknown-setting", entry, message))


def _may_be_new(key: str, known: Catalog) -> bool:
    """Whether an unknown name is neither a slip nor the name of a setting of another major."""
    is_elsewhere = key in REMOVED or any(catalog(major).find(key) for major in MAJORS)
    return key.isascii() and not is_elsewhere and not misspelt(key, known.settings)


def _doubt_the_newest_settings(state: State) -> None:
    known = state.catalog
    if known.minor is None and known.fetched_minor is not None:
        for key, (_, first_with) in known.arrivals.items():
            if key in state.values and first_with > known.fetched_minor:
                state.undecided[key] = _arrival(key, known)


def _arrival(key: str, known: Catalog) -> str:
    last_without, first_with = (f"{known.major}.{minor}" for minor in known.arrivals[key])
    return f"it depends on the minor: {last_without} lacks it, and {first_with} has it"


def _altered_auto_file(config: Config, state: State) -> list[Entry]:
    """postgresql.auto.conf after the ALTER SYSTEM statements: replace_auto_config_value."""
    if not config.alterations:
        return config.auto_entries
    kept = {fold(entry.name) for entry in config.auto_entries}
    running = State(state.catalog, state.traits)
    apply_entries(config.entries, running)
    written: dict[str, Entry] = {}
    for statement in config.alterations:
        if statement is None:
            kept.clear()
            written.clear()
        elif isinstance(statement, str):
            kept.discard(fold(statement))
            written.pop(fold(statement), None)
        elif _passes_alter_system(statement, config, running, state):
            kept.discard(fold(statement.name))
            if replaced := written.pop(fold(statement.name), None):
                state.replaced.append((replaced, statement))
            written[fold(statement.name)] = statement
    older = [entry for entry in config.auto_entries if fold(entry.name) in kept]
    return [*older, *written.values()]


def _passes_alter_system(entry: Entry, config: Config, running: State, state: State) -> bool:
    """AlterSystemSetConfigFile, on a server that runs with the files' settings."""
    known, key = state.catalog, state.key(entry)
    setting = known.settings.get(key)
    if not is_valid_name(entry.name) and _is_custom_name(entry.name):
        state.faults.append(unwritable_name(entry))  # it is written, and the next start fails
        return False
    alone = State(known, state.traits)
    settle(alone)  # a running server has its time zone abbreviations
    apply_entry(entry, alone, is_placeholder=entry in config.placeholders)
    faults = alone.faults
    is_new_name = "." in key and key not in running.values and not extension_of(key, known)
    if "-" in entry.name and not faults:
        faults.append(unwritable_name(entry))
    elif running.values.get("allow_alter_system") is False:
        faults.append(Fault("alter-system", entry, "allow_alter_system is off", "edit the conf"))
    elif setting and "DISALLOW_IN_AUTO_FILE" in setting.flags and not faults:
        message = f"{setting.name} cannot be changed in this way"
        faults.append(Fault("alter-system", entry, message, "remove the statement"))
    elif "\n" in entry.value and entry not in config.placeholders:
        message = f"the value of {entry.name} holds a line break"
        faults.append(Fault("alter-system", entry, message, "write it on one line"))
    elif is_new_name and "alter_system_needs_known_names" in known.rules:
        message = f"ALTER SYSTEM fails unless a library or the session has defined {entry.name}"
        state.warnings.append(Fault("alter-system", entry, message, "SET it first"))
    state.faults += (fault._replace(consequence=_NOT_ALTERED) for fault in faults)
    return not faults
