"""`walshadow-conf check`: what would PostgreSQL refuse or misread in these files?"""

import argparse
import os
import sys

from pytest_walshadow.check import check_paths
from pytest_walshadow.check.classifier import KINDS
from pytest_walshadow.check.formats import format_report
from pytest_walshadow.check.report import EMPTY_PIPE
from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, SETUP_AT_FAULT, arguments
from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import parse_versions
from pytest_walshadow.output import counted

_NOTHING = "nothing to check: name a file or a directory, or pipe a file in"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        metavar="PATH",
        help="a conf, a ch-config.toml, a Patroni, Compose, Kubernetes, Helm or Ansible file, "
        "an SQL script, a data directory, a directory to search, or - for standard input",
    )
    add(
        "--pg",
        type=arguments.argument_type(parse_versions),
        metavar="MAJORS",
        help="18, 17.4, 16,18, 16-19, REL_17 or all (default: what each file says, or else all)",
    )
    arguments.add_format(parser, "github", "sarif")
    add("--strict", action="store_true", help="fail on warnings too")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="CODE",
        help="hide the problems with this code; `# walshadow: ignore[CODE]` does so for one line",
    )
    add("--show-unchecked", action="store_true", help="list what could not be checked")
    add("--root", metavar="DIR", help="where to look for includes that have absolute paths")
    add("--at", metavar="KEY.PATH", help="where any other YAML or JSON file has its settings")
    add(
        "-c",
        action="append",
        default=[],
        dest="arguments",
        metavar="NAME=VALUE",
        help="a setting, as on the server's command line",
    )
    fixing = parser.add_mutually_exclusive_group()
    fixing.add_argument("--fix", action="store_true", help="apply the fixes that are certain")
    fixing.add_argument("--diff", action="store_true", help="show what --fix would change")
    add("--type", choices=KINDS, help="what the files are (default: as they look)")
    arguments.add_policy(parser)
    add(
        "--primary",
        metavar="CONF",
        help="check each file as a hot standby of this conf or data directory",
    )
    add("--live", action="store_true", help="also ask real servers, on scratch clusters")
    arguments.add_backend(parser)


def run(args: argparse.Namespace) -> int:
    is_implicit = not args.files and not args.arguments
    if is_implicit and (not sys.stdin or sys.stdin.isatty()):
        raise SetupError(_NOTHING)
    report = check_paths(
        ["-"] if is_implicit else args.files,
        pg=args.pg and map(str, args.pg),
        strict=args.strict,
        ignore=args.ignore,
        root=args.root,
        at=args.at,
        arguments=args.arguments,
        primary=args.primary,
        fix=args.fix,
        diff=args.diff,
        live=args.live,
        backend=args.backend,
        kind=args.type,
        policy=args.policy,
        allow_unknown=args.allow_unknown,
        skip_others=os.environ.get("PRE_COMMIT") == "1",  # it picks files by name alone
    )
    if is_implicit and any(each.outcome == EMPTY_PIPE for each in report.inputs):
        raise SetupError(_NOTHING)  # a pattern that matched no file must not pass
    if args.diff and args.format == "text":
        sys.stdout.write(report.diff or "")
        left = sum(not (each.fix and each.fix.certain) for each in report.problems)
        if left:
            print(f"--fix cannot put {counted(left, 'problem')} right", file=sys.stderr)
    else:
        colour = _wants_colour()
        sys.stdout.writelines(
            format_report(report, args.format, show_unchecked=args.show_unchecked, colour=colour)
        )
    sys.stdout.flush()
    for line in report.unreadable:
        print(f"walshadow-conf: {line}", file=sys.stderr)
    if report.unreadable:
        return SETUP_AT_FAULT
    return FINE if report.ok and not (args.diff and report.diff) else INPUT_AT_FAULT


def _wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    is_capable = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return is_capable or bool(os.environ.get("FORCE_COLOR"))
