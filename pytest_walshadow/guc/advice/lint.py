"""Warnings: what lets the server start, but may not do what its author meant."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain

from pytest_walshadow.guc.advice.libraries import list_warnings
from pytest_walshadow.guc.advice.refusals import (
    is_usual_mode,
    nearest_zone,
    stray_character,
    without_strays,
)
from pytest_walshadow.guc.catalogs import Setting
from pytest_walshadow.guc.extensions import PRELOADS, library_name
from pytest_walshadow.guc.hooks import ORDER_MATTERS, RECOVERY_TARGETS
from pytest_walshadow.guc.hooks.lists import items_if_well_formed, split_paths, split_words
from pytest_walshadow.guc.lexer import split_statement
from pytest_walshadow.guc.problems import (
    Change,
    Entry,
    Fault,
    InvalidValue,
    Remedy,
    new_value,
    no_entry,
    removal,
    rename,
)
from pytest_walshadow.guc.reader import Config
from pytest_walshadow.guc.startup import Clash
from pytest_walshadow.guc.state import OCTAL, State, spell
from pytest_walshadow.guc.text import NAME_BYTES, decode, encode, excerpt, fold
from pytest_walshadow.guc.values import Value, display, parse, split_number

_CONTROL_NAMES = {
    "b": "a backspace",
    "f": "a form feed",
    "n": "a newline",
    "r": "a carriage return",
    "t": "a tab",
}
_PATH_NAME = "(?i)(?:dir|directory|directories|file|filename|path|command)$"
_PATH_VALUE = r"(?<![A-Za-z])[A-Za-z]:\\[^\\]|^'\\\\[^\\]+\\[^\\]"
# What looks like the end of a line and is none, before what looks like a setting.
_HIDDEN_SETTING = rb"(\r|\xc2\x85|\xe2\x80\xa8%b)[ \t]*[A-Za-z_][\w.]*[ \t=]"
_WITHOUT_EFFECT = (
    *("config_file", "seed"),
    *("transaction_deferrable", "transaction_isolation", "transaction_read_only"),
)

# Waits in milliseconds, and the number below which one was probably meant as seconds.
_MIN_PLAUSIBLE_MS = {
    **dict.fromkeys(("deadlock_timeout", "lock_timeout", "wal_retrieve_retry_interval"), 100),
    **dict.fromkeys(("client_connection_check_interval", "log_startup_progress_interval"), 100),
    **dict.fromkeys(("max_standby_archive_delay", "max_standby_streaming_delay"), 1000),
    "recovery_min_apply_delay": 1000,
}
# A usual size in base units, for the settings whose defaults give none.
_USUAL_SIZES = {
    "autovacuum_work_mem": 65536,
    "max_slot_wal_keep_size": 1024,
    "temp_file_limit": 262144,
    "wal_buffers": 128,
    "wal_keep_size": 120,
}
_MAX_MERGED = 1000
_KILOBYTES = {"kB": 1, "8kB": 8, "MB": 1024}


def value_warnings(config: Config, state: State, *, every_bare_number: bool) -> Iterator[Fault]:
    """What single values give cause for."""
    for key, entry in state.origins.items():
        setting = state.catalog.settings.get(key)
        yield from _stray_characters(entry, config)
        if setting is None:
            continue
        if key in PRELOADS:
            yield from list_warnings(key, entry, state)
        elif key in ("timezone", "log_timezone"):
            yield from _time_zone(key, entry, state)
        elif key in (*_WITHOUT_EFFECT, "data_directory"):
            if entry not in config.arguments:
                yield from _without_effect(key, entry)
        elif setting.type in ("integer", "real"):
            yield from _number(key, setting, entry, state, every_bare_number)
        elif "IS_NAME" in setting.flags and len(encode(entry.value)) > NAME_BYTES:
            message = f"{setting.name} is cut to {NAME_BYTES} bytes"
            yield Fault("truncated", entry, message, "shorten it")


def _stray_characters(entry: Entry, config: Config) -> Iterator[Fault]:
    """Curly quotes or a no-break space around a bare word become part of it."""
    if stray := stray_character(entry.name):
        name = without_strays(entry.name).strip()
        remedy = rename(entry, name, certain=True) if re.fullmatch(r"(?a)\w+\.\w+", name) else None
    elif (stray := stray_character(entry.value)) and config.is_conf_line(entry):
        if "'" in (entry.text or "").partition("#")[0]:
            return
        remedy = new_value(entry, without_strays(entry.value).strip(" '"), certain=False)
    else:
        return
    message = f"{excerpt(entry.name)} is not read as it looks: {stray[0]}"
    yield Fault("stray-character", entry, message, stray[1], remedy)


def _without_effect(key: str, entry: Entry) -> Iterator[Fault]:
    message = f"{key} has no effect in a file"
    if key.startswith("transaction"):
        yield Fault("no-effect", entry, message, f"set default_{key}")
    elif key != "data_directory":
        yield Fault("no-effect", entry, message, "remove the line", removal(entry, certain=True))
    elif entry.name != key:
        message = f"{entry.name} has no effect: this one name counts in lower case only"
        yield Fault("no-effect", entry, message, f"write {key}")


def _time_zone(key: str, entry: Entry, state: State) -> Iterator[Fault]:
    """An offset that is read as a POSIX rule, or a name that the recorded server lacks."""
    text = entry.value
    offset = re.fullmatch(r"(?i)(?:UTC|GMT)?([+-]?)([0-9]{1,2})(:[0-9]{2})?", text)
    is_hours = key == "timezone" and re.fullmatch("[+-]?[0-9]+", text)
    is_name = re.fullmatch(r"(?!posix/|localtime)[A-Za-z][\w/+-]*", text)
    if offset and not is_hours and re.search("[1-9]", text):
        sign, opposite = ("-", "+") if offset[1] == "-" else ("+", "-")
        amount = f"{int(offset[2]):02}{offset[3] or ''}".removesuffix(":00")
        meant = f"<{sign}{amount}>{opposite}{amount}"
        side = "ahead of" if sign == "-" else "behind"
        message = f"{entry.name} = {text} is {side} UTC: a POSIX offset counts westward"
        hint = f"use a name such as 'Asia/Tokyo', or write '{meant}'"
        yield Fault("time-zone", entry, message, hint, new_value(entry, meant, certain=False))
    elif key in state.undecided and is_name and fold(text) not in state.catalog.time_zones:
        zone = nearest_zone(text, state.catalog)
        message = f"{excerpt(text)} is no known zone; without it, the server would not start"
        hint = f'did you mean "{zone}"?' if zone else "use a name from pg_timezone_names"
        remedy = new_value(entry, zone, certain=False) if zone else None
        yield Fault("time-zone", entry, message, hint, remedy)


def _number(
    key: str, setting: Setting, entry: Entry, state: State, every_bare_number: bool
) -> Iterator[Fault]:
    number, unit = split_number(setting, entry.value, state.traits)
    value = parse(setting, entry.value, state.traits)
    typed, shown = entry.value.strip(), spell(key, setting, value)[1]
    subject = f"{setting.name} = {typed if len(typed) < 40 else excerpt(typed)}"
    octal = setting.type == "integer" and re.match(r"[+-]?0+([1-7][0-7]+)(?![0-9.eE])", typed)
    if key in OCTAL:
        # Tools write 0640 as 416, so a decimal number that gives a usual mode is taken as meant.
        if re.fullmatch("[1-7][0-7]{2}", typed) and not is_usual_mode(int(typed)):
            message = f"{subject} is read as decimal, which is mode {shown}"
            mode = f"0{typed}" if is_usual_mode(int(typed, 8)) else None
            hint = f"write {mode or 'the mode in octal, with a leading zero, as in 0600'}"
            remedy = new_value(entry, mode, certain=False) if mode else None
            yield Fault("octal", entry, message, hint, remedy)
    elif octal:
        message = f"{subject} is read as octal because of its leading zero, and means {shown}"
        remedy = new_value(entry, re.sub("0+", "", typed, count=1), certain=False)
        yield Fault("octal", entry, message, "drop the leading zero", remedy)
    if number and not value:
        least = display(setting, 1) if setting.type == "integer" else "1us"
        hint = f"use at least {least}, or write 0" if number > 0 else "write 0 or -1"
        yield Fault("rounded-to-zero", entry, f"{subject} is rounded to 0", hint)
    elif setting.unit and not unit and float(value) > 0:
        meant = _meant_unit(key, setting, float(value))
        if meant or every_bare_number:
            message = f"{subject} has no unit, so it means {_meaning(setting, value)}"
            hint = f'write "{shown}" if that is what you meant'
            other = f"{value}{meant}" if meant and not every_bare_number else None
            hint += f', or else "{other}"' if other else ""
            remedy = new_value(entry, other or shown, certain=False)
            yield Fault("bare-number", entry, message, hint, remedy)


def _meant_unit(key: str, setting: Setting, number: float) -> str | None:
    """The unit that a bare number suggests, if it is implausible in the setting's own."""
    default = float(setting.default or 0)
    if number == default:
        return None
    if setting.unit == "ms":
        least = _MIN_PLAUSIBLE_MS.get(key, 1000 if key.endswith("_timeout") else 0)
        return "s" if number < least else None
    if setting.unit == "s":
        if key == "checkpoint_timeout" and number <= 60:
            return "min"
        return "ms" if number >= max(10_000, 30 * default) and number % 5000 == 0 else None
    if setting.unit == "min":
        return "s" if number % 3600 == 0 and number > default > 0 and default <= 1440 else None
    usual = _USUAL_SIZES.get(key, default)
    if usual * _KILOBYTES.get(setting.unit or "", 0) < 1024:
        return None
    if number <= usual / (2 if setting.unit == "8kB" else 8):
        return "GB" if setting.unit == "MB" else "MB"
    if number >= 1024 * default > 0:
        return "B" if setting.unit != "MB" or number >= 2**20 * 64 else "kB"
    return None


