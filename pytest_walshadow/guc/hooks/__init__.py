"""Check hooks: what single settings demand beyond their type, and how they rewrite a value.

A hook takes the parsed value and the state so far. It may raise InvalidValue or Undecided, or
return a value to keep in its place. Unless it says otherwise, it mirrors `check_<setting>`.
"""

import posixpath
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from pytest_walshadow.guc.catalogs import Setting
from pytest_walshadow.guc.hooks import lists, replication, timestamps, zones
from pytest_walshadow.guc.hooks.replication import RECOVERY_TARGETS as RECOVERY_TARGETS
from pytest_walshadow.guc.problems import InvalidValue, Undecided
from pytest_walshadow.guc.state import (
    AUTOMATIC_SLRU_BUFFERS,
    IO_CONCURRENCY,
    PROCESS_COUNTS,
    SLRU_BANK,
    STACK_DEPTH,
    State,
    require_room_for_processes,
    wal_buffers,
)
from pytest_walshadow.guc.text import cut_to_name, encode, excerpt, fold
from pytest_walshadow.guc.traits import lacks_prefetch
from pytest_walshadow.guc.values import Value, require_trait

Hook = Callable[[Any, State], Value | None]

STAGE_STATS = ("log_parser_stats", "log_planner_stats", "log_executor_stats")
SLRU_BUFFERS = (
    *AUTOMATIC_SLRU_BUFFERS,
    *("multixact_member_buffers", "multixact_offset_buffers"),
    *("notify_buffers", "serializable_buffers"),
)
# Settings whose hooks read, or are read by, the hooks of other lines.
ORDER_MATTERS = frozenset(
    {
        *STAGE_STATS,
        *PROCESS_COUNTS,
        *RECOVERY_TARGETS,
        *("datestyle", "log_statement_stats", "timezone", "timezone_abbreviations", "wal_buffers"),
    }
)
_KEYWORD_LISTS = {
    "createrole_self_grant": ("set", "inherit"),
    "debug_io_direct": ("data", "wal", "wal_init"),
    "restrict_nonsystem_relation_kind": ("view", "foreign-table"),
}
# These were a Boolean and an enum, with no hook, before they became lists.
_LATER_LISTS = ("log_connections", "log_min_messages")


def check_hook(setting: Setting, value: Value, state: State) -> Value:
    """Run a setting's hook. An extension's string setting may have its keywords recorded."""
    key, is_text = fold(setting.name), setting.type == "string"
    if key in HOOKS and (is_text or key not in _LATER_LISTS):
        rewritten = HOOKS[key](value, state)
        return value if rewritten is None else rewritten
    if is_text and (keywords := _KEYWORD_LISTS.get(key, setting.values)):
        is_list = key in _KEYWORD_LISTS or "LIST_INPUT" in setting.flags
        words = lists.split_words(str(value), state) if is_list else [str(value)]
        lists.require_keywords(words, keywords)
    return value


def _only_if(accepts: Callable[[Any], object], reason: str, hint: str = "remove the line") -> Hook:
    def check(value: Value, state: State) -> None:
        if not accepts(value):
            raise InvalidValue(reason, hint)

    return check


def _needs(trait: str, value: Value, state: State) -> None:
    if value:
        require_trait(state.traits, trait)


def _escape_unprintable(text: str, state: State) -> str:
    """Mirrors pg_clean_ascii."""
    return "".join(chr(byte) if 32 <= byte < 127 else f"\\x{byte:02x}" for byte in encode(text))


def _tidy_path(text: str, state: State) -> str:
    """Mirrors canonicalize_path."""
    return text and posixpath.normpath(re.sub("^/+", "/", text))


def _check_client_encoding(text: str, state: State) -> str:
    encoding = state.catalog.encodings.get(re.sub("[^a-z0-9]", "", fold(cut_to_name(text))))
    if encoding is None:
        raise InvalidValue("it is not an encoding's name", "write UTF8, LATIN1 or the like")
    return text if text == "UNICODE" else encoding


def _check_locale(text: str, state: State) -> None:
    if state.traits.glibc and re.fullmatch(r"[A-Z][\w ()]{3,}_[A-Z][\w ()]{3,}\.[0-9]+", text):
        raise InvalidValue("only Windows names a locale in this way", "write it like 'en_US.UTF-8'")
    if text not in ("", "C", "POSIX"):
        raise Undecided(f"the locale {excerpt(text)} must be installed on the host")


def _check_message_locale(text: str, state: State) -> None:
    """Mirrors check_locale_messages."""
    if not text:
        raise InvalidValue("only its default may be empty", "remove the line, or write 'C'")
    _check_locale(text, state)


def _check_stack_depth(kilobytes: int, state: State) -> None:
    if kilobytes > STACK_DEPTH:
        raise Undecided("it must be 512kB below the host's stack limit (ulimit -s)")


def _check_conforming_strings(value: bool, state: State) -> None:
    if not value and "strings_always_conform" in state.catalog.rules:
        raise InvalidValue("it can no longer be turned off", "remove the line")


