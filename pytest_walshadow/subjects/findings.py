"""What a subject got wrong, from one faulty answer up to a cause seen on several majors."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Case = Mapping[str, Any]
"""One input of a role, as plain JSON data."""


class Harm(enum.Enum):
    """The worst comes first."""

    WRONG_VALUE = "a silently wrong value"
    NO_START = "the server will not start"
    VALID_REFUSED = "valid input refused"
    INVALID_ACCEPTED = "invalid input accepted"
    NO_ANSWER = "no usable answer"

    @property
    def key(self) -> str:
        return self.name.lower().replace("_", "-")


class Symptom(enum.Enum):
    """How an answer is wrong. Its key is the middle part of a finding's id."""

    CHANGED = Harm.WRONG_VALUE, "a value differs from the one that was meant"
    DROPPED = Harm.WRONG_VALUE, "a setting is lost"
    ADDED = Harm.WRONG_VALUE, "a setting is there that should not be"
    REPEATED = Harm.WRONG_VALUE, "a setting is written more than once"
    NO_START = Harm.NO_START, "the server refuses the subject's file"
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


class Fault(NamedTuple):
    """One wrong answer. `subject` and `server` each finish a sentence: "wrote ...", "read ..."."""

    symptom: Symptom
    subject: str
    server: str = ""
    stderr: str = ""


class Cause(NamedTuple):
    """What a smallest failing input cannot do without. No features: any input fails."""

    features: frozenset[str]
    qualifier: str = ""

    @property
    def key(self) -> str:
        return ".".join(filter(None, ("+".join(sorted(self.features)), self.qualifier))) or "any"


class Failure(NamedTuple):
    """A systematic input that led to a cause, or the smallest form of one."""

    origin: Case
    case: Case
    """What was sent: `origin`, less the causes that were found in it before."""
    fault: Fault


class Sighting(NamedTuple):
    """A cause as one major showed it."""

    role: str
    cause: Cause
    case: Case
    fault: Fault
    failures: tuple[Failure, ...] = ()

    @property
    def id(self) -> str:
        return f"{self.role}/{self.fault.symptom.key}/{self.cause.key}"


@dataclass(frozen=True)
class Outcome:
    """One role on one major."""

    role: str
    major: int
    sightings: tuple[Sighting, ...]
    asked: int
    unsupported: int
    stopped: str | None = None
    """Why the search ended early, if it did."""

    @property
    def is_conclusive(self) -> bool:
        """Whether a finding's absence means anything."""
        return not self.stopped and self.asked > self.unsupported


@dataclass(frozen=True)
class Finding:
    id: str
    sightings: Mapping[int, Sighting]
    clean_majors: tuple[int, ...]
    """The majors on which it was looked for and not found."""

    @property
    def majors(self) -> tuple[int, ...]:
        return tuple(sorted(self.sightings))

    @property
    def example(self) -> Sighting:
        return self.sightings[self.majors[0]]

    @property
    def symptom(self) -> Symptom:
        return self.example.fault.symptom


def gather(outcomes: Iterable[Outcome]) -> list[Finding]:
    """One finding for each id, the most harmful first."""
    seen: dict[str, dict[int, Sighting]] = {}
    searched: dict[str, set[int]] = {}
    for outcome in outcomes:
        if outcome.is_conclusive:
            searched.setdefault(outcome.role, set()).add(outcome.major)
        for sighting in outcome.sightings:
            seen.setdefault(sighting.id, {})[outcome.major] = sighting
    findings = [
        Finding(key, by_major, tuple(sorted(searched.get(role_of(key), set()) - set(by_major))))
        for key, by_major in seen.items()
    ]
    return sorted(findings, key=lambda found: (list(Symptom).index(found.symptom), found.id))


def role_of(finding_id: str) -> str:
    return finding_id.partition("/")[0]
