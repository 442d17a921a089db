"""Patroni's configuration file and its dynamic configuration, as Patroni 4 reads them.

Patroni writes `str(value)` of what PyYAML loads. It keeps some settings for itself, and it checks
names, Booleans, numbers and enums first, so that many faults are dropped and the server starts.
"""

import re
from collections.abc import Iterator, Mapping

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration, Reading, Statement
from pytest_walshadow.check.names import find_setting, version_in
from pytest_walshadow.check.problems import with_outcome
from pytest_walshadow.check.readers.documents import MISSING, YamlFile, YamlNode, is_templated
from pytest_walshadow.check.readers.translations import is_translation
from pytest_walshadow.guc.problems import Diagnostic
from pytest_walshadow.guc.text import misspelt
from pytest_walshadow.majors import MAJORS

_BOOLEANS = ("on", "true", "yes", "1", "off", "false", "no", "0")
_FROM_ELSEWHERE = {
    "listen_addresses": "postgresql.listen",
    "port": "postgresql.listen",
    "cluster_name": "scope",
}
# ConfigHandler.CMDLINE_OPTIONS: what only the dynamic configuration can set. Each has a default,
# and either its least value or its allowed ones.
_CLUSTER_WIDE: dict[str, tuple[str, int | tuple[str, ...]]] = {
    "wal_level": ("replica", ("hot_standby", "replica", "logical")),
    "hot_standby": ("on", _BOOLEANS[:4]),
    "max_connections": ("100", 25),
    "max_wal_senders": ("10", 3),
    "wal_keep_segments": ("8", 1),
    "wal_keep_size": ("128MB", 16),
    "max_prepared_transactions": ("0", 0),
    "max_locks_per_transaction": ("64", 32),
    "track_commit_timestamp": ("off", _BOOLEANS),
    "max_replication_slots": ("10", 4),
    "max_worker_processes": ("8", 2),
    "wal_log_hints": ("on", _BOOLEANS),
}
_RECOVERY = (
    "archive_cleanup_command|pause_at_recovery_target|primary_conninfo|primary_slot_name"
    "|promote_trigger_file|recovery_end_command|recovery_min_apply_delay|recovery_target.*"
    "|restore_command|standby_mode|trigger_file"
)
_LOCAL_KEYS = ("scope", "restapi", "postgresql.data_dir", "postgresql.listen", "bootstrap.dcs")
_DYNAMIC_KEYS = ("ttl", "loop_wait", "retry_timeout", "maximum_lag_on_failover", "synchronous_mode")
_NOT_PARENTS = ("bootstrap", "bootstrap.postgresql")


def read_patroni(file: YamlFile, document: YamlNode, reading: Reading) -> Iterator[Configuration]:
    section, name = document["postgresql"], file.path.rpartition("/")[2].lower()
    if not (
        section.pairs or document.at("bootstrap.dcs") or (document["scope"] and document["restapi"])
    ):
        return
    if any(map(document.at, _LOCAL_KEYS)):
        dynamic, local = document.at("bootstrap.dcs"), section
    elif any(map(document.at, _DYNAMIC_KEYS)):
        dynamic, local = document, MISSING
    elif section["parameters"] and re.search("patroni|dynamic|dcs", name):
        dynamic, local = (
            (document, MISSING) if re.search("dynamic|dcs", name) else (MISSING, section)
        )
    else:
        return
    if is_translation(file, document, needs_proof=reading.is_named):
        return
    configuration = Configuration(file.path, "patroni")
    configuration.version = version_in(f"{local['bin_dir'].text} {local['data_dir'].text}")
    configuration.config.partial = not (dynamic and local) or bool(local["custom_conf"])
    has_citus = bool(document.at("citus.database") and document.at("citus.group"))
    mode = dynamic["synchronous_mode"].text.lower() or "quorum" * has_citus
    entries = [
        loaded_entries(configuration, file, each["parameters"])
        for each in (dynamic["postgresql"], local)
    ]
    if has_citus:
        forced = {"wal_level": "logical"}
        entries = [
            without_forced(configuration, each, forced, "Patroni, for Citus,") for each in entries
        ]
        configuration.config.partial = True  # it also adds citus to the preloaded libraries
    is_synchronous = mode in (*_BOOLEANS[:4], "quorum")
    add_parameters(
        configuration, dynamic=entries[0], local=entries[1], is_synchronous=is_synchronous
    )
    for each in (local, dynamic["postgresql"]):
        note_misplaced(configuration, file, each, "Patroni")
    for parent in dict.fromkeys([document, dynamic, *map(document.at, _NOT_PARENTS)]):
        for key, value in parent.pairs:
            if key.text == "parameters" and value.pairs:
                hint = "indent it under postgresql, or under bootstrap.dcs.postgresql"
                entry = file.entry(configuration, key, MISSING, "")
                _ignore(configuration, entry, "it is at the wrong level", hint)
    recovery = local["recovery_conf"] or dynamic.at("postgresql.recovery_conf")
    for entry in loaded_entries(configuration, file, recovery):
        if re.match("recovery_target|primary_|standby_mode", entry.name.lower()):
            _ignore(configuration, entry, "it sets that itself", "remove it")
        else:
            configuration.config.add([entry])
    yield configuration


