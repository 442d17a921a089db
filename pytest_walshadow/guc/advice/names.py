"""Find what an unknown name was meant to be."""

from difflib import get_close_matches

from pytest_walshadow.guc.advice.characters import stray_character
from pytest_walshadow.guc.catalogs import catalog
from pytest_walshadow.guc.lexer import INCLUDES
from pytest_walshadow.guc.problems import Fault
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import fold
from pytest_walshadow.majors import MAJORS

_LONGEST_COMPARED = 80

# From the release notes: the major that removed a setting, and what to do instead.
_REMOVED = {
    "add_missing_from": ("9.0", None),
    "regex_flavor": ("9.0", None),
    "custom_variable_classes": ("9.2", None),
    "silent_mode": ("9.2", None),
    "wal_sender_delay": ("9.2", None),
    "max_fsm_pages": ("8.4", None),
    "max_fsm_relations": ("8.4", None),
    "replication_timeout": ("9.3", "use wal_sender_timeout"),
    "unix_socket_directory": ("9.3", "use unix_socket_directories"),
    "krb_srvname": ("9.4", None),
    "checkpoint_segments": ("9.5", "use max_wal_size, at about 48MB for each segment"),
    "min_parallel_relation_size": ("10", "use min_parallel_table_scan_size"),
    "sql_inheritance": ("10", None),
    "replacement_sort_tuples": ("11", None),
    "standby_mode": ("12", "create the file standby.signal in the data directory"),
    "trigger_file": ("12", "promote with pg_ctl promote or pg_promote()"),
    "wal_keep_segments": ("13", "use wal_keep_size, at 16MB for each segment"),
    "operator_precedence_warning": ("14", None),
    "vacuum_cleanup_index_scale_factor": ("14", None),
    "stats_temp_directory": ("15", None),
    "force_parallel_mode": ("16", "use debug_parallel_query"),
    "lc_collate": ("16", "choose it with initdb or CREATE DATABASE"),
    "lc_ctype": ("16", "choose it with initdb or CREATE DATABASE"),
    "promote_trigger_file": ("16", "promote with pg_ctl promote or pg_promote()"),
    "vacuum_defer_cleanup_age": ("16", "use hot_standby_feedback or a replication slot"),
    "trace_recovery_messages": ("17", "use log_min_messages"),
    "io_workers": ("19", "use io_min_workers and io_max_workers"),
}


def advise(fault: Fault, state: State) -> Fault:
    detail, hint = _explain(fold(fault.entry.name), state)
    return fault._replace(
        message=f"{fault.message}: {detail}" if detail else fault.message, hint=hint
    )


def _explain(name: str, state: State) -> tuple[str | None, str]:
    if stray := stray_character(name):
        return stray
    if name in _REMOVED and float(_REMOVED[name][0]) <= state.catalog.major:
        major, successor = _REMOVED[name]
        return f"it was removed in {major}", successor or "remove the line"
    having = [major for major in MAJORS if catalog(major).find(name)]
    if having and having[-1] < state.catalog.major:
        return f"it was removed in {having[-1] + 1}", "remove the line"
    if having:
        older = (old for old, new in catalog(having[0]).old_names.items() if new == name)
        instead = next((f"use {old}" for old in older if state.catalog.find(old)), None)
        return (
            f"PostgreSQL {having[0]} is the first to have it",
            instead or "remove it on this major",
        )
    candidates = [*state.catalog.settings, *INCLUDES]
    if close := get_close_matches(name[:_LONGEST_COMPARED], candidates, 1, 0.7):
        setting = state.catalog.settings.get(close[0])
        return None, f'did you mean "{setting.name if setting else close[0]}"?'
    return None, "remove the line; a setting of your own needs a dot in its name, as in app.name"
