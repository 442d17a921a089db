"""`walshadow-conf conform`: judge a tool that writes, reads, checks or edits configuration."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, arguments
from pytest_walshadow.conform import replay
from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.conform.engine import examine
from pytest_walshadow.conform.formats import FORMATS
from pytest_walshadow.conform.report import Report
from pytest_walshadow.errors import SetupError
from pytest_walshadow.oracle import Oracle
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.subjects.protocol import ROLES
from pytest_walshadow.subjects.subject import DEFAULT_TIMEOUT, Subject


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--subject", metavar="COMMAND", help="a command, or module:object (default: built-in)")
    arguments.add_pg(parser, default_help="every major that can be had")
    arguments.add_backend(parser)
    add("--roles", type=_roles, help=f"some of {','.join(ROLES)} (default: all that it declares)")
    add("--baseline", type=Path, metavar="FILE", help="known findings: only a change fails")
    add("--write-baseline", type=Path, metavar="FILE", help="record the findings, and pass")
    arguments.add_format(parser, "junit", "markdown")
    add("--output", type=Path, metavar="FILE", help="write --format there, and print text")
    add("--replay", metavar="INPUT", help="try just one input, as a report gives it")
    add("--seed", type=int, default=0, help="of the random inputs (default: 0)")
    add("--scale", type=_number, default=1.0, metavar="N", help="draw N times as many of them")
    add("--no-fixed-cases", action="store_true", help="leave out the recorded cases")
    add(
        "--timeout",
        type=_seconds,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"for each answer (default: {DEFAULT_TIMEOUT:g})",
    )


def _roles(text: str) -> tuple[str, ...]:
    chosen = text.split(",")
    if not set(chosen) <= set(ROLES):
        raise argparse.ArgumentTypeError(f"choose from {','.join(ROLES)}, not {text!r}")
    return tuple(role for role in ROLES if role in chosen)


def _number(text: str) -> float:
    try:
        if 0 <= float(text) < 1e6:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give a number from 0 up, not {text!r}")


def _seconds(text: str) -> float:
    if not (seconds := _number(text)):
        raise argparse.ArgumentTypeError("give more than 0 seconds")
    return seconds


def run(args: argparse.Namespace) -> int:
    _require_sound_call(args)
    baseline = _baseline(args)
    with closing(Subject.start(args.subject, args.timeout)) as subject:
        report = _judge(subject, baseline, args)
    if args.write_baseline:
        report = _write_baseline(report, args.write_baseline)
    if args.output:
        args.output.write_text(FORMATS[args.format](report), encoding="utf-8")
    print(FORMATS["text" if args.output else args.format](report), end="")
    return FINE if report.passed else INPUT_AT_FAULT


def _require_sound_call(args: argparse.Namespace) -> None:
    if args.replay is not None and (args.baseline or args.write_baseline or args.roles):
        raise SetupError("--replay tries one input: it takes no baseline and no --roles")
    for path in filter(None, (args.output, args.write_baseline)):
        if path.is_dir() or not path.parent.is_dir():
            raise SetupError(f"cannot write {path}: name a file in a folder that exists")


def _baseline(args: argparse.Namespace) -> Baseline:
    if args.write_baseline and args.write_baseline.exists():
        return Baseline.load(args.write_baseline)
    if args.baseline and args.baseline != args.write_baseline:
        return Baseline.load(args.baseline)
    return Baseline()


def _judge(subject: Subject, baseline: Baseline, args: argparse.Namespace) -> Report:
    role, case = (None, None) if args.replay is None else replay.decode(args.replay)
    roles = _declared([role] if role else args.roles, subject)
    outcomes = []
    with ServerPool(args.backend) as pool:
        servers, skipped = pool.select(args.pg)
        for postgres in servers:
            with closing(Oracle(postgres)) as oracle:
                for role in roles:
                    _show_progress(f"{role} on PostgreSQL {postgres.version} ...")
                    outcome = examine(
                        subject,
                        oracle,
                        role,
                        seed=args.seed,
                        scale=args.scale,
                        fixed_cases=not args.no_fixed_cases,
                        known=baseline.examples(role),
                        only=case,
                        scratch=pool.workspace.folder,
                    )
                    outcomes.append(outcome)
        versions = {postgres.major: postgres.version for postgres in servers}
    _show_progress("")
    return Report(subject.name, args.subject, args.seed, versions, outcomes, baseline, skipped)


def _declared(roles: Sequence[str] | None, subject: Subject) -> Sequence[str]:
    for role in roles or ():
        if role not in subject.roles:
            raise SetupError(f"the subject declares {', '.join(subject.roles)}, and not {role}")
    return roles or subject.roles


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _write_baseline(report: Report, path: Path) -> Report:
    if report.unfinished:
        print(f"{path} was not written: the search stopped early", file=sys.stderr)
        return report
    baseline = report.baseline.updated(report.outcomes)
    baseline.save(path)
    print(f"Wrote {path}; known findings: {len(baseline.entries)}", file=sys.stderr)
    return dataclasses.replace(report, baseline=baseline)
