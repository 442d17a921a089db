"""`walshadow-conf fuzz`: search for inputs that the model, or any tool, gets wrong."""

import argparse
import dataclasses
import itertools
import math
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from pytest_walshadow.cases import load_cases, save_cases
from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, INTERRUPTED, conform
from pytest_walshadow.cli.arguments import (
    add_backend,
    add_format,
    add_pg,
    positive_integer,
    seconds,
)
from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.conform.formats import FORMATS
from pytest_walshadow.conform.fuzz import report, subjects
from pytest_walshadow.conform.fuzz.batches import BATCH_SIZE, compare, run_random, run_stored
from pytest_walshadow.conform.fuzz.corpus import Corpus
from pytest_walshadow.conform.fuzz.exhaustive import run_chunk
from pytest_walshadow.conform.fuzz.spaces import MAX_LENGTH, Chunk, chunks
from pytest_walshadow.conform.fuzz.workers import Job, run_jobs
from pytest_walshadow.conform.report import ConformanceReport
from pytest_walshadow.conform.search import Search, SearchOptions
from pytest_walshadow.conform.trees import MAIN
from pytest_walshadow.errors import SetupError
from pytest_walshadow.output import print_json, shown
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.subjects.subject import Subject

T = TypeVar("T")

_DEFAULT_SECONDS = 60.0
_DEFAULT_OUT = Path("fuzz-findings")
_DEFAULT_CORPUS = Path("fuzz-corpus")
_MAX_FINDINGS = 20
_CONFLICTS = {
    "exhaustive": ("time", "inputs", "seed", "replay", "corpus"),
    "subject": ("jobs", "out", "replay"),
}
_NEED_A_SUBJECT = ("roles", "baseline", "write_baseline")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pg(parser, default_help="every major that is available")
    add = parser.add_argument
    add("--time", type=seconds, help="stop after this long: 90s, 10min, 2h (default: 1min)")
    add(
        "--inputs",
        type=positive_integer,
        metavar="N",
        help=f"stop after N inputs, rounded up to a multiple of {BATCH_SIZE}",
    )
    add("--seed", type=int, help="repeat the inputs of an earlier run (default: a new seed)")
    add(
        "--exhaustive",
        type=_length,
        metavar="N",
        help="in place of drawn inputs, try every text of up to N characters",
    )
    add(
        "--shard",
        type=_shard,
        default=(1, 1),
        metavar="I/N",
        help="run the Ith of N parts that share no batch, as in 2/4",
    )
    add("--jobs", type=positive_integer, metavar="N", help="processes to use (default: one a core)")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"where findings are saved (default: {_DEFAULT_OUT})",
    )
    add(
        "--corpus",
        type=Path,
        metavar="DIR",
        help=f"inputs to try first, which this run adds to (default: {_DEFAULT_CORPUS})",
    )
    add("--replay", type=Path, metavar="PATH", help="try saved cases again, and draw no new ones")
    add("--subject", metavar="COMMAND", help="fuzz this tool, or module:object, and not the model")
    conform.add_subject_arguments(parser)
    add_backend(parser)
    add_format(parser)


def _length(text: str) -> int:
    if positive_integer(text) > MAX_LENGTH:
        raise argparse.ArgumentTypeError(
            f"each character takes some 19 times as long; the most is {MAX_LENGTH}"
        )
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch("([0-9]+)/([0-9]+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is no shard; write 1/4, 2/4, 3/4 or 4/4")
    return int(match[1]), int(match[2])


def _refuse_conflicts(args: argparse.Namespace) -> None:
    for option, others in _CONFLICTS.items():
        for other in others:
            if getattr(args, option) is not None and getattr(args, other) is not None:
                raise SetupError(f"--{other} has no meaning with --{option}; leave one out")
    for option in _NEED_A_SUBJECT:
        if args.subject is None and getattr(args, option):
            raise SetupError(f"--{option.replace('_', '-')} needs --subject")


def run(args: argparse.Namespace) -> int:
    _refuse_conflicts(args)
    args.out, args.corpus = args.out or _DEFAULT_OUT, args.corpus or _DEFAULT_CORPUS
    if args.exhaustive and not any(_chunks(args)):
        raise SetupError(f"--exhaustive {args.exhaustive} is too short for so many shards")
    seed = secrets.randbelow(10**9) if args.seed is None else args.seed
    with ServerPool(args.backend) as pool:
        factories, reasons = pool.select(args.pg)
        for reason in reasons:
            print(f"skipped: {reason}", file=sys.stderr)
        if args.replay:
            return _replay(args, factories)
        if args.subject is not None:
            return _fuzz_subject(args, seed, factories)
        versions = {factory.major: factory.version for factory in factories}
    return _fuzz_model(args, seed, versions)


def _replay(args: argparse.Namespace, factories: list[ClusterFactory]) -> int:
    cases = load_cases(args.replay)
    if not cases:
        raise SetupError(f"{args.replay} holds no cases; name a file or directory that --out wrote")
    findings = []
    for factory in factories:
        with closing(Oracle(factory)) as oracle:
            for case in cases:
                if found := compare({**case.files, MAIN: case.conf}, oracle).differences:
                    findings.append(
                        report.describe(case, factory.major, "; ".join(found), args.replay)
                    )
    if args.format == "json":
        print_json({"cases": len(cases), "findings": findings})
    else:
        report.print_findings(findings)
        print(f"{len(cases) * len(factories):,} replayed, {len(findings):,} disagreed")
    return INPUT_AT_FAULT if findings else FINE


