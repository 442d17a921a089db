"""The rules that one entry must meet, whatever the others say."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.guc.reader import MAX_STATEMENT_BYTES
from pytest_walshadow.guc.text import encode, excerpt, fold
from pytest_walshadow.settings.entries import Entry
from pytest_walshadow.settings.owned import ownership

POLICIES = ("strict", "postgres")

_NEED_A_UNIT = frozenset({"shared_buffers", "max_wal_size", "min_wal_size", "checkpoint_timeout"})
# These describe how a conf is spelled, and this conf is spelled by the materializer.
_ABOUT_SPELLING = frozenset({"escape", "overridden"})


class Rules(NamedTuple):
    """What a table is judged by."""

    version: int
    policy: str
    allow_unknown: Callable[[str], bool]
    traits: guc.Traits | None

    def name_of(self, key: str) -> str:
        """The one name that all spellings of a setting share."""
        return guc.canonical_name(key, version=self.version)

    def lets_through(self, name: str) -> bool:
        """Whether `name` is unknown to the major, yet allowed, so that only a server can judge."""
        is_unknown = "." not in name and not guc.catalog(self.version).find(name)
        return is_unknown and self.allow_unknown(name)

    def check_value(self, name: str, value: str) -> guc.Verdict:
        return guc.check_value(name, value, version=self.version, traits=self.traits)

    def barred(self, entry: Entry) -> guc.Problem | None:
        """Why the entry can have no line in the conf."""
        key, value, origin = entry
        if owner := ownership(self.name_of(key)):
            return origin.error("owned", key, *owner)
        if why_uncarriable(key) or not guc.is_valid_name(key):
            message = f"{excerpt(key)} as a name would be a syntax error in postgresql.conf"
            hint = "a name is one word, or two joined by a dot: letters, then digits or _ too"
            return origin.error("name", key, message, hint)
        if reason := why_uncarriable(value or ""):
            return origin.error("invalid-value", key, reason, "remove that character")
        if len(encode(f"{key} = {guc.quote(value or '')}")) > MAX_STATEMENT_BYTES:
            message = f"its line in the conf would pass the limit of {MAX_STATEMENT_BYTES >> 20} MB"
            return origin.error("limit", key, message, "shorten it")
        return None

    def spelling_problems(self, entry: Entry) -> Iterator[guc.Problem]:
        key = entry.key
        if self.policy == "strict" and (lower := fold(key)) != key:
            message = "the strict policy takes lower-case names only; PostgreSQL would fold it"
            yield entry.origin.error("upper-case", key, message, f'did you mean "{lower}"?')

    def under_policy(self, problem: guc.Problem, name: str) -> guc.Problem | None:
        """One of the model's problems as the policy sees it, if it sees one at all."""
        if problem.code == "bare-number":
            if self.policy == "postgres":
                return None
            if name in _NEED_A_UNIT:
                message = f"the strict policy needs a unit here: {problem.message}"
                return problem._replace(severity="error", message=message)
        return None if problem.code in _ABOUT_SPELLING else problem


def why_uncarriable(text: str) -> str | None:
    if "\0" in text:
        return "it holds a NUL, at which PostgreSQL would cut it short"
    try:
        encode(text)
    except guc.ConfError:
        return "it holds half of a surrogate pair, which no file can carry"
    return None
