"""Arguments that several subcommands share."""

import argparse

from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import parse_majors


def majors(text: str) -> tuple[int, ...]:
    try:
        return parse_majors(text)
    except SetupError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_pg(parser: argparse.ArgumentParser, *, default_help: str) -> None:
    """Add `--pg`: a tuple of majors, or None when the user named none."""
    parser.add_argument(
        "--pg",
        type=majors,
        metavar="MAJORS",
        help=f"18, 16,18, 16-19, REL_17 or all (default: {default_help})",
    )


def add_format(parser: argparse.ArgumentParser, *more_formats: str) -> None:
    parser.add_argument(
        "--format",
        choices=("text", "json", *more_formats),
        default="text",
        help="output format (default: text)",
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        choices=("auto", "local", "container"),
        default="auto",
        help="where servers run (default: auto, which prefers local programs)",
    )
