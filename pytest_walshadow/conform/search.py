"""Judge one role of a subject on one major. The command and the pytest suite both come here.

The verdict rests on the sweep and on a baseline's regression inputs, each judged as it is.
Reduction only explains the failures afterwards.
"""

import contextlib
import copy
import dataclasses
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.conform import mistakes
from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.conform.cached_oracle import CachedOracle
from pytest_walshadow.conform.findings import (
    Case,
    Cause,
    Defect,
    Failure,
    Provenance,
    RoleRun,
    Symptom,
    digest,
)
from pytest_walshadow.conform.properties import draw_examples
from pytest_walshadow.conform.roles.base import Reply, Role
from pytest_walshadow.conform.roles.check import Check
from pytest_walshadow.conform.roles.edit import Edit
from pytest_walshadow.conform.roles.materialize import Materialize
from pytest_walshadow.conform.roles.read import Read
from pytest_walshadow.conform.roles.write import Write
from pytest_walshadow.conform.shrinking import shrink
from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.subjects.protocol import ProtocolError, Unsupported
from pytest_walshadow.subjects.subject import Subject

Progress = Callable[[str], None]

ROLE_TYPES = {role.name: role for role in (Write, Read, Check, Edit, Materialize)}
UNREPEATABLE = Cause(frozenset({"unrepeatable"}))

_BATCH_SIZE = 250
_MAX_SLOW_FAILURES = 200
_MAX_UNREPEATABLE = 200
_MAX_REDUCTION_REQUESTS = 5000
_SLOW_SYMPTOMS = (Symptom.HANG, Symptom.FLOOD)
# An input like one that hung gets this multiple of the slowest answer, and at least a second.
_SLOWEST_FACTOR = 20


class SearchOptions(NamedTuple):
    seed: int = 0
    scale: float = 1
    """How many random inputs to draw, as a multiple of the default."""
    fixed_cases: bool = True
    parts: str = ".*"
    """An expression for the names of the parts of the sweep that are tried."""


def examine(
    subject: Subject,
    oracle: Oracle,
    role_name: str,
    options: SearchOptions | None = None,
    *,
    baseline: Baseline | None = None,
    scratch: Path | None = None,
    progress: Progress | None = None,
) -> RoleRun:
    """The sweep, then the recorded cases, then random inputs."""
    seed, scale, fixed_cases, parts = options or SearchOptions()
    with Search.open(subject, oracle, role_name, baseline, scratch, progress) as search:
        search.sweep(parts)
        search.explore(search.role.recorded() if fixed_cases else ())
        search.explore(search.draw(seed, round(search.role.examples * scale)))
        return search.result()


def replay(
    subject: Subject, oracle: Oracle, role_name: str, case: Case, scratch: Path | None = None
) -> RoleRun:
    """Just one input, from a report."""
    with Search.open(subject, oracle, role_name, scratch=scratch) as search:
        search.replay([case])
        if not (run := search.result()).asked:
            raise SetupError(
                "that input is never sent: it is ambiguous, the host decides it, "
                "or its files do not stay inside their directory"
            )
        return run


class _Explanation(NamedTuple):
    """An input that has all these traits, and fails in the same way, has this cause."""

    traits: frozenset[str]
    cause: Cause


