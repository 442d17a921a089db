"""Judge a subject. The command and the pytest suite both come through here."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import hypothesis

from pytest_walshadow.conform.properties import without_local_constants
from pytest_walshadow.conform.roles.base import Role, Trial
from pytest_walshadow.conform.roles.check import Check
from pytest_walshadow.conform.roles.edit import Edit
from pytest_walshadow.conform.roles.materialize import Materialize
from pytest_walshadow.conform.roles.read import Read
from pytest_walshadow.conform.roles.write import Write
from pytest_walshadow.conform.search import ANY_INPUT, Search, Stopped
from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.oracle import Oracle
from pytest_walshadow.subjects.channels import Misbehaviour
from pytest_walshadow.subjects.findings import Case, Fault, Outcome, Sighting, Symptom
from pytest_walshadow.subjects.protocol import Unsupported
from pytest_walshadow.subjects.subject import Subject

_ROLES = {role.name: role for role in (Write, Read, Check, Edit, Materialize)}


def examine(
    subject: Subject,
    oracle: Oracle,
    role_name: str,
    *,
    seed: int = 0,
    scale: float = 1,
    fixed_cases: bool = True,
    known: Sequence[Case] = (),
    only: Case | None = None,
    scratch: Path | None = None,
) -> Outcome:
    """Search one role on one major. `known` are a baseline's examples; `only`, one to replay."""
    role = _ROLES[role_name](oracle.version)
    with tempfile.TemporaryDirectory(prefix="subject-", dir=scratch) as folder:
        trial = Trial(subject, oracle, oracle.version, Path(folder))
        search, stopped = Search(role, trial), None
        try:
            if only is None:
                search.sweep()
            with _stored_input():
                search.isolate(known if only is None else [only])
            if only is None:
                search.roam(role.fixed() if fixed_cases else ())
                search.roam(_draw(role, seed, round(role.examples * scale)))
        except Stopped as why:
            stopped = str(why)
        asked, unsupported = trial.tally["asked"], trial.tally["unsupported"]
        sightings = search.sightings()
        if asked == unsupported:
            sightings += _unsupported_everywhere(role, trial)
    return Outcome(role.name, oracle.version, sightings, asked, unsupported, stopped)


@contextlib.contextmanager
def _stored_input() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, UnicodeError):
        raise SetupError(
            "a stored input does not fit its role; copy it whole from a report"
        ) from None


def _draw(role: Role, seed: int, count: int) -> list[Case]:
    """Hypothesis only draws. It would shrink one failure, and not to the same form every time."""
    cases: list[Case] = []
    if not count:
        return cases

    @hypothesis.seed(f"{seed} {role.name}")
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        derandomize=False,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(role.strategy())
    def collect(case: Case) -> None:
        cases.append(case)

    with without_local_constants():
        collect()
    return cases


def _unsupported_everywhere(role: Role, trial: Trial) -> tuple[Sighting, ...]:
    """A tool may leave out a major. One that leaves out all of them has shown nothing."""
    case = role.plainest()
    for major in MAJORS:
        with contextlib.suppress(Unsupported, Misbehaviour):
            role.judge(case, Trial(trial.subject, trial.oracle, major, trial.folder))
            return ()
    fault = Fault(Symptom.UNSUPPORTED, "answered unsupported to every request")
    return (Sighting(role.name, ANY_INPUT, case, fault),)
