"""The cluster resources of CloudNativePG, Zalando's operator and Crunchy's PGO."""

import json
import re
from collections.abc import Iterator

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration, Reading
from pytest_walshadow.check.problems import Fix
from pytest_walshadow.check.readers.documents import YamlFile, YamlNode, as_loaded
from pytest_walshadow.check.readers.images import image_version
from pytest_walshadow.check.readers.patroni import Parameters
from pytest_walshadow.guc.traits import LINUX
from pytest_walshadow.majors import Version

# FixedConfigurationParameters, which the admission webhook refuses in exactly this spelling.
_CNPG_FIXED = (
    "allow_system_table_mods|archive_(cleanup_command|command|mode)|bonjour(_name)?|cluster_name"
    "|(config|external_pid|hba|ident|promote_trigger)_file|data_directory|data_sync_retry"
    "|event_source|hot_standby|jit_provider|listen_addresses|logging_collector|port"
    "|log_(destination|directory|file_mode|filename|rotation_age|rotation_size)"
    "|log_truncate_on_rotation|pg_failover_slots.(primary_dsn|standby_slot_names)"
    "|primary_(conninfo|slot_name)|recovery_(end_command|min_apply_delay|target.*)"
    "|restart_after_crash|restore_command|shared_preload_libraries|stats_temp_directory|ssl"
    "|ssl_((ca|cert|crl|dh_params|key)_file|passphrase_.*|prefer_server_ciphers)"
    "|synchronized_standby_slots|synchronous_standby_names|syslog_.*|temp_tablespaces"
    "|unix_socket_.*"
)
# Those that only some of its releases refuse.
_CNPG_ONCE_FIXED = "ssl_ecdh_curve"
# A fixed parameter passes with the operator's own value, which its webhook writes into clusters.
_CNPG_OWN_VALUES = {
    "archive_mode": ("on", "always", "off"),
    "logging_collector": ("on",),
    "log_destination": ("csvlog",),
    "log_directory": ("/controller/log",),
    "log_filename": ("postgres",),
    "log_rotation_age": ("0",),
    "log_rotation_size": ("0",),
    "log_truncate_on_rotation": ("false",),
    "shared_preload_libraries": ("",),
}
_CNPG_DEFAULTS = {
    "max_parallel_workers": "32",
    "max_replication_slots": "32",
    "max_worker_processes": "32",
    "ssl": "on",
    "ssl_max_protocol_version": "TLSv1.3",
    "ssl_min_protocol_version": "TLSv1.3",
    "wal_level": "logical",
    "wal_log_hints": "on",
}
# The operator preloads each of these as soon as one of its settings is given.
_CNPG_MANAGED = ("pgaudit", "pg_stat_statements", "auto_explain", "pg_failover_slots")

# The validation rules of spec.config.parameters.
_CRUNCHY_FORBIDDEN = (
    "(config|external_pid|hba|ident)_file|data_directory|listen_addresses|port|ssl"
    "|ssl_(?!groups$|ecdh_curve$).*|unix_socket_.*|wal_log_hints|archive_(mode|command)"
    "|restore_command|recovery_(target.*|min_apply_delay)|hot_standby|synchronous_standby_names"
    "|primary_(conninfo|slot_name)|cluster_name|logging_collector|log_file_mode"
)
# Its mandatory parameters, which replace those of Patroni's dynamic configuration.
_CRUNCHY_MANDATORY = {
    **dict.fromkeys(("unix_socket_directories", "ssl_ca_file", "ssl_cert_file", "ssl_key_file")),
    **dict.fromkeys(("archive_command", "restore_command", "log_file_mode")),
    "ssl": "on",
    "archive_mode": "on",
    "wal_level": "logical",
}


def read_cluster(file: YamlFile, resource: YamlNode, _: Reading) -> Iterator[Configuration]:
    group = resource["apiVersion"].text.partition("/")[0]
    if not (known := _READERS.get((group, resource["kind"].text))):
        return
    kind, read = known
    found = Configuration(file.path, kind, name=resource.at("metadata.name").text)
    found.traits = LINUX
    # Those with Patroni add libraries, an archive_command and a log collector of their own.
    found.config.partial = kind != "cloudnativepg"
    read(cluster := _Cluster(found, file), resource)
    for section in ("postgresql", "config", "patroni.dynamicConfiguration.postgresql"):
        cluster.note_misplaced(resource["spec"].at(section), "the operator")
    yield found