class Search:
    def __init__(self, role: Role, baseline: Baseline, progress: Progress | None = None) -> None:
        self.role = role
        self._baseline = baseline
        self._progress = progress or (lambda text: None)
        self._faults: dict[str, Sequence[Defect]] = {}
        self._tried: set[str] = set()
        self._parts: set[str] = set()
        self._failures: list[Failure] = []
        self._explanations: dict[object, list[_Explanation]] = defaultdict(list)
        self._unanswered: set[tuple[Symptom, frozenset[str]]] = set()
        self._counts = Counter[str]()
        self._stopped: str | None = None

    @classmethod
    @contextlib.contextmanager
    def open(
        cls,
        subject: Subject,
        oracle: Oracle,
        role_name: str,
        baseline: Baseline | None = None,
        scratch: Path | None = None,
        progress: Progress | None = None,
    ) -> Iterator["Search"]:
        with tempfile.TemporaryDirectory(prefix="subject-", dir=scratch) as directory:
            role = ROLE_TYPES[role_name](subject, CachedOracle(oracle), Path(directory).resolve())
            yield cls(role, baseline or Baseline(), progress)

    def sweep(self, parts: str = ".*") -> None:
        """Try the systematic inputs and the baseline's, and keep every failure."""
        inputs: dict[str, tuple[Case, str]] = {}
        for title, cases in self.role.sweep().items():
            if not re.fullmatch(parts, title):
                continue
            keys = list(map(digest, cases))
            self._parts.add(part := digest(keys, 3))
            for key, case in zip(keys, cases, strict=True):
                inputs.setdefault(key, (case, part))
        found: list[Failure] = []
        self._require_an_answer()
        for case, key in self._judged([case for case, _ in inputs.values()], "sweep"):
            found += self._failures_of(case, key, Provenance.SWEEP, inputs[key][1])
        self._explain_all(found)
        self.replay(self._baseline.regression_inputs(self.role.name))

    def replay(self, cases: Sequence[Case]) -> None:
        """Try stored inputs, and keep every failure."""
        found: list[Failure] = []
        try:
            new = [case for case in cases if digest(case) not in self._tried]
            for case, key in self._judged(new, "regression inputs"):
                found += self._failures_of(case, key, Provenance.REGRESSION)
            self._explain_all(found)
        except (KeyError, TypeError, AttributeError, UnicodeError):
            message = "a stored input does not fit its role; copy it whole from a report"
            raise SetupError(message) from None

    def draw(self, seed: int, count: int) -> list[Case]:
        """Hypothesis does not shrink these: its result would depend on the seed."""
        if self._stopped or not count:
            return []
        return draw_examples(self.role.strategy(), f"{seed} {self.role.name}", count)

    def explore(self, cases: Iterable[Case]) -> None:
        """Keep only new kinds of failure, so that a known mistake has one id under any seed."""
        for case, key in self._judged(list(cases), "other inputs"):
            for fault in self._faults[key]:
                if not self._explanation(case, fault):
                    self._keep_if_new(self._reduced(case, fault), fault)

    def result(self) -> RoleRun:
        asked, unsupported = self._counts["asked"], self._counts["unsupported"]
        failures = list(self._failures)
        if self._parts and asked == unsupported and not self._supports_another_major():
            fault = Defect(Symptom.UNSUPPORTED, "answered unsupported to every request")
            failures.append(self._illustration(self.role.minimal_case(), fault, Cause()))
        return RoleRun(
            self.role.name,
            self.role.major,
            failures,
            asked,
            unsupported,
            self._stopped,
            frozenset(self._parts),
            frozenset(self._tried),
            tuple(dict.fromkeys(self.role.notes)),
        )

    # Asking and judging

    def _require_an_answer(self) -> None:
        case = self.role.minimal_case()
        if isinstance(self._ask(case), Defect) and isinstance(fault := self._ask(case), Defect):
            self._failures.append(self._illustration(case, fault, Cause()))
            self._stopped = f"{fault.symptom.summary} on the plainest input"

    def _judged(self, cases: Sequence[Case], title: str) -> Iterator[tuple[Case, str]]:
        """Each fair input with its key in `_faults`. The server is asked a batch at a time."""
        for start in range(0, len(cases), _BATCH_SIZE):
            if self._stopped:
                return
            batch = cases[start : start + _BATCH_SIZE]
            self.role.prepare(batch)
            answers = []
            for number, case in enumerate(batch, start + 1):
                self._progress(f"{title}, {number} of {len(cases)}")
                if not self._stopped and self.role.is_fair(case):
                    answers.append((case, self._repeatable_answer(case)))
            self.role.look_ahead([(c, each) for c, each in answers if isinstance(each, dict)])
            for case, answer in answers:
                self._faults[key := digest(case)] = self._judge(case, answer)
                yield case, key

    def _repeatable_answer(self, case: Case) -> Reply | Defect | None:
        """A crash or hang is blamed on the input only if a new process repeats it."""
        traits = self.role.cause(case).traits if self._unanswered else frozenset()
        expected = {symptom for symptom, known in self._unanswered if known <= traits}
        answer = self._ask(case, short_timeout=not expected.isdisjoint(_SLOW_SYMPTOMS))
        if not isinstance(answer, Defect):
            return answer
        if answer.symptom not in expected:
            again = self._ask(case)
            if not isinstance(again, Defect) or again.symptom is not answer.symptom:
                self._failures.append(self._illustration(case, answer, UNREPEATABLE))
                self._count("unrepeatable", _MAX_UNREPEATABLE, answer)
                return again
            for each in (case, self._reduced(case, answer)):
                self._unanswered.add((answer.symptom, self.role.cause(each).traits))
        if answer.symptom in _SLOW_SYMPTOMS:
            self._count("slow", _MAX_SLOW_FAILURES, answer)
        return answer

    def _count(self, what: str, limit: int, fault: Defect) -> None:
        self._counts[what] += 1
        if self._counts[what] >= limit:
            self._stopped = f"{fault.symptom.summary}, {limit} times so far"

    def _ask(self, case: Case, *, short_timeout: bool = False) -> Reply | Defect | None:
        """None if it is unsupported."""
        subject = self.role.subject
        short = min(subject.timeout, max(1.0, round(_SLOWEST_FACTOR * subject.slowest, 1)))
        self.role.timeout = short if short_timeout else None
        self._counts["asked"] += 1
        try:
            return self.role.ask(case)
        except Unsupported:
            self._counts["unsupported"] += 1
            return None
        except ProtocolError as error:
            symptom = Symptom[error.kind.upper().replace("-", "_")]
            return Defect(symptom, str(error), stderr=error.stderr)

    def _judge(self, case: Case, answer: Reply | Defect | None) -> Sequence[Defect]:
        if answer is None or isinstance(answer, Defect):
            return [answer] if answer else []
        try:
            return list(self.role.judge(case, answer))
        except guc.LimitError as error:
            return [Defect(Symptom.BAD_REPLY, f"wrote a file that cannot be judged: {error}")]

    def _failures_of(
        self, case: Case, key: str, provenance: Provenance, part: str = ""
    ) -> list[Failure]:
        self._tried.add(key)
        return [
            Failure(self.role.name, case, each, Cause(), provenance, part)
            for each in self._faults[key]
        ]

    def _supports_another_major(self) -> bool:
        """A tool may leave out a major. One that leaves out all of them has shown nothing."""
        role = copy.copy(self.role)
        for role.major in MAJORS:
            with contextlib.suppress(Unsupported, ProtocolError):
                role.ask(role.minimal_case())
                return True
        return False

    # Explaining

    def _explain_all(self, failures: Sequence[Failure]) -> None:
        if failures:  # a restart tells apart the failures that depend on earlier requests
            self.role.subject.stop()
        for number, failure in enumerate(failures, 1):
            self._progress(f"reducing failures, {number} of {len(failures)}")
            cause = self._explanation(failure.case, failure.fault)
            cause = cause or self._explain(failure.case, failure.fault)
            self._failures.append(dataclasses.replace(failure, cause=cause))

    def _explanation(self, case: Case, fault: Defect) -> Cause | None:
        known = self._explanations.get(fault.kind)
        traits = self.role.cause(case).traits if known else frozenset()
        return next((each.cause for each in known or () if each.traits <= traits), None)

    def _explain(self, case: Case, fault: Defect) -> Cause:
        smallest = self._reduced(case, fault)
        cause = self._cause_of(smallest, fault)
        known = self._explanations[fault.kind]
        if all(each.cause != cause for each in known):
            if fault.symptom not in _SLOW_SYMPTOMS:  # ask again, as a replay will
                self._faults.pop(digest(smallest), None)
            if its_fault := self._fault_like(smallest, fault):
                self._failures.append(self._illustration(smallest, its_fault, cause))
            else:
                cause = UNREPEATABLE
            known.append(_Explanation(self.role.cause(smallest).traits, cause))
        if traits := self.role.cause(case).traits:
            known.append(_Explanation(traits, cause))
        return cause

    def _reduced(self, case: Case, fault: Defect) -> Case:
        if self._counts["reducing"] >= _MAX_REDUCTION_REQUESTS:
            return case
        return shrink(
            case, self.role.reductions, lambda other: bool(self._fault_like(other, fault))
        )

    def _fault_like(self, case: Case, fault: Defect) -> Defect | None:
        if (key := digest(case)) not in self._faults:
            if not self.role.is_fair(case):
                return None
            self._counts["reducing"] += 1
            has_hung = any(symptom in _SLOW_SYMPTOMS for symptom, _ in self._unanswered)
            answer = self._ask(case, short_timeout=has_hung or fault.symptom in _SLOW_SYMPTOMS)
            self._faults[key] = self._judge(case, answer)
        return next((each for each in self._faults[key] if each.kind == fault.kind), None)

    def _cause_of(self, smallest: Case, fault: Defect) -> Cause:
        cause = self.role.cause(smallest)
        blamed = {f"setting-{fault.setting}"} if fault.setting else set()
        return cause._replace(features=cause.features | blamed)

    def _illustration(self, case: Case, fault: Defect, cause: Cause) -> Failure:
        return Failure(self.role.name, case, fault, cause, Provenance.REDUCTION)

    def _keep_if_new(self, smallest: Case, like: Defect) -> None:
        fault = self._fault_like(smallest, like) or like
        cause = self._cause_of(smallest, fault)
        new = Failure(self.role.name, smallest, fault, cause, Provenance.REGRESSION)
        if self._explanation(smallest, fault):
            return
        self._explanations[fault.kind].append(_Explanation(self.role.cause(smallest).traits, cause))
        if not mistakes.resembles(new, self._failures):
            self._tried.add(digest(smallest))
            self._failures.append(new)
