"""Which means is sound for which name. These tables choose a judge; they give no verdict."""

from collections.abc import Sequence
from enum import IntEnum

from pytest_walshadow.servers.oracle.facts import Facts
from pytest_walshadow.servers.oracle.guards import SIZES, names


class Means(IntEnum):
    """Each sees all that the one before it does."""

    LIVE = 0
    """pg_file_settings on a running server."""
    PARSE = 1
    """`postgres -C`."""
    CHECK = 2
    """`postgres -C shared_memory_size`, which goes on until just before it would allocate."""
    START = 3


# Their check hooks look at the session, the transaction or the catalogs.
_CONTEXTUAL = names("""
    client_encoding default_table_access_method default_tablespace default_text_search_config
    recovery_target_time role session_authorization transaction_deferrable transaction_isolation
    transaction_read_only
""")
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

# A start works these out from the sizes, unless they are given a positive value.
AUTOMATIC = names("""
    commit_timestamp_buffers io_max_concurrency subtransaction_buffers transaction_buffers
    wal_buffers
""")
# A session shows these as something other than what `postgres -C` prints.
SHOWN_OTHERWISE = AUTOMATIC | names("""
    archive_command client_encoding config_file role session_authorization transaction_deferrable
    transaction_isolation transaction_read_only unix_socket_permissions
""")


def misjudged_live(keys: Sequence[str]) -> set[str]:
    """The names on which a running server may err either way. `keys` has one item a line."""
    found = set(_CONTEXTUAL.intersection(keys))
    for group in _GROUPS:
        members = [key for key in keys if key in group]
        if len(members) > 1:
            found.update(members)
    return found


def second_opinion(keys: Sequence[str], facts: Facts) -> tuple[Means, set[str]]:
    """The means that must follow a running server's consent, and the names that it needs."""
    needs = dict.fromkeys(misjudged_live(keys), Means.PARSE)
    for key in keys:
        fact = facts.listed.get(key)
        if key in _RULED:
            needs[key] = Means.CHECK
        elif key == "ssl" or (fact and fact.context == "postmaster" and key not in _INERT_AT_START):
            needs[key] = Means.START
    companions = (_COMPANIONS.get(key, ()) for key in needs)
    return max(needs.values(), default=Means.LIVE), set(needs).union(*companions)