def without_forced(
    configuration: Configuration,
    entries: list[guc.Entry],
    forced: Mapping[str, str | None],
    tool: str,
) -> list[guc.Entry]:
    """Leave out what a tool overwrites, with a value or with one that is not known here."""
    kept = []
    for entry in entries:
        name = entry.name.lower()
        value = forced.get(name)
        is_same = value == entry.value.lower() or (
            value == "on" and entry.value.lower() in _BOOLEANS[:4]
        )
        if name not in forced or is_same or (value and entry in configuration.config.placeholders):
            kept.append(entry)
        else:
            message = (
                f"{tool} ignores {entry.name}: it sets that {f'to {value}' if value else 'itself'}"
            )
            configuration.note(entry, "ignored", message, "remove it")
    return kept


def loaded_entries(
    configuration: Configuration, file: YamlFile, parameters: YamlNode
) -> list[guc.Entry]:
    """The entries of a `parameters` mapping, with the text that Patroni writes for each."""
    require_mapping(configuration, file, parameters)
    entries = []
    for key, value in parameters.pairs:
        if value.type == "null" or is_templated(key):
            continue
        entry = file.entry(configuration, key, value, str(value.load()))
        if value.kind == "scalar":
            entries.append(entry)
        else:
            message = f"{entry.name} is a {value.kind}, which Patroni writes in Python's notation"
            hint = "write one string; separate the items of a list with commas"
            configuration.note(entry, "value-type", message, hint, severity="error", part="value")
    return entries


def note_misplaced(
    configuration: Configuration, file: YamlFile, section: YamlNode, tool: str
) -> None:
    """Note the settings that stand beside `parameters`, or under a misspelling of it."""
    for key, value in section.pairs:
        if value.pairs and key.text != "parameters" and misspelt(key.text, ["parameters"]):
            message = f"{tool} reads no settings under {key.text}"
            configuration.note(
                file.place(key.start), "ignored", message, "did you mean parameters?"
            )
        elif value.kind == "scalar" and "_" in key.text and find_setting(key.text):
            message = f"{tool} ignores {key.text} here: it is not under parameters"
            entry = file.entry(configuration, key, value, value.text)
            configuration.note(entry, "ignored", message, "move it there")


def require_mapping(configuration: Configuration, file: YamlFile, parameters: YamlNode) -> None:
    if parameters.type not in ("mapping", "null") and not is_templated(parameters):
        entry = file.place(parameters.start)
        message, hint = "the parameters are not a mapping", "write each as name: value"
        configuration.note(entry, "value-type", message, hint, severity="error")


