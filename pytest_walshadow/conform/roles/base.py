"""What the engine needs to know of a role: its inputs, its judge, and how to name a cause."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_walshadow import guc
from pytest_walshadow.oracle import Oracle
from pytest_walshadow.subjects.channels import Misbehaviour
from pytest_walshadow.subjects.findings import Case, Cause, Fault, Symptom
from pytest_walshadow.subjects.protocol import Unsupported
from pytest_walshadow.subjects.subject import Subject

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

# No request needs a quarter of this, and the server's time grows with its square.
_MOST_LINES = 5000


def require_modest(conf: str) -> None:
    if conf.count("\n") > _MOST_LINES:
        count = len(re.findall(r"(?m)^[ \t\r]*[^#\s]", conf))
        if count > _MOST_LINES:
            raise Misbehaviour(Symptom.FLOOD, f"wrote {count} lines of settings")


@dataclass(frozen=True)
class Trial:
    """A subject and the real server that judges it."""

    subject: Subject
    oracle: Oracle
    major: int
    folder: Path
    """Scratch space, for files that the subject must see."""
    tally: Counter[str] = field(default_factory=Counter)

    def ask(self, op: str, **fields: object) -> dict[str, Any]:
        """A well-formed reply: `{"refused": why}`, or the role's answer.

        Anything else, `unsupported` too, raises an error that is the engine's to catch.
        """
        self.tally["asked"] += 1
        try:
            reply = self.subject.ask({"op": op, "version": self.major, **fields})
        except Unsupported:
            self.tally["unsupported"] += 1
            raise
        if "refused" in reply:  # a report is the same in every run
            reply["refused"] = re.sub(rf"{re.escape(str(self.folder))}/\w+/", "", reply["refused"])
        elif op in ("write", "materialize"):
            require_modest(reply["conf"])
        return reply


class Role(ABC):
    """The property of one role on one major. Every case is plain JSON data."""

    name: str
    examples = 100
    """How many cases a default run draws from `strategy`."""

    def __init__(self, major: int) -> None:
        self.major = major
        self.catalog = guc.catalog(major)

    @abstractmethod
    def sweep(self) -> Iterable[Case]:
        """Systematic cases, the same for every seed. The plainest valid one comes first."""

    def plainest(self) -> Case:
        return next(iter(self.sweep()))

    @abstractmethod
    def strategy(self) -> "SearchStrategy[Case]":
        """Random cases."""

    def mixtures(self) -> Iterable[Case]:
        """Systematic cases that try many things at once, with the known causes taken out."""
        return ()

    def fixed(self) -> Iterable[Case]:
        """Cases made from the recorded ones."""
        return ()

    @abstractmethod
    def judge(self, case: Case, trial: Trial) -> Fault | None:
        """None for a right answer, and for a case that the host or the build would decide."""

    @abstractmethod
    def simpler(self, case: Case) -> Iterable[Case]:
        """Steps towards the one form that stands for a cause, the boldest first."""

    @abstractmethod
    def cause(self, smallest: Case) -> Cause:
        """Name what a case that cannot be made simpler still holds."""

    def without(self, case: Case, smallest: Case) -> Case | None:
        """`case` less whatever makes `smallest` fail; None if nothing of it is left to try."""
        return None if case == smallest else case

    def shorter(self, smallest: Case) -> Iterable[Case]:
        """Forms that read better in a report, and would do if they fail alike."""
        return ()
