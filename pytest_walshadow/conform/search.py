"""Judge one role of a subject on one major. The command, `fuzz` and pytest all come here.

Each input is asked and judged, and each fault is compared with the baseline. Only then are the
failures reduced and grouped for the reader.
"""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow.conform import drawing
from pytest_walshadow.conform.asking import Asker
from pytest_walshadow.conform.baseline import Baseline, Match, part_record
from pytest_walshadow.conform.cached_oracle import CachedOracle
from pytest_walshadow.conform.findings import Case, Cause, Defect, Failure, RoleRun, Symptom, digest
from pytest_walshadow.conform.grouping import Grouping, Root
from pytest_walshadow.conform.roles.base import Role
from pytest_walshadow.conform.roles.check import Check
from pytest_walshadow.conform.roles.edit import Edit
from pytest_walshadow.conform.roles.materialize import Materialize
from pytest_walshadow.conform.roles.read import Read
from pytest_walshadow.conform.roles.write import Write
from pytest_walshadow.conform.sweep import Input, Sweep
from pytest_walshadow.errors import SetupError
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.subjects.subject import Subject

Progress = Callable[[str], None]
Shrinker = Callable[[Case, Callable[[Case], bool]], Case]

ROLE_TYPES = {role.name: role for role in (Write, Read, Check, Edit, Materialize)}

# A tool that claims a single Boolean setting is judged on twice as many.
_MIN_JUDGED = 20
# These bound the time that goes into the report, and bear on no verdict.
_MAX_REDUCTION_REQUESTS, _MAX_SHRUNK, _MAX_RESTARTS = 5000, 3, 5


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
    role_name: str,
    options: SearchOptions | None = None,
    *,
    baseline: Baseline | None = None,
    scratch: Path | None = None,
    progress: Progress | None = None,
) -> RoleRun:
    with Search.open(subject, oracle, role_name, options, baseline, scratch, progress) as search:
        search.conform()
        return search.result()


class _Pending(NamedTuple):
    item: Input
    key: str
    faults: Sequence[Defect]
    is_listed: bool
    """Whether every run tries it, whatever its seed."""
    shrinker: Shrinker | None = None


