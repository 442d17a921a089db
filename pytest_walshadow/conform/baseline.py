"""Known findings: a file that a project commits, so that only a change fails its build.

It holds a record of each fault on each input, and a digest of each part of the sweep. A failure
without a record is new. Only where the baseline cannot have met the input, because another
release has changed that part of the sweep, is the failure matched by its cause.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pytest_walshadow.atomic import replace_file
from pytest_walshadow.conform import mistakes
from pytest_walshadow.conform.display import from_word, one_line, to_word
from pytest_walshadow.conform.findings import (
    Case,
    Failure,
    Harm,
    Provenance,
    RoleRun,
    Symptom,
    digest,
    role_of,
)
from pytest_walshadow.conform.mistakes import Finding
from pytest_walshadow.errors import SetupError

FORMAT = 2

ByMajor = Mapping[int, frozenset[str]]

_OLD_DIGEST = re.compile(r"[A-Za-z0-9+/]{4}")
_NO_ANSWER = {symptom.key for symptom in Symptom if symptom.harm is Harm.NO_ANSWER}
_LINE_ITEMS = 7


class Known(NamedTuple):
    """A baseline's entry. With neither `inputs` nor `old_inputs`, its id alone decides."""

    id: str
    reason: str = ""
    majors: Sequence[int] = ()
    """Where it was seen. If none is listed, it is expected on every major."""
    not_on: Sequence[int] = ()
    """Where it was looked for in vain: there, it would be new."""
    example: str = ""
    regressions: Sequence[str] = ()
    """What random inputs led to. Like the example, they are tried in every run."""
    inputs: ByMajor | None = None
    """The `Failure.record` of each of its failures."""
    old_inputs: frozenset[str] | None = None
    """From format 1, for majors that have not been run since: a digest of each failing input."""

    @property
    def words(self) -> list[str]:
        return list(filter(None, (self.example, *self.regressions)))

    @property
    def cases(self) -> list[Case]:
        return [from_word(word)[1] for word in self.words]

    @property
    def goes_by_id(self) -> bool:
        return self.inputs is None and self.old_inputs is None


class Fixed(NamedTuple):
    known: Known
    majors: tuple[int, ...]
    partly: bool = False


class BaselineDiff(NamedTuple):
    new: list[Finding]
    known: list[Finding]
    fixed: list[Fixed]
    unrecorded: int
    """How many failures were matched by their cause, since the baseline never met their input."""


class Baseline:
    def __init__(
        self, entries: Iterable[Known] = (), sweeps: Mapping[str, ByMajor] | None = None
    ) -> None:
        self.entries: Mapping[str, Known] = {known.id: known for known in entries}
        self.sweeps: Mapping[str, ByMajor] = sweeps or {}
        """For each role and major that was run, the digests of the sweep's parts."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Baseline":
        try:
            return _from_json(json.loads(Path(path).read_bytes()))
        except OSError as error:
            problem = f"{error.strerror}; create it with --write-baseline"
        except (ValueError, RecursionError, SetupError) as error:
            problem = f"{one_line(str(error))}; correct it, or remove it and use --write-baseline"
        raise SetupError(f"cannot use the baseline {path}: {problem}")

    def save(self, path: str | os.PathLike[str]) -> None:
        document = {
            "format": FORMAT,
            "findings": [_entry_to_json(self.entries[key]) for key in sorted(self.entries)],
            "sweeps": {role: _packed(self.sweeps[role], 18) for role in sorted(self.sweeps)},
        }
        target = Path(path).resolve()
        mode = target.stat().st_mode & 0o777 if target.exists() else 0o644
        replace_file(target, json.dumps(document, indent=2).encode() + b"\n", mode=mode)

    def of_role(self, role: str) -> list[Known]:
        return [known for known in self.entries.values() if role_of(known.id) == role]

    def regression_inputs(self, role: str) -> list[Case]:
        return [case for known in self.of_role(role) for case in known.cases]

    def compare(self, runs: Sequence[RoleRun]) -> BaselineDiff:
        causes = mistakes.classify(failure for run in runs for failure in run.failures)
        matches = [_Match(self, run, causes) for run in runs]
        by_entry: dict[str, list[tuple[int, Failure]]] = defaultdict(list)
        for match in matches:
            for key, failure in match.known:
                by_entry[key].append((match.run.major, failure))
        known = [
            mistakes.finding_of(key, causes.get(key, causes[found[0][1].id]), found, runs)
            for key, found in by_entry.items()
        ]
        unknown = [(match.run.major, failure) for match in matches for failure in match.new]
        new = mistakes.group(unknown, causes, runs)
        fixed = []
        for entry in self.entries.values():
            is_changed = any(finding.id == entry.id for finding in new)
            if (gone := [m.run.major for m in matches if m.is_gone(entry)]) and not is_changed:
                fixed.append(Fixed(entry, tuple(gone)))
            # Any other change may be the reason that an input no longer fails as it did.
            elif not new and (fewer := [m.run.major for m in matches if m.lost(entry)]):
                fixed.append(Fixed(entry, tuple(fewer), partly=True))
        known.sort(key=lambda finding: finding.order)
        return BaselineDiff(new, known, fixed, sum(match.unrecorded for match in matches))

    def updated(self, runs: Sequence[RoleRun]) -> "Baseline":
        """With these runs' results. Reasons stay, as does all about other roles and majors."""
        runs = [run for run in runs if run.is_conclusive or run.failures]
        comparison = self.compare(runs)
        sweeps = {role: dict(parts) for role, parts in self.sweeps.items()}
        for run in runs:
            sweeps.setdefault(run.role, {})[run.major] = run.parts
        findings: dict[str, list[Finding]] = {key: [] for key in self.entries}
        for finding in (*comparison.known, *comparison.new):
            findings.setdefault(finding.id, []).append(finding)
        stored = {word for each in self.entries.values() for word in each.words}
        entries = (
            _rewritten(self.entries.get(key, Known(key)), found, runs, sweeps, stored)
            for key, found in findings.items()
        )
        return Baseline(filter(None, entries), sweeps)


