"""Put inputs to a subject, have its answers judged, and stop when it is of no more use."""

import copy
from collections.abc import Callable, Iterator, Sequence

from pytest_walshadow import guc
from pytest_walshadow.conform.findings import Case, Defect, Symptom, digest
from pytest_walshadow.conform.roles.base import Reply, Role
from pytest_walshadow.conform.sweep import Input
from pytest_walshadow.strategies.classes import InputClass
from pytest_walshadow.subjects import ProtocolError, SubjectBroken, Unsupported

_BATCH_SIZE = 1000
_MAX_SILENCES = 200
_SLOW_SYMPTOMS = (Symptom.HANG, Symptom.FLOOD)
# An input like one that hung gets this multiple of the slowest answer, and at least a second.
_SLOWEST_FACTOR = 20


class Asker:
    def __init__(self, role: Role, progress: Callable[[str], None]) -> None:
        self._role, self._progress = role, progress
        self._faults: dict[str, Sequence[Defect]] = {}
        self._silences: set[tuple[Symptom, frozenset[InputClass]]] = set()
        self._slow = 0
        self._answered: Case | None = None
        self.unsupported: set[str] = set()
        self.unrepeatable: list[tuple[Case, Defect]] = []
        """Each input that got no usable answer, but got one from a new process."""
        self.extra_requests = 0
        """Those made to reduce an input."""
        self.stopped: str | None = None
        self.ends_all = False

    def stop(self, why: str, *, ends_all: bool = False) -> None:
        self.stopped, self.ends_all = self.stopped or why, self.ends_all or ends_all

    def judge_all(
        self, inputs: Sequence[Input], title: str
    ) -> Iterator[tuple[Input, Sequence[Defect]]]:
        """The faults of each fair input. The server is asked a batch at a time."""
        for start in range(0, len(inputs), _BATCH_SIZE):
            if self.stopped:
                return
            batch, answers = inputs[start : start + _BATCH_SIZE], []
            self._role.prepare([item.case for item in batch])
            for number, item in enumerate(batch, start + 1):
                self._progress(f"{title}, {number} of {len(inputs)}")
                if self.stopped or not self._role.may_send(item.case):
                    continue
                if isinstance(answer := self._repeatable_answer(item.case), Defect):
                    self._faults[item.key] = [answer]
                    yield item, [answer]  # at once, since each such input costs a restart
                elif not self.ends_all:
                    answers.append((item, answer))
            if answers and answers[-1][1] is None:
                self._require_consistency()
            self._role.look_ahead([(item.case, each) for item, each in answers if each])
            for item, answer in answers:
                if answer is None:
                    self.unsupported.add(item.key)
                self._faults[item.key] = self._judge(item.case, answer)
                yield item, self._faults[item.key]

    def faults_of(self, case: Case, *, afresh: bool = False) -> Sequence[Defect]:
        """For an input that reduction has made."""
        if (key := digest(case)) in self._faults and not afresh:
            return self._faults[key]
        if self.stopped or not self._role.may_send(case):
            return ()
        self.extra_requests += 1
        has_hung = any(symptom in _SLOW_SYMPTOMS for symptom, _ in self._silences)
        self._faults[key] = self._judge(case, self._ask(case, is_hurried=has_hung))
        return self._faults[key]

    def fault_like(self, case: Case, fault: Defect, *, afresh: bool = False) -> Defect | None:
        faults = self.faults_of(case, afresh=afresh)
        return next((each for each in faults if each.kind == fault.kind), None)

    def supports(self, major: int) -> bool:
        """Whether the subject answers anything for another major."""
        role = copy.copy(self._role)
        role.major = major
        for case in (role.minimal_case(), *(each.case for each in role.survey())):
            try:
                return bool(role.put(case))
            except Unsupported:
                continue
            except (ProtocolError, SubjectBroken):
                break
        return False

    def _require_consistency(self) -> None:
        """Tell a narrow tool from one that has given up."""
        if self._answered and not self.stopped and self._ask(self._answered) is None:
            self.stop("the subject has begun to answer unsupported to what it answered before")

    def _repeatable_answer(self, case: Case) -> Reply | Defect | None:
        """A crash or hang is blamed on the input only if a new process repeats it."""
        held = frozenset(self._role.classes_held(case)) if self._silences else frozenset()
        expected = {symptom for symptom, known in self._silences if known <= held}
        answer = self._ask(case, is_hurried=not expected.isdisjoint(_SLOW_SYMPTOMS))
        if not isinstance(answer, Defect):
            self._answered = self._answered or (case if answer else None)
            return answer
        if answer.symptom not in expected:
            again = self._ask(case)
            if not isinstance(again, Defect) or again.symptom is not answer.symptom:
                self.unrepeatable += [(case, answer)] * (not self.stopped)
                self._limit(len(self.unrepeatable), answer)
                return again
            self._silences.add((answer.symptom, frozenset(self._role.classes_held(case))))
        self._slow += answer.symptom in _SLOW_SYMPTOMS
        self._limit(self._slow, answer)
        return answer

    def _limit(self, count: int, fault: Defect) -> None:
        if count >= _MAX_SILENCES:
            self.stop(f"{fault.symptom.summary}, {count} times so far")

    def _ask(self, case: Case, *, is_hurried: bool = False) -> Reply | Defect | None:
        """None if it is unsupported, or if the subject has broken down."""
        subject = self._role.subject
        short = min(subject.timeout, max(1.0, round(_SLOWEST_FACTOR * subject.slowest, 1)))
        self._role.timeout = short if is_hurried else None
        try:
            return self._role.put(case)
        except Unsupported:
            return None
        except ProtocolError as error:
            symptom = Symptom[error.kind.upper().replace("-", "_")]
            return Defect(symptom, str(error), stderr=error.stderr)
        except SubjectBroken as error:
            self.stop(str(error), ends_all=True)
            return None

    def _judge(self, case: Case, answer: Reply | Defect | None) -> Sequence[Defect]:
        if answer is None or isinstance(answer, Defect):
            return [answer] if answer else []
        try:
            return list(self._role.judge(case, answer))
        except guc.LimitError as error:
            return [Defect(Symptom.BAD_REPLY, f"wrote a file that cannot be judged: {error}")]
