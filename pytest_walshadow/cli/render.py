"""`walshadow-conf render`: print or write the shadow's postgresql.conf."""

import argparse
import json
import os
import sys
from dataclasses import replace

from pytest_walshadow import guc
from pytest_walshadow.atomic import replace_file
from pytest_walshadow.check.discovery import find_configurations
from pytest_walshadow.check.primary import read_primary
from pytest_walshadow.check.shadow import read_tables
from pytest_walshadow.cli import FINE, arguments
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.problems import InvalidValue, Undecided
from pytest_walshadow.guc.text import encode
from pytest_walshadow.guc.values import parse
from pytest_walshadow.majors import DEFAULT_MAJORS
from pytest_walshadow.masking import MASK, holds_secret, visible
from pytest_walshadow.output import print_json, shown
from pytest_walshadow.settings import (
    Floor,
    Layout,
    Settings,
    SettingsError,
    default_settings,
    materialize,
    write_shadow_files,
)
from pytest_walshadow.settings.loading import from_tables, require_valid
from pytest_walshadow.settings.validation import TableRules

_MAX_LAYOUT_BYTES = 1024 * 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a ch-config.toml, or - for standard input")
    parser.add_argument(
        "--pg",
        type=arguments.one_major,
        default=DEFAULT_MAJORS[-1],
        metavar="MAJOR",
        help="default: %(default)s",
    )
    arguments.add_format(parser)
    arguments.add_policy(parser)
    parser.add_argument(
        "--origins", action="store_true", help="say which file or default each value came from"
    )
    parser.add_argument(
        "--memory-limit",
        type=_memory_size,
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
    settings = _load_input(args)
    layout = _read_layout(args)
    if args.data_dir:
        _write_data_dir(args.data_dir, settings, layout)
    elif args.output not in (None, "-", "/dev/stdout"):
        _write_conf(args.output, settings, layout, origins=args.origins)
    else:
        _print_conf(settings, layout, args)
    return FINE


def _memory_size(text: str) -> int:
    """Bytes, from a size as PostgreSQL spells it."""
    size = guc.Setting("size", "integer", "user", unit="B", min=1, max=2**62)
    try:
        return int(parse(size, text, guc.Traits()))
    except (InvalidValue, Undecided):
        raise argparse.ArgumentTypeError(f"write a size such as 16GB, not {text!r}") from None


def _load_input(args: argparse.Namespace) -> Settings:
    source = find_configurations([args.file], kind="toml")[0]
    if source.kind != "toml" or source.path.endswith(".conf"):
        raise SetupError(
            f"render makes a conf from a ch-config.toml, not from {shown(source.path)}"
        )
    rules = TableRules(args.pg, args.policy, args.allow_unknown)
    settings = from_tables(read_tables(source), default_settings(args.memory_limit), rules)
    for warning in require_valid(settings).warnings:
        print(visible(str(warning)), file=sys.stderr)
    return settings


def _read_layout(args: argparse.Namespace) -> Layout:
    """The layout's file, if there is one, with the flags over it."""
    layout = Layout.from_json(_read_json(args.layout)) if args.layout else Layout()
    flags = {name: vars(args)[name] for name in ("socket_dir", "port", "segment_dir", "walsender")}
    if args.primary:
        primary = read_primary(args.primary)
        if problems := primary.problems(args.pg):
            raise SettingsError(problems)
        flags["floor"] = Floor(**primary.floor(args.pg))
    return replace(layout, **{name: value for name, value in flags.items() if value is not None})


def _read_json(path: str) -> object:
    if not os.path.isfile(path):
        raise SetupError(f"{shown(path)}: there is no such regular file")
    with open(path, "rb") as file:
        try:
            return json.loads(file.read(_MAX_LAYOUT_BYTES))
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{shown(path)} is not a layout in JSON: {error}") from None


def _write_conf(path: str, settings: Settings, layout: Layout, *, origins: bool) -> None:
    is_stream = path.startswith(("/dev/std", "/dev/fd/", "/proc/"))  # may lead to a log file
    if is_stream or (os.path.exists(path) and not os.path.isfile(path)):
        raise SetupError(
            f"{shown(path)} is not a regular file; for a data directory use --data-dir"
        )
    if path.endswith(".toml"):
        raise SetupError(f"{shown(path)} would be overwritten with a conf; choose another name")
    replace_file(os.path.realpath(path), encode(materialize(settings, layout, origins=origins)))


def _write_data_dir(directory: str, settings: Settings, layout: Layout) -> None:
    """Write every file, unless that would turn a primary into a standby."""
    if not os.path.isdir(directory):
        raise SetupError(f"{shown(directory)}: there is no such directory")
    is_cluster = os.path.exists(os.path.join(directory, "PG_VERSION"))
    if is_cluster and not os.path.exists(os.path.join(directory, "standby.signal")):
        raise SetupError(
            f"{shown(directory)} holds a primary, whose conf and pg_hba.conf would be lost; "
            "if it is to be a shadow, create standby.signal in it first"
        )
    write_shadow_files(directory, settings, layout)


def _print_conf(settings: Settings, layout: Layout, args: argparse.Namespace) -> None:
    """Secrets are masked on a terminal. Elsewhere a masked conf could be taken for a real one."""
    conf = materialize(settings, layout, origins=args.origins)
    lines, records, hidden = conf.split("\n"), [], []
    for name, value, _, line, _ in guc.evaluate(conf, version=settings.version).entries:
        masked = MASK if holds_secret(name, value) and not args.show_secrets else value
        if line and masked != value:
            lines[line - 1] = lines[line - 1].replace(guc.quote(value), guc.quote(masked), 1)
            hidden.append(name)
        origin = settings.origin(name) if name in settings else "<walshadow>"
        records.append({"name": name, "value": masked, "origin": origin})
    if hidden and not sys.stdout.isatty():
        raise SetupError(
            f"nothing was printed, because there is a secret in {visible(', '.join(hidden))}; "
            "write the conf with --output FILE, or add --show-secrets"
        )
    if args.format == "json":
        print_json({"major": settings.version, "conf": "\n".join(lines), "settings": records})
    elif sys.stdout.isatty():
        print(*map(visible, lines), sep="\n", end="")
    else:  # exact bytes, whatever the locale
        sys.stdout.buffer.write(encode("\n".join(lines)))
    if hidden:
        note = f"a secret is masked in {', '.join(hidden)}; --output writes the real one"
        print(f"walshadow-conf: {visible(note)}", file=sys.stderr)