class _Match:
    """One run's failures, each put down to an entry of the baseline or found to be new."""

    def __init__(
        self, baseline: Baseline, run: RoleRun, causes: Mapping[str, mistakes.Mistake]
    ) -> None:
        self.run = run
        self._entries = baseline.of_role(run.role)
        sweeps = baseline.sweeps.get(run.role, {})
        # A major that the baseline never ran is held to what the other majors did.
        self._majors = {run.major} & sweeps.keys() or set(sweeps)
        self._is_format_1 = run.major not in sweeps and any(
            known.old_inputs is not None and (not sweeps or run.major in known.majors)
            for known in self._entries
        )
        self._parts = set[str]().union(*(sweeps[major] for major in self._majors))
        self._records = {r: known for known in self._entries for r in self._records_of(known)}
        self._owners = {digest(case): known for known in self._entries for case in known.cases}
        self._now = {failure.record for failure in run.failures}
        self._changed = {_input(record) for record in self._records.keys() - self._now}
        self.known: list[tuple[str, Failure]] = []
        self.new: list[Failure] = []
        self.unrecorded = 0
        self._sort(causes)

    def _records_of(self, known: Known) -> set[str]:
        return set[str]().union(*((known.inputs or {}).get(major, ()) for major in self._majors))

    def _sort(self, causes: Mapping[str, mistakes.Mistake]) -> None:
        by_cause: dict[mistakes.Mistake, list[Known]] = defaultdict(list)
        for known in self._entries:
            if known.id in causes:
                by_cause[causes[known.id]].append(known)
        rest = []
        for failure in self.run.failures:
            if entry := self._recorded_in(failure):
                self.known.append((entry.id, failure))
                if entry not in by_cause[causes[failure.id]]:
                    by_cause[causes[failure.id]].append(entry)
            else:
                rest.append(failure)
        new_ids = set()
        for failure in sorted(rest, key=lambda failure: failure.provenance is Provenance.REDUCTION):
            is_exact = self._would_be_recorded(failure)
            fits = [
                known
                for known in by_cause[causes[failure.id]]
                if (not is_exact or known.goes_by_id)
                and (
                    failure.provenance is not Provenance.SWEEP or self.run.major not in known.not_on
                )
            ]
            if fits and not (failure.provenance is Provenance.REDUCTION and failure.id in new_ids):
                entry = min(fits, key=lambda known: known.id != failure.id)
                self.known.append((entry.id, failure))
                self.unrecorded += failure.provenance is Provenance.SWEEP and not entry.goes_by_id
            else:
                self.new.append(failure)
                new_ids.add(failure.id)

    def _recorded_in(self, failure: Failure) -> Known | None:
        if failure.record in self._records:
            return self._records[failure.record]
        owner = self._owners.get(_input(failure.record))
        is_open = self._is_format_1 or not self._would_be_recorded(failure)
        if owner and is_open and self._fits_id(owner, failure):
            return owner
        if self._is_format_1:
            old = digest(failure.case, 3)
            listing = [known for known in self._entries if old in (known.old_inputs or ())]
            listing.sort(key=lambda known: known.id != failure.id)
            return next((known for known in listing if self._fits_id(known, failure)), None)
        return None

    def _fits_id(self, known: Known, failure: Failure) -> bool:
        if failure.provenance is Provenance.SWEEP and self.run.major in known.not_on:
            return False
        _, symptom, cause = [*known.id.split("/", 2), "", ""][:3]
        settings = re.findall(r"(?:^|\+)setting-([^+]+)", cause)
        is_same_setting = settings == [failure.fault.setting] * bool(failure.fault.setting)
        return symptom == failure.fault.symptom.key and is_same_setting

    def _would_be_recorded(self, failure: Failure) -> bool:
        """Whether the run that wrote the baseline met this input."""
        if failure.provenance is not Provenance.SWEEP:
            return (
                failure.provenance is Provenance.REGRESSION
                and _input(failure.record) in self._changed
            )
        if not self._is_format_1:
            return failure.part in self._parts or _input(failure.record) in self._changed
        was_run = any(self.run.major in (*known.majors, *known.not_on) for known in self._entries)
        return was_run and digest(failure.case, 3) in _sweep_of_0_1_0(self.run.role)

    def lost(self, known: Known) -> bool:
        """Whether an input that was tried no longer fails as the entry records."""
        gone = (known.inputs or {}).get(self.run.major, frozenset()) - self._now
        is_own = role_of(known.id) == self.run.role and self.run.is_conclusive
        return is_own and not self.run.tried.isdisjoint(map(_input, gone))

    def is_gone(self, known: Known) -> bool:
        run = self.run
        if role_of(known.id) != run.role or not run.is_conclusive or run.major in known.not_on:
            return False
        if run.major not in (known.majors or [run.major]) or known.id in dict(self.known):
            return False
        # What could not be tried here, such as a file's owner, is not thereby fixed.
        return self.lost(known) or not (known.inputs or {}).get(run.major)