def _meaning(setting: Setting, value: Value) -> str:
    assert setting.unit
    count = f"{value:g}" if isinstance(value, float) else value
    plain = f"{count} × {setting.unit}" if setting.unit[0].isdigit() else f"{count}{setting.unit}"
    shown = display(setting, value)
    return plain if plain == shown else f"{plain} = {shown}"


def behaviour_warnings(config: Config, state: State, *, is_whole: bool) -> Iterator[Fault]:
    """Settings that start together and then misbehave. The first of each clash is blamed."""
    if not state.origins and not config.standby:
        return
    main_file = no_entry(next(map(config.shown, config.files), None))
    if config.standby:
        yield from _recovery_target(state)
    for keys, message, hint, code in _misbehaviour(state, config.standby):
        given = [state.origins[key] for key in keys if key in state.origins]
        if not any(map(state.is_unknown, keys)) and (is_whole or len(given) == len(keys)):
            yield Fault(code, given[0] if given else main_file, message, hint)


def _misbehaviour(state: State, is_standby: bool) -> Iterator[Clash]:
    logged = "server-warning"
    # pgarch_ArchiverCopyLoop and LoadArchiveLibrary
    ways = ("archive_command", "archive_library")
    if state["archive_mode"] == "always" or (state["archive_mode"] == "on" and not is_standby):
        if not any(map(state.text, ways)):
            message = "archive_mode is on, yet archiving is not configured, so WAL piles up"
            hint = "set archive_command or archive_library, or archive_mode = off"
            yield Clash(("archive_mode", *ways), message, hint, logged)
        elif all(map(state.text, ways)):
            message = "archive_command and archive_library are both set, so the archiver fails"
            yield Clash(ways, message, "remove one of them", logged)

    # autovac_init and check_av_worker_gucs
    workers, slots = "autovacuum_max_workers", "autovacuum_worker_slots"
    has_slots = state["autovacuum"] and slots in state.catalog.settings
    if state["autovacuum"] and not state["track_counts"]:
        message, hint = "autovacuum does not run while track_counts is off", "set track_counts = on"
        yield Clash(("track_counts",), message, hint, logged)
    elif has_slots and state.number(workers) > state.number(slots):
        message = f"{workers} ({state[workers]}) is capped by {slots} ({state[slots]})"
        yield Clash((workers, slots), message, f"set {slots} = {state[workers]}", logged)

    # send_message_to_server_log falls back to stderr.
    keys = destination, collector = "log_destination", "logging_collector"
    destinations = map(fold, items_if_well_formed(destination, split_words, state))
    if (formats := {"csvlog", "jsonlog"}.intersection(destinations)) and not state[collector]:
        message = f"no {min(formats)} is written while {collector} is off"
        yield Clash(keys, message, f"set {collector} = on", "no-collector")

    # validateRecoveryParameters
    sources = ("primary_conninfo", "restore_command")
    if is_standby and not any(map(state.text, sources)):
        message = "the standby has no source of WAL, and only polls its own pg_wal"
        yield Clash(sources, message, f"set {' or '.join(sources)}", logged)


