"""The shape of each reply in the protocol."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pytest_walshadow.output import shown
from pytest_walshadow.subjects.protocol import ROLES

# Other surrogates stand for the bytes of a text that is not UTF-8.
_NO_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and (value.isascii() or not _NO_CHARACTER.search(value))


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


# For each request and each rule, an example of what is due.
_EXAMPLES = {
    "hello": '{"name": "my-tool", "roles": ["write"]}',
    "write": '{"conf": "text"}',
    "read": '{"settings": {"name": "text"}}',
    "check": '{"ok": true} or {"ok": true, "setting": "text"}',
    "edit": '{"ok": true}',
    "materialize": '{"conf": "text"}',
}
_RULES = {
    "defaults": '{"shared_buffers": "256MB"}',
    "owned": '["fsync", "primary_*"]',
    "validates": '["shared_buffers"]',
}


def _fits(what: str, data: Any) -> bool:
    """`what` is a request's `op`, or the name of a rule."""
    match what, data:
        case "hello", {"roles": roles}:
            return _is_text(data.get("name", "")) and _is_list_of_text(roles)
        case "write" | "materialize", {"conf": conf}:
            return _is_text(conf)
        case "read", {"settings": dict(found)}:
            return _is_list_of_text([*found, *found.values()])
        case "check" | "edit", {"ok": True}:
            return what == "edit" or data.get("setting") is None or _is_text(data["setting"])
        case "defaults", dict():
            return all(isinstance(value, str | int | float) for value in data.values())
    return what in ("owned", "validates") and _is_list_of_text(data)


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
    return reply if _fits(op, reply) else None


def complaint(op: str, line: bytes) -> str:
    said = line[:1000].decode(errors="surrogateescape") or "an empty line"
    return f"replied {said} where JSON like {_EXAMPLES[op]} was due"


def declaration_problem(hello: Mapping[str, Any]) -> str | None:
    if set(ROLES).isdisjoint(hello["roles"]):
        return f"declares none of the roles {', '.join(ROLES)}"
    if not isinstance(rules := hello.get("rules") or {}, dict):
        return 'declares "rules" that are not a JSON object'
    for key, value in rules.items():
        if key not in _RULES:
            return f'declares the rule "{shown(key)}"; the rules are {", ".join(_RULES)}'
        if not _fits(key, value):
            return f'declares "{key}" in "rules", which must be like {_RULES[key]}'
    return None
