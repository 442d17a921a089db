"""Record each major's catalogs from real servers: python -m versions.record_catalogs [--pg MAJORS]

catalog.json and contrib.json come from the newest release that conda-forge or Debian has. Each
older minor on conda-forge is recorded as its differences from the next.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from unittest import mock

from pytest_walshadow.atomic import replace_file
from pytest_walshadow.cli.arguments import add_pg
from pytest_walshadow.errors import UnavailableError, WalshadowError
from pytest_walshadow.guc.catalogs import EXTENSIONS_FILE, minor_of
from pytest_walshadow.guc.traits import DEVELOPER_SETTINGS
from pytest_walshadow.majors import MAJORS, data_file
from pytest_walshadow.runtime import fetch
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.versions import record_extensions
from pytest_walshadow.versions.probing import Json, probe

_WORDING = ("description", "category")
# The host supplies the time zones of Debian's servers.
_NOT_COMPARED = {"release", "settings", "time_zones"}
# Debian builds extensions for one major in each suite, so this gives two versions of each.
_EXTENSION_SUITES = {17: "trixie", 18: "sid"}


class Servers:
    """Unpacks each server into `directory`, unless it is there from an earlier run."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def from_conda(self, version: str) -> Path | None:
        """The bin directory of a minor such as `17.4`, or of the newest for `17`."""
        spec = f"postgresql {version}.*"
        return self._get(f"conda-{version}", "bin", lambda tree: fetch.conda_server(spec, tree))

    def from_debian(self, major: int, suite: str | None = None) -> Path | None:
        """With a suite, the third-party extensions are unpacked too."""
        suites = [suite] if suite else fetch.DEBIAN_SUITES
        extra = record_extensions.debian_packages(major) if suite else []
        return self._get(
            f"{suite or 'debian'}-{major}",
            f"usr/lib/postgresql/{major}/bin",
            lambda tree: fetch.debian_server(major, tree, extra=extra, suites=suites),
        )

    @contextlib.contextmanager
    def open(self, major: int, bindir: Path) -> Iterator[ClusterFactory]:
        variables = {
            f"WALSHADOW_PG{major}_BINDIR": str(bindir),
            "WALSHADOW_CACHE_DIR": str(self._directory / "cache"),
        }
        with mock.patch.dict(os.environ, variables), ServerPool("local") as pool:
            yield pool.get(major)

    def minor(self, major: int, bindir: Path) -> int:
        with self.open(major, bindir) as factory:
            return minor_of(factory.version)

    def _get(self, name: str, bindir: str, unpack: Callable[[Path], Path]) -> Path | None:
        tree = self._directory / name
        try:
            return tree / bindir if (tree / bindir).is_dir() else unpack(tree)
        except fetch.NoSuchPackage:
            return None


def record_major(
    major: int, servers: Servers, bindir: Path | None = None, words: Collection[str] | None = None
) -> None:
    """Write a major's two files. With `bindir`, ask that server alone and fetch none."""
    on_conda = None if bindir else servers.from_conda(str(major))
    found = [bindir] if bindir else list(filter(None, (on_conda, servers.from_debian(major))))
    if not found:
        raise UnavailableError(
            f"neither conda-forge nor Debian has PostgreSQL {major}; build it, and pass --bindir"
        )
    with servers.open(major, max(found, key=lambda each: servers.minor(major, each))) as factory:
        catalog, contrib = probe(factory, words), record_extensions.probe_contrib(factory)
    settings = catalog.pop("settings")
    if on_conda:
        catalog["fetched_minor"] = fetched = servers.minor(major, on_conda)
        catalog["older"] = _older_minors(major, {**catalog, "settings": settings}, fetched, servers)
    _write(data_file(major, "catalog.json"), {**catalog, "settings": settings})
    _write(data_file(major, "contrib.json"), contrib)
    fetch.say(f"recorded PostgreSQL {catalog['release']}: {len(settings)} settings")


def _older_minors(major: int, newer: Json, fetched: int, servers: Servers) -> Json:
    older, words = {}, words_of(newer)
    for minor in range(min(fetched, minor_of(newer["release"]) - 1), -1, -1):
        if bindir := servers.from_conda(str(major) if minor == fetched else f"{major}.{minor}"):
            with servers.open(major, bindir) as factory:
                live = probe(factory, words)
            older[str(minor)], newer = changes_back_to(live, newer), live
    return older


def changes_back_to(older: Json, newer: Json) -> Json:
    """What `catalogs.as_of_minor` must replace in one minor's record to get the one before."""
    changes = {
        key: older[key] for key in older if key not in _NOT_COMPARED and older[key] != newer[key]
    }
    names = sorted({*older["settings"], *newer["settings"]})
    changed = [name for name in names if any(_setting_differences(name, newer, older))]
    if changed:
        changes["settings"] = {name: older["settings"].get(name) for name in changed}
    return changes


