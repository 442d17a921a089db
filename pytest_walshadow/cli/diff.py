"""`walshadow-conf diff`: the settings that changed between two majors."""

import argparse

from pytest_walshadow.cli import FINE, arguments
from pytest_walshadow.cli.arguments import one_major
from pytest_walshadow.cli.changes import changes, changes_for, print_changes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=one_major, metavar="FROM", help="a major, such as 16")
    parser.add_argument("new", type=one_major, metavar="TO", help="another, such as 19")
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="list only what affects this conf, data directory or ch-config.toml",
    )
    arguments.add_format(parser)


def run(args: argparse.Namespace) -> int:
    old, new = args.old, args.new
    found = changes_for(args.file, old, new) if args.file else changes(old, new)
    print_changes(found, old, new, args.format)
    return FINE
