"""Which probe is sound for which setting. These tables choose a probe; they give no verdict."""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum

from pytest_walshadow.servers.oracle import guards
from pytest_walshadow.servers.oracle.answers import ServerCatalog
from pytest_walshadow.servers.oracle.guards import SIZES, names


class ProbeLevel(IntEnum):
    """Each level finds every error that the one before it does."""

    RUNNING = 0
    """pg_file_settings on a running server."""
    PARSE = 1
    """`postgres -C`."""
    CHECK = 2
    """`postgres -C shared_memory_size`, which goes on until just before it would allocate."""
    START = 3


# In a session, check hooks look at the catalogs, the transaction or the value in force. A start
# makes none of these complaints.
FALSE_ALARM = re.compile(
    r'parameter "\w+" cannot be changed without restarting the server$'
    r'|invalid value for parameter "default_(tablespace|text_search_config)"'
    r'|invalid value for parameter "default_table_access_method": ".+"$'
    r"|.* must be (called|set) before any query$",
    re.DOTALL,
)
# A session may accept what a start refuses, since it knows the roles and the zone abbreviations.
_MISSED = names("recovery_target_time role session_authorization")
# The hooks in a group look at each other's values, and pg_file_settings applies none of them.
_GROUPS = (
    names("log_executor_stats log_parser_stats log_planner_stats log_statement_stats"),
    names("autovacuum_max_workers max_connections max_wal_senders max_worker_processes"),
    names("""
        recovery_target recovery_target_lsn recovery_target_name recovery_target_time
        recovery_target_xid
    """),
)
# PostmasterMain has rules for these, which it checks before it allocates.
_CHECKED_AT_START = SIZES | names("max_wal_size min_wal_size wal_consistency_checking wal_level")
# These need a restart, but cannot fail one. Every other such setting gets a real start.
_INERT_AT_START = names("""
    archive_mode autovacuum_freeze_max_age autovacuum_multixact_freeze_max_age cluster_name
    data_sync_retry hot_standby ignore_invalid_pages max_notify_queue_pages old_snapshot_threshold
    recovery_target recovery_target_action recovery_target_inclusive recovery_target_lsn
    recovery_target_name recovery_target_time recovery_target_timeline recovery_target_xid
    trace_connection_negotiation track_commit_timestamp unix_socket_permissions wal_log_hints
""")
# The other settings on which the verdict on a setting may depend.
_COMPANIONS = {
    "recovery_target_time": names("datestyle timezone timezone_abbreviations"),
    "ssl": names("""
        ssl_ciphers ssl_ecdh_curve ssl_groups ssl_max_protocol_version ssl_min_protocol_version
        ssl_sni ssl_tls13_ciphers
    """),
    "wal_level": names("archive_mode summarize_wal sync_replication_slots"),
}

UNKNOWN_NAME = "no_value_is_checked_after_an_unknown_name"
# The running probe's own settings, which its command line fixes.
RUNNING_OPTIONS = {"restart_after_crash": "off", "max_wal_size": "48MB", "shared_buffers": "8MB"}
# A start works these out from the sizes, unless they are given a positive value.
AUTOMATIC = names("""
    commit_timestamp_buffers io_max_concurrency subtransaction_buffers transaction_buffers
    wal_buffers
""")
# SET checks, cuts or rewrites these otherwise than a file does, or ends the session.
_NOT_FOR_SESSIONS = names("""
    default_table_access_method default_tablespace default_text_search_config temp_tablespaces
    client_encoding transaction_timeout
""")
# Only a session of a server that was started with these shows what a user would see.
SHOWN_AFTER_A_START = names("""
    tcp_keepalives_count tcp_keepalives_idle tcp_keepalives_interval tcp_user_timeout
    archive_command config_file role session_authorization transaction_deferrable
    transaction_isolation transaction_read_only unix_socket_permissions
""")

# Where one of a family is set, another may show a different value or get a different verdict.
_FAMILIES = (
    _CHECKED_AT_START | _COMPANIONS["wal_level"] | names("archive_command archive_library"),
    names("huge_pages shared_memory_type"),
    _GROUPS[0],
    _GROUPS[2] | _COMPANIONS["recovery_target_time"],
    _COMPANIONS["ssl"] | {"ssl"},
    *(
        names(f"transaction_{each} default_transaction_{each}")
        for each in ("deferrable", "isolation", "read_only")
    ),
)


class Routes:
    """The tables above, fitted to one server."""

    def __init__(self, catalog: ServerCatalog, accepts: Callable[[str], bool]) -> None:
        """`accepts` is the running probe's verdict on a text. Minor releases differ in it."""
        self._catalog = catalog
        self._missed = set(_MISSED)
        self._misjudged: set[str] = set()
        if accepts("post_auth_delay = junk"):  # 16.1 skips what only a new session could change
            listed = catalog.listed.items()
            self._missed.update(key for key, each in listed if each.context.endswith("backend"))
        slots = "synchronized_standby_slots"
        if slots in catalog.listed and not accepts(f"{slots} = nonesuch"):  # 17.0 looks for it
            self._misjudged.add(slots)

    def misjudged(self, keys: Sequence[str]) -> set[str]:
        """The settings on which the running probe may err either way. `keys` has one a line."""
        # A time is read by the DateStyle of an earlier line.
        found = {"recovery_target_time", *self._misjudged}.intersection(keys)
        for group in _GROUPS:
            members = [key for key in keys if key in group]
            if len(members) > 1:
                found.update(members)
        return found

    def is_final(self, key: str, *, accepted: bool) -> bool:
        """Whether the running probe's verdict on one value, taken alone, is a start's."""
        return key not in (self._missed if accepted else self._misjudged)

    def second_opinion(self, keys: Sequence[str]) -> tuple[ProbeLevel, set[str]]:
        """Once the running probe has accepted a file: the next probe, and the lines it needs."""
        doubtful = self.misjudged(keys) | self._missed.intersection(keys)
        needs = dict.fromkeys(doubtful, ProbeLevel.PARSE)
        for key in keys:
            setting = self._catalog.listed.get(key)
            needs_restart = setting is not None and setting.context == "postmaster"
            if key in _CHECKED_AT_START:
                needs[key] = ProbeLevel.CHECK
            elif key == "ssl" or (needs_restart and key not in _INERT_AT_START):
                needs[key] = ProbeLevel.START
        companions = (_COMPANIONS.get(key, ()) for key in needs)
        return max(needs.values(), default=ProbeLevel.RUNNING), set(needs).union(*companions)

    def is_readable_in_a_session(self, key: str) -> bool:
        """Whether a session can be given a value, and then shows what a new server would."""
        setting = self._catalog.listed.get(key)
        if setting is None or setting.context not in ("user", "superuser", "sighup"):
            return False
        exceptions = (_NOT_FOR_SESSIONS, SHOWN_AFTER_A_START, RUNNING_OPTIONS, self._misjudged)
        if any(key in each for each in exceptions):
            return False
        return key in guards.INERT_IN_A_SESSION or not guards.is_hazard(key, self._catalog)

    def is_quick(self, key: str) -> bool:
        """Whether a lone line is judged and read back with no new process."""
        level, _ = self.second_opinion([key])
        return level is ProbeLevel.RUNNING and self.is_readable_in_a_session(key)

    def family(self, key: str) -> frozenset[str] | None:
        """The settings that may not share a start with this one. None if it can share none."""
        if key in guards.MUTED or guards.is_hazard(key, self._catalog):
            return None  # a start would show the override, not the file's value
        return next((family for family in _FAMILIES if key in family), frozenset([key]))