def _recovery_target(state: State) -> Iterator[Fault]:
    """PerformWalRecovery honours a target in standby mode too."""
    action = state.text("recovery_target_action")
    if action == "pause" and not state["hot_standby"]:
        action = "shutdown"
    outcome = {"promote": "promotes itself", "shutdown": "shuts down", "pause": "pauses"}[action]
    for key in filter(state.text, RECOVERY_TARGETS):
        entry = state.origins[key]
        message = f"{key} is set on a standby, which {outcome} on reaching it"
        yield Fault("recovery-target", entry, message, "remove it if a restore left it behind")


def file_warnings(config: Config, entries: Sequence[Entry], state: State) -> Iterator[Fault]:
    """What the way in which the files are written gives cause for."""
    yield from _overridden(config, entries, state)
    for entry in state.origins.values():
        if entry.text and ("\\" in entry.text or "\0" in entry.text) and config.is_conf_line(entry):
            yield from _in_string(entry, entry.text)
    for path, data in config.files.items():
        yield from _lines_lost_in_comments(config.shown(path), data)
    for entry, error in config.skipped:
        if not isinstance(error, FileNotFoundError):
            message = f"{excerpt(entry.value or entry.file or '')} is skipped: {error.strerror}"
            yield Fault("skipped-include", entry, message, "let the server's account read it")


