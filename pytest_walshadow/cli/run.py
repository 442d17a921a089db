"""`walshadow-conf run`: give any command a server of each major, through the environment."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_walshadow.cli import SETUP_AT_FAULT, arguments
from pytest_walshadow.errors import SetupError, UnavailableError, WalshadowError
from pytest_walshadow.majors import DEFAULT_MAJORS, label
from pytest_walshadow.nodes import conf
from pytest_walshadow.nodes.daemons import describe_status, environment_with
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.server import cluster_of
from pytest_walshadow.runtime.installs import parse_extensions
from pytest_walshadow.runtime.local import LocalRuntime
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.shadow import pair

_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128  # as in a shell
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_ENDING = (*_FROM_KEYBOARD, signal.SIGHUP, signal.SIGTERM)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)


class _Outcome(NamedTuple):
    status: int | None
    """None for a major that was skipped."""
    summary: str
    server: str = "-"
    ending_signal: int = 0


_SKIPPED = _Outcome(None, "skipped: not available")
_NOT_STARTED = _Outcome(SETUP_AT_FAULT, "not run: see above")


def _setting(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not (name.strip() and has_value):
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, like work_mem=8MB, not {text!r}")
    return name.strip().replace("-", "_"), value  # as `postgres -c` does


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_pg(parser, default_help="every one that is available")
    arguments.add_backend(parser)
    parser.add_argument("--shadow", action="store_true", help="also start a shadow of the source")
    parser.add_argument(
        "--config", metavar="FILE", help="the shadow's ch-config.toml; implies --shadow"
    )
    parser.add_argument("--tcp", action="store_true", help="listen on loopback, with a password")
    parser.add_argument(
        "-c",
        dest="settings",
        action="append",
        default=[],
        type=_setting,
        metavar="NAME=VALUE",
        help="a setting of the source",
    )
    parser.add_argument(
        "--with",
        dest="extensions",
        action="append",
        default=[],
        metavar="EXTENSION",
        help="pgvector, or the directory of a PGXS extension to build",
    )
    parser.add_argument(
        "argv", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="what to run for each major"
    )


def run(args: argparse.Namespace) -> int:
    command = args.argv[1:] if args.argv[:1] == ["--"] else args.argv
    if not command:
        raise SetupError("name a command, as in `walshadow-conf run --pg 18 -- psql`")
    extensions = parse_extensions("\n".join(args.extensions))
    outcomes: dict[int, _Outcome] = {}
    ending_signal = 0
    for major in args.pg or DEFAULT_MAJORS:
        if ending_signal:
            outcomes[major] = _Outcome(_SIGNALLED + ending_signal, "not run: interrupted")
            continue
        # A pool for each major, so that nothing which the command leaves reaches the next.
        with ServerPool(args.backend, extensions=extensions, private=True) as pool:
            try:
                outcomes[major] = _run_on(pool, major, args, command)
            except WalshadowError as error:
                _say(f"walshadow {label(major)}: {error}")
                is_skipped = isinstance(error, UnavailableError) and not args.pg
                outcomes[major] = _SKIPPED if is_skipped else _NOT_STARTED
        ending_signal = outcomes[major].ending_signal
    _say(f"\n{'major':<8}{'server':<18}result")
    for major, outcome in outcomes.items():
        _say(f"{label(major):<8}{outcome.server:<18}{outcome.summary}")
    statuses = [outcome.status for outcome in outcomes.values() if outcome.status is not None]
    if not statuses:
        raise SetupError("no PostgreSQL server is available")
    return next(filter(None, statuses), 0)


def _run_on(
    pool: ServerPool, major: int, args: argparse.Namespace, command: Sequence[str]
) -> _Outcome:
    clusters = pool.get(major)
    changes = conf.checked(dict(args.settings), major, url="DATABASE_URL", tcp="--tcp")
    runtime = clusters.runtime
    server = f"{runtime.version} {runtime.kind}"
    settings = pair.shadow_settings(clusters, args.config)
    for warning in settings.warnings:
        _say(f"walshadow {label(major)}: shadow settings: {warning.message}")
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(pair.start_source(clusters, changes, tcp=args.tcp))
        nodes: list[Node] = [source]
        added = {**source.env, "WALSHADOW_PG": str(major), "PGVERSION": str(major)}
        if isinstance(runtime, LocalRuntime):
            added["PG_CONFIG"] = str(runtime.install.bindir / "pg_config")
        if args.shadow or args.config:
            nodes.append(stack.enter_context(pair.start_shadow(clusters, source, settings)))
            added["WALSHADOW_SHADOW_URL"] = nodes[-1].url()
        env = environment_with(added)
        if "WALSHADOW_SHADOW_URL" not in added:
            env.pop("WALSHADOW_SHADOW_URL", None)  # an outer run's
        _say(f"walshadow {label(major)}: {server}")
        try:
            status, ending_signal = _execute(command, env, pool.supervisor)
        except OSError as error:
            _say(f"walshadow-conf: cannot run {command[0]!r}: {error.strerror}; check its path")
            is_found = os.path.exists(command[0]) or shutil.which(command[0], path=env.get("PATH"))
            return _Outcome(_CANNOT_RUN if is_found else _NOT_FOUND, _NOT_STARTED.summary, server)
        if not status:
            return _Outcome(0, "passed", server, ending_signal)
        for node in () if ending_signal else nodes:
            _say(cluster_of(node).diagnosis())
        as_in_a_shell = status if status > 0 else _SIGNALLED - status
        return _Outcome(as_in_a_shell, f"failed: {describe_status(status)}", server, ending_signal)


def _execute(
    command: Sequence[str], env: Mapping[str, str], supervisor: Supervisor
) -> tuple[int, int]:
    """The command's status, and the signal that asked the whole run to end, if one did.

    On a terminal the command joins our job, so that it can read keys and be suspended. Elsewhere
    it has a process group of its own, so that a signal to ours does not reach it twice.
    """
    has_terminal = _foreground_group() is not None
    child: subprocess.Popen[bytes] | None = None
    sent: list[int] = []
    typed: list[int] = []

    def pass_on(number: int) -> None:
        if child and child.poll() is None:  # until it is reaped, its id is nobody else's
            with contextlib.suppress(ProcessLookupError):
                (os.kill if has_terminal else os.killpg)(child.pid, number)

    def on_signal(number: int, _: object) -> None:
        if child and number in _FROM_KEYBOARD and _foreground_group() == os.getpgrp():
            typed.append(number)  # the terminal has signalled the command too
        else:
            sent.append(number)
            pass_on(number)

    with contextlib.ExitStack() as stack:
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, on_signal))
        started = subprocess.Popen(
            command, env=supervisor.marked(env), close_fds=False, start_new_session=not has_terminal
        )
        early, child = [*sent], started
        supervisor.adopt(child.pid)
        for early_number in early:
            pass_on(early_number)
        status = child.wait()
    # In psql or a shell, Ctrl-C only cancels a line.
    endings = [number for number in sent if number in _ENDING] + (typed if status else [])
    return status, endings[0] if endings else 0


def _foreground_group() -> int | None:
    """None if this process has no controlling terminal."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None


def _say(text: str) -> None:
    """Standard output is the command's alone."""
    print(text, file=sys.stderr, flush=True)
