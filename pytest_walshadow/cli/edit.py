"""`walshadow-conf set` and `unset`: change a conf in place, and say what that takes."""

import argparse

from pytest_walshadow.check.changes import compare
from pytest_walshadow.check.explanation import split_assignment
from pytest_walshadow.check.values import change_settings
from pytest_walshadow.cli import FINE, arguments
from pytest_walshadow.cli.diff import print_transition
from pytest_walshadow.errors import SetupError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    metavar = "NAME" if parser.prog.endswith("unset") else "NAME=VALUE"
    parser.add_argument("file", metavar="FILE", help="a conf, or a data directory")
    parser.add_argument("settings", nargs="+", metavar=metavar)
    arguments.add_one_pg(parser)
    arguments.add_format(parser)


def run(args: argparse.Namespace) -> int:
    values: dict[str, str] = {}
    unset = []
    for name, value in map(split_assignment, args.settings):
        if (value is None) != (args.command == "unset"):
            form = "NAME, with no value" if value is not None else "NAME=VALUE, as one argument"
            raise SetupError(f"{args.command} takes each setting as {form}")
        if name in values:
            raise SetupError(f"{name} is given twice; give it once")
        if value is None:
            unset.append(name)
        else:
            values[name] = value
    before, after, version = change_settings(args.file, values, unset, args.pg)
    print_transition(compare(before, after, version), args.format)
    return FINE
