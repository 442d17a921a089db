"""Record versions/REL_*/catalog.json from real servers: python -m versions.record_catalogs"""

import argparse
import json
import sys
from collections.abc import Iterator

from pytest_walshadow.cli.arguments import add_pg
from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.guc.traits import DEVELOPER_SETTINGS
from pytest_walshadow.majors import MAJORS, data_file
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.versions.probing import Json, probe

_WORDING = ("description", "category")


def as_text(catalog: Json) -> str:
    """JSON with one setting to a line, so that a new minor makes a small diff."""
    head = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in catalog.items()]
    rows = [f" {json.dumps(key)}: {json.dumps(row)}" for key, row in catalog["settings"].items()]
    return "{\n" + ",\n".join([*head[:-1], '"settings": {\n' + ",\n".join(rows)]) + "\n}}\n"


def differences(recorded: Json, live: Json) -> Iterator[str]:
    """Where a server contradicts a catalog. Builds may differ where it says so, minors in words."""
    for key in sorted(recorded.keys() - {"release", "settings"}):
        if recorded[key] != live[key]:
            yield f"{key}: the catalog has {recorded[key]!r}, the server {live[key]!r}"
    ignored = () if recorded["release"] == live["release"] else _WORDING
    for name in sorted({*recorded["settings"], *live["settings"]} - DEVELOPER_SETTINGS):
        if name not in recorded["settings"] or name not in live["settings"]:
            yield f"{name}: only the {'server' if name in live['settings'] else 'catalog'} has it"
            continue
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
    majors = parser.parse_args().pg or MAJORS
    with ServerPool() as pool:
        for major in majors:
            catalog = probe(pool.get(major))
            with open(data_file(major, "catalog.json"), "w", encoding="utf-8") as file:
                file.write(as_text(catalog))
            print(f"PostgreSQL {catalog['release']}: {len(catalog['settings'])} settings")


if __name__ == "__main__":
    try:
        main()
    except WalshadowError as error:
        sys.exit(str(error))
