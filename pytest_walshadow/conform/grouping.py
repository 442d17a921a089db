"""Put each failure under the plainest failing input whose classes it holds, or else reduce it.

No failure is dropped here. Whether one is new was settled by its record, if the baseline has met
its input; only the others can join what the baseline knows.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from pytest_walshadow.conform.findings import Case, Cause, Defect, digest
from pytest_walshadow.conform.reduction import reduced
from pytest_walshadow.conform.roles.base import SECOND_REQUEST, Role
from pytest_walshadow.conform.sweep import Input
from pytest_walshadow.strategies.classes import InputClass

_ANY_INPUT = "This happens even on the plainest input."
_MAX_NAMED = 3


class Root(NamedTuple):
    """A failure that no plainer one accounts for."""

    classes: frozenset[InputClass]
    cause: Cause
    known: str = ""
    """The id of the baseline's entry for it."""


class Grouping:
    def __init__(self, role: Role, listed: Mapping[str, Input]) -> None:
        self._role = role
        self._listed = listed
        self.roots: list[Root] = []

    def classes_of(self, item: Input) -> frozenset[InputClass]:
        return frozenset((*item.classes, *self._role.classes_held(item.case)))

    def essence(self, item: Input) -> frozenset[InputClass]:
        """What another input must hold to be put under this one."""
        if any(each.is_plain for each in item.classes):
            return frozenset(each for each in item.classes if not each.is_plain)
        return self.classes_of(item)

    def root_of(self, item: Input, fault: Defect, known: str = "") -> Root:
        """What the failure would be as a root of its own."""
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
        return Root(held, Cause(key, why, topic, is_exotic, item.case, fault), known)

    def containing(
        self, item: Input, fault: Defect, may_join: Callable[[Root], bool]
    ) -> Root | None:
        held = self.classes_of(item)
        fitting = (root for root in self.roots if root.classes <= held and _covers(root, fault))
        return next(filter(may_join, fitting), None)

    def find(self, item: Input, fault: Defect, may_join: Callable[[Root], bool]) -> Root | None:
        """A root that it contains, or else itself as a root, if another has the same rule."""
        if root := self.containing(item, fault, may_join):
            return root
        own = self.root_of(item, fault)
        for root in filter(may_join, self.roots):
            if root.cause.group == own.cause.group:
                self.roots.append(own._replace(known=root.known))
                return self.roots[-1]
        return None

    def add(self, root: Root) -> Root:
        """One that no rule explains is shown with another that shares a class, if there is one."""
        narrow = {each for each in root.classes if not each.is_broad}
        for other in self.roots if not root.cause.why else ():
            is_alike = other.cause.fault.nature == root.cause.fault.nature and not other.known
            if is_alike and narrow & other.classes:
                root = root._replace(cause=root.cause._replace(topic=other.cause.topic))
                break
        self.roots.append(root)
        return root

    def unrepeatable(self, case: Case, fault: Defect) -> Cause:
        key, why = f"{self._role.name}/{fault.symptom.key}/unrepeatable", SECOND_REQUEST.why
        return Cause(key, why, why, False, case, fault, is_repeatable=False)

    def reduce(self, item: Input, fails: Callable[[Case], bool]) -> tuple[Input, Input]:
        """The smallest failing form, and the smallest that is sure to be of its class."""
        single = reduced(item, lambda each: each.plainer(), lambda each: fails(each.case))
        smallest = reduced(single, self._simpler, lambda each: fails(each.case))
        is_unseen = any(each.why and not each.pattern for each in single.classes)
        return smallest, single if is_unseen and digest(
            smallest.case
        ) not in self._listed else smallest

    def _simpler(self, item: Input) -> Iterator[Input]:
        """None of them gains a class, which could bring in another mistake."""
        before = self._role.classes_held(item.case)
        for case in self._role.simpler_cases(item.case):
            if (held := self._role.classes_held(case)) <= before:
                kept = tuple(each for each in item.classes if each in held)
                listed = self._listed.get(digest(case))
                is_named = any(each.why for each in kept)
                yield listed if listed and listed.classes and not is_named else Input(case, kept)


def _most_telling(held: Collection[InputClass]) -> list[InputClass]:
    """Those of whole texts and lines, or else those of single characters."""
    narrow = [each for each in held if not each.is_broad]
    chosen = [each for each in narrow if each.pattern != "."] or narrow or held
    return sorted(chosen, key=lambda each: each.id)[:_MAX_NAMED]


def _covers(root: Root, fault: Defect) -> bool:
    """Whether one mistake may well make both faults."""
    plain = root.cause.fault
    if not root.classes and (plain.symptom, plain.setting) != (fault.symptom, fault.setting):
        return False
    # A reader that misreads a character or a directive also takes some broken files for sound ones.
    is_misread = not plain.nature and fault.reason in ("syntax", "include")
    return (
        (plain.nature == fault.nature or is_misread)
        and plain.setting in ("", fault.setting)
        and plain.reason in ("", fault.reason, "invalid-value" * (fault.reason == "out-of-range"))
    )