def _input(record: str) -> str:
    return record.partition(":")[0]


@cache
def _sweep_of_0_1_0(role: str) -> frozenset[str]:
    """Format 1 lists only the inputs that failed. These are all that were tried."""
    sweeps = json.loads(Path(__file__).with_name("sweep-0.1.0.json").read_bytes())
    return frozenset(_OLD_DIGEST.findall(sweeps[role]))


def _rewritten(
    old: Known,
    findings: Sequence[Finding],
    runs: Sequence[RoleRun],
    sweeps: Mapping[str, ByMajor],
    stored: set[str],
) -> Known | None:
    """None if it is gone from every major. `stored` holds the inputs that any entry spells out."""
    run_majors = {run.major for run in runs if run.role == role_of(old.id)}
    if not run_majors:
        return old
    majors = set(old.majors) - run_majors | {m for finding in findings for m in finding.majors}
    if not majors:
        return None
    example = findings[0].word if findings else old.example
    inputs = {m: set(records) for m, records in (old.inputs or {}).items() if m not in run_majors}
    regressions = set(old.regressions if majors - run_majors else ())
    others = stored - set(old.words)
    for major, failure in (
        (m, each) for found in findings for m in found.majors for each in found.failures[m]
    ):
        if failure.provenance is not Provenance.SWEEP:
            word = to_word(failure.role, failure.case)
            if failure.provenance is Provenance.REGRESSION and word not in others:
                regressions.add(word)
            elif word != example or "unrepeatable" in failure.cause.features:
                continue
        inputs.setdefault(major, set()).add(failure.record)
    is_migrated = majors <= sweeps[role_of(old.id)].keys()
    return old._replace(
        majors=sorted(majors),
        not_on=sorted((set(old.not_on) | run_majors) - majors),
        example=example,
        regressions=sorted(regressions - {example}),
        inputs={major: frozenset(records) for major, records in inputs.items()},
        old_inputs=None if is_migrated else old.old_inputs,
    )


