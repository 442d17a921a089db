"""What a subject got wrong: each wrong answer as plain data, and the findings they make."""

import base64
import enum
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from pytest_walshadow.strategies.classes import InputClass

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
    UNSUPPORTED = Harm.NO_ANSWER, "the subject no longer supports what it did"

    def __init__(self, harm: Harm, summary: str) -> None:
        self.harm = harm
        self.summary = summary

    @property
    def key(self) -> str:
        return self.name.lower().replace("_", "-")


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
    why: str = ""
    """The rule that is broken, where the judge can tell whatever the input's class."""
    fallback: str = ""
    """The rule to give if the input's class has none."""

    @property
    def is_silence(self) -> bool:
        return self.symptom.harm is Harm.NO_ANSWER

    @property
    def nature(self) -> str:
        """Faults of different natures come from different mistakes."""
        is_apart = self.symptom.harm in (Harm.NO_ANSWER, Harm.INVALID_ACCEPTED, Harm.FILE_DAMAGED)
        return self.symptom.key if is_apart else ""

    @property
    def kind(self) -> tuple[Symptom, str, str]:
        """Reduction keeps this as it is."""
        return self.symptom, self.reason, self.setting


def record_of(key: str, fault: Defect) -> str:
    """What a baseline holds of a failure: the input's digest, then one of what came of it."""
    return f"{key}:{digest([fault.symptom.key, fault.setting, fault.outcome], 3)}"


class Cause(NamedTuple):
    """A plain failing input, named after its class. Other failures are shown under it."""

    id: str
    why: str
    topic: str
    """Causes of one nature and one topic make one finding."""
    is_exotic: bool
    case: Case
    fault: Defect
    is_repeatable: bool = True
    classes: frozenset[InputClass] = frozenset()
    """What another input must hold to be put under this one."""
    known: str = ""
    """The id of the baseline's entry for it."""

    @property
    def group(self) -> tuple[str, str, str]:
        return role_of(self.id), self.fault.nature, self.topic


class Failure(NamedTuple):
    """One fault on one input."""

    case: Case
    fault: Defect
    cause: Cause
    known: str = ""
    """The id of the baseline's entry for it. Without one, it is new."""
    is_in_part: bool = False
    """Whether a baseline can tell that it has met the input."""
    is_listed: bool = False
    """Whether every run tries the input, whatever its seed."""
    is_met: bool = True
    """Whether the baseline has met the input."""
    is_only_alike: bool = False
    """Whether it is known by nothing but its symptom."""

    @property
    def id(self) -> str:
        return self.cause.id

    @property
    def record(self) -> str:
        return record_of(digest(self.case), self.fault)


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
    """For each part of the sweep, a digest and which of its inputs the subject did not claim."""
    tried: frozenset[str] = frozenset()
    """A digest of each input that was judged."""
    notes: Sequence[str] = ()
    """What could not be judged here."""
    ends_all: bool = False
    """Whether the reason to stop holds for the other roles and majors too."""

    @property
    def is_conclusive(self) -> bool:
        """Whether a finding's absence means anything."""
        return not self.stopped and self.asked > self.unsupported


def role_of(finding_id: str) -> str:
    return finding_id.partition("/")[0]


@dataclass(frozen=True)
class Finding:
    """One mistake, with every failure that is put down to it."""

    failures: Mapping[int, Sequence[Failure]]
    """By major."""
    clean_majors: Sequence[int] = ()
    """Those on which it was looked for and not found."""

    @cached_property
    def examples(self) -> dict[int, Cause]:
        """On each major, the plainest cause. The failures come in that order."""
        return {
            major: min(
                (each.cause for each in self.failures[major]),
                key=lambda cause: (not cause.is_repeatable, cause.is_exotic, not cause.why),
            )
            for major in sorted(self.failures)
        }

    @property
    def example(self) -> Cause:
        return next(iter(self.examples.values()))

    @property
    def id(self) -> str:
        return next(iter(self.failures.values()))[0].known or self.example.id

    @property
    def role(self) -> str:
        return role_of(self.id)

    @property
    def symptom(self) -> Symptom:
        return self.example.fault.symptom

    @property
    def majors(self) -> list[int]:
        return list(self.examples)

    @property
    def ids(self) -> list[str]:
        """Its own id, then those of its other symptoms."""
        others = (each.id for failures in self.failures.values() for each in failures)
        return list(dict.fromkeys([self.id, *others]))

    @cached_property
    def input_count(self) -> int:
        return len({digest(each.case) for found in self.failures.values() for each in found})


def gather(runs: Iterable[RoleRun], *, known: bool = False) -> list[Finding]:
    """The new findings, or the known ones: on ordinary inputs first, and then the most harmful."""
    runs = list(runs)
    groups: dict[object, dict[int, list[Failure]]] = {}
    first_group: dict[str, object] = {}  # so that no two findings have one id
    for run in runs:
        for each in (each for each in run.failures if bool(each.known) == known):
            key = each.known or first_group.setdefault(each.id, each.cause.group)
            groups.setdefault(key, {}).setdefault(run.major, []).append(each)
    findings = []
    for failures in groups.values():
        role = Finding(failures).role
        looked = {run.major for run in runs if run.role == role and run.is_conclusive}
        findings.append(Finding(failures, sorted(looked - failures.keys())))
    ranks = list(Symptom)
    return sorted(findings, key=lambda f: (f.example.is_exotic, ranks.index(f.symptom), f.id))


def as_known(runs: Sequence[RoleRun]) -> list[RoleRun]:
    """As they stand against a baseline that has just been written from them."""
    ids = {key: finding.id for finding in gather(runs) for key in finding.ids}
    return [
        replace(
            run,
            failures=[
                each._replace(known=each.known or ids[each.id], is_met=True)
                for each in run.failures
                if each.fault.symptom is not Symptom.UNSUPPORTED
            ],
        )
        for run in runs
    ]
