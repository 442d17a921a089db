"""Settings that the majors no longer have, from the release notes."""

from typing import NamedTuple


class Removal(NamedTuple):
    major: str
    successor: str | None = None
    """The setting that means the same."""
    megabytes: int | None = None
    """How many of them the successor needs for each one of the old unit."""
    instead: str | None = None
    """What to do where there is no such setting."""


_PROMOTE = "promote with pg_ctl promote or pg_promote()"
REMOVED = {
    **dict.fromkeys(("max_fsm_pages", "max_fsm_relations"), Removal("8.4")),
    **dict.fromkeys(("add_missing_from", "regex_flavor"), Removal("9.0")),
    **dict.fromkeys(("custom_variable_classes", "silent_mode", "wal_sender_delay"), Removal("9.2")),
    "replication_timeout": Removal("9.3", "wal_sender_timeout"),
    "unix_socket_directory": Removal("9.3", "unix_socket_directories"),
    "krb_srvname": Removal("9.4"),
    "checkpoint_segments": Removal("9.5", "max_wal_size", 48),
    "min_parallel_relation_size": Removal("10", "min_parallel_table_scan_size"),
    "sql_inheritance": Removal("10"),
    "replacement_sort_tuples": Removal("11"),
    "standby_mode": Removal("12", instead="create the file standby.signal in the data directory"),
    "trigger_file": Removal("12", instead=_PROMOTE),
    "wal_keep_segments": Removal("13", "wal_keep_size", 16),
    "operator_precedence_warning": Removal("14"),
    "vacuum_cleanup_index_scale_factor": Removal("14"),
    "stats_temp_directory": Removal("15"),
    "force_parallel_mode": Removal("16", "debug_parallel_query"),
    "lc_collate": Removal("16", instead="choose it with initdb or CREATE DATABASE"),
    "lc_ctype": Removal("16", instead="choose it with initdb or CREATE DATABASE"),
    "promote_trigger_file": Removal("16", instead=_PROMOTE),
    "vacuum_defer_cleanup_age": Removal("16", instead="use hot_standby_feedback or a slot"),
    "trace_recovery_messages": Removal("17", instead="use log_min_messages"),
    "io_workers": Removal("19", instead="use io_min_workers and io_max_workers"),
}
