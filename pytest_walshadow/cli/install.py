"""`walshadow-conf install`: fetch, list or remove cached servers."""

import argparse
import json
import sys

from pytest_walshadow.cli import FINE, SETUP_AT_FAULT, arguments
from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.majors import DEFAULT_MAJORS, MAJORS, label
from pytest_walshadow.runtime import cache, installs
from pytest_walshadow.runtime.pool import downloads_allowed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_pg(parser, default_help="all")
    arguments.add_format(parser)
    parser.add_argument(
        "--with",
        dest="extensions",
        action="append",
        default=[],
        metavar="EXTENSION",
        help=f"also fetch this extension: {', '.join(installs.EXTENSIONS)}",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--list", action="store_true", help="only say what each major would use")
    action.add_argument("--remove", action="store_true", help="remove what is cached")


def run(args: argparse.Namespace) -> int:
    extensions = installs.parse_extensions(",".join(args.extensions))
    for directory in set(extensions) - set(installs.EXTENSIONS):
        raise SetupError(
            f"{directory} cannot go into the cache, which every project shares; "
            "give it to pytest --walshadow-with, or to walshadow-conf run --with"
        )
    majors = args.pg or (MAJORS if args.remove else DEFAULT_MAJORS)
    if args.remove and extensions:
        raise SetupError("--remove takes a server away with its extensions; leave out --with")
    act = _remove if args.remove else _list if args.list else _install
    rows = [{"major": major} | act(major, extensions) for major in majors]
    if args.format == "json":
        json.dump({"format": 1, "cache": str(cache.cache_dir()), "servers": rows}, sys.stdout)
        print()
    else:
        for major, row in zip(majors, rows, strict=True):
            print(f"{label(major)}: {row['summary']}")
    missing = sum(row["state"] == "missing" for row in rows)
    has_failed = not args.list and (missing == len(rows) or (missing and args.pg))
    return SETUP_AT_FAULT if has_failed else FINE


def _install(major: int, extensions: tuple[str, ...]) -> dict[str, object]:
    if downloads_allowed():
        installs.forget_failures(major)
    return _find(major, extensions, download=downloads_allowed())


def _list(major: int, extensions: tuple[str, ...]) -> dict[str, object]:
    row = _find(major, extensions, download=False)
    if row["state"] == "missing" and downloads_allowed():
        row["summary"] = "not installed; it is fetched when first needed, if there is a build"
    return row


def _find(major: int, extensions: tuple[str, ...], *, download: bool) -> dict[str, object]:
    try:
        found = installs.find_install(major, download=download, extensions=extensions)
    except UnavailableError as error:
        return {"state": "missing", "summary": str(error)}
    missing = installs.missing_extensions(found, list(installs.EXTENSIONS))
    present = [name for name in installs.EXTENSIONS if name not in missing]
    return {
        "state": "ready",
        "summary": f"{' with '.join([found.version, *present])} ({found.origin}, {found.bindir})",
        "version": found.version,
        "bindir": str(found.bindir),
        "extensions": present,
    }


def _remove(major: int, _: tuple[str, ...]) -> dict[str, object]:
    if installs.remove_cached(major):
        return {"state": "removed", "summary": f"removed from {cache.cache_dir()}"}
    return {"state": "absent", "summary": "nothing was cached"}
