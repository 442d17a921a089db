"""`--primary`: a hot standby does not start with less room than its primary has."""

from collections.abc import Iterator
from dataclasses import asdict

from pytest_walshadow import guc
from pytest_walshadow.settings import Floor


def setting_of(result: guc.Result, name: str) -> str | None:
    """A value as its line gives it, even if other lines are at fault; None if this one is."""
    if entry := result.entry(name):
        return guc.check_value(name, entry.value, version=result.version).setting
    return guc.catalog(result.version).settings[name].default


def floor_of(primary: guc.Result) -> dict[str, int]:
    """The floor that a primary sets, but for any setting whose line is at fault."""
    return {name: int(value) for name in asdict(Floor()) if (value := setting_of(primary, name))}


def floor_problems(standby: guc.Result, primary: guc.Result) -> Iterator[guc.Problem]:
    if setting_of(standby, "hot_standby") == "off":
        return
    for name, needed in floor_of(primary).items():
        if (own := setting_of(standby, name)) and int(own) < needed:
            message = (
                f"{name} is {own}{_by_default(standby, name)}, below the primary's "
                f"{needed}{_by_default(primary, name)}, so a hot standby would not start"
            )
            yield _error(standby, name, message, f"set {name} = {needed} or more")


def primary_problems(primary: guc.Result) -> Iterator[guc.Problem]:
    yield from primary.errors
    if setting_of(primary, "wal_level") == "minimal":
        message = "no standby can replay WAL that was written with wal_level = minimal"
        yield _error(primary, "wal_level", message, "set wal_level = replica on the primary")


def _by_default(result: guc.Result, name: str) -> str:
    return "" if result.entry(name) else " (the default)"


def _error(result: guc.Result, name: str, message: str, hint: str) -> guc.Problem:
    entry = result.entry(name)
    file, line, text = (entry.file, entry.line, entry.text) if entry else (None, None, None)
    return guc.Problem("floor", "error", file, line, name, message, hint, text)
