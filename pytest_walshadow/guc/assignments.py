"""The second and third phases of a start: check the names, then apply each value in order."""

from collections.abc import Sequence

from pytest_walshadow.guc.catalogs import Setting
from pytest_walshadow.guc.hooks import HOOKS
from pytest_walshadow.guc.problems import Entry, Fault, Refused, Undecided
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import excerpt
from pytest_walshadow.guc.traits import DEVELOPER_SETTINGS
from pytest_walshadow.guc.values import Value, parse


def apply_all(entries: Sequence[Entry], state: State) -> None:
    """A line escapes the value checks only if a later one spells its name byte for byte alike."""
    last = {entry.name: index for index, entry in enumerate(entries)}
    for index, entry in enumerate(entries):
        key = state.catalog.key(entry.name)
        setting = state.catalog.settings.get(key)
        if setting is None:
            _apply_unlisted(key, entry, state)
        elif last[entry.name] == index:
            _apply(key, setting, entry, state)


def _apply_unlisted(key: str, entry: Entry, state: State) -> None:
    if "." in key:
        state.assign(key, entry.value, entry)
    elif key in DEVELOPER_SETTINGS and state.traits.developer is not False:
        state.undecided[key] = "it exists only in builds with a debugging switch"
    else:
        message = f"PostgreSQL {state.catalog.major} has no setting {excerpt(entry.name)}"
        state.faults.append(Fault("unknown-setting", entry, message))


def _apply(key: str, setting: Setting, entry: Entry, state: State) -> None:
    if setting.context == "internal":
        message = f"{setting.name} reports a fact of the server and cannot be set"
        state.faults.append(Fault("read-only", entry, message, "remove the line"))
        return
    value: Value | None = None
    try:
        value = _parse(key, setting, entry.value, state)
        if hook := HOOKS.get(key):
            value = hook(value, state)
    except Undecided as doubt:
        state.undecided[key] = str(doubt)
    except Refused as refusal:
        message = f"{setting.name} cannot be {excerpt(entry.value)}: {refusal.reason}"
        state.faults.append(Fault(refusal.code, entry, message, refusal.hint))
        state.refused.add(key)
        return
    if value is not None:
        state.assign(key, value, entry)


def _parse(key: str, setting: Setting, text: str, state: State) -> Value:
    if key == "debug_discard_caches" and state.traits.developer is not False:
        if parse(setting._replace(max=5), text, state.traits):
            raise Undecided("it needs a build with assertions")
        return 0
    return parse(setting, text, state.traits)
