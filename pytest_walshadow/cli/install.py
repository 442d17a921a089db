"""`walshadow-conf install`: fetch, list or remove cached servers."""

import argparse
import json
import sys

from pytest_walshadow.cli import FINE, SETUP_AT_FAULT, arguments
from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.majors import MAJORS, label, release
from pytest_walshadow.runtime import cache, installs
from pytest_walshadow.runtime.pool import downloads_allowed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_pg(parser, default_help="all")
    arguments.add_format(parser)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--list", action="store_true", help="only say what each major would use")
    action.add_argument("--remove", action="store_true", help="remove what is cached")


def run(args: argparse.Namespace) -> int:
    majors = args.pg or MAJORS
    if args.remove:
        rows = [_remove(major) for major in majors]
    elif args.list:
        rows = [_list(major) for major in majors]
    else:
        rows = [_find(major, download=downloads_allowed()) for major in majors]
    if args.format == "json":
        json.dump({"format": 1, "cache": str(cache.cache_dir()), "servers": rows}, sys.stdout)
        print()
    else:
        for major, row in zip(majors, rows, strict=True):
            print(f"{label(major)}: {row['summary']}")
    missing = sum(row["state"] == "missing" for row in rows)
    has_failed = not args.list and (missing == len(rows) or (missing and args.pg))
    return SETUP_AT_FAULT if has_failed else FINE


def _list(major: int) -> dict[str, object]:
    row = _find(major, download=False)
    if row["state"] == "missing" and release(major).conda and downloads_allowed():
        row["summary"] = "not installed; it is fetched from conda-forge when first needed"
    return row


def _find(major: int, *, download: bool) -> dict[str, object]:
    try:
        found = installs.find_install(major, download=download)
    except UnavailableError as error:
        return {"major": major, "state": "missing", "summary": str(error)}
    return {
        "major": major,
        "state": "ready",
        "summary": f"{found.version} ({found.origin}, {found.bindir})",
        "version": found.version,
        "bindir": str(found.bindir),
    }


def _remove(major: int) -> dict[str, object]:
    folders = (path for path in cache.cache_dir().glob(f"*-{label(major)}*") if path.is_dir())
    entries = {folder.with_suffix("") for folder in folders}  # half-built ones too
    for entry in entries:
        cache.discard(entry)
    if not entries:
        return {"major": major, "state": "absent", "summary": "nothing was cached"}
    return {"major": major, "state": "removed", "summary": f"removed from {cache.cache_dir()}"}