class _Cluster(Parameters):
    def cloudnativepg(self, resource: YamlNode) -> None:
        found, spec = self.found, resource["spec"]
        of_image = image_version(spec["imageName"].text, is_postgres=True)
        found.version = _major(spec.at("imageCatalogRef.major")) or of_image
        archiving = (
            resource.at("metadata.annotations")["cnpg.io/skipWalArchiving"].text != "enabled"
        )
        forced = {
            "archive_mode": ("always" if spec["replica"] else "on") if archiving else "off",
            "allow_alter_system": "on" if spec.at("postgresql.enableAlterSystem").load() else "off",
        }
        entries = []
        for entry in self._typed(spec.at("postgresql.parameters"), "str"):
            if re.fullmatch(_CNPG_ONCE_FIXED, entry.name):
                message = f"CloudNativePG up to 1.30 refuses a cluster that sets {entry.name}"
                found.note(entry, "forbidden", message, "remove it, unless yours is newer")
            is_own = entry.value in _CNPG_OWN_VALUES.get(entry.name, ())
            if entry.name == "allow_alter_system" or (entry.name == "archive_mode" and is_own):
                self.without_forced([entry], forced, "CloudNativePG")
            if not re.fullmatch(_CNPG_FIXED, entry.name):
                entries.append(entry)
            elif not is_own:
                is_preload = entry.name == "shared_preload_libraries"
                hint = f"list them in spec.postgresql.{entry.name}" if is_preload else "remove it"
                self._forbid(entry, "CloudNativePG", "it is a fixed parameter", hint)
        names = {entry.name.lower() for entry in entries}
        found.imply({name: text for name, text in _CNPG_DEFAULTS.items() if name not in names})
        found.config.add(entries)

        key, listed = spec["postgresql"].pair("shared_preload_libraries")
        libraries = [item.text for item in listed.items]
        prefixes = {name.partition(".")[0] for name in names if "." in name}
        libraries += [name for name in _CNPG_MANAGED if name in prefixes and name not in libraries]
        if listed.items:
            found.config.add([self.file.entry(found, key, listed, ",".join(libraries))])
        elif libraries:
            found.imply({"shared_preload_libraries": ",".join(libraries)})

    def zalando(self, resource: YamlNode) -> None:
        """The operator sorts the parameters into Patroni's two sections, so none is misplaced."""
        key, version = resource.at("spec.postgresql").pair("version")
        self.found.version = _major(version)
        if key and version.type != "str" and not version.is_templated:
            self._refuse_type(self.file.entry(self.found, key, version, version.text), version)
        entries = self._typed(resource.at("spec.postgresql.parameters"), "str")
        is_synchronous = resource.at("spec.patroni.synchronous_mode").load() is True
        self.hand_to_patroni(entries, is_synchronous=is_synchronous)

    def crunchy(self, resource: YamlNode) -> None:
        self.found.version = _major(resource.at("spec.postgresVersion"))
        dynamic = resource.at("spec.patroni.dynamicConfiguration")
        loaded = self.loaded(dynamic.at("postgresql.parameters"))
        entries = self.without_forced(loaded, _CRUNCHY_MANDATORY, "PGO")
        for entry in self._typed(resource.at("spec.config.parameters"), "str", "int"):
            is_other_level = entry.name == "wal_level" and entry.value != "logical"
            is_known = entry not in self.found.config.placeholders
            if re.fullmatch(_CRUNCHY_FORBIDDEN, entry.name) or (is_other_level and is_known):
                self._forbid(entry, "PGO", "it manages that setting", "remove it")
            else:
                entries.append(entry)
        self.hand_to_patroni(entries, is_synchronous=dynamic["synchronous_mode"].load() is True)

    def _typed(self, parameters: YamlNode, *types: str) -> list[guc.Entry]:
        """The entries of a mapping whose schema allows only these types of value."""
        entries = []
        for key, value in self.pairs(parameters):
            is_allowed = _kubernetes_type(value) in types
            entry = self.file.entry(
                self.found, key, value, as_loaded(value) if is_allowed else value.text
            )
            if value.kind == "scalar":
                entries.append(entry)
            if not is_allowed:
                self._refuse_type(entry, value)
        return entries

    def _refuse_type(self, entry: guc.Entry, value: YamlNode) -> None:
        kind = _kubernetes_type(value)
        message = f"{entry.name} is a YAML {kind}, and Kubernetes would refuse the resource"
        edits = self.found.edits(entry, entry.name, entry.value)
        quoted = json.dumps(value.text)
        fix = Fix(True, (edits[0]._replace(text=quoted),)) if edits else None
        hint = f"write {quoted}" if value.kind == "scalar" else "write one string"
        self.found.note(entry, "value-type", message, hint, severity="error", part="value", fix=fix)

    def _forbid(self, entry: guc.Entry, operator: str, reason: str, hint: str) -> None:
        message = f"{operator} would refuse the cluster for its {entry.name}: {reason}"
        self.found.note(entry, "forbidden", message, hint, severity="error")


def _kubernetes_type(value: YamlNode) -> str:
    """kubectl's YAML 1.1 differs from PyYAML's in a few plain scalars."""
    if value.kind != "scalar" or value.style or value.tag:
        return value.type
    if value.text in ("y", "Y", "n", "N"):
        return "bool"
    if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?", value.text):
        return "float"
    return value.type if value.type in ("bool", "int") and ":" not in value.text else "str"


def _major(node: YamlNode) -> Version | None:
    match = re.fullmatch(r"([0-9]{1,2})(\.[0-9]+)?", node.text)
    return Version(int(match[1])) if match else None


_READERS = {
    ("postgresql.cnpg.io", "Cluster"): ("cloudnativepg", _Cluster.cloudnativepg),
    ("acid.zalan.do", "postgresql"): ("zalando", _Cluster.zalando),
    ("postgres-operator.crunchydata.com", "PostgresCluster"): ("crunchy", _Cluster.crunchy),
}
