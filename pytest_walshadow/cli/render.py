"""`walshadow-conf render`: print or write the shadow's postgresql.conf."""

import argparse

from pytest_walshadow import guc
from pytest_walshadow.cli import FINE, arguments
from pytest_walshadow.cli.arguments import add_policy, one_major
from pytest_walshadow.cli.rendering import (
    load_input,
    print_conf,
    read_layout,
    write_conf,
    write_data_dir,
)
from pytest_walshadow.guc.problems import Refused, Undecided
from pytest_walshadow.guc.values import parse
from pytest_walshadow.majors import MAJORS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a ch-config.toml, or - for standard input")
    parser.add_argument(
        "--pg", type=one_major, default=MAJORS[-1], metavar="MAJOR", help="default: %(default)s"
    )
    arguments.add_format(parser)
    add_policy(parser)
    parser.add_argument(
        "--origins", action="store_true", help="say which file or default each value came from"
    )
    parser.add_argument(
        "--memory-limit",
        type=memory_size,
        metavar="SIZE",
        help="size the default shared_buffers for this much, such as 16GB (default: this host's)",
    )
    parser.add_argument(
        "--show-secrets", action="store_true", help="print passwords and keys as they are"
    )
    target = parser.add_mutually_exclusive_group()
    target.add_argument("-o", "--output", metavar="CONF", help="write the conf to this file")
    target.add_argument(
        "--data-dir", metavar="DIR", help="write the conf and its siblings in this data directory"
    )
    layout = parser.add_argument_group("what walshadow derives")
    layout.add_argument("--layout", metavar="JSON", help="a file with all of it, the bridge too")
    layout.add_argument("--socket-dir", metavar="DIR", help="default: the data directory")
    layout.add_argument("--port", type=int, help="default: 5432")
    layout.add_argument("--segment-dir", metavar="DIR", help="default: segments")
    layout.add_argument("--walsender", metavar="CONNINFO", help="default: none")
    layout.add_argument("--primary", metavar="CONF", help="take the floor from the source's conf")


def run(args: argparse.Namespace) -> int:
    settings = load_input(args)
    layout = read_layout(args)
    if args.data_dir:
        write_data_dir(args.data_dir, settings, layout)
    elif args.output not in (None, "-", "/dev/stdout"):
        write_conf(args.output, settings, layout, origins=args.origins)
    else:
        print_conf(settings, layout, args)
    return FINE


def memory_size(text: str) -> int:
    """Bytes, from a size as PostgreSQL spells it."""
    size = guc.Setting("size", "integer", "user", unit="B", min=1, max=2**62)
    try:
        return int(parse(size, text, guc.Traits()))
    except (Refused, Undecided):
        raise argparse.ArgumentTypeError(f"write a size such as 16GB, not {text!r}") from None