def _overridden(config: Config, entries: Sequence[Entry], state: State) -> Iterator[Fault]:
    """A warning for each entry that a later one beats."""
    keys = list(map(state.key, entries))
    winners = dict(zip(keys, entries, strict=True))
    arguments = set(config.arguments)
    pairs = ((entry, winners[key]) for key, entry in zip(keys, entries, strict=True))
    for entry, winner in chain(state.replaced, pairs):
        if winner == entry:
            continue
        key = state.key(entry)
        place = "line " if winner.file == entry.file else f"{winner.file}:"
        by = "the command line" if winner in arguments else "a later line"
        message = f"{entry.name} is overridden by {by}"
        message += f" ({place}{winner.line})" if winner.line else ""
        if key in PRELOADS and (merger := _merged(entry, winner, state)):
            message += ", so its libraries are not loaded"
            hint = f"merge them into one list: '{merger.changes[-1].value}'"
            yield Fault("overridden", entry, message, hint, merger)
        else:
            is_repeat = entry.value == winner.value and entry.file == winner.file
            remedy = removal(entry, certain=is_repeat and key not in ORDER_MATTERS)
            yield Fault("overridden", entry, message, "remove one of the two", remedy)


def _merged(loser: Entry, winner: Entry, state: State) -> Remedy | None:
    """Certain within one file, if every library that it adds comes with the server."""
    if len(winner.value) > _MAX_MERGED:  # it is split once for each line that it overrides
        return None
    try:
        first, last = split_paths(loser.value, state), split_paths(winner.value, state)
    except InvalidValue:
        return None
    kept = set(map(library_name, last))
    lost = [path for path in dict.fromkeys(first) if library_name(path) not in kept]
    if not lost or any(re.search('[,"]', path) for path in (*first, *last)):
        return None
    is_shipped = all(path in state.catalog.shipped_libraries for path in lost)
    is_shipped &= state.key(winner) != "local_preload_libraries"  # it looks in $libdir/plugins
    certain = is_shipped and bool(last) and loser.file == winner.file
    merged = Change(winner, winner.name, ",".join(lost + last))
    return Remedy("merge", (Change(loser, None, None), merged), certain)


def _in_string(entry: Entry, text: str) -> Iterator[Fault]:
    statement = split_statement(encode(text))
    assert statement
    token = decode(statement[1])
    if "\0" in token or re.search(r"\\(?:0{1,2}(?![0-7])|[04]00)", token.replace("\\\\", "")):
        message = f"{entry.name} is cut short at a NUL"
        yield Fault("truncated", entry, message, "remove it, or double the backslash")
    elif effect := _surprising_escape(entry.name, token):
        hint = "double each backslash, or write a path with forward slashes"
        remedy = new_value(entry, token[1:-1].replace("''", "'"), certain=False)
        yield Fault("escape", entry, f"in {entry.name}, {effect}", hint, remedy)


def _surprising_escape(name: str, token: str) -> str | None:
    """`\\n` and its like are taken as meant, except in what looks like a path."""
    escaped = dict.fromkeys(re.findall(r"\\([^'])", token.replace("\\\\", "")))
    controls = [letter for letter in escaped if letter in _CONTROL_NAMES]
    dropped = [letter for letter in escaped if letter not in (*controls, *"01234567")]
    is_path = re.search(_PATH_VALUE, token) or re.search(_PATH_NAME, name)
    if controls and (is_path or dropped):
        return " and ".join(f"\\{letter} becomes {_CONTROL_NAMES[letter]}" for letter in controls)
    if dropped:
        return f"the backslash before {excerpt(dropped[0])} is dropped"
    return "a backslash and digits become one byte" if escaped and is_path else None


def _lines_lost_in_comments(path: str, data: bytes) -> Iterator[Fault]:
    is_one_line = b"\n" not in data.rstrip()
    hidden = re.compile(_HIDDEN_SETTING % (rb"|\\n" * is_one_line))  # as from echo without -e
    for number, line in enumerate(io.BytesIO(data) if hidden.search(data) else (), 1):
        code, _, comment = line.partition(b"#")
        if (found := hidden.search(comment)) and code.count(b"'") % 2 == 0:
            lost = "whole file" if is_one_line and not code.strip() else "rest of the line"
            mark = "a lone CR" if found[1] == b"\r" else excerpt(decode(found[1]))
            message = f"the {lost} is one long comment, because {mark} does not end a line"
            entry = no_entry(path, number, decode(line[: len(code) + 1 + found.start()]))
            yield Fault("one-long-comment", entry, message, "save it with LF or CRLF line endings")
            return
