"""The shape of each reply in the protocol."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pytest_walshadow.output import shown
from pytest_walshadow.subjects.protocol import ROLES

# Other surrogates stand for the bytes of a text that is not UTF-8.
_NO_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and (value.isascii() or not _NO_CHARACTER.search(value))


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_table(value: object) -> bool:
    return isinstance(value, dict) and _is_list_of_text([*value, *value.values()])


class _Shape(NamedTuple):
    example: str
    fits: Callable[[Any], bool]


_CONF = _Shape('{"conf": "text"}', lambda reply: _is_text(reply.get("conf")))
_SHAPES = {
    "hello": _Shape(
        '{"name": "my-tool", "roles": ["write"]}',
        lambda reply: _is_text(reply.get("name", "")) and _is_list_of_text(reply.get("roles")),
    ),
    "write": _CONF,
    "read": _Shape('{"settings": {"name": "text"}}', lambda r: _is_table(r.get("settings"))),
    "check": _Shape(
        '{"ok": true} or {"ok": true, "setting": "text"}',
        lambda r: r.get("ok") is True and (r.get("setting") is None or _is_text(r["setting"])),
    ),
    "edit": _Shape('{"ok": true}', lambda reply: reply.get("ok") is True),
    "materialize": _CONF,
}
_RULES = {
    "defaults": _Shape(
        '{"shared_buffers": "256MB"}',
        lambda rule: (
            isinstance(rule, dict)
            and all(isinstance(value, str | int | float) for value in rule.values())
        ),
    ),
    "owned": _Shape('["fsync", "primary_*"]', _is_list_of_text),
    "validates": _Shape('["shared_buffers"]', _is_list_of_text),
}


def well_formed(op: str, line: bytes) -> dict[str, Any] | None:
    """A refusal, an `unsupported` or an answer to `op`; None if the line is none of those."""
    try:
        reply = json.loads(line.decode())
    except (ValueError, RecursionError):
        return None
    if not isinstance(reply, dict):
        return None
    for verdict in ("unsupported", "refused") if op != "hello" else ():
        if reply.get(verdict) not in (None, False):
            return {verdict: str(reply[verdict])}
        reply.pop(verdict, None)
    if op in ("check", "edit") and reply.get("ok") is False:
        return {"refused": "ok is false"}
    return reply if _SHAPES[op].fits(reply) else None


def complaint(op: str, line: bytes) -> str:
    said = line[:1000].decode(errors="surrogateescape") or "an empty line"
    return f"replied {said} where JSON like {_SHAPES[op].example} was due"


def declaration_problem(hello: Mapping[str, Any]) -> str | None:
    if set(ROLES).isdisjoint(hello["roles"]):
        return f"declares none of the roles {', '.join(ROLES)}"
    if not isinstance(rules := hello.get("rules") or {}, dict):
        return 'declares "rules" that are not a JSON object'
    for key, value in rules.items():
        if key not in _RULES:
            return f'declares the rule "{shown(key)}"; the rules are {", ".join(_RULES)}'
        if not _RULES[key].fits(value):
            return f'declares "{key}" in "rules", which must be like {_RULES[key].example}'
    return None
