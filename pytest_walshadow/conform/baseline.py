"""Known findings: a file that a project commits, so that only a change fails its build."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_walshadow.conform import replay
from pytest_walshadow.errors import SetupError
from pytest_walshadow.settings.atomic import replace_file
from pytest_walshadow.subjects.display import shown
from pytest_walshadow.subjects.findings import (
    Case,
    Failure,
    Finding,
    Harm,
    Outcome,
    Sighting,
    gather,
    role_of,
)

FORMAT = 1
SWEEP = 1
"""The edition of the systematic inputs. Digests of another edition say nothing of a subject."""

_DIGEST = re.compile(r"[A-Za-z0-9+/]{4}")


class Known(NamedTuple):
    id: str
    reason: str = ""
    majors: Sequence[int] = ()
    """Where it was seen. If none is listed, it is expected on every major."""
    not_on: Sequence[int] = ()
    """Where it was looked for in vain: there, it would be new."""
    example: str = ""
    """Tried in every run, so that another seed cannot make the finding look fixed."""
    inputs: str = ""
    """A digest of each systematic input that failed. Without any, the id alone decides."""


class Fixed(NamedTuple):
    known: Known
    majors: tuple[int, ...]
    partly: bool = False


class Baseline:
    def __init__(self, entries: Iterable[Known] = ()) -> None:
        self.entries: Mapping[str, Known] = {known.id: known for known in entries}
        # An input with two causes may be put down to either, so any entry may vouch for it.
        self._failed = set[str]().union(*map(_digests_in, self.entries.values()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Baseline":
        try:
            return cls(_entries(json.loads(Path(path).read_bytes())))
        except OSError as error:
            problem = f"{error.strerror}; create it with --write-baseline"
        except (ValueError, RecursionError, SetupError) as error:
            problem = f"{shown(str(error))}; correct it, or remove it and use --write-baseline"
        raise SetupError(f"cannot use the baseline {path}: {problem}")

    def save(self, path: str | os.PathLike[str]) -> None:
        findings = [self.entries[key]._asdict() for key in sorted(self.entries)]
        text = json.dumps({"format": FORMAT, "sweep": SWEEP, "findings": findings}, indent=2) + "\n"
        target = Path(path).resolve()
        mode = target.stat().st_mode & 0o777 if target.exists() else 0o644
        replace_file(target, text.encode())
        target.chmod(mode)

    def examples(self, role: str) -> list[Case]:
        words = (known.example for known in self.entries.values() if known.example)
        return [case for its_role, case in map(replay.decode, words) if its_role == role]

    def covers(self, finding: Finding) -> bool:
        known = self.entries.get(finding.id)
        if known is None or set(known.not_on) & set(finding.majors):
            return False
        return not self.regressions(finding)

    def regressions(self, finding: Finding) -> dict[int, Sighting]:
        """By major, the shortest input that is not on record: a new mistake under a known id."""
        known = self.entries.get(finding.id)
        if known is None or not known.inputs:
            return {}
        found = {}
        for major in set(known.majors) & set(finding.majors):
            sighting = finding.sightings[major]
            new = [each for each in sighting.failures if _digest(each) not in self._failed]
            if new:
                _, case, fault = min(new, key=lambda each: len(json.dumps(each.case)))
                found[major] = sighting._replace(case=case, fault=fault)
        return found

    def fixed(self, outcomes: Sequence[Outcome]) -> list[Fixed]:
        """What a conclusive search should have found, and did not."""
        gone = (Fixed(known, _gone_from(known, outcomes)) for known in self.entries.values())
        return [fixed for fixed in gone if fixed.majors]

    def partly_fixed(self, outcomes: Sequence[Outcome]) -> list[Fixed]:
        """What is still found, but for some of its inputs. Those are not kept by major."""
        sightings = [sighting for each in outcomes for sighting in each.sightings]
        failing = {_digest(each) for sighting in sightings for each in sighting.failures}
        return [
            Fixed(known, tuple(known.majors), partly=True)
            for known in self.entries.values()
            if known.majors
            and set(known.majors) <= _searched(known.id, outcomes)
            and _digests_in(known) - failing
        ]

    def updated(self, outcomes: Sequence[Outcome]) -> "Baseline":
        """With this run's results. Reasons stay, as does all about other roles and majors."""
        found = {finding.id: finding for finding in gather(outcomes)}
        entries = []
        for key in {*self.entries, *found}:
            old = self.entries.get(key, Known(key))
            seen = set(found[key].majors) if key in found else set()
            clean = _searched(key, outcomes) - seen
            majors = (set(old.majors) | seen) - clean
            if majors or not clean:
                not_on = (set(old.not_on) | clean) - seen
                known = old._replace(majors=sorted(majors), not_on=sorted(not_on))
                entries.append(_with_evidence(known, found[key]) if seen else known)
        return Baseline(entries)


def _with_evidence(known: Known, finding: Finding) -> Known:
    example = finding.example
    digests = {_digest(each) for seen in finding.sightings.values() for each in seen.failures}
    if set(known.majors) - set(finding.majors):
        digests |= _digests_in(known)
    # Every input fails in the one case, and in the other most are spared the attempt.
    if not example.cause.features or finding.symptom.harm is Harm.NO_ANSWER:
        digests = set()
    return known._replace(
        example=replay.encode(example.role, example.case), inputs="".join(sorted(digests))
    )


def _digest(failure: Failure) -> str:
    digest = hashlib.blake2s(json.dumps(failure.origin).encode(), digest_size=3).digest()
    return base64.b64encode(digest).decode()


def _digests_in(known: Known) -> set[str]:
    return set(_DIGEST.findall(known.inputs))


def _searched(key: str, outcomes: Sequence[Outcome]) -> set[int]:
    return {each.major for each in outcomes if each.role == role_of(key) and each.is_conclusive}


def _gone_from(known: Known, outcomes: Sequence[Outcome]) -> tuple[int, ...]:
    seen = {each.major for each in outcomes if any(s.id == known.id for s in each.sightings)}
    clean = _searched(known.id, outcomes) - seen - set(known.not_on)
    return tuple(sorted(clean & set(known.majors or clean)))


def _entries(document: Any) -> list[Known]:
    if not isinstance(document, dict) or "format" not in document:
        raise ValueError('it is not a JSON object with a "format"')
    if document["format"] != FORMAT:
        raise ValueError(f"it has format {document['format']!r}, and this version reads {FORMAT}")
    if not isinstance(document.get("findings"), list):
        raise ValueError('"findings" must be a list')
    entries = [_entry(number, fields) for number, fields in enumerate(document["findings"], 1)]
    is_current = document.get("sweep") == SWEEP
    return [known if is_current else known._replace(inputs="") for known in entries]


def _entry(number: int, fields: Any) -> Known:
    if not isinstance(fields, dict) or "id" not in fields:
        raise ValueError(f'finding {number} has no "id"')
    for key, value in fields.items():
        if key not in Known._fields:
            raise ValueError(f'finding {number} has the unknown key "{key}"')
        if key in ("majors", "not_on"):
            if not isinstance(value, list) or not all(isinstance(n, int) for n in value):
                raise ValueError(f'"{key}" of finding {number} must be a list of numbers')
        elif not isinstance(value, str):
            raise ValueError(f'"{key}" of finding {number} must be a string')
    if fields.get("example"):
        replay.decode(fields["example"])
    return Known(**fields)
