"""`walshadow-conf diff`: compare two files, a file and a running server, or two majors."""

import argparse
import re
from itertools import groupby

from pytest_walshadow import guc
from pytest_walshadow.check import upgrade
from pytest_walshadow.check.changes import Transition, ValueChange, compare
from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.values import choose_version, evaluate, find_one
from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, arguments
from pytest_walshadow.errors import SetupError
from pytest_walshadow.masking import visible
from pytest_walshadow.output import counted, print_json

_EFFECTS = {
    "refused": "Refused, so the old value stays",
    "restart": "After a restart",
    "new-sessions": "On reload, in new sessions",
    "reload": "On reload",
    "overridden": "Without effect",
    "unknown": "Not known",
}
_USAGE = "%(prog)s [options] (OLD NEW | FILE --server DSN | FROM TO [FILE])"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = _USAGE
    parser.add_argument(
        "operands",
        nargs="+",
        metavar="OPERAND",
        help="files or data directories; or two majors, such as 16 19, and perhaps a file",
    )
    parser.add_argument("--server", metavar="DSN", help="compare FILE with this server, read-only")
    parser.add_argument(
        "--fail-on", choices=("restart",), help="exit with 1 if a reload may not be enough"
    )
    arguments.add_one_pg(parser)
    arguments.add_locators(parser)
    arguments.add_format(parser)


def run(args: argparse.Namespace) -> int:
    operands = args.operands

    def find(path: str) -> Configuration:
        return find_one(path, at=args.at, root=args.root, name=args.name)

    if args.server is not None and len(operands) == 1 and not args.pg:
        from pytest_walshadow.check.running_server import compare_with_server  # loads psycopg

        transition = compare_with_server(find(operands[0]), args.server)
    elif args.server is None and len(operands) in (2, 3) and all(map(_is_major, operands[:2])):
        if args.fail_on or args.pg:
            raise SetupError("--fail-on and --pg are for comparing files, not majors")
        old, new = map(arguments.parse_major, operands[:2])
        if operands[2:]:
            changes = upgrade.changes_for(find(operands[2]), old, new)
        else:
            changes = upgrade.changes_between(old, new)
        _print_upgrade(changes, old, new, args.format)
        return FINE
    elif args.server is None and len(operands) == 2:
        before, after = map(find, operands)
        version = choose_version(args.pg, before, after)
        transition = compare(evaluate(before, version), evaluate(after, version), version)
    else:
        raise SetupError("give OLD NEW, or FILE --server DSN with no --pg, or FROM TO [FILE]")
    print_transition(transition, args.format)
    fails = transition.errors or (args.fail_on and transition.may_need_restart)
    return INPUT_AT_FAULT if fails else FINE


def _is_major(operand: str) -> bool:
    """A directory with such a name is written ./16."""
    return bool(re.fullmatch(r"(?i)(REL_)?[0-9]+(_STABLE)?([-,][0-9]+)*", operand))


def print_transition(transition: Transition, style: str) -> None:
    version, changes, errors, notes = transition
    if style == "json":
        document = {
            "major": version.major,
            "ok": not errors,
            "needs_restart": transition.may_need_restart,
            "changes": [change._asdict() for change in changes],
            "problems": [error._asdict() for error in errors],
            "notes": notes,
        }
        print_json(document)
        return
    width = max((len(change.name) for change in changes), default=0)
    for effect, heading in _EFFECTS.items():
        if group := [change for change in changes if change.effect == effect]:
            lines = (visible(f"  {each.name:<{width}}  {_value_change(each)}") for each in group)
            print(f"{heading}:", *lines, "", sep="\n")
    for line in (*map(str, errors), *(f"note: {note}" for note in notes)):
        print(visible(line))
    print(f"PostgreSQL {version}: {_conclusion(transition)}")


def _value_change(change: ValueChange) -> str:
    old, new = ("(default)" if value is None else value or "''" for value in change[2:4])
    place = f"  ({change.file}:{change.line})" if change.line else ""
    return f"{old} -> {new}{place}{f'; {change.note}' if change.note else ''}"


def _conclusion(transition: Transition) -> str:
    effects = [change.effect for change in transition.changes if change.effect != "overridden"]
    if transition.errors:
        return f"the new configuration has {counted(len(transition.errors), 'error')}"
    if not effects:
        return "nothing changes"
    if "restart" in effects:
        verdict = "a restart is needed"
    else:
        verdict = "a restart may be needed" if "unknown" in effects else "a reload is enough"
    return f"{counted(len(effects), 'change')}; {verdict}"


def _print_upgrade(changes: list[upgrade.MajorChange], old: int, new: int, style: str) -> None:
    if style == "json":
        print_json({"from": old, "to": new, "changes": [change._asdict() for change in changes]})
        return
    releases = f"PostgreSQL {guc.catalog(old).release} to {guc.catalog(new).release}"
    print(releases if changes else f"{releases}: nothing to list")
    width = max((len(change.name) for change in changes), default=0)
    for kind, group in groupby(changes, key=lambda change: change.kind):
        lines = [visible(f"  {change.name:<{width}}  {_major_change(change)}") for change in group]
        print(f"\n{upgrade.HEADINGS[kind]}: {len(lines)}", *lines, sep="\n")


def _major_change(change: upgrade.MajorChange) -> str:
    detail = " -> ".join(filter(None, (change.old, change.new)))
    detail += f"; {change.hint}" if change.hint else ""
    return f"{detail} ({change.file}:{change.line})" if change.file else detail
