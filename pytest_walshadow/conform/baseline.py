"""Known findings: a file that a project commits, so that only a change fails its build.

It holds a record of each fault on each input, and a digest of each part of the sweep. On an input
that the baseline has met, a failure without a record is new, whatever it resembles.
"""

import base64
import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pytest_walshadow.atomic import save_file
from pytest_walshadow.conform import old_baselines
from pytest_walshadow.conform.display import from_word, one_line, to_word
from pytest_walshadow.conform.findings import (
    Case,
    Defect,
    Finding,
    RoleRun,
    Symptom,
    digest,
    gather,
    record_of,
    role_of,
)
from pytest_walshadow.conform.sweep import Input
from pytest_walshadow.errors import SetupError
from pytest_walshadow.subjects.protocol import ROLES

FORMAT = 3

ByMajor = Mapping[int, frozenset[str]]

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
    """What drawn inputs led to. Like the example, they are tried in every run."""
    inputs: ByMajor | None = None
    """The `Failure.record` of each of its failures."""
    old_inputs: frozenset[str] | None = None
    """From format 1, for majors that have not been run since: a digest of each failing input."""

    @property
    def words(self) -> list[str]:
        return list(filter(None, (self.example, *self.regressions)))

    @property
    def goes_by_id(self) -> bool:
        return self.inputs is None and self.old_inputs is None


class Fixed(NamedTuple):
    known: Known
    majors: tuple[int, ...]
    partly: bool = False

    def __str__(self) -> str:
        majors = ", ".join(map(str, self.majors))
        state = "partly fixed: fewer inputs show it" if self.partly else "fixed: no longer found"
        return f"{state} on {majors}; update the baseline with --write-baseline"


class Baseline:
    def __init__(
        self, entries: Iterable[Known] = (), sweeps: Mapping[str, ByMajor] | None = None
    ) -> None:
        self.entries: Mapping[str, Known] = {known.id: known for known in entries}
        self.sweeps: Mapping[str, ByMajor] = sweeps or {}
        """For each role and major that was run, the `part_record` of each part of the sweep."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Baseline":
        try:
            return _from_json(json.loads(Path(path).read_bytes()))
        except OSError as error:
            problem = f"{error.strerror}; create it with --write-baseline"
        except (ValueError, RecursionError, SetupError, zlib.error) as error:
            problem = f"{one_line(str(error))}; correct it, or remove it and use --write-baseline"
        raise SetupError(f"cannot use the baseline {path}: {problem}")

    def save(self, path: str | os.PathLike[str]) -> None:
        document = {
            "format": FORMAT,
            "findings": [_entry_to_json(self.entries[key]) for key in sorted(self.entries)],
            "sweeps": {role: _packed(self.sweeps[role], 18) for role in sorted(self.sweeps)},
        }
        save_file(path, json.dumps(document, indent=2).encode() + b"\n")

    def roles_for(self, declared: Sequence[str]) -> list[str]:
        """A role that was judged must still be, even if the subject no longer declares it."""
        return [role for role in ROLES if role in declared or role in self.sweeps]

    def of_role(self, role: str) -> list[Known]:
        return [known for known in self.entries.values() if role_of(known.id) == role]

    def fixed(self, runs: Sequence[RoleRun]) -> list[Fixed]:
        """The entries that are gone from a major, or that fewer inputs show."""
        new = {each.id for run in runs for each in run.failures if not each.known}
        gone: dict[str, list[int]] = defaultdict(list)
        fewer: dict[str, list[int]] = defaultdict(list)
        for run in (run for run in runs if run.is_conclusive):
            seen, now = {f.known for f in run.failures}, {f.record for f in run.failures}
            for known in self.of_role(run.role):
                records = (known.inputs or {}).get(run.major, frozenset())
                # What could not be tried here, such as a file's owner, is not thereby fixed.
                is_mended = any(_input(record) in run.tried for record in records - now)
                is_due = run.major in (known.majors or {run.major} - set(known.not_on))
                if is_due and known.id not in seen | new and (is_mended or not records):
                    gone[known.id].append(run.major)
                elif is_mended and not new:  # a new mistake may be why it fails otherwise
                    fewer[known.id].append(run.major)
        return [
            Fixed(known, tuple(gone[key] or fewer[key]), partly=not gone[key])
            for key, known in self.entries.items()
            if gone[key] or fewer[key]
        ]

    def updated(self, runs: Sequence[RoleRun]) -> "Baseline":
        """With these runs' results. Reasons stay, as does all about other roles and majors."""
        sweeps = {role: dict(parts) for role, parts in self.sweeps.items()}
        for run in runs:
            sweeps.setdefault(run.role, {})[run.major] = run.parts
        findings: dict[str, list[Finding]] = {key: [] for key in self.entries}
        for finding in (*gather(runs, known=True), *gather(runs)):
            if finding.symptom is not Symptom.UNSUPPORTED:
                findings.setdefault(finding.id, []).append(finding)
        olds = {key: self.entries.get(key, Known(key, inputs={})) for key in findings}
        words = {key: _words_to_store(olds[key], findings[key]) for key in findings}
        stored = {digest(from_word(word)[1]) for each in words.values() for word in each}
        entries = (
            _rewritten(olds[key], findings[key], words[key], stored, runs, sweeps) for key in olds
        )
        # A role that the subject no longer declares has no parts.
        kept = {role: by_major for role, by_major in sweeps.items() if any(by_major.values())}
        return Baseline(filter(None, entries), kept)


