"""What the roles' judges share: setting what was meant against what the server reads."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_walshadow.conform.cached_oracle import CachedOracle, Objection, Pair, Parse
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Defect, Symptom
from pytest_walshadow.guc.text import fold
from pytest_walshadow.strategies import classes, spellings, vocabulary
from pytest_walshadow.subjects.protocol import ProtocolError

# No request needs a quarter of this, and the server's time grows with its square.
_MAX_LINES = 5000
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_REASONS = {
    "nul": classes.NO_NUL,
    "malformed-name": classes.MALFORMED,
    "unknown-setting": classes.UNKNOWN_NAME.why,
    "read-only": "No file may set a setting of context internal.",
    "out-of-range": spellings.RANGE.why,
    "syntax": "A line is a name and one value. A quoted value ends at its first lone quote, and "
    "only a word or a number may stand without quotes.",
    "include": "The server refuses a missing include, an empty name, a loop, and over 10 levels.",
    "unquoted": "Only one word or one number may stand without quotes: not a.b, 1.5GB or 1e3.",
    "owned": "An owned setting is the daemon's to write, so [shadow] must not name it.",
    "duplicate": "The server ignores case and knows old names, so two keys can name one setting.",
    "conflict": "At its start the server compares this setting with another.",
    "value-type": "A setting's value is a string, a Boolean or a number.",
}
"""The rule behind each reason that a judge, or the server, gives for a fault."""


def refusal(reply: Mapping[str, Any], server: str) -> Defect:
    return Defect(Symptom.REFUSED, f"refused it: {reply['refused']}", server)


def acceptance(objection: Objection, did: str, outcome: object = None) -> Defect:
    reason, server = objection
    return Defect(Symptom.ACCEPTED, did, server, outcome, reason, why=_REASONS.get(reason, ""))


def compare(
    wanted: Mapping[str, str], found: Parse, did: str, server: CachedOracle
) -> Defect | None:
    """The worst way in which the server's values differ from `wanted`."""
    if found.problem:
        return Defect(Symptom.NO_START, did, summary(found))
    wanted, values = {server.catalog.key(name): wanted[name] for name in wanted}, found.values
    shared = (name for name in wanted if name in values)
    for symptom, names in (
        (Symptom.CHANGED, (n for n in shared if not server.same_meaning(n, wanted[n], values[n]))),
        (Symptom.DROPPED, (name for name in wanted if name not in values)),
        (Symptom.ADDED, (name for name in values if name not in wanted)),
    ):
        for name in names:
            return Defect(symptom, did, f"reads {assignment(name, values)}", sorted(values.items()))
    return None


def repeated(found: Parse, server: CachedOracle) -> dict[str, int]:
    """The number of lines of each setting that has several."""
    if len(found.entries) == len(found.values):
        return {}
    counts = Counter(server.catalog.key(name) for name, _ in found.entries)
    return {name: count for name, count in counts.items() if count > 1}


def require_modest(conf: str) -> None:
    if conf.count("\n") > _MAX_LINES:
        count = len(re.findall(r"(?m)^[ \t\r]*[^#\s]", conf))
        if count > _MAX_LINES:
            raise ProtocolError("flood", f"wrote {count} lines of settings")


def blame_quoting(fault: Defect, pairs: Iterable[Pair], conf: str) -> Defect:
    """Spelling decides no verdict, but values left without quotes are one mistake, not many."""
    if fault.symptom in (Symptom.NO_START, Symptom.CHANGED, Symptom.DROPPED):
        for name, value in pairs:
            if len(value) < 200 and vocabulary.bare(value) != value and _is_bare(name, value, conf):
                return fault._replace(reason="unquoted", why=_REASONS["unquoted"])
    return fault


def _is_bare(name: str, value: str, conf: str) -> bool:
    for before in re.finditer(rf"(?m)^[ \t]*{re.escape(fold(name))}[ \t]*=?[ \t]*", fold(conf)):
        rest = conf[before.end() :]
        if rest.startswith(bare := value.lstrip(" \t")):
            return bool(re.match(r"[ \t\r]*(#|\n|\Z)", rest[len(bare) :]))
    return False


def assignment(name: str, values: Mapping[str, str]) -> str:
    return f"{name} as {quoted(values[name])}" if name in values else f"no {name}"


def listed(values: Mapping[str, str]) -> str:
    return ", ".join(assignment(name, values) for name in values) or "no setting"


def summary(found: Parse) -> str:
    return Objection.of(found.problem).message if found.problem else f"reads {listed(found.values)}"


def is_utf8(*texts: str) -> bool:
    """Whether the protocol, which is JSON, can carry them."""
    return not _STRAY_BYTE.search("".join(texts))
