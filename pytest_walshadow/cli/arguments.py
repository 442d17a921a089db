"""Arguments that several subcommands share."""

import argparse
from collections.abc import Callable
from typing import TypeVar

from pytest_walshadow.durations import parse_seconds
from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import Version, parse_majors, parse_versions

_T = TypeVar("_T")


def argument_type(parse: Callable[[str], _T]) -> Callable[[str], _T]:
    """A `type=` for argparse, from a parser that raises `SetupError`."""

    def parse_argument(text: str) -> _T:
        try:
            return parse(text)
        except SetupError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_argument


def parse_major(text: str) -> int:
    major, *more = parse_majors(text)
    if more:
        raise SetupError(f"name one major, such as {major}, not {text!r}")
    return major


majors = argument_type(parse_majors)
one_major = argument_type(parse_major)
seconds = argument_type(parse_seconds)


def positive_integer(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 19 and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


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


def add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy",
        choices=("strict", "postgres"),
        default="strict",
        help="for [shadow]: strict also wants lower-case names and some units (default: strict)",
    )
    parser.add_argument(
        "--allow-unknown",
        action="store_true",
        help="let names through that PostgreSQL does not know, as a fork may",
    )


def one_version(text: str) -> Version:
    version, *more = argument_type(parse_versions)(text)
    if more:
        raise argparse.ArgumentTypeError(f"name one major or minor, such as 17.4, not {text!r}")
    return version


def add_one_pg(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pg",
        type=one_version,
        metavar="MAJOR",
        help="18 or 17.4 (default: what the file says, or else the newest major that it suits)",
    )


def add_locators(parser: argparse.ArgumentParser) -> None:
    """Add what `check.values.find_one` needs to find a configuration in a file."""
    parser.add_argument("--at", metavar="KEY.PATH", help="where any other YAML has its settings")
    parser.add_argument("--root", metavar="DIR", help="where to look for absolute includes")
    parser.add_argument("--name", help="the service or cluster, if a file has several")
