"""`walshadow-conf check`: what would PostgreSQL refuse or misread in these files?"""

import argparse
import sys
from contextlib import ExitStack, closing

from pytest_walshadow.check.formats import print_report
from pytest_walshadow.check.inputs import STDIN, Input, find_conf, find_inputs
from pytest_walshadow.check.judge import Judge
from pytest_walshadow.check.report import Report
from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, arguments
from pytest_walshadow.cli.shadow_arguments import add_policy
from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import MAJORS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="a ch-config.toml, a postgresql.conf, a data directory, or - for standard input",
    )
    arguments.add_pg(parser, default_help="a data directory's own major, or else all")
    arguments.add_format(parser, "github")
    parser.add_argument(
        "--type", choices=("conf", "toml"), help="what the files are (default: as they look)"
    )
    add_policy(parser)
    parser.add_argument(
        "--primary", metavar="CONF", help="check each file as a hot standby of this primary"
    )
    parser.add_argument(
        "--live", action="store_true", help="also ask real servers, on scratch clusters"
    )
    arguments.add_backend(parser)


def run(args: argparse.Namespace) -> int:
    inputs = find_inputs(args.files, args.type) if args.files else _piped_input(args.type)
    primary = find_conf(args.primary) if args.primary else None
    if primary and primary.path == STDIN and any(each.path == STDIN for each in inputs):
        raise SetupError("standard input cannot be both the primary and a standby; name a file")
    report = Report()
    with ExitStack() as stack:
        live = None
        if args.live:
            from pytest_walshadow.check.live import LiveServers  # slow to import

            live = stack.enter_context(closing(LiveServers(args.backend, required=bool(args.pg))))
        judge = Judge(args.policy, args.allow_unknown, primary, live)
        for source in inputs:
            majors = args.pg or ((source.own_major,) if source.own_major else MAJORS)
            report.add(source, judge.problems(source, majors))
        report.servers = live.releases() if live else []
    print_report(report, args.format)
    return FINE if report.ok else INPUT_AT_FAULT


def _piped_input(kind: str | None) -> list[Input]:
    inputs = find_inputs(["-"], kind) if sys.stdin and not sys.stdin.isatty() else []
    if not inputs or not inputs[0].content:  # a pattern that matched no file must not pass
        raise SetupError("nothing to check: name a file, or pipe one in")
    return inputs
