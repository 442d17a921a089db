"""`walshadow-conf conform`: judge a tool that writes, reads, checks or edits configuration."""

import argparse
import dataclasses
import gc
import itertools
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from pytest_walshadow import atomic
from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, arguments
from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.conform.display import from_word
from pytest_walshadow.conform.findings import RoleRun, as_known
from pytest_walshadow.conform.formats import FORMATS
from pytest_walshadow.conform.report import ConformanceReport
from pytest_walshadow.conform.search import Search, SearchOptions
from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.subjects.protocol import ROLES
from pytest_walshadow.subjects.subject import DEFAULT_TIMEOUT, Subject


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--subject", metavar="COMMAND", help="a command, or module:object (default: built-in)")
    arguments.add_pg(parser, default_help="every major that is available")
    arguments.add_backend(parser)
    add_subject_arguments(parser)
    arguments.add_format(parser, "junit", "markdown")
    add("--output", type=Path, metavar="FILE", help="write --format there, and print text")
    add("--replay", metavar="INPUT", help="try just one input, as a report gives it")
    add("--seed", type=int, default=0, help="of the drawn inputs (default: 0)")
    add("--scale", type=_number, default=1.0, metavar="N", help="draw N times as many of them")
    add("--no-fixed-cases", action="store_true", help="leave out the recorded cases")
    add("-x", "--exitfirst", action="store_true", help="stop at the first new failure")


def add_subject_arguments(parser: argparse.ArgumentParser) -> None:
    """What goes with `--subject`, here and in `fuzz`."""
    add = parser.add_argument
    add("--roles", type=_roles, help=f"some of {','.join(ROLES)} (default: all that it declares)")
    add("--baseline", type=Path, metavar="FILE", help="known findings: only a change fails")
    add("--write-baseline", type=Path, metavar="FILE", help="record the findings, and pass")
    add(
        "--timeout",
        type=arguments.seconds,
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


def run(args: argparse.Namespace) -> int:
    if args.replay is not None and (args.baseline or args.write_baseline or args.roles):
        raise SetupError("--replay tries one input: it takes no baseline and no --roles")
    _require_writable(args.output)
    # A run keeps what it imports and most of what it makes: the collector would walk it in vain.
    gc.freeze()
    gc.set_threshold(100_000)
    baseline = load_baseline(args)
    with closing(Subject.start(args.subject, args.timeout)) as subject:
        report = _judge(subject, baseline, args)
    if args.write_baseline:
        report = write_baseline(report, args.write_baseline)
    if args.output:
        args.output.write_text(FORMATS[args.format](report), encoding="utf-8")
    print(FORMATS["text" if args.output else args.format](report), end="")
    return FINE if report.passed else INPUT_AT_FAULT


def _require_writable(path: Path | None) -> None:
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise SetupError(f"cannot write {path}: name a file in a directory that exists")


def load_baseline(args: argparse.Namespace) -> Baseline:
    _require_writable(args.write_baseline)
    if args.write_baseline and args.write_baseline.exists():
        return Baseline.load(args.write_baseline)
    if args.baseline and args.baseline != args.write_baseline:
        return Baseline.load(args.baseline)
    return Baseline()


def _judge(subject: Subject, baseline: Baseline, args: argparse.Namespace) -> ConformanceReport:
    role, case = (None, None) if args.replay is None else from_word(args.replay)
    roles = chosen_roles([role] if role else args.roles, subject, baseline)
    runs: list[RoleRun] = []
    with ServerPool(args.backend) as pool, closing(ProgressLine()) as line:
        factories, skipped = pool.select(args.pg)
        options = SearchOptions(
            args.seed,
            args.scale,
            not args.no_fixed_cases,
            majors=[factory.major for factory in factories],
            is_strict=bool(args.write_baseline),
            exitfirst=args.exitfirst,
        )
        for factory in itertools.takewhile(lambda _: not is_over(runs), factories):
            with closing(Oracle(factory)) as oracle:
                for role in itertools.takewhile(lambda _: not is_over(runs), roles):
                    progress = partial(line.show, f"{role} on PostgreSQL {factory.version}")
                    search = Search(subject, oracle, role, options, baseline, progress)
                    if case is None:
                        search.conform()
                    else:
                        search.replay(case)
                    runs.append(search.result())
        versions = {factory.major: factory.version for factory in factories}
    return ConformanceReport(
        subject.name, args.subject, args.seed, versions, runs, baseline, skipped
    )


def is_over(runs: Sequence[RoleRun]) -> bool:
    return any(run.ends_all for run in runs)


def chosen_roles(
    roles: Sequence[str] | None, subject: Subject, baseline: Baseline
) -> Sequence[str]:
    """By default those that it declares, and those that the baseline saw judged."""
    for role in roles or ():
        if role not in subject.roles:
            raise SetupError(f"the subject declares {', '.join(subject.roles)}, and not {role}")
    return roles or baseline.roles_for(subject.roles)


class ProgressLine:
    """On a terminal one line is kept up to date. A log gets a new line now and then."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._interval = 0.1 if self._is_terminal else 15.0
        self._due = time.monotonic() + self._interval

    def show(self, task: str, state: str) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + self._interval
            text = f"\r\x1b[K{task}: {state}" if self._is_terminal else f"{task}: {state}\n"
            print(text, end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def write_baseline(report: ConformanceReport, path: Path) -> ConformanceReport:
    if report.unfinished:
        print(f"{path} was not written: a search was stopped", file=sys.stderr)
        return report
    with atomic.locked([path]):  # another run may have written it since this one began
        baseline = (Baseline.load(path) if path.exists() else report.baseline).updated(report.runs)
        baseline.save(path)
    print(f"Wrote {path}; known findings: {len(baseline.entries)}", file=sys.stderr)
    return dataclasses.replace(report, runs=as_known(report.runs), baseline=baseline)