def part_record(keys: Sequence[str], unclaimed: Sequence[bool]) -> str:
    """A digest of the part's inputs and, unless all were judged, which of them were not."""
    flags = base64.b64encode(zlib.compress(bytes(unclaimed), 9)).decode()
    return digest(keys, 3) + f":{flags}" * any(unclaimed)


def _unclaimed(part: str) -> bytes:
    flags = part.partition(":")[2]
    return zlib.decompressobj().decompress(base64.b64decode(flags), 1 << 20) if flags else b""


class Match:
    """What a baseline says about one role on one major."""

    def __init__(self, baseline: Baseline, role: str, major: int) -> None:
        self._role, self._major = role, major
        self._entries = {known.id: known for known in baseline.of_role(role)}
        entries, sweeps = self._entries.values(), baseline.sweeps.get(role, {})
        # A major that the baseline never ran is held to what the other majors did.
        majors = {major} & sweeps.keys() or set(sweeps)
        self._own_parts = {_input(part): part for part in sweeps.get(major, ())}
        self._parts = {_input(part) for each in majors for part in sweeps[each]}
        self._records: dict[str, dict[str, str]] = defaultdict(dict)
        for known in entries:
            for record in (r for each in majors for r in (known.inputs or {}).get(each, ())):
                self._records[_input(record)][record] = known.id
        stored = [(from_word(word)[1], known) for known in entries for word in known.words]
        self.stored_cases = [case for case, _ in stored]
        self._owners = [(digest(case), known) for case, known in stored]
        self._met: set[str] = set()
        self._parts_gone = set(self._parts)
        self._met_by_0_2_0 = old_baselines.tried_by_0_2_0(role, self._parts) if sweeps else ()
        self._is_format_1 = major not in sweeps and any(
            known.old_inputs is not None and (not sweeps or major in known.majors)
            for known in entries
        )
        was_run = self._is_format_1 and any(major in (*k.majors, *k.not_on) for k in entries)
        self._met_by_0_1_0 = old_baselines.tried_by_0_1_0(role) if was_run else ()

    def meet(self, keys: Sequence[str]) -> list[int]:
        """Note a part. Returns the index of each input that the baseline saw judged."""
        part = digest(keys, 3)
        self._parts_gone.discard(part)
        self._met.update(keys if part in self._parts else ())
        if part not in self._own_parts:
            return []
        unclaimed = _unclaimed(self._own_parts[part]).ljust(len(keys), b"\0")
        return [index for index in range(len(keys)) if not unclaimed[index]]

    @cached_property
    def is_of_0_2_0(self) -> bool:
        """Whether it predates part of the sweep. Ask once the sweep has been met."""
        return bool(self._parts_gone and old_baselines.tried_by_0_2_0(self._role, self._parts_gone))

    def has_met(self, key: str) -> bool:
        return key in self._met or key[: old_baselines.KEY_LENGTH] in self._met_by_0_2_0

    def is_recorded(self, case: Case, fault: Defect) -> bool:
        return record_of(key := digest(case), fault) in self._records.get(key, ())

    def entries_of(self, item: Input, faults: Sequence[Defect]) -> list[str]:
        """For each of an input's faults, the id of the entry that lists it, or nothing."""
        key = item.key
        records, now = self._records.get(key, {}), [record_of(key, fault) for fault in faults]
        is_changed = len(self._own_parts) and not records.keys() <= set(now)
        listing = [known for stored, known in self._owners if stored == key]
        if is_changed or self.has_met(key):
            self._met.add(key)
            listing = []
        if self._is_format_1:
            old = digest(item.case, 3)
            self._met.update([key] * (old in self._met_by_0_1_0))
            listing += (each for each in self._entries.values() if old in (each.old_inputs or ()))
            listing = [each for each in listing if self._major not in each.not_on]
        return [
            records.get(record) or next((each.id for each in listing if _fits(each, fault)), "")
            for record, fault in zip(now, faults, strict=True)
        ]

    def is_new(self, item: Input, faults: Sequence[Defect]) -> bool:
        """Whether one of the faults is new, whatever its class."""
        is_exact = not any(known.goes_by_id for known in self._entries.values())
        is_unlisted = not all(self.entries_of(item, faults))
        return is_unlisted and is_exact and (self.has_met(item.key) or not self._entries)

    def by_id(self, key: str, *, is_met: bool = False) -> str:
        """The id, if an entry has it and may stand for a failure that it does not list."""
        known = self._entries.get(key)
        if known is None or (is_met and (not known.goes_by_id or self._major in known.not_on)):
            return ""
        return key


