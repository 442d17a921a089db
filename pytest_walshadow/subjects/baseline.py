"""Known findings: a file that a project commits, so that only a change fails its build."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_walshadow.errors import SetupError
from pytest_walshadow.settings.atomic import replace_file
from pytest_walshadow.subjects import replay
from pytest_walshadow.subjects.display import shown
from pytest_walshadow.subjects.findings import Case, Finding, Outcome, gather, role_of

FORMAT = 1


class Known(NamedTuple):
    id: str
    reason: str = ""
    majors: Sequence[int] = ()
    """Where it was seen. If none is listed, it is expected on every major."""
    not_on: Sequence[int] = ()
    """Where it was looked for in vain: there, it would be new."""
    example: str = ""
    """Tried in every run, so that another seed cannot make the finding look fixed."""


class Fixed(NamedTuple):
    known: Known
    majors: tuple[int, ...]


class Baseline:
    def __init__(self, entries: Iterable[Known] = ()) -> None:
        self.entries: Mapping[str, Known] = {known.id: known for known in entries}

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
        text = json.dumps({"format": FORMAT, "findings": findings}, indent=2) + "\n"
        target = Path(path).resolve()
        mode = target.stat().st_mode & 0o777 if target.exists() else 0o644
        replace_file(target, text.encode())
        target.chmod(mode)

    def examples(self, role: str) -> list[Case]:
        words = (known.example for known in self.entries.values() if known.example)
        return [case for its_role, case in map(replay.decode, words) if its_role == role]

    def covers(self, finding: Finding) -> bool:
        known = self.entries.get(finding.id)
        return known is not None and not set(known.not_on) & set(finding.majors)

    def fixed(self, outcomes: Sequence[Outcome]) -> list[Fixed]:
        """What a conclusive search should have found, and did not."""
        gone = (Fixed(known, _gone_from(known, outcomes)) for known in self.entries.values())
        return [fixed for fixed in gone if fixed.majors]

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
                example = replay.encode(role_of(key), found[key].example.case) if seen else None
                not_on = (set(old.not_on) | clean) - seen
                known = Known(key, old.reason, sorted(majors), sorted(not_on), old.example)
                entries.append(known._replace(example=example) if example else known)
        return Baseline(entries)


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
    return [_entry(number, fields) for number, fields in enumerate(document["findings"], 1)]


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