def _check_stats(rivals: tuple[str, ...], value: bool, state: State) -> None:
    """Mirrors check_log_stats and check_stage_log_stats."""
    for rival in rivals:
        if value and state[rival]:
            raise InvalidValue(
                f"it cannot be on while {rival} is", "turn one of them off", "conflict"
            )


def _check_process_count(key: str, count: int, state: State) -> None:
    if "processes_are_summed_by_line" in state.catalog.rules:
        require_room_for_processes(state, count - state.number(key))


def _check_wal_buffers(blocks: int, state: State) -> int:
    if blocks == -1:  # once a line has given a size, -1 is worked out on the spot
        return blocks if state["wal_buffers"] == -1 else wal_buffers(state)
    return max(blocks, 4)


def _check_autovacuum_work_mem(kilobytes: int, state: State) -> int:
    return -1 if kilobytes == -1 else max(kilobytes, state.catalog.least_autovacuum_work_mem)


def _check_prefetch(value: Value, state: State) -> None:
    """Mirrors check_effective_io_concurrency and the other hooks that need USE_PREFETCH."""
    if value not in (0, "off", "try") and lacks_prefetch(state.traits, state.catalog.major):
        hint = "write try" if value == "on" else "write 0, or remove the line"
        raise InvalidValue("this platform has no posix_fadvise", hint)


_TARGET_CHECKS = {
    "recovery_target": replication.check_immediate,
    "recovery_target_lsn": replication.check_lsn,
    "recovery_target_name": replication.check_restore_point,
    "recovery_target_time": timestamps.check_timestamp,
    "recovery_target_xid": replication.check_xid,
}

HOOKS: dict[str, Hook] = {
    "application_name": _escape_unprintable,
    "autovacuum_work_mem": _check_autovacuum_work_mem,
    "backtrace_functions": _only_if(
        partial(re.fullmatch, "[A-Za-z0-9_, \t\n]*"),
        "it is not a list of C functions",
        "use letters, digits, underscores and commas",
    ),
    "bonjour": partial(_needs, "bonjour"),
    "client_encoding": _check_client_encoding,
    "cluster_name": _escape_unprintable,
    "datestyle": lists.check_date_style,
    "default_table_access_method": _only_if(bool, "it cannot be empty", "write heap"),
    "default_with_oids": _only_if(lambda on: not on, "tables WITH OIDS are no longer supported"),
    "external_pid_file": _tidy_path,
    "huge_page_size": partial(_needs, "huge_page_size"),
    "io_max_concurrency": _only_if(bool, "it cannot be 0", "write -1 for an automatic value"),
    "lc_messages": _check_message_locale,
    "lc_monetary": _check_locale,
    "lc_numeric": _check_locale,
    "lc_time": _check_locale,
    "log_connections": lists.check_log_connections,
    "log_destination": lists.check_log_destination,
    "log_directory": _tidy_path,
    "log_min_messages": lists.check_log_min_messages,
    "log_statement_stats": partial(_check_stats, STAGE_STATS),
    "log_timezone": zones.check_named_zone,
    "max_stack_depth": _check_stack_depth,
    "output_plugin_libraries": lists.check_plugin_list,
    "primary_slot_name": replication.check_slot_name,
    "recovery_target_timeline": replication.check_timeline,
    "role": _only_if("none".__eq__, "a file cannot name a role", "use ALTER ROLE ... SET role"),
    "search_path": lists.check_list,
    "session_authorization": _only_if(lambda _: False, "a file cannot set it"),
    "ssl": partial(_needs, "ssl"),
    "ssl_sni": partial(_needs, "ssl"),
    "standard_conforming_strings": _check_conforming_strings,
    "synchronized_standby_slots": replication.check_slot_names,
    "synchronous_standby_names": replication.check_standby_names,
    "temp_tablespaces": lists.check_list,
    "timezone": zones.check_time_zone,
    "timezone_abbreviations": zones.check_abbreviations,
    "vacuum_buffer_usage_limit": _only_if(
        lambda kilobytes: not 0 < kilobytes < 128, "it is below 128kB", "use 0, or at least 128kB"
    ),
    "wal_buffers": _check_wal_buffers,
    "wal_consistency_checking": lists.check_resource_managers,
    **dict.fromkeys((*IO_CONCURRENCY, "recovery_prefetch"), _check_prefetch),
    **dict.fromkeys(STAGE_STATS, partial(_check_stats, ("log_statement_stats",))),
    **dict.fromkeys(
        SLRU_BUFFERS,
        _only_if(
            lambda blocks: blocks % SLRU_BANK == 0,
            f"it is not a multiple of {SLRU_BANK} blocks",
            "use a multiple of 128kB",
        ),
    ),
    **{key: partial(_check_process_count, key) for key in PROCESS_COUNTS},
    **{key: partial(replication.check_target, key, check) for key, check in _TARGET_CHECKS.items()},
}