def _packed(by_major: ByMajor, per_line: int = _LINE_ITEMS) -> dict[str, list[str]]:
    """Each item once, under the majors that have it: {"17,18": ["a b c", ...]}."""
    groups: dict[str, list[str]] = defaultdict(list)
    for item in sorted(set[str]().union(*by_major.values())):
        groups[",".join(str(m) for m in sorted(by_major) if item in by_major[m])].append(item)
    return {
        majors: [" ".join(items[i : i + per_line]) for i in range(0, len(items), per_line)]
        for majors, items in sorted(groups.items())
    }


def _unpacked(packed: Any, what: str) -> ByMajor:
    by_major: dict[int, frozenset[str]] = {}
    if not isinstance(packed, dict):
        raise ValueError(f"{what} must be an object")
    for majors, lines in packed.items():
        if not re.fullmatch(r"\d+(,\d+)*", majors) or not _is_list_of(str, lines):
            raise ValueError(f'{what} must map majors, such as "17,18", to lists of strings')
        for major in map(int, majors.split(",")):
            by_major[major] = by_major.get(major, frozenset()) | set(" ".join(lines).split())
    return by_major


def _entry_to_json(known: Known) -> dict[str, object]:
    fields = known._asdict()
    fields["inputs"] = None if known.inputs is None else _packed(known.inputs)
    fields["old_inputs"] = None if known.old_inputs is None else "".join(sorted(known.old_inputs))
    return {key: value for key, value in fields.items() if value is not None}


def _from_json(document: Any) -> Baseline:
    if not isinstance(document, dict) or "format" not in document:
        raise ValueError('it is not a JSON object with a "format"')
    if (version := document["format"]) not in (1, FORMAT):
        raise ValueError(f"it has format {version!r}, and this version reads 1 and {FORMAT}")
    findings, sweeps = document.get("findings"), document.get("sweeps", {})
    if not isinstance(findings, list):
        raise ValueError('"findings" must be a list')
    if not isinstance(sweeps, dict):
        raise ValueError('"sweeps" must be an object')
    entries = []
    for number, fields in enumerate(findings, 1):
        if not isinstance(fields, dict) or "id" not in fields:
            raise ValueError(f'finding {number} has no "id"')
        migrated = _migrated(fields, document.get("sweep")) if version == 1 else fields
        entries.append(_entry_from_json(number, migrated))
    if len({known.id for known in entries}) < len(entries) and version == FORMAT:
        raise ValueError("two findings have the same id")
    return Baseline(entries, {role: _unpacked(sweeps[role], '"sweeps"') for role in sweeps})


def _migrated(fields: dict[str, Any], sweep: object) -> dict[str, Any]:
    """0.1.0 listed no input where every one failed or got no answer, and where none did."""
    *_, symptom, cause = ["", *str(fields["id"]).split("/", 2)]
    rest = {key: value for key, value in fields.items() if key != "inputs"}
    is_unlisted = not fields.get("inputs") and (cause == "any" or symptom in _NO_ANSWER)
    if sweep != 1 or "inputs" not in fields or is_unlisted:
        return rest
    return {**rest, "old_inputs": fields["inputs"]}


def _entry_from_json(number: int, fields: dict[str, Any]) -> Known:
    values = dict(fields)
    for key, value in fields.items():
        what = f'"{key}" of finding {number}'
        if key not in Known._fields:
            raise ValueError(f'finding {number} has the unknown key "{key}"')
        if key == "inputs":
            values[key] = _unpacked(value, what)
        elif key in ("majors", "not_on", "regressions"):
            kind, name = (str, "strings") if key == "regressions" else (int, "numbers")
            if not _is_list_of(kind, value):
                raise ValueError(f"{what} must be a list of {name}")
        elif not isinstance(value, str):
            raise ValueError(f"{what} must be a string")
        elif key == "old_inputs":
            values[key] = frozenset(_OLD_DIGEST.findall(value))
    known = Known(**values)
    for word in known.words:
        if from_word(word)[0] != role_of(known.id):
            raise ValueError(f"an input of finding {number} is for another role")
    return known


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)
