"""What `walshadow-conf render` reads and writes. A file gets the passwords; a terminal does not."""

import argparse
import json
import os
import sys
from dataclasses import replace

from pytest_walshadow import guc
from pytest_walshadow.atomic import replace_file
from pytest_walshadow.check.floor import floor_of, primary_problems
from pytest_walshadow.check.inputs import find_conf, find_inputs
from pytest_walshadow.check.shadow import read_tables
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.text import encode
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
from pytest_walshadow.settings.loading import from_tables, make_rules

_MAX_LAYOUT_BYTES = 1024 * 1024


def load_input(args: argparse.Namespace) -> Settings:
    source = find_inputs([args.file], "toml")[0]
    if source.kind != "toml" or source.path.endswith(".conf"):
        raise SetupError(
            f"render makes a conf from a ch-config.toml, not from {shown(source.path)}"
        )
    rules = make_rules(args.pg, args.policy, args.allow_unknown, None)
    settings = from_tables(read_tables(source), default_settings(args.memory_limit), rules)
    for warning in settings.warnings:
        print(visible(str(warning)), file=sys.stderr)
    return settings


def read_layout(args: argparse.Namespace) -> Layout:
    """The layout's file, if there is one, with the flags over it."""
    layout = Layout.from_json(_read_json(args.layout)) if args.layout else Layout()
    flags = {name: vars(args)[name] for name in ("socket_dir", "port", "segment_dir", "walsender")}
    if args.primary:
        conf = find_conf(args.primary)
        primary = conf.evaluate(args.pg)
        if problems := list(primary_problems(primary)):
            raise SettingsError(map(conf.claim, problems))
        flags["floor"] = Floor(**floor_of(primary))
    return replace(layout, **{name: value for name, value in flags.items() if value is not None})


def _read_json(path: str) -> object:
    if not os.path.isfile(path):
        raise SetupError(f"{shown(path)}: there is no such regular file")
    with open(path, "rb") as file:
        try:
            return json.loads(file.read(_MAX_LAYOUT_BYTES))
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{shown(path)} is not a layout in JSON: {error}") from None


def write_conf(path: str, settings: Settings, layout: Layout, *, origins: bool) -> None:
    is_stream = path.startswith(("/dev/std", "/dev/fd/", "/proc/"))  # may lead to a log file
    if is_stream or (os.path.exists(path) and not os.path.isfile(path)):
        raise SetupError(
            f"{shown(path)} is not a regular file; for a data directory use --data-dir"
        )
    if path.endswith(".toml"):
        raise SetupError(f"{shown(path)} would be overwritten with a conf; choose another name")
    replace_file(os.path.realpath(path), encode(materialize(settings, layout, origins=origins)))


def write_data_dir(directory: str, settings: Settings, layout: Layout) -> None:
    """Write every file, unless that would turn a primary into a standby."""
    if not os.path.isdir(directory):
        raise SetupError(f"{shown(directory)}: there is no such directory")
    has = {
        name: os.path.exists(os.path.join(directory, name))
        for name in ("PG_VERSION", "standby.signal")
    }
    if has["PG_VERSION"] and not has["standby.signal"]:
        raise SetupError(
            f"{shown(directory)} holds a primary, whose conf and pg_hba.conf would be lost; "
            "if it is to be a shadow, create standby.signal in it first"
        )
    write_shadow_files(directory, settings, layout)


def print_conf(settings: Settings, layout: Layout, args: argparse.Namespace) -> None:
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