def _fits(known: Known, fault: Defect) -> bool:
    _, symptom, cause = [*known.id.split("/", 2), "", ""][:3]
    settings = re.findall(r"(?:^|\+)setting-([^+]+)", cause)
    return symptom == fault.symptom.key and settings == [fault.setting] * bool(fault.setting)


def _input(record: str) -> str:
    return record.partition(":")[0]


def _words_to_store(old: Known, findings: Sequence[Finding]) -> list[str]:
    """The example first: the old one while it fails. Then what only a drawn input showed."""
    role = role_of(old.id)
    failures = [each for found in findings for on in found.failures.values() for each in on]
    failing = {digest(each.case) for each in failures}
    words = [word for word in old.words if digest(from_word(word)[1]) in failing]
    listed = {each.id for each in failures if each.is_listed or each.known}
    causes = [found.example for found in findings[:1] if old.example not in words]
    words[:0] = (to_word(role, cause.case) for cause in causes if cause.is_repeatable)
    drawn = {f.id: f.cause for f in failures if f.id not in listed and f.cause.is_repeatable}
    return list(dict.fromkeys([*words, *(to_word(role, each.case) for each in drawn.values())]))


def _rewritten(
    old: Known,
    findings: Sequence[Finding],
    words: Sequence[str],
    stored: set[str],
    runs: Sequence[RoleRun],
    sweeps: Mapping[str, ByMajor],
) -> Known | None:
    """None if it is gone from every major. `stored` has the inputs that any entry spells out."""
    run_majors = {run.major for run in runs if run.role == role_of(old.id)}
    if not run_majors:
        return old
    majors = set(old.majors) - run_majors | {m for finding in findings for m in finding.majors}
    if not majors:
        return None
    inputs = {m: set(records) for m, records in (old.inputs or {}).items() if m not in run_majors}
    for major, failures in (each for found in findings for each in found.failures.items()):
        records = (f.record for f in failures if f.is_in_part or digest(f.case) in stored)
        inputs.setdefault(major, set()).update(records)
    example, *others = [*words, *(old.words if majors - run_majors else ())] or [""]
    is_migrated = majors <= sweeps[role_of(old.id)].keys()
    return old._replace(
        majors=sorted(majors),
        not_on=sorted((set(old.not_on) | run_majors) - majors),
        example=example,
        regressions=sorted(set(others) - {example}),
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
    if (version := document["format"]) not in (1, 2, FORMAT):
        raise ValueError(f"it has format {version!r}, and this version reads 1 to {FORMAT}")
    findings, sweeps = document.get("findings"), document.get("sweeps", {})
    if not isinstance(findings, list):
        raise ValueError('"findings" must be a list')
    if not isinstance(sweeps, dict):
        raise ValueError('"sweeps" must be an object')
    entries = []
    for number, fields in enumerate(findings, 1):
        if not isinstance(fields, dict) or "id" not in fields:
            raise ValueError(f'finding {number} has no "id"')
        now = old_baselines.migrated(fields, document.get("sweep")) if version == 1 else fields
        entries.append(_entry_from_json(number, now))
    if len({known.id for known in entries}) < len(entries) and version != 1:
        raise ValueError("two findings have the same id")
    unpacked = {role: _unpacked(sweeps[role], '"sweeps"') for role in sweeps if role in ROLES}
    for part in (part for each in unpacked.values() for parts in each.values() for part in parts):
        _unclaimed(part)
    return Baseline(entries, unpacked)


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
            values[key] = old_baselines.digests(value)
    known = Known(**values)
    for word in known.words:
        if from_word(word)[0] != role_of(known.id):
            raise ValueError(f"an input of finding {number} is for another role")
    return known


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)
