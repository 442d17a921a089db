"""What a session on a unix socket sees, which is not always what the file set."""

from pytest_walshadow.guc.catalogs import Setting
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.values import Value, display, in_base_units, is_available

OCTAL = ("unix_socket_permissions", "log_file_mode")

_FIXED: dict[str, Value] = {
    "seed": "unavailable",
    "tcp_keepalives_count": 0,
    "tcp_keepalives_idle": 0,
    "tcp_keepalives_interval": 0,
    "tcp_user_timeout": 0,
}
_MIRRORS = {
    "effective_wal_level": "wal_level",
    "transaction_deferrable": "default_transaction_deferrable",
    "transaction_isolation": "default_transaction_isolation",
    "transaction_read_only": "default_transaction_read_only",
}


def spell(key: str, setting: Setting | None, value: Value) -> tuple[str, str]:
    """A value as pg_settings.setting and as SHOW print it."""
    if key in OCTAL:
        return (f"{value:04o}",) * 2
    return in_base_units(value), display(setting, value) if setting else str(value)


def visible_value(key: str, state: State) -> Value | None:
    """None where the text and the major do not settle it."""
    setting = state.catalog.settings.get(key)
    if key in state.undecided:
        return None
    if setting is None:
        return state.values.get(key)
    if key in _MIRRORS:
        return visible_value(_MIRRORS[key], state)
    if key in _FIXED:
        return _FIXED[key]
    if key == "archive_command" and not state.is_on("archive_mode"):
        return "(disabled)"
    if key in state.values:
        return state[key]
    if setting.varies or not is_available(setting, setting.default or "", state.traits):
        return None
    return state[key]
