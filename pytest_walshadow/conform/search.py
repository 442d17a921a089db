"""The search for every cause of failure in one role on one major."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from pytest_walshadow import guc
from pytest_walshadow.conform.roles.base import Role, Trial
from pytest_walshadow.subjects.channels import Misbehaviour
from pytest_walshadow.subjects.findings import Case, Cause, Failure, Fault, Harm, Sighting, Symptom
from pytest_walshadow.subjects.protocol import Unsupported

ANY_INPUT = Cause(frozenset())
UNREPEATABLE = Cause(frozenset({"unrepeatable"}))

_MOST_SECONDS = 600
_MOST = {Symptom.CRASH: 200, Symptom.BAD_REPLY: 200, Symptom.HANG: 30, Symptom.FLOOD: 30}


class Stopped(Exception):
    """Going on would take too long, or show nothing."""


class Search:
    def __init__(self, role: Role, trial: Trial) -> None:
        self._role, self._trial = role, trial
        self._plainest = role.plainest()
        self._deadline = time.monotonic() + _MOST_SECONDS
        self._verdicts: dict[str, Fault | None] = {}
        self._shrunk: dict[str, Case] = {}
        self._misdeeds = Counter[Symptom]()
        self._found: dict[str, Sighting] = {}
        self._failures: dict[str, dict[str, Failure]] = {}

    def sweep(self) -> None:
        """Try the systematic cases. They are the same in every run, so each failure is kept."""
        for cases, harms in (self._role.sweep(), [Harm.NO_ANSWER]), (self._role.mixtures(), Harm):
            for origin in cases:
                for case, fault, new in self._explore(self._without(origin, *harms)):
                    self._add(new)
                    failures = self._failures.setdefault(new.id, {})
                    failures[_key(origin)] = Failure(origin, case, fault)
                    failures[_key(new.case)] = Failure(new.case, new.case, new.fault)

    def isolate(self, cases: Iterable[Case]) -> None:
        """Try each case as it is. Only what would cost a restart again is taken out first."""
        for case in cases:
            for _, _, new in self._explore(self._without(case, Harm.NO_ANSWER)):
                self._add(new)

    def roam(self, cases: Iterable[Case]) -> None:
        """Look for what is unlike any known cause: another seed must not rename the known."""
        for case in cases:
            for _, _, new in self._explore(self._without(case, *Harm)):
                if not any(_is_variant(new, old) for old in self._found.values()):
                    self._add(new)

    def sightings(self) -> tuple[Sighting, ...]:
        """The causes, each tried again in a new process, as its replay will be."""
        if self._found:
            self._trial.subject.close()
        confirmed = map(self._confirmed, self._found.values())
        return tuple({sighting.id: sighting for sighting in confirmed}.values())

    def _confirmed(self, sighting: Sighting) -> Sighting:
        symptom = sighting.fault.symptom
        if sighting.cause == UNREPEATABLE or symptom in (Symptom.HANG, Symptom.FLOOD):
            return sighting
        for case in (*self._role.shorter(sighting.case), sighting.case):
            if (fault := self._ask(case)) and fault.symptom is symptom:
                failures = tuple(self._failures.get(sighting.id, {}).values())
                return sighting._replace(case=case, fault=fault, failures=failures)
        return sighting._replace(cause=UNREPEATABLE)

    def _without(self, case: Case | None, *harms: Harm) -> Case | None:
        for known in self._found.values():
            is_avoidable = known.cause.features and known.cause != UNREPEATABLE
            if case is not None and is_avoidable and known.fault.symptom.harm in harms:
                case = self._role.without(case, known.case)
        return case

    def _explore(self, case: Case | None) -> Iterator[tuple[Case, Fault, Sighting]]:
        """Each cause in a case, with what was left of the case when it showed, and its fault."""
        tried: list[Case] = []
        while case is not None and case not in tried and (fault := self._repeatable_fault(case)):
            if fault.symptom.harm is Harm.NO_ANSWER and case == self._plainest:
                self._add(Sighting(self._role.name, ANY_INPUT, case, fault))
                raise Stopped(f"{fault.symptom.summary} on the plainest input")
            tried.append(case)
            smallest = self._shrink(case, fault.symptom)
            if its_fault := self._verdicts[_key(smallest)]:
                cause = self._role.cause(smallest)
                yield case, fault, Sighting(self._role.name, cause, smallest, its_fault)
            case = self._role.without(case, smallest)

    def _repeatable_fault(self, case: Case) -> Fault | None:
        if overrun := self._overrun():
            raise Stopped(overrun)
        fault = self._judge(case)
        if not fault or fault.symptom.harm is not Harm.NO_ANSWER or _key(case) in self._shrunk:
            return fault
        again = self._ask_once(case)
        if again and again.symptom is fault.symptom:
            return fault
        self._add(Sighting(self._role.name, UNREPEATABLE, case, fault))
        self._verdicts[_key(case)] = again
        return again

    def _shrink(self, case: Case, symptom: Symptom) -> Case:
        """The simplest case with the same symptom that greedy steps reach, budget permitting."""
        path = {key := _key(case)}
        while key not in self._shrunk:
            for candidate in self._role.simpler(case):
                if (key := _key(candidate)) not in path and self._shows(candidate, symptom):
                    path.add(key)
                    case = candidate
                    break
            else:
                self._shrunk[key := _key(case)] = case
        self._shrunk.update(dict.fromkeys(path, self._shrunk[key]))
        return self._shrunk[key]

    def _add(self, sighting: Sighting) -> None:
        self._found.setdefault(sighting.id, sighting)

    def _shows(self, case: Case, symptom: Symptom) -> bool:
        fault = None if self._overrun() else self._judge(case)
        return fault is not None and fault.symptom is symptom

    def _overrun(self) -> str | None:
        for symptom, count in self._misdeeds.items():
            if count >= _MOST[symptom]:
                return f"{symptom.summary}, {count} times so far"
        if time.monotonic() > self._deadline:
            return f"the subject is too slow to finish in {_MOST_SECONDS} s"
        return None

    def _judge(self, case: Case) -> Fault | None:
        if (key := _key(case)) not in self._verdicts:
            self._verdicts[key] = self._ask(case)
        return self._verdicts[key]

    def _ask(self, case: Case) -> Fault | None:
        """Twice, if the subject is known to fail at random in the way that it just did."""
        fault = self._ask_once(case)
        is_doubtful = (
            fault and Sighting(self._role.name, UNREPEATABLE, case, fault).id in self._found
        )
        return self._ask_once(case) if is_doubtful else fault

    def _ask_once(self, case: Case) -> Fault | None:
        try:
            return self._role.judge(case, self._trial)
        except Unsupported:
            return None
        except Misbehaviour as error:
            self._misdeeds[error.fault.symptom] += 1
            return error.fault
        except guc.LimitError as error:
            return Fault(Symptom.BAD_REPLY, f"wrote a file that cannot be judged: {error}")


def _key(case: Case) -> str:
    return json.dumps(case)


def _is_variant(new: Sighting, old: Sighting) -> bool:
    shares_a_feature = bool(new.cause.features & old.cause.features)
    return shares_a_feature and new.fault.symptom is old.fault.symptom
