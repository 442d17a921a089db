"""Patroni's configuration file and its dynamic configuration, as Patroni 4 reads them.

Patroni writes `str(value)` of what PyYAML loads. It keeps some settings for itself, and it checks
names, Booleans, numbers and enums first, so that many faults are dropped and the server starts.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration, Reading, Statement
from pytest_walshadow.check.names import find_setting, version_in
from pytest_walshadow.check.problems import with_outcome
from pytest_walshadow.check.readers.documents import MISSING, YamlFile, YamlNode
from pytest_walshadow.check.readers.translations import is_translation
from pytest_walshadow.guc.lexer import INCLUDES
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
_LOCAL_KEYS = ("scope", "restapi", "postgresql.data_dir", "postgresql.listen")
_DYNAMIC_KEYS = ("ttl", "loop_wait", "retry_timeout", "maximum_lag_on_failover", "synchronous_mode")
_FOR_CITUS = "Patroni, for Citus,"
_NOT_PARENTS = ("bootstrap", "bootstrap.postgresql")


def read_patroni(file: YamlFile, document: YamlNode, reading: Reading) -> Iterator[Configuration]:
    section, name = document["postgresql"], file.path.rpartition("/")[2].lower()
    is_node = document.at("bootstrap.dcs") or (document["scope"] and document["restapi"])
    if is_node or (section.pairs and any(map(document.at, _LOCAL_KEYS))):
        dynamic, local = document.at("bootstrap.dcs"), section
    elif section.pairs and any(map(document.at, _DYNAMIC_KEYS)):
        dynamic, local = document, MISSING
    elif section["parameters"] and re.search("patroni|dynamic|dcs", name):
        dynamic, local = (
            (document, MISSING) if re.search("dynamic|dcs", name) else (MISSING, section)
        )
    else:
        return
    if is_translation(file, document, needs_proof=reading.is_named):
        return
    found = Configuration(file.path, "patroni")
    parameters = Parameters(found, file)
    found.version = version_in(f"{local['bin_dir'].text} {local['data_dir'].text}")
    has_citus = bool(document.at("citus.database") and document.at("citus.group"))
    # For Citus it also adds to the preloaded libraries.
    found.config.partial = not (dynamic and local) or bool(local["custom_conf"]) or has_citus
    forced = {"wal_level": "logical"} if has_citus else {}
    shared, own = (
        parameters.without_forced(parameters.loaded(each["parameters"]), forced, _FOR_CITUS)
        for each in (dynamic["postgresql"], local)
    )
    mode = dynamic["synchronous_mode"].text.lower() or "quorum" * has_citus
    parameters.hand_to_patroni(shared, own, is_synchronous=mode in (*_BOOLEANS[:4], "quorum"))
    for each in (local, dynamic["postgresql"]):
        parameters.note_misplaced(each, "Patroni")
    for parent in dict.fromkeys([document, dynamic, *map(document.at, _NOT_PARENTS)]):
        key, value = parent.pair("parameters")
        if value.pairs:
            hint = "indent it under postgresql, or under bootstrap.dcs.postgresql"
            parameters.ignore(file.entry(found, key, MISSING, ""), "it is at the wrong level", hint)
    for entry in parameters.loaded(
        local["recovery_conf"] or dynamic.at("postgresql.recovery_conf")
    ):
        if re.match("recovery_target|primary_|standby_mode", entry.name.lower()):
            parameters.ignore(entry, "it sets that itself", "remove it")
        else:
            found.config.add([entry])
    yield found


class Parameters:
    """The settings that a tool takes from a YAML file, on their way into `found`."""

    def __init__(self, found: Configuration, file: YamlFile) -> None:
        self.found = found
        self.file = file

    def pairs(self, parameters: YamlNode) -> list[tuple[YamlNode, YamlNode]]:
        """Those of a `parameters` mapping. Patroni and the API server both drop a null."""
        if parameters.type not in ("mapping", "null") and not parameters.is_templated:
            message, hint = "the parameters are not a mapping", "write each as name: value"
            self.found.note(
                self.file.place(parameters.start), "value-type", message, hint, severity="error"
            )
        return [(k, v) for k, v in parameters.pairs if v.type != "null" and not k.is_templated]

    def loaded(self, parameters: YamlNode) -> Iterator[guc.Entry]:
        """The entries, with the text that Patroni writes for each."""
        for key, value in self.pairs(parameters):
            entry = self.file.entry(self.found, key, value, str(value.load()))
            if value.kind == "scalar":
                yield entry
            else:
                message = (
                    f"{entry.name} is a {value.kind}, which Patroni writes in Python's notation"
                )
                hint = "write one string; separate the items of a list with commas"
                self.found.note(entry, "value-type", message, hint, severity="error", part="value")

    def without_forced(
        self, entries: Iterable[guc.Entry], forced: Mapping[str, str | None], tool: str
    ) -> list[guc.Entry]:
        """Leave out what a tool overwrites, with a value or with one that is not known here."""
        kept = []
        for entry in entries:
            value = forced.get(entry.name.lower())
            is_same = entry.value.lower() in (_BOOLEANS[:4] if value == "on" else [value])
            may_be_same = value and entry in self.found.config.placeholders
            if entry.name.lower() not in forced or is_same or may_be_same:
                kept.append(entry)
            else:
                how = f"to {value}" if value else "itself"
                message = f"{tool} ignores {entry.name}: it sets that {how}"
                self.found.note(entry, "ignored", message, "remove it")
        return kept

    def note_misplaced(self, section: YamlNode, tool: str) -> None:
        """Note the settings that stand beside `parameters`, or under a misspelling of it."""
        for key, value in section.pairs:
            if value.pairs and key.text != "parameters" and misspelt(key.text, ["parameters"]):
                place, message = (
                    self.file.place(key.start),
                    f"{tool} reads no settings under {key.text}",
                )
                self.found.note(place, "ignored", message, "did you mean parameters?")
            elif value.kind == "scalar" and "_" in key.text and find_setting(key.text):
                message = f"{tool} ignores {key.text} here: it is not under parameters"
                entry = self.file.entry(self.found, key, value, value.text)
                self.found.note(entry, "ignored", message, "move it there")

    def ignore(self, entry: guc.Entry, reason: str, hint: str) -> None:
        self.found.note(entry, "ignored", f"Patroni ignores {entry.name} here: {reason}", hint)

    def hand_to_patroni(
        self,
        dynamic: list[guc.Entry],
        local: Sequence[guc.Entry] = (),
        is_synchronous: bool = False,
    ) -> None:
        """Add what Patroni hands to the server, and note what it ignores."""

        def is_used(entry: guc.Entry) -> bool:
            if why := _why_reserved(entry.name.lower(), is_synchronous) or self._why_dropped(entry):
                self.ignore(entry, *why)
            return not why

        found = self.found
        found.reword = _consequence
        dynamic = list(filter(is_used, dynamic))
        in_force = {entry.name.lower(): entry.value for entry in dynamic}
        kept = [each for each in local if each.name.lower() not in _CLUSTER_WIDE and is_used(each)]
        for entry in local:
            if entry.name.lower() in _CLUSTER_WIDE and entry.value != in_force.get(
                entry.name.lower()
            ):
                hint = (
                    "move it to bootstrap.dcs, and on a running cluster use patronictl edit-config"
                )
                self.ignore(entry, "only the dynamic configuration can set it", hint)
        repeated = {(entry.name, entry.value) for entry in kept}
        dynamic = [entry for entry in dynamic if (entry.name, entry.value) not in repeated]
        # This node's own value hides the cluster's from the model, but other nodes would get it.
        own = {entry.name for entry in kept}
        found.statements += (Statement(entry, "") for entry in dynamic if entry.name in own)
        names = {entry.name.lower() for entry in dynamic} | {"wal_keep_segments"}
        for entry in dynamic + kept:
            if entry.name.lower() != "wal_keep_segments":
                found.config.add([entry])
            elif "wal_keep_size" not in names and re.fullmatch("[0-9]{1,9}", entry.value):
                found.imply({"wal_keep_size": f"{int(entry.value) * 16}MB"})
                names.add("wal_keep_size")
        found.imply({name: rule[0] for name, rule in _CLUSTER_WIDE.items() if name not in names})

    def _why_dropped(self, entry: guc.Entry) -> tuple[str, str] | None:
        """The reason and a hint, if the server would take a value and Patroni does not."""
        name, value = entry.name.lower(), entry.value.lower()
        setting = find_setting(name)
        if not setting or entry in self.found.config.placeholders:
            return None
        major = next((each for each in MAJORS if each == self.found.major), MAJORS[-1])
        if not (verdict := guc.check_value(entry.name, entry.value, version=major)).ok:
            return None  # the model will report it
        if name in _CLUSTER_WIDE:
            default, allowed = _CLUSTER_WIDE[name]
            reason = f"it does not allow that value, and uses {default}"
            if isinstance(allowed, tuple):
                return None if value in allowed else (reason, f"write {default}")
            hint = f"use {allowed}{'MB' * (name == 'wal_keep_size')} or more"
            return None if int(verdict.setting or 0) >= allowed else (reason, hint)
        if setting.name.lower() != name and name != "ssl_ecdh_curve":
            return "it knows no old names", f"write {setting.name}"
        known = [each.lower() for each in setting.values]
        if setting.type == "bool" or "on" in known or "off" in known:
            known += _BOOLEANS
        if known and value not in known:
            return (
                "it does not know that spelling of the value",
                f"write {verdict.show or known[0]}",
            )
        return None


def _why_reserved(name: str, is_synchronous: bool) -> tuple[str, str] | None:
    """The reason and a hint, if Patroni takes no value at all for a name."""
    if key := _FROM_ELSEWHERE.get(name):
        return f"it takes that from {key}", f"set {key}"
    if re.fullmatch(_RECOVERY, name):
        return "it is a recovery setting", "remove it, or move it to postgresql.recovery_conf"
    if name == "synchronous_standby_names" and is_synchronous:
        return "synchronous_mode manages it", "remove it"
    return ("it is no setting", "use postgresql.custom_conf") if name in INCLUDES else None


def _consequence(found: Diagnostic) -> guc.Problem:
    code, name = found.problem.code, found.entry.name.lower()
    setting = find_setting(name)
    is_checked_first = code == "invalid-value" and setting and setting.type != "string"
    if code == "out-of-range" and name not in _CLUSTER_WIDE:
        return with_outcome(found, "Patroni would use the nearest limit instead")
    if code in ("unknown-setting", "read-only") or is_checked_first:
        return with_outcome(found, "Patroni would drop it")
    return found.problem