class Search:
    def __init__(
        self, role: Role, options: SearchOptions, match: Match, progress: Progress
    ) -> None:
        self.role, self.options, self._match, self._progress = role, options, match, progress
        self.asker = Asker(role, progress)
        plainest = Input(role.minimal_case(), setting=role.minimal_setting)
        self._listed = {digest(plainest.case): plainest}
        self._grouping = Grouping(role, self._listed)
        self._tried: set[str] = set()
        self._parts: set[str] = set()
        self._in_parts: set[str] = set()
        self._pending: list[_Pending] = []
        self._failures: list[Failure] = []
        self._lost: list[Case] = []
        self._known_symptoms: dict[Symptom, str] = {}
        self._stateful: dict[str, Cause] = {}
        self._shrunk = self._restarts = 0

    @classmethod
    @contextlib.contextmanager
    def open(
        cls,
        subject: Subject,
        oracle: Oracle,
        role_name: str,
        options: SearchOptions | None = None,
        baseline: Baseline | None = None,
        scratch: Path | None = None,
        progress: Progress | None = None,
    ) -> Iterator["Search"]:
        with tempfile.TemporaryDirectory(prefix="subject-", dir=scratch) as directory:
            role = ROLE_TYPES[role_name](subject, CachedOracle(oracle), Path(directory).resolve())
            match = Match(baseline or Baseline(), role_name, oracle.version)
            yield cls(role, options or SearchOptions(), match, progress or (lambda text: None))

    def conform(self) -> None:
        """The sweep, the subject's claims, the recorded cases, drawn and stored inputs."""
        role, options = self.role, self.options
        if role.name not in role.subject.roles:
            self._lose([role.minimal_case()], f"no longer declares the role {role.name}")
            return
        self._try(list(self._listed.values()), "sweep", True)
        if self._pending and self._pending[0].faults[0].is_silence:
            summary = self._pending[0].faults[0].symptom.summary
            self.asker.stop(f"{summary} on the plainest input")
        for sweep in (role.sweep, role.second_survey, role.follow_claims):
            chosen = {k: part for k, part in sweep().items() if re.fullmatch(options.parts, k)}
            self._try_parts(chosen, "sweep")
        if options.fixed_cases:
            self._try_parts({"recorded": list(map(Input, role.recorded()))}, "recorded cases")
        count = round(role.examples * options.scale)
        for number, start in enumerate(range(0, count, role.examples)):
            self.draw(number, min(role.examples, count - start), is_recorded=not number)
        self.try_stored(self._match.stored_cases)
        self._lose(self._lost, "no longer claims it")
        self._require_proof()

    def draw(self, number: int, count: int, *, is_recorded: bool = False) -> list[Case]:
        """One batch of the role's strategy."""
        if self.asker.stopped:
            return []
        batch = self.role.drawn(), f"{self.options.seed} {self.role.name} {number}", count
        cases = drawing.draw(*batch)
        self._try(map(Input, cases), "drawn inputs", False, partial(drawing.shrink_drawn, *batch))
        if is_recorded:
            self._record_part(list(map(digest, cases)), cases)
        return cases

    def try_stored(self, cases: Iterable[Case]) -> None:
        """Try inputs that no part of the sweep holds, and settle all that has failed so far."""
        try:
            self._try(map(Input, cases), "other inputs", False)
        except (KeyError, TypeError, AttributeError, UnicodeError):
            message = "a stored input does not fit its role; copy it whole from a report"
            raise SetupError(message) from None
        self._settle()

    def replay(self, case: Case) -> None:
        for sweep in (self.role.sweep(), self.role.follow_claims(case)):
            for item in (item for part in sweep.values() for item in part):
                self._listed.setdefault(digest(item.case), item)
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

    def _try_parts(self, sweep: Sweep, title: str) -> None:
        keys = {name: [digest(item.case) for item in part] for name, part in sweep.items()}
        inputs: dict[str, Input] = {}
        for name, part in sweep.items():
            self._match.meet(keys[name])
            for key, item in zip(keys[name], part, strict=True):
                inputs[key] = self._listed.setdefault(key, item)
        self._try_keyed(inputs, title, True)
        for name, part in sweep.items():
            self._record_part(keys[name], [item.case for item in part])

    def _try(
        self, inputs: Iterable[Input], title: str, is_listed: bool, shrinker: Shrinker | None = None
    ) -> None:
        keyed = {digest(item.case): item for item in inputs}
        self._try_keyed(
            {k: self._listed.get(k, keyed[k]) for k in keyed}, title, is_listed, shrinker
        )

    def _try_keyed(
        self,
        inputs: Mapping[str, Input],
        title: str,
        is_listed: bool,
        shrinker: Shrinker | None = None,
    ) -> None:
        new = {key: item.case for key, item in inputs.items() if key not in self._tried}
        for key, faults in self.asker.judge_all(new, title):
            self._tried.add(key)
            if setting := inputs[key].setting:
                self.role.claims[setting] |= key not in self.asker.unsupported
            if faults:
                self._pending.append(_Pending(inputs[key], key, faults, is_listed, shrinker))
                if self.options.exitfirst and self._match.is_new(inputs[key].case, key, faults):
                    self.asker.stop("the first new failure was found", ends_all=True)

    def _record_part(self, keys: Sequence[str], cases: Sequence[Case]) -> None:
        unclaimed = [
            key in self.asker.unsupported or not self.role.is_claimed(case)
            for key, case in zip(keys, cases, strict=True)
        ]
        self._parts.add(part_record(keys, unclaimed))
        self._in_parts.update(keys)
        self._lost += (cases[index] for index in self._match.meet(keys) if unclaimed[index])

    def _lose(self, cases: Sequence[Case], did: str) -> None:
        fault = Defect(Symptom.UNSUPPORTED, did)
        why = "The baseline saw this judged. Write it again if the tool now claims less."
        for case in cases:
            cause = Cause(
                f"{self.role.name}/unsupported/judged-before", why, why, False, cases[0], fault
            )
            self._failures.append(Failure(case, fault, cause))

    def _require_proof(self) -> None:
        judged = len(self._tried - self.asker.unsupported)
        others = set(self.options.majors) - {self.role.major}
        is_left_out = not judged and any(map(self.asker.supports, others))
        if judged < _MIN_JUDGED and len(self._tried) > judged and not is_left_out:
            self.asker.stop(
                f"the subject supports {judged} of the inputs, too few to prove anything"
            )

    # Comparing, then reducing and grouping

    def _settle(self) -> None:
        grouping = self._grouping
        while self._pending:
            pending, self._pending = self._pending, []
            # Plain before combined, so that a combination finds the failing class that it holds.
            pending.sort(key=lambda each: (not each.is_listed, len(grouping.essence(each.item))))
            rest = []
            for each in pending:
                entries = self._match.entries_of(each.item.case, each.key, each.faults)
                for fault, known in zip(each.faults, entries, strict=True):
                    if not known:
                        rest.append((each, fault))
                        continue
                    self._known_symptoms.setdefault(fault.symptom, known)
                    root = grouping.containing(each.item, fault, partial(_is_of, known))
                    self._keep(
                        each, fault, root or grouping.add(grouping.root_of(each.item, fault, known))
                    )
            for number, (each, fault) in enumerate(rest, 1):
                self._progress(f"reducing failures, {number} of {len(rest)}")
                self._keep(each, fault, self._root_for(each, fault))

    def _keep(self, failed: _Pending, fault: Defect, root: Root) -> None:
        known, is_met = root.known, self._match.has_met(failed.key)
        known = known or self._match.by_id(root.cause.id, is_met=is_met)
        # A subject that has not changed must pass, on another seed and after an upgrade.
        is_unforeseen = self._match.is_of_0_2_0 or not failed.is_listed
        is_excused = is_unforeseen and not (known or is_met or self.options.is_strict)
        alike = self._known_symptoms.get(fault.symptom, "") if is_excused else ""
        is_in_part = failed.key in self._in_parts
        failure = Failure(failed.item.case, fault, root.cause, known or alike, is_in_part)
        self._failures.append(
            failure._replace(is_listed=failed.is_listed, is_met=is_met, is_only_alike=bool(alike))
        )

    def _root_for(self, failed: _Pending, fault: Defect) -> Root:
        grouping, item, is_met = self._grouping, failed.item, self._match.has_met(failed.key)

        def may_join(root: Root) -> bool:
            return not (root.known and is_met) or bool(self._match.by_id(root.known, is_met=True))

        def fails(case: Case) -> bool:
            # A new failure must not be shown by an input that the baseline knows.
            like = self.asker.fault_like(case, fault)
            return bool(like and not (is_met and self._match.is_recorded(case, like)))

        if root := grouping.find(item, fault, may_join):
            return root
        if fault.nature in self._stateful and "previous" not in item.case:
            return Root(frozenset(), self._stateful[fault.nature])
        is_open = not is_met and any(root.known for root in grouping.roots)
        if is_open or self.asker.extra_requests < _MAX_REDUCTION_REQUESTS:
            if failed.shrinker and self._shrunk < _MAX_SHRUNK:
                self._shrunk += 1
                held = self.role.classes_held
                before = held(item.case)
                item = Input(failed.shrinker(item.case, lambda c: held(c) <= before and fails(c)))
            smallest, item = grouping.reduce(item, fails)
            if root := grouping.containing(smallest, fault, may_join):
                return root
        its_fault = self.asker.fault_like(item.case, fault) or fault
        if root := grouping.find(item, its_fault, may_join):
            return root
        if not self._repeats(item.case, its_fault):
            cause = self._stateful[fault.nature] = grouping.unrepeatable(failed.item.case, fault)
            return Root(frozenset(), cause)
        # A baseline stores this example and tries it, so it must know all that is wrong with it.
        if (key := digest(item.case)) not in self._tried:
            self._tried.add(key)
            self._pending.append(_Pending(item, key, self.asker.faults_of(item.case), False))
        return grouping.add(grouping.root_of(item, its_fault))

    def _repeats(self, case: Case, fault: Defect) -> bool:
        """Whether a replay would show it. A missing answer has been asked for twice already."""
        if fault.is_silence or self.asker.stopped or "standby" in case:
            return True
        if (restarts := self._restarts) < _MAX_RESTARTS:
            self._restarts = restarts + 1
            self.role.subject.stop()
        return bool(self.asker.fault_like(case, fault, afresh=True))


def _is_of(known: str, root: Root) -> bool:
    return root.known == known
