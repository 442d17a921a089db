"""`walshadow-conf bench`: measure what the shadow's settings do."""

import argparse
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from pytest_walshadow import output
from pytest_walshadow.bench import backpressure, replay, startup
from pytest_walshadow.bench.experiment import open_site
from pytest_walshadow.bench.report import print_report
from pytest_walshadow.cli import FINE, arguments
from pytest_walshadow.cli.arguments import argument_type
from pytest_walshadow.durations import parse_seconds
from pytest_walshadow.errors import SetupError
from pytest_walshadow.lab.faults import check_thresholds
from pytest_walshadow.lab.sizes import MB, parse_rate, parse_size

_EXPERIMENTS = {"replay": replay.run, "startup": startup.run, "backpressure": backpressure.run}
_CHART_SUFFIXES = (".png", ".svg", ".pdf")
_MAX_CLIENTS = 64  # within max_connections
_MIN_SECONDS, _MAX_SECONDS = 0.05, 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    benches = parser.add_subparsers(dest="bench", metavar="BENCH", required=True)
    for name, summary, add_own in [
        ("replay", "replay one backlog of WAL under each variant", _replay_arguments),
        ("startup", "time to ready and new connections a second", _startup_arguments),
        ("backpressure", "slow an archive under load", _backpressure_arguments),
    ]:
        bench = benches.add_parser(name, help=summary, description=summary)
        add_own(bench)
        arguments.add_format(bench)
        bench.add_argument(
            "--chart", type=_chart_path, metavar="FILE", help="also draw a .png, .svg or .pdf"
        )
        bench.add_argument(
            "--scratch",
            type=Path,
            metavar="DIR",
            help="a directory on the disk to measure (default: TMPDIR, else /var/tmp)",
        )


def run(args: argparse.Namespace) -> int:
    with open_site(args.scratch, _say) as site:
        if args.chart and not find_spec("matplotlib"):
            _say("no chart will be drawn, as matplotlib is missing; run `pip install matplotlib`")
            args.chart = None
        result = {"bench": args.bench, "machine": site.describe()}
        result |= _EXPERIMENTS[args.bench](site, args)
    if args.format == "json":
        output.print_json(result)
    else:
        print_report(result)
    sys.stdout.flush()
    if args.chart:
        from pytest_walshadow.bench.charts import save_chart

        save_chart(result, args.chart)
        _say(f"the chart is in {args.chart}")
    return FINE


def _replay_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "variants",
        nargs="*",
        metavar="VARIANT",
        help="legacy, default or a TOML file; ratios are to the first (default: legacy default)",
    )
    add(
        "--sweep",
        type=_sweep,
        metavar="NAME=V1,V2",
        help="vary one setting over each variant, or over default: shared_buffers=64MB,1GB",
    )
    add("--wal", type=_wal_size, default="1GB", metavar="SIZE", help="the backlog (default: 1GB)")
    add("--workload", choices=("toast", "pgbench"), default="toast", help="(default: toast)")
    _add_count(parser, "--rounds", 4, "replays of each variant")
    add("--write-cap", type=_rate, metavar="RATE", help="cap the shadow's writes: 100MB/s")
    add("--read-cap", type=_rate, metavar="RATE", help="cap its reads too; use with --cold-cache")
    add("--cold-cache", action="store_true", help="evict the run's files before each replay")
    arguments.add_policy(parser)
    _add_one_major(parser)


def _startup_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shared-buffers",
        type=_values,
        default=(),
        metavar="SIZES",
        help="sizes to compare (default: those of 128MB,1GB,8GB,64GB that fit in half the memory)",
    )
    _add_count(parser, "--rounds", 4, "starts of each major and size")
    _add_count(parser, "--connections", 500, "new connections after each start")
    _add_count(parser, "--clients", 2, "pgbench clients that share them", _MAX_CLIENTS)
    arguments.add_pg(parser, default_help="all that are available")


def _backpressure_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--thresholds",
        type=_thresholds,
        default="4,12,20",
        metavar="N,N,N",
        help="waiting segments at which the cap is 80%%, 50%% and 20%% (default: 4,12,20)",
    )
    add(
        "--interval",
        type=_seconds,
        default=1.0,
        metavar="SECONDS",
        help="between the controller's decisions (default: 1)",
    )
    add(
        "--baseline",
        type=_rate,
        metavar="RATE",
        help="of which the caps are shares (default: 3 times the WAL rate before the incident)",
    )
    add(
        "--archive-rate",
        type=_rate,
        metavar="RATE",
        help="during the incident (default: an eighth of the WAL rate before it)",
    )
    add(
        "--max-seconds",
        type=_seconds,
        default=90.0,
        metavar="SECONDS",
        help="end the incident after this long, even short of the top tier (default: 90)",
    )
    add("--async-commit", action="store_true", help="leave commits to the uncapped WAL writer")
    _add_count(parser, "--clients", 4, "pgbench clients", _MAX_CLIENTS)
    _add_one_major(parser)


def _say(text: str) -> None:
    print(output.shown(text), file=sys.stderr, flush=True)


def _add_one_major(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pg",
        type=arguments.one_major,
        metavar="MAJOR",
        help="18 or REL_18 (default: the newest release that is available)",
    )


_rate = argument_type(parse_rate)


def _add_count(
    parser: argparse.ArgumentParser, flag: str, default: int, what: str, limit: int = 10**6
) -> None:
    def count(text: str) -> int:
        if (number := arguments.positive_integer(text)) > limit:
            raise argparse.ArgumentTypeError(f"{text} is more than the limit of {limit}")
        return number

    parser.add_argument(
        flag, type=count, default=default, metavar="N", help=f"{what} (default: {default})"
    )


@argument_type
def _seconds(text: str) -> float:
    if not _MIN_SECONDS <= (seconds := parse_seconds(text)) <= _MAX_SECONDS:
        raise SetupError(f"{text!r} is not from {_MIN_SECONDS} to {_MAX_SECONDS} seconds")
    return seconds


@argument_type
def _wal_size(text: str) -> int:
    if (size := parse_size(text)) < MB:
        raise SetupError(f"{text} is too little to measure; ask for 1MB or more")
    return size


@argument_type
def _thresholds(text: str) -> tuple[int, ...]:
    parts = _values(text)
    if not all(map(str.isdecimal, parts)):
        raise SetupError(f"cannot read {text!r} as counts of segments; write them like 4,12,20")
    return check_thresholds(tuple(map(int, parts)))


def _values(text: str) -> tuple[str, ...]:
    values = tuple(value.strip() for value in text.split(","))
    if not all(values) or len(set(values)) < len(values):
        raise argparse.ArgumentTypeError(f"{output.shown(text)!r} has an empty or repeated value")
    return values


def _sweep(text: str) -> tuple[str, tuple[str, ...]]:
    name, _, values = text.partition("=")
    if not (name.strip() and values):
        raise argparse.ArgumentTypeError("write it like shared_buffers=64MB,256MB,1GB")
    return name.strip(), _values(values)


def _chart_path(text: str) -> Path:
    path = Path(text)
    if path.suffix.lower() not in _CHART_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} must end in {', '.join(_CHART_SUFFIXES)}")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise argparse.ArgumentTypeError(
            f"cannot write {text!r}; name a file in a writable directory"
        )
    return path