def words_of(catalog: Json) -> set[str]:
    """What a catalog holds that pg_settings does not list. With these, a probe is quick."""
    words = {*catalog["old_names"], *catalog["encodings"], *catalog["process_types"]}
    for key, setting in catalog["settings"].items():
        words.update({*setting.get("spellings", ())} - {*map(str.lower, setting.get("values", ()))})
        if "NO_SHOW_ALL" in setting.get("flags", ()):
            words.add(key)
    return words


def record_third_party(servers: Servers) -> None:
    records = []
    for major, suite in _EXTENSION_SUITES.items():
        if not (bindir := servers.from_debian(major, suite)):
            raise UnavailableError(f"Debian {suite} has no PostgreSQL {major}; name another suite")
        with servers.open(major, bindir) as factory:
            records.append(record_extensions.probe_third_party(factory))
    _write(EXTENSIONS_FILE, record_extensions.merged(records))


def as_text(record: Json) -> str:
    """JSON with one setting to a line, so that a new release makes a small diff."""
    return _object(record, "", depth=0) + "\n"


def _object(members: Json, name: str, depth: int) -> str:
    lines = []
    for key, value in members.items():
        is_open = key in ("settings", "older", "extensions") or name == "extensions"
        text = _object(value, key, depth + 1) if is_open else json.dumps(value)
        lines.append(f"{' ' * depth}{json.dumps(key)}: {text}")
    return "{\n" + ",\n".join(lines) + "\n" + " " * (depth - 1) + "}"


def _write(path: str, record: Json) -> None:
    replace_file(path, as_text(record).encode(), mode=0o644)


def differences(recorded: Json, live: Json) -> Iterator[str]:
    """Where a server contradicts a catalog. Wording may differ between releases.

    `recorded` must be as of the server's minor.
    """
    for key in sorted(live.keys() - _NOT_COMPARED):
        if recorded[key] != live[key]:
            yield f"{key}: the catalog has {recorded[key]!r}, the server {live[key]!r}"
    for name in sorted({*recorded["settings"], *live["settings"]} - DEVELOPER_SETTINGS):
        yield from _setting_differences(name, recorded, live)


def _setting_differences(name: str, recorded: Json, live: Json) -> Iterator[str]:
    if name not in recorded["settings"] or name not in live["settings"]:
        yield f"{name}: only the {'server' if name in live['settings'] else 'catalog'} has it"
        return
    ignored = () if recorded["release"] == live["release"] else _WORDING
    if name == "server_version_num":  # its range is its value
        return
    ours, theirs = _comparable(recorded["settings"][name], live["settings"][name])
    for field in sorted({*ours, *theirs}.difference(ignored)):
        if (mine := ours.get(field)) != (other := theirs.get(field)):
            yield f"{name} {field}: the catalog has {mine!r}, the server {other!r}"


def _comparable(*both: Json) -> list[Json]:
    """Two records of one setting, without whatever involves a member that a build may lack."""
    optional = both[0].get("needs", ())
    if not optional:
        return list(both)
    varying = {
        spelling
        for setting in both
        for spelling, member in setting["spellings"].items()
        if member in optional
    }
    default_varies = any(setting.get("default") in optional for setting in both)
    return [
        {
            **setting,
            "default": None if default_varies else setting.get("default"),
            "values": [member for member in setting["values"] if member not in optional],
            "spellings": {k: v for k, v in setting["spellings"].items() if k not in varying},
        }
        for setting in both
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_pg(parser, default_help="all")
    parser.add_argument("--bindir", type=Path, help="record this server alone, and fetch nothing")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep fetched servers here")
    parser.add_argument(
        "--extensions", action="store_true", help="record the third-party extensions instead"
    )
    args = parser.parse_args()
    if args.bindir and len(args.pg or MAJORS) > 1:
        parser.error("--bindir needs --pg with one major")
    with tempfile.TemporaryDirectory(prefix="walshadow-record-") as scratch:
        os.chmod(scratch, 0o755)  # under root, servers run as another account
        if args.keep:
            args.keep.mkdir(exist_ok=True)
        servers = Servers(Path(args.keep or scratch).absolute())
        if args.extensions:
            record_third_party(servers)
            return
        for major in args.pg or MAJORS:
            record_major(major, servers, args.bindir)


if __name__ == "__main__":
    try:
        main()
    except WalshadowError as error:
        sys.exit(str(error))
