"""Ask real servers for the settings that libraries define. record_catalogs writes the answers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import psycopg
from psycopg import sql

from pytest_walshadow.guc.catalogs import FORMAT
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.versions.probing import Json, ProbedServer, Prober, running, words_in


class ThirdParty(NamedTuple):
    package: str
    """Debian's package, after `postgresql-NN-`."""
    extension: str
    """The name of its control file."""
    aliases: Sequence[str] = ()
    """What people call it, and so may write in place of the library's name."""
    loads: str = ""
    """SQL that loads the further libraries in which it defines settings."""


THIRD_PARTY = {
    "pg_cron": ThirdParty("cron", "pg_cron", ["cron"]),
    "pg_partman_bgw": ThirdParty("partman", "pg_partman", ["pg_partman"]),
    "pgaudit": ThirdParty("pgaudit", "pgaudit"),
    "postgis-3": ThirdParty("postgis-3", "postgis-3", ["postgis"], "load 'postgis_raster-3'"),
    "timescaledb": ThirdParty("timescaledb", "timescaledb", [], "create extension timescaledb"),
    "vector": ThirdParty("pgvector", "vector", ["pgvector"]),
}
_NOT_SHIPPED = (*THIRD_PARTY, "postgis", "address_standardizer")
# No background worker may run: timescaledb's would report to its makers.
_NO_WORKERS = "max_worker_processes = 0\ntimescaledb.telemetry_level = off\n"
_HIDDEN_SPELLINGS = ("true", "false", "yes", "no", "on", "off", "1", "0", "debug", "info")


def debian_packages(major: int) -> list[str]:
    return [f"postgresql-{major}-{each.package}" for each in THIRD_PARTY.values()]


def probe_contrib(factory: ClusterFactory) -> Json:
    """The libraries that come with a server, and the settings of those that define any."""
    with running(factory) as plain:
        files = [name for name in sorted(plain.list_dir("PKGLIBDIR")) if name.endswith(".so")]
        # conda-forge keeps other packages' libraries in the same directory.
        code = {name[:-3]: plain.read("PKGLIBDIR", name) for name in files if name[:3] != "lib"}
        shipped = [
            name
            for name, data in code.items()
            if b"Pg_magic_func" in data
            and "_and_" not in name
            and not name.startswith(_NOT_SHIPPED)
        ]
        defining = [name for name in shipped if b"DefineCustom" in code[name]]
        found = {name: _probe_library(factory, plain, name) for name in defining}
    extensions = {name: record for name, record in found.items() if record["settings"]}
    for library, record in extensions.items():
        settings = record["settings"]
        others = {name.partition(".")[0] for name in settings} & (extensions.keys() - {library})
        if others:  # it loads these, and their settings are theirs
            record["settings"] = {
                k: v for k, v in settings.items() if k.split(".")[0] not in others
            }
            record["loads"] = sorted(others)
    return {"format": FORMAT, "libraries": " ".join(shipped), "extensions": extensions}


def probe_third_party(factory: ClusterFactory) -> Json:
    found = {}
    with running(factory) as plain:
        for library, (_, extension, aliases, loads) in THIRD_PARTY.items():
            query = "select default_version from pg_available_extensions where name = %s"
            [(version,)] = plain.session.execute(query, [extension])
            found[library] = {
                "versions": [version],
                "aliases": list(aliases),
                **_probe_library(factory, plain, library, loads),
            }
    return found


def _probe_library(
    factory: ClusterFactory, plain: ProbedServer, library: str, loads: str = ""
) -> Json:
    words = {*_HIDDEN_SPELLINGS, *words_in(plain.read("PKGLIBDIR", f"{library}.so").lower())}
    with running(factory, f"{_NO_WORKERS}shared_preload_libraries = '{library}'\n") as server:
        when_preloaded = _custom_names(server.session)
        if loads:
            server.session.execute(loads)
        settings = Prober(server, words).custom_settings()
    if library != "plpgsql":  # an extension's script may have loaded it
        settings = {name: row for name, row in settings.items() if not name.startswith("plpgsql.")}
    if not when_preloaded <= _names_after_load(plain, library):
        return {"preload": "shared", "settings": settings}
    # The functions of an SQL extension load the library of the same name.
    loads_on_use = plain.read("SHAREDIR", f"extension/{library}.control")
    return {"preload": None if loads_on_use else "any", "settings": settings}


def _custom_names(session: psycopg.Connection[tuple[str]]) -> set[str]:
    return {name for (name,) in session.execute("select name from pg_settings where name ~ '[.]'")}


def _names_after_load(plain: ProbedServer, library: str) -> set[str]:
    with plain.connect() as session:
        try:
            session.execute(sql.SQL("load {}").format(library))
        except psycopg.DatabaseError:  # it insists on being preloaded
            return set()
        return _custom_names(session)


def merged(records: Sequence[Json]) -> Json:
    """One record of each extension that takes whatever any of its versions does. Newest last."""
    extensions = {}
    for library in THIRD_PARTY:
        versions = [record[library] for record in records]
        names = sorted({name for version in versions for name in version["settings"]})
        extensions[library] = {
            **versions[-1],
            "versions": list(dict.fromkeys(version["versions"][0] for version in versions)),
            "settings": {
                name: _widest(
                    each["settings"][name] for each in versions if name in each["settings"]
                )
                for name in names
            },
        }
    return {"format": FORMAT, "extensions": extensions}


def _widest(rows: Iterable[Json]) -> Json:
    *older, setting = rows
    for row in older:
        if (row["type"], row.get("unit")) != (setting["type"], setting.get("unit")):
            kept = {key: setting[key] for key in ("name", "context", "default", "description")}
            return {**kept, "type": "string", "flags": ["UNMODELLED_HOOK"]}
        if "min" in row:
            setting["min"] = min(setting["min"], row["min"])
            setting["max"] = max(setting["max"], row["max"])
        if "values" in row:
            setting["values"] = list(dict.fromkeys([*setting.get("values", ()), *row["values"]]))
        if "spellings" in row:
            setting["spellings"] = {**row["spellings"], **setting["spellings"]}
    return setting