def add_parameters(
    configuration: Configuration,
    *,
    dynamic: list[guc.Entry],
    local: list[guc.Entry],
    is_synchronous: bool = False,
) -> None:
    """Add what Patroni hands to the server, and note what it ignores."""
    configuration.reword = _consequence
    dynamic = [each for each in dynamic if _is_used(configuration, each, is_synchronous)]
    dynamic = [each for each in dynamic if _is_within_limits(configuration, each)]
    in_force = {name: default for name, (default, _) in _CLUSTER_WIDE.items()}
    in_force |= {entry.name.lower(): entry.value for entry in dynamic}
    kept = []
    for entry in local:
        name = entry.name.lower()
        if name not in _CLUSTER_WIDE:
            kept += [entry] * _is_used(configuration, entry, is_synchronous)
        elif entry.value != in_force[name] or not any(e.name.lower() == name for e in dynamic):
            hint = "move it to bootstrap.dcs, and on a running cluster use patronictl edit-config"
            _ignore(configuration, entry, "only the dynamic configuration can set it", hint)
    repeated = {(entry.name, entry.value) for entry in kept}
    entries = [entry for entry in dynamic if (entry.name, entry.value) not in repeated] + kept
    names = {entry.name.lower() for entry in entries}
    # This node's own value hides the cluster's from the model, but other nodes would get it.
    own = {entry.name for entry in kept}
    hidden = (entry for entry in dynamic if entry.name in own and entry in entries)
    configuration.statements += (Statement(entry, "", False) for entry in hidden)
    for entry in entries:
        if entry.name.lower() != "wal_keep_segments":
            configuration.config.add([entry])
        elif "wal_keep_size" not in names and re.fullmatch("[0-9]{1,9}", entry.value):
            configuration.imply({"wal_keep_size": f"{int(entry.value) * 16}MB"})
            names.add("wal_keep_size")
    names.add("wal_keep_segments")
    configuration.imply({name: in_force[name] for name in _CLUSTER_WIDE if name not in names})


def _is_used(configuration: Configuration, entry: guc.Entry, is_synchronous: bool) -> bool:
    name = entry.name.lower()
    if name in _FROM_ELSEWHERE:
        key = _FROM_ELSEWHERE[name]
        return _ignore(configuration, entry, f"it takes that from {key}", f"set {key}")
    if re.fullmatch(_RECOVERY, name):
        hint = "remove it, or move it to postgresql.recovery_conf"
        return _ignore(configuration, entry, "it is a recovery setting", hint)
    if name == "synchronous_standby_names" and is_synchronous:
        return _ignore(configuration, entry, "synchronous_mode manages it", "remove it")
    if name in ("include", "include_dir", "include_if_exists"):
        return _ignore(configuration, entry, "it is no setting", "use postgresql.custom_conf")
    setting = find_setting(name)
    verdict = _verdict(configuration, entry) if setting else None
    if not setting or not verdict or not verdict.ok or name in _CLUSTER_WIDE:
        return True
    if setting.name.lower() != name and name != "ssl_ecdh_curve":
        return _ignore(configuration, entry, "it knows no old names", f"write {setting.name}")
    known = [value.lower() for value in setting.values]
    if setting.type == "bool" or "on" in known or "off" in known:
        known += _BOOLEANS
    if known and entry.value.lower() not in known:
        reason = "it does not know that spelling of the value"
        return _ignore(configuration, entry, reason, f"write {verdict.show or known[0]}")
    return True


def _is_within_limits(configuration: Configuration, entry: guc.Entry) -> bool:
    name = entry.name.lower()
    verdict = _verdict(configuration, entry) if name in _CLUSTER_WIDE else None
    if not verdict or not verdict.ok:  # the model will report it
        return True
    default, allowed = _CLUSTER_WIDE[name]
    if isinstance(allowed, tuple):
        is_allowed, hint = entry.value.lower() in allowed, f"write {default}"
    else:
        is_allowed = int(verdict.setting or 0) >= allowed
        hint = f"use {allowed}{'MB' * (name == 'wal_keep_size')} or more"
    reason = f"it does not allow that value, and uses {default}"
    return is_allowed or _ignore(configuration, entry, reason, hint)


def _verdict(configuration: Configuration, entry: guc.Entry) -> guc.Verdict | None:
    if entry in configuration.config.placeholders:
        return None
    major = next((each for each in MAJORS if each == configuration.major), MAJORS[-1])
    return guc.check_value(entry.name, entry.value, version=major)


def _ignore(configuration: Configuration, entry: guc.Entry, reason: str, hint: str) -> bool:
    configuration.note(entry, "ignored", f"Patroni ignores {entry.name} here: {reason}", hint)
    return False


def _consequence(found: Diagnostic) -> guc.Problem:
    code, name = found.problem.code, found.entry.name.lower()
    setting = find_setting(name)
    is_checked_first = code == "invalid-value" and setting and setting.type != "string"
    if code == "out-of-range" and name not in _CLUSTER_WIDE:
        return with_outcome(found, "Patroni would use the nearest limit instead")
    if code in ("unknown-setting", "read-only") or is_checked_first:
        return with_outcome(found, "Patroni would drop it")
    return found.problem
