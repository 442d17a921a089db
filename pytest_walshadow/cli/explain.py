"""`walshadow-conf explain`: what a setting is, and what a value means, on each major."""

import argparse

from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, arguments
from pytest_walshadow.cli.explanation import explain, print_explanation
from pytest_walshadow.majors import MAJORS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("setting", metavar="NAME[=VALUE]", help="such as shared_buffers=4096")
    arguments.add_pg(parser, default_help="all")
    arguments.add_format(parser)


def run(args: argparse.Namespace) -> int:
    explanation = explain(args.setting, args.pg or MAJORS)
    print_explanation(explanation, args.format)
    return FINE if explanation.ok else INPUT_AT_FAULT
