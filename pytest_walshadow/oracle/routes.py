"""Which means is sound for which name. These tables choose a judge; they give no verdict."""

import re
from collections.abc import Sequence
from enum import IntEnum

from pytest_walshadow.oracle.facts import Facts
from pytest_walshadow.oracle.guards import SIZES, is_hazard, names


class Means(IntEnum):
    """Each sees all that the one before it does."""

    LIVE = 0
    """pg_file_settings on a running server."""
    PARSE = 1
    """`postgres -C`."""
    CHECK = 2
    """`postgres -C shared_memory_size`, which goes on until just before it would allocate."""
    START = 3


# A session's hooks look at the catalogs, the transaction or the running value. A start's do not.
_FALSE_ALARM = re.compile(
    r'parameter "\w+" cannot be changed without restarting the server$'
    r'|invalid value for parameter "default_(tablespace|text_search_config)"'
    r'|invalid value for parameter "default_table_access_method": ".+"$'
    r"|.* must be (called|set) before any query$",
    re.DOTALL,
)
# A session may accept what a start refuses, having roles and zone abbreviations at hand.
_MISSED = names("recovery_target_time role session_authorization")
# Their hooks look at each other, and pg_file_settings applies none of them.
_GROUPS = (
    names("log_executor_stats log_parser_stats log_planner_stats log_statement_stats"),
    names("autovacuum_max_workers max_connections max_wal_senders max_worker_processes"),
    names("""
        recovery_target recovery_target_lsn recovery_target_name recovery_target_time
        recovery_target_xid
    """),
)
_RULED = SIZES | names("max_wal_size min_wal_size wal_consistency_checking wal_level")
# Every other setting that needs a restart gets a real start.
_INERT_AT_START = names("""
    archive_mode autovacuum_freeze_max_age autovacuum_multixact_freeze_max_age cluster_name
    data_sync_retry hot_standby ignore_invalid_pages max_notify_queue_pages old_snapshot_threshold
    recovery_target recovery_target_action recovery_target_inclusive recovery_target_lsn
    recovery_target_name recovery_target_time recovery_target_timeline recovery_target_xid
    trace_connection_negotiation track_commit_timestamp unix_socket_permissions wal_log_hints
""")
# What else the verdict on a name may depend on.
_COMPANIONS = {
    "recovery_target_time": names("datestyle timezone timezone_abbreviations"),
    "ssl": names("""
        ssl_ciphers ssl_ecdh_curve ssl_groups ssl_max_protocol_version ssl_min_protocol_version
        ssl_sni ssl_tls13_ciphers
    """),
    "wal_level": names("archive_mode summarize_wal sync_replication_slots"),
}

# The running server's own, which its command line fixes.
LIVE_SETTINGS = {"restart_after_crash": "off", "max_wal_size": "48MB", "shared_buffers": "8MB"}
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
# A session shows these as something other than what `postgres -C` prints.
SHOWN_OTHERWISE = AUTOMATIC | names("""
    tcp_keepalives_count tcp_keepalives_idle tcp_keepalives_interval tcp_user_timeout
    archive_command config_file role session_authorization transaction_deferrable
    transaction_isolation transaction_read_only unix_socket_permissions
""")


def is_false_alarm(complaint: str) -> bool:
    return _FALSE_ALARM.match(complaint) is not None


def misjudged_live(keys: Sequence[str]) -> set[str]:
    """The names on which a running server may err either way. `keys` has one item a line."""
    found = {"recovery_target_time"}.intersection(keys)  # it is read by the DateStyle so far
    for group in _GROUPS:
        members = [key for key in keys if key in group]
        if len(members) > 1:
            found.update(members)
    return found


def is_settled_live(key: str, *, accepted: bool) -> bool:
    """Whether a running server's verdict on one value, taken alone, is a start's."""
    return not (accepted and key in _MISSED)


def is_readable_live(key: str, facts: Facts) -> bool:
    """Whether a running session can be given a value, and then shows what a new server would."""
    fact = facts.listed.get(key)
    if fact is None or fact.context not in ("user", "superuser", "sighup"):
        return False
    is_special = key in _NOT_FOR_SESSIONS or key in SHOWN_OTHERWISE or key in LIVE_SETTINGS
    return not is_special and not is_hazard(key, facts)


def second_opinion(keys: Sequence[str], facts: Facts) -> tuple[Means, set[str]]:
    """The means that must follow a running server's consent, and the names that it needs."""
    needs = dict.fromkeys(misjudged_live(keys) | _MISSED.intersection(keys), Means.PARSE)
    for key in keys:
        fact = facts.listed.get(key)
        if key in _RULED:
            needs[key] = Means.CHECK
        elif key == "ssl" or (fact and fact.context == "postmaster" and key not in _INERT_AT_START):
            needs[key] = Means.START
    companions = (_COMPANIONS.get(key, ()) for key in needs)
    return max(needs.values(), default=Means.LIVE), set(needs).union(*companions)
