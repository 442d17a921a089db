"""Judge one role of a subject on one major. The command, `fuzz` and pytest all come here.

Each input is asked and judged, and each fault is compared with the baseline. Only then are the
failures reduced and grouped for the reader.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from pytest_walshadow.conform import drawing
from pytest_walshadow.conform.asking import Asker
from pytest_walshadow.conform.baseline import Baseline, Match, part_record
from pytest_walshadow.conform.cached_oracle import CachedOracle
from pytest_walshadow.conform.findings import Case, Cause, Defect, Failure, RoleRun, Symptom
from pytest_walshadow.conform.grouping import Grouping
from pytest_walshadow.conform.roles import check, edit, materialize, read, write
from pytest_walshadow.conform.sweep import Input, Sweep
from pytest_walshadow.errors import SetupError
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.subjects.subject import Subject

ROLE_TYPES = {
    role.name: role
    for role in (write.Write, read.Read, check.Check, edit.Edit, materialize.Materialize)
}

# A tool that claims a single Boolean setting is judged on twice as many.
_MIN_JUDGED = 20


class SearchOptions(NamedTuple):
    seed: int = 0
    scale: float = 1
    """How many inputs to draw, as a multiple of the default."""
    fixed_cases: bool = True
    parts: str = ".*"
    """An expression for the names of the parts of the sweep that are tried."""
    majors: Sequence[int] = ()
    """Those of the whole run. A tool may leave out some of them."""
    is_strict: bool = False
    """Whether a known symptom is too little to excuse an input that the baseline never met."""
    exitfirst: bool = False
    """Whether to stop at the first failure that is certainly new, and reduce nothing."""


def examine(
    subject: Subject,
    oracle: Oracle,
    role: str,
    options: SearchOptions | None = None,
    baseline: Baseline | None = None,
) -> RoleRun:
    search = Search(subject, oracle, role, options or SearchOptions(), baseline or Baseline())
    search.conform()
    return search.result()


class Search:
    def __init__(
        self,
        subject: Subject,
        oracle: Oracle,
        role: str,
        options: SearchOptions,
        baseline: Baseline,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.role = ROLE_TYPES[role](subject, CachedOracle(oracle))
        self.options, self._progress = options, progress
        self.asker = Asker(self.role, progress)
        self._match = Match(baseline, role, oracle.version)
        self._plainest = Input(self.role.minimal_case(), setting=self.role.minimal_setting)
        self._listed = {self._plainest.key: self._plainest}
        """The inputs that every run tries, whatever its seed."""
        self._grouping = Grouping(self.role, self.asker, self._match, self._listed)
        self._tried: set[str] = set()
        self._parts: set[str] = set()
        self._in_parts: set[str] = set()
        self._pending: list[tuple[Input, Sequence[Defect]]] = []
        self._failures: list[Failure] = []
        self._lost: list[Case] = []
        self._known_symptoms: dict[Symptom, str] = {}

    def conform(self) -> None:
        """The sweep, the subject's claims, the recorded cases, drawn and stored inputs."""
        role, options = self.role, self.options
        if role.name not in role.subject.roles:
            self._lose([self._plainest.case], f"no longer declares the role {role.name}")
            return
        self._try([self._plainest], "sweep")
        for _, (fault, *_) in self._pending:
            if fault.is_silence:
                self.asker.stop(f"{fault.symptom.summary} on the plainest input")
        for sweep in (role.sweep, role.second_survey, role.follow_claims):
            chosen = {k: part for k, part in sweep().items() if re.fullmatch(options.parts, k)}
            self._try_parts(chosen, "sweep")
        if options.fixed_cases:
            self._try_parts({"recorded": list(map(Input, role.recorded()))}, "recorded cases")
        count = round(role.examples * options.scale)
        for number, start in enumerate(range(0, count, role.examples)):
            cases = self.draw(number, min(role.examples, count - start))
            if cases and not number:
                self._record_part(list(map(Input, cases)))
        self.try_stored(self._match.stored_cases)
        self._lose(self._lost, "no longer claims it")
        self._require_proof()

    def draw(self, number: int, count: int) -> list[Case]:
        """One batch of the role's strategy."""
        if self.asker.stopped:
            return []
        batch = self.role.drawn(), f"{self.options.seed} {self.role.name} {number}", count
        cases, shrink = drawing.draw(*batch), partial(drawing.shrink_drawn, *batch)
        self._try((Input(case, shrink=shrink) for case in cases), "drawn inputs")
        return cases

    def try_stored(self, cases: Iterable[Case]) -> None:
        """Try inputs that no part of the sweep holds, and settle all that has failed so far."""
        try:
            self._try(map(Input, cases), "other inputs")
        except (KeyError, TypeError, AttributeError, UnicodeError):
            message = "a stored input does not fit its role; copy it whole from a report"
            raise SetupError(message) from None
        while self._pending:
            self._settle()

    def replay(self, case: Case) -> None:
        self._list(self.role.sweep())
        self._list(self.role.follow_claims(case))
        self.try_stored([case])
        if self.asker.unsupported:
            self.asker.stop("the subject does not support that input")
        elif not self._tried and not self.asker.stopped:
            raise SetupError(
                "that input is never sent: it is ambiguous, the host decides it, "
                "or its files do not stay inside their directory"
            )

    def result(self) -> RoleRun:
        failures = list(self._failures)
        for case, fault in self.asker.unrepeatable:
            cause = self._grouping.unrepeatable(case, fault)
            failures.append(Failure(case, fault, cause, self._match.by_id(cause.id)))
        if failures:  # what went wrong may have left a state that the next role should not meet
            self.role.subject.stop()
        unsupported = self._tried & self.asker.unsupported
        return RoleRun(
            self.role.name,
            self.role.major,
            failures,
            len(self._tried),
            len(unsupported),
            self.asker.stopped,
            frozenset(self._parts),
            frozenset(self._tried - unsupported),
            tuple(dict.fromkeys(self.role.notes)),
            self.asker.ends_all,
        )

    # Asking and judging

    def _list(self, sweep: Sweep) -> None:
        for item in itertools.chain(*sweep.values()):
            self._listed.setdefault(item.key, item)

    def _try_parts(self, sweep: Sweep, title: str) -> None:
        self._list(sweep)
        for part in sweep.values():
            self._match.meet([item.key for item in part])
        self._try(itertools.chain(*sweep.values()), title)
        for part in sweep.values():
            self._record_part(part)

    def _try(self, inputs: Iterable[Input], title: str) -> None:
        new = {i.key: self._listed.get(i.key, i) for i in inputs if i.key not in self._tried}
        for item, faults in self.asker.judge_all(list(new.values()), title):
            self._tried.add(item.key)
            if item.setting:
                self.role.claims[item.setting] |= item.key not in self.asker.unsupported
            if faults:
                self._pending.append((item, faults))
                if self.options.exitfirst and self._match.is_new(item, faults):
                    self.asker.stop("the first new failure was found", ends_all=True)

    def _require_proof(self) -> None:
        judged = len(self._tried - self.asker.unsupported)
        others = set(self.options.majors) - {self.role.major}
        is_left_out = not judged and any(map(self.asker.supports, others))
        if judged < _MIN_JUDGED and len(self._tried) > judged and not is_left_out:
            self.asker.stop(
                f"the subject supports {judged} of the inputs, too few to prove anything"
            )

    # Comparing with the baseline

    def _record_part(self, part: Sequence[Input]) -> None:
        keys = [item.key for item in part]
        unclaimed = [
            item.key in self.asker.unsupported or not self.role.is_claimed(item.case)
            for item in part
        ]
        self._parts.add(part_record(keys, unclaimed))
        self._in_parts.update(keys)
        self._lost += (part[index].case for index in self._match.meet(keys) if unclaimed[index])

    def _lose(self, cases: Sequence[Case], did: str) -> None:
        fault, key = Defect(Symptom.UNSUPPORTED, did), f"{self.role.name}/unsupported/judged-before"
        why = "The baseline saw this judged. Write it again if the tool now claims less."
        for case in cases:
            self._failures.append(
                Failure(case, fault, Cause(key, why, why, False, cases[0], fault))
            )

    def _settle(self) -> None:
        grouping, pending, self._pending = self._grouping, self._pending, []
        # Plain before combined, so that a combination finds the failing class that it holds.
        pending.sort(key=lambda p: (p[0].key not in self._listed, len(grouping.essence(p[0]))))
        rest = []
        for item, faults in pending:
            for fault, known in zip(faults, self._match.entries_of(item, faults), strict=True):
                if known:
                    self._known_symptoms.setdefault(fault.symptom, known)
                    self._keep(item, fault, grouping.known_cause(item, fault, known))
                else:
                    rest.append((item, fault))
        for number, (item, fault) in enumerate(rest, 1):
            self._progress(f"reducing failures, {number} of {len(rest)}")
            self._keep(item, fault, grouping.cause(item, fault))
            # A baseline stores each example and tries it, so it must know all that is wrong there.
            while grouping.examples:
                if (example := grouping.examples.pop()).key not in self._tried:
                    self._tried.add(example.key)
                    self._pending.append((example, self.asker.faults_of(example.case)))

    def _keep(self, item: Input, fault: Defect, cause: Cause) -> None:
        is_met, is_listed = self._match.has_met(item.key), item.key in self._listed
        known = cause.known or self._match.by_id(cause.id, is_met=is_met)
        # A subject that has not changed must pass, on another seed and after an upgrade.
        is_unforeseen = self._match.is_of_0_2_0 or not is_listed
        is_excused = is_unforeseen and not (known or is_met or self.options.is_strict)
        alike = self._known_symptoms.get(fault.symptom, "") if is_excused else ""
        failure = Failure(item.case, fault, cause, known or alike, item.key in self._in_parts)
        self._failures.append(
            failure._replace(is_listed=is_listed, is_met=is_met, is_only_alike=bool(alike))
        )
