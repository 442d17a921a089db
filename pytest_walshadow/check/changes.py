"""What changes when a server goes from one configuration to another, and when it takes effect."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.values import ProblemsError, without_errors
from pytest_walshadow.guc.reload import evaluate_reload
from pytest_walshadow.majors import Version
from pytest_walshadow.masking import mask_problem, mask_value


class ValueChange(NamedTuple):
    """One setting's change. The values are as SHOW gives them, and masked."""

    name: str
    effect: str
    """`reload`, `new-sessions`, `restart`, `refused`, `overridden` or `unknown`."""
    old: str | None
    new: str | None
    file: str | None = None
    line: int | None = None
    note: str | None = None


class Transition(NamedTuple):
    version: Version
    changes: Sequence[ValueChange]
    errors: Sequence[guc.Problem]
    """Why a server would not start with the new configuration."""
    notes: Sequence[str] = ()

    @property
    def may_need_restart(self) -> bool:
        return any(change.effect in ("restart", "unknown") for change in self.changes)


def compare(old: guc.Result, new: guc.Result, version: Version) -> Transition:
    """What a server that runs with `old` does on a reload, and a restart, with `new`."""
    notes = []
    if not old.ok:
        notes.append("the old configuration would not start, so its faulty lines were left out")
        if not (old := without_errors(old, version)).ok:
            raise ProblemsError("no server can run with the old configuration:", old.errors)
    errors = tuple(map(mask_problem, new.errors))
    return Transition(version, list(_changes(old, new)), errors, notes)


def _changes(old: guc.Result, new: guc.Result) -> Iterator[ValueChange]:
    # A reload reads the files again, but the command line only changes with a restart.
    known = new.catalog
    arguments = {
        known.key(entry.name.replace("-", "_"))
        for result in (old, new)
        for entry in result.config.arguments
    }
    for name, effect, before, after, entry, undecided in evaluate_reload(old, new).changes:
        if before == after and effect != "refused" and not undecided:
            continue
        is_argument = known.key(name) in arguments and effect != "refused"
        note = undecided
        if is_argument:
            note = "it is on the command line"
        elif not entry:
            note = note or ("no longer set" if old.entry(name) else "it follows other settings")
        yield ValueChange(
            name,
            "restart" if is_argument else effect,
            before and mask_value(name, before),
            after and mask_value(name, after),
            entry.file if entry else None,
            entry.line if entry else None,
            note,
        )
