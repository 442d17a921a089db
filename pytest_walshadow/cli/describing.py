"""A setting's default and range, in the words that `explain` and `diff` share."""

from pytest_walshadow import guc
from pytest_walshadow.guc import values
from pytest_walshadow.guc.session import spell


def default_of(setting: guc.Setting) -> str:
    if setting.varies:
        return f"depends on the {setting.varies}"
    return spell(setting.name.lower(), setting, values.default_of(setting))[1] or "''"


def range_of(setting: guc.Setting) -> str | None:
    """A number's bounds or the members of an enum that every build has."""
    if setting.min is not None and setting.max is not None:
        low, high = (spell(setting.name, setting, bound)[1] for bound in (setting.min, setting.max))
        return f"{low} to {high}"
    members = [member or "''" for member in setting.values if member not in setting.needs]
    return ", ".join(members) or None
