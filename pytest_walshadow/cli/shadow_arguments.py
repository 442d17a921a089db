"""Arguments of the subcommands that read a [shadow] table or take a single major."""

import argparse

from pytest_walshadow import guc
from pytest_walshadow.cli.arguments import majors
from pytest_walshadow.guc.problems import Refused, Undecided
from pytest_walshadow.guc.values import parse


def one_major(text: str) -> int:
    major, *more = majors(text)
    if more:
        raise argparse.ArgumentTypeError(f"name one major, such as {major}, not {text!r}")
    return major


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


def memory_size(text: str) -> int:
    """Bytes, from a size as PostgreSQL spells it."""
    size = guc.Setting("size", "integer", "user", unit="B", min=1, max=2**62)
    try:
        return int(parse(size, text, guc.Traits()))
    except (Refused, Undecided):
        raise argparse.ArgumentTypeError(f"write a size such as 16GB, not {text!r}") from None
