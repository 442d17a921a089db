"""Put each failure under the plainest failing input whose classes it holds, or else reduce it.

No failure is dropped here. Whether one is new was settled by its record, if the baseline has met
its input; only the others can join what the baseline knows.
"""

from collections.abc import Callable, Collection, Iterator, Mapping

from pytest_walshadow.conform.asking import Asker
from pytest_walshadow.conform.baseline import Match
from pytest_walshadow.conform.findings import Case, Cause, Defect, digest
from pytest_walshadow.conform.reduction import reduced
from pytest_walshadow.conform.roles.base import SECOND_REQUEST, Role
from pytest_walshadow.conform.sweep import Input
from pytest_walshadow.strategies.classes import InputClass

_ANY_INPUT = "This happens even on the plainest input."
_MAX_NAMED = 3
# These bound the time that goes into the report, and bear on no verdict.
_MAX_REDUCTION_REQUESTS, _MAX_SHRUNK, _MAX_RESTARTS = 5000, 3, 5

_MayJoin = Callable[[Cause], bool]


class Grouping:
    def __init__(self, role: Role, asker: Asker, match: Match, listed: Mapping[str, Input]) -> None:
        self._role, self._asker, self._match, self._listed = role, asker, match, listed
        self._causes: list[Cause] = []
        self._stateful: dict[str, Cause] = {}
        self._shrunk = self._restarts = 0
        self.examples: list[Input] = []
        """The input of each new cause, for the search to take."""

    def essence(self, item: Input) -> frozenset[InputClass]:
        """What another input must hold to be put under this one."""
        if any(each.is_plain for each in item.classes):
            return frozenset(each for each in item.classes if not each.is_plain)
        return self._classes_of(item)

    def known_cause(self, item: Input, fault: Defect, known: str) -> Cause:
        """For a failure that the baseline's entry `known` lists."""
        found = self._containing(item, fault, lambda cause: cause.known == known)
        return found or self._add(self._own(item, fault)._replace(known=known))

    def cause(self, failed: Input, fault: Defect) -> Cause:
        """For a failure that no entry lists."""
        item, is_met = failed, self._match.has_met(failed.key)

        def may_join(cause: Cause) -> bool:
            return not (cause.known and is_met) or bool(self._match.by_id(cause.known, is_met=True))

        def fails(case: Case) -> bool:
            # A new failure must not be shown by an input that the baseline knows.
            like = self._asker.fault_like(case, fault)
            return bool(like and not (is_met and self._match.is_recorded(case, like)))

        if found := self._find(item, fault, may_join):
            return found
        if fault.nature in self._stateful and "previous" not in item.case:
            return self._stateful[fault.nature]
        is_open = not is_met and any(cause.known for cause in self._causes)
        if is_open or self._asker.extra_requests < _MAX_REDUCTION_REQUESTS:
            smallest, item = self._reduce(item, fails)
            if found := self._containing(smallest, fault, may_join):
                return found
        its_fault = self._asker.fault_like(item.case, fault) or fault
        if found := self._find(item, its_fault, may_join):
            return found
        if not self._repeats(item.case, its_fault):
            self._stateful[fault.nature] = self.unrepeatable(failed.case, fault)
            return self._stateful[fault.nature]
        self.examples.append(item)
        return self._add(self._own(item, its_fault))

    def unrepeatable(self, case: Case, fault: Defect) -> Cause:
        key, why = f"{self._role.name}/{fault.symptom.key}/unrepeatable", SECOND_REQUEST.why
        return Cause(key, why, why, False, case, fault, is_repeatable=False)

    def _classes_of(self, item: Input) -> frozenset[InputClass]:
        return frozenset((*item.classes, *self._role.classes_held(item.case)))

    def _own(self, item: Input, fault: Defect) -> Cause:
        """What the failure would be as a cause of its own."""
        held = self.essence(item)
        named = item.classes or _most_telling(held)
        rules = {each.why for each in named if each.why}
        why = fault.why or (rules.pop() if len(rules) == 1 else fault.fallback)
        name = ".".join(each.id for each in item.classes)
        if not (name and (fault.why or any(each.why for each in item.classes))):
            others = [each for each in held - {*item.classes} if not (name and each.is_broad)]
            name = "+".join(filter(None, (name, *(each.id for each in _most_telling(others)))))
        name = "+".join(filter(None, (name, fault.setting and f"setting-{fault.setting}")))
        key = f"{self._role.name}/{fault.symptom.key}/{name or 'any'}"
        topic = why or key
        is_exotic = any(each.is_exotic for each in (*named, *held))
        why = why or _ANY_INPUT * (not name)
        return Cause(key, why, topic, is_exotic, item.case, fault, classes=held)

    def _containing(self, item: Input, fault: Defect, may_join: _MayJoin) -> Cause | None:
        held = self._classes_of(item)
        fitting = (each for each in self._causes if each.classes <= held and _covers(each, fault))
        return next(filter(may_join, fitting), None)

    def _find(self, item: Input, fault: Defect, may_join: _MayJoin) -> Cause | None:
        """A cause that it contains, or else itself as a cause, if another has the same rule."""
        if found := self._containing(item, fault, may_join):
            return found
        own = self._own(item, fault)
        for other in filter(may_join, self._causes):
            if other.group == own.group:
                self._causes.append(own._replace(known=other.known))
                return self._causes[-1]
        return None

    def _add(self, cause: Cause) -> Cause:
        """One that no rule explains is shown with another that shares a class, if there is one."""
        narrow = {each for each in cause.classes if not each.is_broad}
        alike = (o for o in self._causes if o.fault.nature == cause.fault.nature and not o.known)
        if not cause.why and (other := next((o for o in alike if narrow & o.classes), None)):
            cause = cause._replace(topic=other.topic)
        self._causes.append(cause)
        return cause

    def _reduce(self, item: Input, fails: Callable[[Case], bool]) -> tuple[Input, Input]:
        """The smallest failing form, and the smallest that is sure to be of its class."""
        if item.shrink and self._shrunk < _MAX_SHRUNK:
            self._shrunk += 1
            held = self._role.classes_held
            before = held(item.case)
            item = Input(item.shrink(item.case, lambda case: held(case) <= before and fails(case)))
        single = reduced(item, lambda each: each.plainer(), lambda each: fails(each.case))
        smallest = reduced(single, self._simpler, lambda each: fails(each.case))
        is_unseen = any(each.why and not each.pattern for each in single.classes)
        return smallest, single if is_unseen and smallest.key not in self._listed else smallest

    def _simpler(self, item: Input) -> Iterator[Input]:
        """None of them gains a class, which could bring in another mistake."""
        before = self._role.classes_held(item.case)
        for case in self._role.simpler_cases(item.case):
            if (held := self._role.classes_held(case)) <= before:
                kept = tuple(each for each in item.classes if each in held)
                listed = self._listed.get(digest(case))
                is_named = any(each.why for each in kept)
                yield listed if listed and listed.classes and not is_named else Input(case, kept)

    def _repeats(self, case: Case, fault: Defect) -> bool:
        """Whether a replay would show it. A missing answer has been asked for twice already."""
        if fault.is_silence or self._asker.stopped or "standby" in case:
            return True
        if self._restarts < _MAX_RESTARTS:
            self._restarts += 1
            self._role.subject.stop()
        return bool(self._asker.fault_like(case, fault, afresh=True))


def _most_telling(held: Collection[InputClass]) -> list[InputClass]:
    """Those of whole texts and lines, or else those of single characters."""
    narrow = [each for each in held if not each.is_broad]
    chosen = [each for each in narrow if each.pattern != "."] or narrow or held
    return sorted(chosen, key=lambda each: each.id)[:_MAX_NAMED]


def _covers(cause: Cause, fault: Defect) -> bool:
    """Whether one mistake may well make both faults."""
    plain = cause.fault
    if not cause.classes and (plain.symptom, plain.setting) != (fault.symptom, fault.setting):
        return False
    # A reader that misreads a character or a directive also takes some broken files for sound ones.
    is_misread = not plain.nature and fault.reason in ("syntax", "include")
    return (
        (plain.nature == fault.nature or is_misread)
        and plain.setting in ("", fault.setting)
        and plain.reason in ("", fault.reason, "invalid-value" * (fault.reason == "out-of-range"))
    )
