"""What a server under test is never allowed to act on.

Its command line overrides these names. The server still checks the file's value for each.
"""

from collections.abc import Collection, Iterable, Mapping

from pytest_walshadow.servers.oracle.answers import ServerCatalog


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Every other string is held back, so one that a later release adds is safe until it is reviewed.
_HARMLESS_STRINGS = names("""
    application_name backtrace_functions client_encoding cluster_name createrole_self_grant
    datestyle debug_io_direct default_table_access_method default_tablespace
    default_text_search_config lc_messages lc_monetary lc_numeric lc_time log_connections
    log_line_prefix log_min_messages log_timezone primary_slot_name recovery_target
    recovery_target_lsn recovery_target_name recovery_target_time recovery_target_timeline
    recovery_target_xid restrict_nonsystem_relation_kind search_path ssl_ciphers ssl_ecdh_curve
    ssl_groups ssl_tls13_ciphers synchronized_standby_slots synchronous_standby_names
    temp_tablespaces timezone timezone_abbreviations wal_consistency_checking
""")
_HARMFUL_OTHERS = names("bonjour logging_collector max_files_per_process port")

# Held back from a start, but only the postmaster, a new session or a helper process acts on them.
INERT_IN_A_SESSION = names("""
    archive_cleanup_command archive_library krb_server_keyfile local_preload_libraries log_directory
    log_filename oauth_validator_libraries primary_conninfo recovery_end_command restore_command
    session_preload_libraries ssl_ca_file ssl_cert_file ssl_crl_dir ssl_crl_file ssl_dh_params_file
    ssl_key_file ssl_passphrase_command
""")

_EFFECTS = (
    (("_command",), "run the command"),
    (("_library", "_libraries", "_provider"), "load the library"),
    (("listen_addresses", "port", "_conninfo", "bonjour"), "use the address"),
    (("_file", "_keyfile", "_filename", "_dir", "_directory", "_directories"), "use the path"),
    (("_path",), "search the path"),
    (("log_destination", "logging_collector"), "send its log there"),
)

# These would lock the oracle's session out, slow it down, or disguise the log that it reads.
MUTED = {
    "client_connection_check_interval": "0",
    "client_encoding": "UTF8",
    "db_user_namespace": "off",
    "debug_parallel_query": "off",
    "idle_session_timeout": "0",
    "jit": "off",
    "lc_messages": "C",
    "log_destination": "stderr",
    "log_error_verbosity": "default",
    "log_line_prefix": "",
    "log_min_messages": "log",
    "post_auth_delay": "0",
    "pre_auth_delay": "0",
    "statement_timeout": "0",
    "temp_file_limit": "-1",
    "transaction_timeout": "0",
}

# Overrides other than the default. The zeros are valid with any wal_level and max_connections.
_NEUTRAL = {
    "external_pid_file": "external.pid",
    "max_wal_senders": "0",
    "superuser_reserved_connections": "0",
}

# What the size of shared memory depends on, and the counts that must stay below one of those.
SIZES = names("""
    autovacuum_max_workers autovacuum_worker_slots commit_timestamp_buffers huge_page_size
    io_max_combine_limit io_max_concurrency max_active_replication_origins max_connections
    max_locks_per_transaction max_logical_replication_workers max_pred_locks_per_transaction
    max_prepared_transactions max_repack_replication_slots max_replication_slots max_wal_senders
    max_worker_processes min_dynamic_shared_memory multixact_member_buffers
    multixact_offset_buffers notify_buffers reserved_connections serializable_buffers
    shared_buffers subtransaction_buffers superuser_reserved_connections
    track_activity_query_size transaction_buffers wal_buffers wal_decode_buffer_size
""")
# The other integers that only a start sets.
NOT_SIZES = names("""
    autovacuum_freeze_max_age autovacuum_multixact_freeze_max_age max_files_per_process
    max_notify_queue_pages port unix_socket_permissions
""")
# A start writes to all of its shared memory except the buffers, so those may be larger.
MAX_BUFFERS_MB = 8192
MAX_OTHER_MEMORY_MB = 768


def is_hazard(key: str, catalog: ServerCatalog) -> bool:
    """Whether a start that acted on this setting could reach outside its scratch cluster."""
    setting = catalog.listed.get(key)
    if setting is None or setting.context == "internal":
        return False
    return key not in _HARMLESS_STRINGS if setting.type == "string" else key in _HARMFUL_OTHERS


def held_back(keys: Collection[str], catalog: ServerCatalog, *, is_on_disk: bool) -> dict[str, str]:
    """Of the names that a configuration sets, those that no start may act on, and why."""
    held = {key: _reason(key) for key in keys if is_hazard(key, catalog)}
    if "ssl" in keys and (is_on_disk or any(key.startswith("ssl_") for key in held)):
        held["ssl"] = "the server was not allowed to load the certificate and key"
    if "wal_consistency_checking" in keys and "shared_preload_libraries" in held:
        held["wal_consistency_checking"] = "a library that was not loaded may add to its words"
    return held


def _reason(key: str) -> str:
    effect = next((effect for ends, effect in _EFFECTS if key.endswith(ends)), "act on it")
    return f"the value was read, but the server was not allowed to {effect}"


def overrides(keys: Iterable[str], catalog: ServerCatalog) -> Mapping[str, str]:
    """Command-line values that keep the file's values for `keys` from taking effect."""
    known = (key for key in keys if key in catalog.listed)
    chosen = {key: _NEUTRAL.get(key, catalog.listed[key].default or "") for key in known}
    return chosen | {key: value for key, value in MUTED.items() if key in catalog.listed}
