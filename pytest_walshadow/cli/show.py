"""`walshadow-conf show`: the values in force, and where each comes from."""

import argparse
import sys

from pytest_walshadow.check import values
from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, arguments
from pytest_walshadow.masking import mask_problem, visible
from pytest_walshadow.output import print_json

_MAX_COLUMN = 56


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="any file that `check` reads")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all that FILE sets")
    arguments.add_one_pg(parser)
    arguments.add_locators(parser)
    arguments.add_format(parser)


def run(args: argparse.Namespace) -> int:
    configuration = values.find_one(args.file, at=args.at, root=args.root, name=args.name)
    version = values.choose_version(args.pg, configuration)
    result = values.evaluate(configuration, version)
    errors = list(map(mask_problem, result.errors))
    found = values.values_in_force(values.without_errors(result, version), args.names)
    if args.format == "json":
        settings = [value._asdict() for value in found]
        problems = [error._asdict() for error in errors]
        print_json(
            {"major": version.major, "ok": not errors, "settings": settings, "problems": problems}
        )
    else:
        _print_text(found)
        if errors:
            heading = f"PostgreSQL {version} would not start; these lines were left out:"
            print(heading, *(visible(str(error)) for error in errors), sep="\n", file=sys.stderr)
    return INPUT_AT_FAULT if errors else FINE


def _print_text(found: list[values.ValueInForce]) -> None:
    texts = [visible(f"{each.name} = {_spelled(each.value)}") for each in found]
    width = min(max(map(len, texts), default=0), _MAX_COLUMN)
    for text, (_, _, file, line, not_checked) in zip(texts, found, strict=True):
        origin = f"{file}:{line}" if line else file or "default"
        note = f"; not checked: {not_checked}" if not_checked else ""
        print(f"{text:<{width}}  # {visible(origin + note)}")


def _spelled(value: str | None) -> str:
    return "(not set)" if value is None else value or "''"
