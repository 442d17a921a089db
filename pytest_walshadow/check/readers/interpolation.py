"""Compose's variables: a `.env` file, and the references that it or a default fills in."""

import re
from collections.abc import Mapping

from pytest_walshadow.check.source import BRACES, Unreadable, hide, hide_placeholders, restore

_MAX_LENGTH = 1_000_000
_ASSIGNMENT = (
    r"(?m)^[ \t\ufeff]*(?:export[ \t]+)?([\w.]+)[ \t]*[=:][ \t]*"
    r"""(?:'([^']*)'|"((?:\\.|[^"\\])*)"|(.*))"""
)
# A default may hold references of its own, two deep.
_BRACED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\}){0,2000}"
_REFERENCE = rf"\$(?:(\$)|([A-Za-z_]\w*)|\{{(\w+)(?:(:?)([-+?])({_BRACED}))?\}})"


def read_variables(text: str, given: Mapping[str, str]) -> dict[str, str]:
    """The variables of a `.env` file, under those that are `given` already."""
    variables = dict(given)
    for name, raw, quoted, bare in re.findall(_ASSIGNMENT, text):
        if name not in given:
            value = re.sub(r'\\(["\\])', r"\1", quoted) or re.sub(r"(?:^|\s)#.*", "", bare).strip()
            variables[name] = raw or interpolate(value, variables)
    return variables


def interpolate(text: str, variables: Mapping[str, str]) -> str:
    """A reference that only the shell could fill in becomes a placeholder."""
    length = 0

    def value(match: re.Match[str]) -> str:
        nonlocal length
        dollar, bare, braced, colon, operator, other = match.groups()
        found = variables.get(bare or braced)
        is_set = bool(found) if colon else found is not None
        if operator == "-" and not is_set:
            found = interpolate(other, variables)
        elif operator == "+" and found is not None:
            found = interpolate(other, variables) if is_set else ""
        if (length := length + len(found or "")) > _MAX_LENGTH:
            raise Unreadable("limit", f"its variables grow past {_MAX_LENGTH:,} characters")
        return dollar or (hide(match[0]) if found is None else found)

    if text.isascii() and "$" not in text:
        return text
    return re.sub(_REFERENCE, value, hide_placeholders(restore(text), BRACES))