def _fuzz_model(args: argparse.Namespace, seed: int, versions: Mapping[int, str]) -> int:
    majors, workers, out = list(versions), args.jobs or _cores(), args.out
    corpus = Corpus(args.corpus / "model")
    jobs: Iterator[Job]
    if args.exhaustive:
        expected = len(majors) * sum(chunk.size for chunk in _chunks(args))
        jobs = (partial(run_chunk, majors, chunk) for chunk in _chunks(args))
    else:
        expected = None
        stored = [case.get("files", {}) for case in corpus.load()]
        jobs = itertools.chain(
            (partial(run_stored, major, stored) for major in majors if stored),
            (
                partial(run_random, major, f"{seed}/{major}/{number}")
                for major, number in _turns(args, majors, min_rounds=0)
            ),
        )
    what = f"{expected:,} inputs" if expected else f"seed {seed}"
    names = ", ".join(versions.values())
    print(
        f"{what}: fuzzing PostgreSQL {names} with --jobs {workers}{_kept_in(args)}", file=sys.stderr
    )
    tally, started, status = report.Tally(), time.monotonic(), FINE
    jobs = itertools.takewhile(lambda _: len(tally.findings) < _MAX_FINDINGS, jobs)
    try:
        with (
            closing(conform.ProgressLine()) as line,
            closing(run_jobs(jobs, workers=workers, backend=args.backend)) as batches,
        ):
            for batch in batches:
                for case in tally.add(batch):
                    out.mkdir(parents=True, exist_ok=True)
                    save_cases(report.case_file(out, case.id), [case])
                    if not expected:
                        corpus.save({"files": {**case.files, MAIN: case.conf}}, is_finding=True)
                for feature, tree in batch.firsts.items():
                    if corpus.is_novel([feature]):
                        corpus.save({"files": tree})
                elapsed = time.monotonic() - started
                line.show(f"{elapsed:.0f} s", tally.progress(elapsed, expected))
    except KeyboardInterrupt:
        status = INTERRUPTED
    outcome: dict[str, object] = {"seconds": round(time.monotonic() - started, 1)}
    outcome["shard"] = "{}/{}".format(*args.shard)
    if expected:
        passed = tally.count("accepted") + tally.count("refused")
        outcome |= {"exhaustive": args.exhaustive, "expected": expected, "passed": passed}
    else:
        outcome |= {"seed": seed, "distinct_passed": tally.distinct}
    outcome |= report.summary(tally, versions, out)
    if args.format == "json":
        print_json(outcome)
    else:
        report.print_report(outcome)
    return INPUT_AT_FAULT if tally.findings else status


def _kept_in(args: argparse.Namespace) -> str:
    return "" if args.exhaustive else f"; the corpus is in {args.corpus}"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _fuzz_subject(args: argparse.Namespace, seed: int, factories: list[ClusterFactory]) -> int:
    """The sweep comes first: what it finds is not reported again for each input like it."""
    baseline, is_interrupted = conform.load_baseline(args), False
    with ExitStack() as stack:
        subject = stack.enter_context(closing(Subject.start(args.subject, args.timeout)))
        roles = _roles(args, subject, baseline)
        if not args.exhaustive:
            print(f"seed {seed}: fuzzing {shown(subject.name)}{_kept_in(args)}", file=sys.stderr)
        line = stack.enter_context(closing(conform.ProgressLine()))
        options = SearchOptions(seed, majors=[each.major for each in factories], is_strict=True)
        searches = []
        for factory in factories:
            oracle = stack.enter_context(closing(Oracle(factory)))
            for role in roles:
                progress = partial(line.show, f"{role} on PostgreSQL {factory.version}")
                searches.append(Search(subject, oracle, role, options, baseline, progress))
        try:
            for search in searches:
                search.conform()
            live = [each for each in searches if each.role.name in subject.roles]
            if args.exhaustive:
                subjects.try_exhaustive(live, _chunks(args))
            elif live and not any(each.asker.stopped for each in live):
                subjects.try_drawn(live, args.corpus, _turns(args, live, min_rounds=1))
        except KeyboardInterrupt:
            is_interrupted = True
        runs = [search.result() for search in searches]
    if is_interrupted:
        runs = [dataclasses.replace(run, stopped="interrupted") for run in runs]
    versions = {factory.major: factory.version for factory in factories}
    found = ConformanceReport(subject.name, args.subject, seed, versions, runs, baseline)
    if args.write_baseline:
        found = conform.write_baseline(found, args.write_baseline)
    print(FORMATS[args.format](found), end="")
    if is_interrupted and not found.new:
        return INTERRUPTED
    return FINE if found.passed else INPUT_AT_FAULT


def _roles(args: argparse.Namespace, subject: Subject, baseline: Baseline) -> Sequence[str]:
    roles = conform.chosen_roles(args.roles, subject, baseline)
    if args.exhaustive and not (
        roles := [role for role in roles if role in subjects.EXHAUSTIVE_ROLES]
    ):
        raise SetupError("--exhaustive has inputs only for the roles read and check")
    return roles


def _chunks(args: argparse.Namespace) -> Iterator[Chunk]:
    return chunks(args.exhaustive, *args.shard)


def _turns(args: argparse.Namespace, takers: list[T], min_rounds: int) -> Iterator[tuple[T, int]]:
    """Who gets each drawn batch, with a number for its round that no other shard uses."""
    shard, shards = args.shard
    deadline = time.monotonic() + (args.time or (math.inf if args.inputs else _DEFAULT_SECONDS))
    for number in itertools.count():
        rounds, turn = divmod(number, len(takers))
        is_late = rounds and time.monotonic() > deadline
        is_enough = rounds >= min_rounds and number * BATCH_SIZE >= (args.inputs or math.inf)
        if is_late or is_enough:
            return
        yield takers[turn], rounds * shards + shard - 1
