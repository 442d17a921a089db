"""`walshadow-conf fuzz`: search for inputs on which the model and a real server disagree."""

import argparse
import itertools
import json
import math
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from pytest_walshadow.cases import load_cases, save_cases
from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, INTERRUPTED
from pytest_walshadow.cli.arguments import (
    add_backend,
    add_format,
    add_pg,
    positive_integer,
    seconds,
)
from pytest_walshadow.conform.fuzz import report
from pytest_walshadow.conform.fuzz.batches import BATCH_SIZE, replay, run_random
from pytest_walshadow.conform.fuzz.exhaustive import run_chunk
from pytest_walshadow.conform.fuzz.spaces import chunks
from pytest_walshadow.conform.fuzz.workers import Job, run_jobs
from pytest_walshadow.errors import SetupError
from pytest_walshadow.oracle import Oracle
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.pool import ServerPool

_DEFAULT_SECONDS = 60.0
_MAX_FINDINGS = 20
_MAX_LENGTH = 8
_CONFLICTS = {"exhaustive": ("time", "inputs", "seed", "replay")}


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
        help="in place of random inputs, try every text of up to N characters",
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
        default=Path("fuzz-findings"),
        metavar="DIR",
        help="where findings are saved as cases (default: fuzz-findings)",
    )
    add("--replay", type=Path, metavar="PATH", help="try saved cases again, and draw no new ones")
    add_backend(parser)
    add_format(parser)


def _length(text: str) -> int:
    if positive_integer(text) > _MAX_LENGTH:
        raise argparse.ArgumentTypeError(
            f"each character takes some 19 times as long; the most is {_MAX_LENGTH}"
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


def run(args: argparse.Namespace) -> int:
    _refuse_conflicts(args)
    with ServerPool(args.backend) as pool:
        servers, reasons = pool.select(args.pg)
        for reason in reasons:
            print(f"skipped: {reason}", file=sys.stderr)
        if args.replay:
            return _replay(args, servers)
        versions = {server.major: server.version for server in servers}
    return _fuzz(args, versions)


def _replay(args: argparse.Namespace, servers: list[ClusterFactory]) -> int:
    cases = load_cases(args.replay)
    if not cases:
        raise SetupError(f"{args.replay} holds no cases; name a file or directory that --out wrote")
    findings = []
    for server in servers:
        with closing(Oracle(server)) as oracle:
            findings += [
                report.describe(
                    case.id, server.major, case.conf, "; ".join(differences), args.replay
                )
                for case in cases
                if (differences := replay(case, oracle))
            ]
    if args.format == "json":
        print(json.dumps({"format": 1, "cases": len(cases), "findings": findings}, indent=2))
    else:
        report.print_findings(findings)
        print(f"{len(cases) * len(servers):,} replayed, {len(findings):,} disagreed")
    return INPUT_AT_FAULT if findings else FINE


def _fuzz(args: argparse.Namespace, versions: Mapping[int, str]) -> int:
    majors, workers = list(versions), args.jobs or _cores()
    seed = secrets.randbelow(10**9) if args.seed is None else args.seed
    expected = None
    if args.exhaustive:
        expected = len(majors) * sum(chunk.size for chunk in chunks(args.exhaustive, *args.shard))
        if not expected:
            raise SetupError(f"--exhaustive {args.exhaustive} is too short for so many shards")
        jobs: Iterator[Job] = (
            partial(run_chunk, majors, chunk) for chunk in chunks(args.exhaustive, *args.shard)
        )
    else:
        jobs = _random_jobs(args, seed, majors)
    what = f"{expected:,} inputs" if expected else f"seed {seed}"
    names = ", ".join(versions.values())
    print(f"{what}: fuzzing PostgreSQL {names} with --jobs {workers}", file=sys.stderr)
    tally, progress = report.Tally(), report.FuzzProgress(expected)
    jobs = itertools.takewhile(lambda _: len(tally.findings) < _MAX_FINDINGS, jobs)
    status = FINE
    try:
        with closing(run_jobs(jobs, workers=workers, backend=args.backend)) as batches:
            for batch in batches:
                for finding in tally.add(batch):
                    args.out.mkdir(parents=True, exist_ok=True)
                    save_cases(report.case_file(args.out, finding.case.id), [finding.case])
                progress.show(tally)
    except KeyboardInterrupt:
        status = INTERRUPTED
    finally:
        progress.finish()
    outcome: dict[str, object] = {"format": 1, "seconds": round(progress.elapsed, 1)}
    outcome["shard"] = "{}/{}".format(*args.shard)
    if expected:
        passed = tally.count("accepted") + tally.count("refused")
        outcome |= {"exhaustive": args.exhaustive, "expected": expected, "passed": passed}
    else:
        outcome |= {"seed": seed, "distinct_passed": tally.distinct}
    outcome |= report.summary(tally, versions, args.out)
    if args.format == "json":
        print(json.dumps(outcome, indent=2))
    else:
        report.print_report(outcome)
    return INPUT_AT_FAULT if tally.findings else status


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _random_jobs(args: argparse.Namespace, seed: int, majors: list[int]) -> Iterator[Job]:
    """A batch depends on the seed, its major and its round alone. Shards take rounds in turn."""
    shard, shards = args.shard
    deadline = time.monotonic() + (args.time or (math.inf if args.inputs else _DEFAULT_SECONDS))
    for number in itertools.count():
        rounds, turn = divmod(number, len(majors))
        is_late = rounds and time.monotonic() > deadline
        if is_late or number * BATCH_SIZE >= (args.inputs or math.inf):
            return
        major = majors[turn]
        yield partial(run_random, major, f"{seed}/{major}/{rounds * shards + shard - 1}")
