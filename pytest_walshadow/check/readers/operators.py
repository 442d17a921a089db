"""The cluster resources of CloudNativePG, Zalando's operator and Crunchy's PGO."""

import json
import re
from collections.abc import Iterator

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration, Reading
from pytest_walshadow.check.problems import Fix
from pytest_walshadow.check.readers import patroni
from pytest_walshadow.check.readers.documents import YamlFile, YamlNode, as_loaded, is_templated
from pytest_walshadow.check.readers.images import image_version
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
    if not (found := _READERS.get((group, resource["kind"].text))):
        return
    kind, read = found
    configuration = Configuration(file.path, kind, name=resource.at("metadata.name").text)
    configuration.traits = LINUX
    read(configuration, file, resource)
    for section in (
        "spec.postgresql",
        "spec.config",
        "spec.patroni.dynamicConfiguration.postgresql",
    ):
        patroni.note_misplaced(configuration, file, resource.at(section), "the operator")
    yield configuration


def _cloudnativepg(configuration: Configuration, file: YamlFile, resource: YamlNode) -> None:
    spec = resource["spec"]
    configuration.version = _major(spec.at("imageCatalogRef.major")) or image_version(
        spec["imageName"].text, is_postgres=True
    )
    archiving = resource.at("metadata.annotations")["cnpg.io/skipWalArchiving"].text != "enabled"
    forced = {
        "archive_mode": ("always" if spec["replica"] else "on") if archiving else "off",
        "allow_alter_system": "on" if spec.at("postgresql.enableAlterSystem").load() else "off",
    }
    entries = []
    for entry in _typed_entries(configuration, file, spec.at("postgresql.parameters"), ("str",)):
        if re.fullmatch(_CNPG_ONCE_FIXED, entry.name):
            message = f"CloudNativePG up to 1.30 refuses a cluster that sets {entry.name}"
            configuration.note(entry, "forbidden", message, "remove it, unless yours is newer")
        is_own = entry.value in _CNPG_OWN_VALUES.get(entry.name, ())
        if entry.name == "allow_alter_system" or (entry.name == "archive_mode" and is_own):
            patroni.without_forced(configuration, [entry], forced, "CloudNativePG")
        if not re.fullmatch(_CNPG_FIXED, entry.name):
            entries.append(entry)
        elif not is_own:
            is_preload = entry.name == "shared_preload_libraries"
            hint = f"list them in spec.postgresql.{entry.name}" if is_preload else "remove it"
            _forbid(configuration, entry, "CloudNativePG", "it is a fixed parameter", hint)
    names = {entry.name.lower() for entry in entries}
    configuration.imply({name: text for name, text in _CNPG_DEFAULTS.items() if name not in names})
    configuration.config.add(entries)

    listed = spec.at("postgresql.shared_preload_libraries")
    libraries = [item.text for item in listed.items]
    prefixes = {name.partition(".")[0] for name in names if "." in name}
    libraries += [name for name in _CNPG_MANAGED if name in prefixes and name not in libraries]
    if listed.items:
        key = spec["postgresql"].pair("shared_preload_libraries")[0]
        configuration.config.add([file.entry(configuration, key, listed, ",".join(libraries))])
    elif libraries:
        configuration.imply({"shared_preload_libraries": ",".join(libraries)})


def _zalando(configuration: Configuration, file: YamlFile, resource: YamlNode) -> None:
    """The operator sorts the parameters into Patroni's two sections, so none is misplaced."""
    spec = resource["spec"]
    configuration.version = _major(spec.at("postgresql.version"))
    for key, value in spec["postgresql"].pairs:
        if key.text == "version" and value.type != "str" and not is_templated(value):
            _refuse_type(configuration, file.entry(configuration, key, value, value.text), value)
    entries = _typed_entries(configuration, file, spec.at("postgresql.parameters"), ("str",))
    is_synchronous = spec.at("patroni.synchronous_mode").load() is True
    _behind_patroni(configuration, entries, is_synchronous)


def _crunchy(configuration: Configuration, file: YamlFile, resource: YamlNode) -> None:
    spec = resource["spec"]
    configuration.version = _major(spec["postgresVersion"])
    dynamic = spec.at("patroni.dynamicConfiguration")
    entries = patroni.loaded_entries(configuration, file, dynamic.at("postgresql.parameters"))
    entries = patroni.without_forced(configuration, entries, _CRUNCHY_MANDATORY, "PGO")
    for entry in _typed_entries(configuration, file, spec.at("config.parameters"), ("str", "int")):
        is_other_level = entry.name == "wal_level" and entry.value != "logical"
        is_known = entry not in configuration.config.placeholders
        if re.fullmatch(_CRUNCHY_FORBIDDEN, entry.name) or (is_other_level and is_known):
            _forbid(configuration, entry, "PGO", "it manages that setting", "remove it")
        else:
            entries.append(entry)
    _behind_patroni(configuration, entries, dynamic["synchronous_mode"].load() is True)


def _behind_patroni(
    configuration: Configuration, entries: list[guc.Entry], is_synchronous: bool
) -> None:
    # Both operators add libraries, an archive_command and a log collector of their own.
    configuration.config.partial = True
    patroni.add_parameters(configuration, dynamic=entries, local=[], is_synchronous=is_synchronous)


def _typed_entries(
    configuration: Configuration, file: YamlFile, parameters: YamlNode, types: tuple[str, ...]
) -> list[guc.Entry]:
    """The entries of a mapping whose schema allows only these types of value."""
    patroni.require_mapping(configuration, file, parameters)
    entries = []
    for key, value in parameters.pairs:
        if value.type == "null" or is_templated(key):  # the API server drops a null
            continue
        found = _kubernetes_type(value)
        text = as_loaded(value) if found in types else value.text
        entry = file.entry(configuration, key, value, text)
        if value.kind == "scalar":
            entries.append(entry)
        if found not in types:
            _refuse_type(configuration, entry, value)
    return entries


def _refuse_type(configuration: Configuration, entry: guc.Entry, value: YamlNode) -> None:
    found = _kubernetes_type(value)
    message = f"{entry.name} is a YAML {found}, and Kubernetes would refuse the resource"
    edits = configuration.edits(entry, entry.name, entry.value)
    quoted = json.dumps(value.text)
    fix = Fix(True, (edits[0]._replace(text=quoted),)) if edits else None
    hint = f"write {quoted}" if value.kind == "scalar" else "write one string"
    configuration.note(entry, "value-type", message, hint, severity="error", part="value", fix=fix)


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


def _forbid(
    configuration: Configuration, entry: guc.Entry, operator: str, reason: str, hint: str
) -> None:
    message = f"{operator} would refuse the cluster for its {entry.name}: {reason}"
    configuration.note(entry, "forbidden", message, hint, severity="error")


_READERS = {
    ("postgresql.cnpg.io", "Cluster"): ("cloudnativepg", _cloudnativepg),
    ("acid.zalan.do", "postgresql"): ("zalando", _zalando),
    ("postgres-operator.crunchydata.com", "PostgresCluster"): ("crunchy", _crunchy),
}
