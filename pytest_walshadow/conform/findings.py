"""What a subject got wrong: from one wrong answer, by way of its cause, to a finding."""

import base64
import enum
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

Case = Mapping[str, Any]
"""One input of a role, as plain JSON data."""


def digest(data: object, size: int = 6) -> str:
    """Four characters for every three bytes of `size`."""
    hashed = hashlib.blake2s(json.dumps(data).encode(), digest_size=size)
    return base64.b64encode(hashed.digest()).decode()


class Harm(enum.Enum):
    """The worst comes first."""

    WRONG_VALUE = "a silently wrong value"
    NO_START = "the server will not start"
    FILE_DAMAGED = "a damaged file"
    VALID_REFUSED = "valid input refused"
    INVALID_ACCEPTED = "invalid input accepted"
    NO_ANSWER = "no usable answer"

    @property
    def key(self) -> str:
        return self.name.lower().replace("_", "-")


class Symptom(enum.Enum):
    """How an answer is wrong, the worst first. Its key is the middle part of a finding's id."""

    CHANGED = Harm.WRONG_VALUE, "a value differs from the one that was meant"
    DROPPED = Harm.WRONG_VALUE, "a setting is lost"
    ADDED = Harm.WRONG_VALUE, "a setting is there that should not be"
    REPEATED = Harm.WRONG_VALUE, "a setting is written more than once"
    NO_START = Harm.NO_START, "the server refuses the subject's file"
    DAMAGED = Harm.FILE_DAMAGED, "an edit loses a file's mode, owner or link"
    REFUSED = Harm.VALID_REFUSED, "the subject refuses what the server accepts"
    ACCEPTED = Harm.INVALID_ACCEPTED, "the subject accepts what it should refuse"
    CRASH = Harm.NO_ANSWER, "the subject crashes"
    HANG = Harm.NO_ANSWER, "the subject hangs"
    FLOOD = Harm.NO_ANSWER, "the subject floods its output"
    BAD_REPLY = Harm.NO_ANSWER, "the subject's reply is not one of the protocol"
    UNSUPPORTED = Harm.NO_ANSWER, "the subject declares a role and supports none of it"

    def __init__(self, harm: Harm, summary: str) -> None:
        self.harm = harm
        self.summary = summary

    @property
    def key(self) -> str:
        return self.name.lower().replace("_", "-")

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {symptom: rank for rank, symptom in enumerate(Symptom)}


class Defect(NamedTuple):
    """One way in which an answer is wrong."""

    symptom: Symptom
    subject: str
    """What the subject did: "wrote ...", "refused it: ..."."""
    server: str = ""
    """What the server did: "reads ...", "will not start: ..."."""
    outcome: object = None
    """What was read, as JSON data. A baseline compares this, so it holds nobody's wording."""
    reason: str = ""
    """One word for why it is wrong, where the judge can tell: `unquoted`, `out-of-range`."""
    setting: str = ""
    """The default or derived setting that a materializer got wrong."""
    conf: str = ""
    """All that the subject wrote, where `subject` quotes only a part."""
    stderr: str = ""

    @property
    def kind(self) -> tuple[Symptom, str, str]:
        """Reduction keeps this as it is."""
        return self.symptom, self.reason, self.setting


class Cause(NamedTuple):
    """What sets an input apart from the plainest one. With no features, any input fails."""

    features: frozenset[str] = frozenset()
    qualifier: str = ""

    @property
    def key(self) -> str:
        features = self.features & {"many-lines", "many-settings"} or self.features
        return ".".join(filter(None, ("+".join(sorted(features)), self.qualifier))) or "any"

    @property
    def traits(self) -> frozenset[str]:
        return self.features | {f".{self.qualifier}"} if self.qualifier else self.features


class Provenance(enum.Enum):
    SWEEP = enum.auto()
    REGRESSION = enum.auto()
    """A baseline's input, or one that joins it: a random input led to it."""
    REDUCTION = enum.auto()
    """The smallest form of another input. It illustrates, and no verdict rests on it."""


@dataclass(frozen=True)
class Failure:
    """One fault on one input."""

    role: str
    case: Case
    fault: Defect
    cause: Cause
    """That of the smallest input that fails in the same way."""
    provenance: Provenance = Provenance.SWEEP
    part: str = ""
    """The digest of the part of the sweep that holds the input."""

    @cached_property
    def id(self) -> str:
        return f"{self.role}/{self.fault.symptom.key}/{self.cause.key}"

    @cached_property
    def record(self) -> str:
        """A digest of the input, then one of what came of it."""
        fault = self.fault
        outcome = digest([fault.symptom.key, fault.setting, fault.outcome], 3)
        return f"{digest(self.case)}:{outcome}"


@dataclass(frozen=True)
class RoleRun:
    """One role on one major."""

    role: str
    major: int
    failures: Sequence[Failure]
    asked: int
    unsupported: int
    stopped: str | None = None
    """Why the search ended early, if it did."""
    parts: frozenset[str] = frozenset()
    """A digest of each part of the sweep."""
    tried: frozenset[str] = frozenset()
    """A digest of each input of the sweep, and of each regression input."""
    notes: Sequence[str] = ()
    """What could not be judged here."""

    @property
    def is_conclusive(self) -> bool:
        """Whether a finding's absence means anything."""
        return not self.stopped and self.asked > self.unsupported


def role_of(finding_id: str) -> str:
    return finding_id.partition("/")[0]
