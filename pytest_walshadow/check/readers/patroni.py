"""Patroni's configuration file and its dynamic configuration, as Patroni 4 reads them.

Patroni writes `str(value)` of what PyYAML loads. It keeps some settings for itself, and it checks
names, Booleans, numbers and enums first, so that many faults are dropped and the server starts.
"""

import re
from collections.abc import Iterator

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration, LocatedProblem, find_setting
from pytest_walshadow.check.readers.documents import MISSING, YamlFile, YamlNode, is_templated
from pytest_walshadow.majors import MAJORS, Version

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
_NO_START = "; the server would not start"


def read_patroni(
    file: YamlFile, document: YamlNode, name: str | None = None
) -> Configuration | None:
    section = document["postgresql"]
    if not (
        section.pairs or document.at("bootstrap.dcs") or (document["scope"] and document["restapi"])
    ):
        return None
    if any(map(document.at, _LOCAL_KEYS)):
        dynamic, local = document.at("bootstrap.dcs"), section
    elif any(map(document.at, _DYNAMIC_KEYS)):
        dynamic, local = document, MISSING
    elif section["parameters"] and (len(document.pairs) == 1 or "patroni" in file.path.lower()):
        is_dynamic = re.search("dynamic|dcs", file.path.rpartition("/")[2])
        dynamic, local = (document, MISSING) if is_dynamic else (MISSING, section)
    else:
        return None
    configuration = Configuration(file.path, "patroni", name=name)
    directories = f"{local['bin_dir'].text} {local['data_dir'].text}"
    if match := re.search(r"(?:postgresql|pgsql)[/@-]?(\d\d|9)(?:\.\d)?(?![^/ ])", directories):
        configuration.version = Version(int(match[1]))
    configuration.config.partial = not (dynamic and local) or bool(local["custom_conf"])
    add_parameters(
        configuration,
        dynamic=loaded_entries(configuration, file, dynamic.at("postgresql.parameters")),
        local=loaded_entries(configuration, file, local["parameters"]),
        is_synchronous=dynamic["synchronous_mode"].text.lower() in (*_BOOLEANS[:4], "quorum"),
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
    return configuration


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
    """Note the settings that stand beside `parameters`, and not under it."""
    for key, value in section.pairs:
        if value.kind == "scalar" and "_" in key.text and find_setting(key.text, MAJORS[-1:]):
            message = f"{tool} ignores {key.text} here: it is not under parameters"
            entry = file.entry(configuration, key, value, value.text)
            configuration.note(entry, "ignored", message, "move it there")


def require_mapping(configuration: Configuration, file: YamlFile, parameters: YamlNode) -> None:
    if parameters.type not in ("mapping", "null") and not is_templated(parameters):
        entry = guc.Entry("", "", file.path, file.place(parameters.start)[0])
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
    configuration.notes += _faulty_but_overridden(configuration, dynamic, kept)
    for entry in entries:
        if entry.name.lower() != "wal_keep_segments":
            configuration.config.add([entry])
        elif "wal_keep_size" not in names and re.fullmatch("[0-9]{1,9}", entry.value):
            configuration.imply({"wal_keep_size": f"{int(entry.value) * 16}MB"})
            names.add("wal_keep_size")
    names.add("wal_keep_segments")
    configuration.imply({name: in_force[name] for name in _CLUSTER_WIDE if name not in names})


def _faulty_but_overridden(
    configuration: Configuration, dynamic: list[guc.Entry], local: list[guc.Entry]
) -> Iterator[LocatedProblem]:
    """This node's own value hides the cluster's from the model, but other nodes would get it."""
    own = {entry.name: entry.value for entry in local}
    for entry in dynamic:
        if own.get(entry.name, entry.value) != entry.value and find_setting(entry.name, MAJORS):
            verdict = _verdict(configuration, entry)
            for problem in verdict.problems[:1] if verdict and not verdict.ok else ():
                problem = problem._replace(file=entry.file, line=entry.line, text=entry.text)
                yield configuration.locate(_consequence(problem), entry, "value")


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
    setting = find_setting(name, MAJORS)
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


def _consequence(problem: guc.Problem) -> guc.Problem:
    name = (problem.name or "").lower()
    setting = find_setting(name, MAJORS)
    is_checked_first = setting is not None and setting.type != "string"
    if problem.code == "out-of-range" and name not in _CLUSTER_WIDE:
        outcome = "; Patroni would use the nearest limit instead"
    elif problem.code in ("unknown-setting", "read-only") or (
        problem.code == "invalid-value" and is_checked_first
    ):
        outcome = "; Patroni would drop it"
    else:
        return problem
    return problem._replace(message=problem.message.replace(_NO_START, outcome))
