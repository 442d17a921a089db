"""What the search needs of a role: its inputs, its judge, and how to reduce an input."""

import itertools
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hypothesis.strategies import SearchStrategy

from pytest_walshadow.conform.cached_oracle import CachedOracle, Pair, Parse
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Case, Cause, Defect, Symptom
from pytest_walshadow.conform.sweep import Sweep
from pytest_walshadow.conform.tree_causes import MAIN
from pytest_walshadow.guc.text import fold
from pytest_walshadow.strategies import vocabulary
from pytest_walshadow.subjects.protocol import ProtocolError
from pytest_walshadow.subjects.subject import Subject

Reply = Mapping[str, Any]

# No request needs a quarter of this, and the server's time grows with its square.
_MAX_LINES = 5000
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# Features that reduction must not introduce: they could trigger a different mistake.
_SIDE_EFFECTS_OF_CUTS = re.compile(
    r"(set-)?empty|empty-file|blank-line|missing|loop|no-final-newline|bare|no-settings|set-new"
    r"|nothing-asked|name-(unknown|empty-part|digit-first)|duplicate|no-equals"
)


class Role(ABC):
    """One role of one subject, on one major."""

    name: str
    examples = 100
    """How many cases a default run draws from `strategy`."""

    def __init__(self, subject: Subject, server: CachedOracle, directory: Path) -> None:
        self.subject = subject
        self.server = server
        self.catalog = server.catalog
        self.major = server.major
        self.directory = directory
        """For the files that the subject must see."""
        self.timeout: float | None = None
        """For the next request, if not the subject's own."""
        self.notes: list[str] = []
        """What could not be judged here."""

    @abstractmethod
    def minimal_case(self) -> Case:
        """A valid input with nothing awkward in it."""

    @abstractmethod
    def sweep(self) -> Sweep:
        """The systematic inputs. Those that try one thing come before those that try several."""

    @abstractmethod
    def strategy(self) -> SearchStrategy[Case]:
        """Random inputs."""

    def recorded(self) -> Iterable[Case]:
        """Inputs made from the recorded cases."""
        return ()

    def prepare(self, cases: Sequence[Case]) -> None:
        """Put to the server, in a batch, the questions that these inputs will raise."""
        self.server.parse_ahead(case["files"].get(MAIN, "") for case in cases if "files" in case)

    def is_fair(self, case: Case) -> bool:
        """Whether the protocol can carry the input, and gives it one right answer."""
        return True

    @abstractmethod
    def ask(self, case: Case) -> Reply:
        """Raises Unsupported or ProtocolError."""

    def look_ahead(self, answers: Sequence[tuple[Case, Reply]]) -> None:
        """Likewise, the questions that these answers will raise."""
        self.server.parse_ahead(reply["conf"] for _, reply in answers if "conf" in reply)

    @abstractmethod
    def judge(self, case: Case, reply: Reply) -> Iterable[Defect]:
        """Nothing for a right answer, and for one that the host or the build would decide."""

    @abstractmethod
    def simpler(self, case: Case) -> Iterable[Case]:
        """Simpler inputs to try when reducing this one, the largest cuts first."""

    @abstractmethod
    def cause(self, case: Case) -> Cause:
        """What sets an input apart from the plainest."""

    def reductions(self, case: Case) -> Iterable[Case]:
        """The steps that cannot slip from one mistake to another."""
        features = self.cause(case).features
        for other in self.simpler(case):
            gained = self.cause(other).features - features
            if not any(map(_SIDE_EFFECTS_OF_CUTS.fullmatch, gained)):
                yield other

    def request(self, **fields: object) -> dict[str, Any]:
        reply = self.subject.ask({"op": self.name, "version": self.major, **fields}, self.timeout)
        if "refused" not in reply and self.name in ("write", "materialize"):
            require_modest(reply["conf"])
            return {"conf": reply["conf"]}
        reply.pop("conf", None)
        return reply

    def is_ambiguous(self, names: Sequence[str]) -> bool:
        """Two keys for one setting may be merged or refused; a directive may be meant as one."""
        keys = set(map(self.catalog.key, names))
        return len(keys) < len(names) or not keys.isdisjoint(vocabulary.DIRECTIVES)

    def compare(self, wanted: Mapping[str, str], found: Parse, did: str) -> Defect | None:
        """The worst way in which the server's values differ from `wanted`."""
        if found.problem:
            return Defect(Symptom.NO_START, did, summary(found))
        if difference := self.first_difference(wanted, found.values):
            symptom, name = difference
            read = f"reads {assignment(name, found.values)}"
            return Defect(symptom, did, read, sorted(found.values.items()))
        return None

    def first_difference(
        self, wanted: Mapping[str, str], found: Mapping[str, str]
    ) -> tuple[Symptom, str] | None:
        """The worst difference and the setting that it concerns. `found` has canonical names."""
        wanted = {self.catalog.key(name): value for name, value in wanted.items()}
        for name, value in wanted.items():
            if name in found and not self.server.same_meaning(name, value, found[name]):
                return Symptom.CHANGED, name
        differences = itertools.chain(
            ((Symptom.DROPPED, name) for name in wanted if name not in found),
            ((Symptom.ADDED, name) for name in found if name not in wanted),
        )
        return next(differences, None)

    def repeated(self, found: Parse) -> dict[str, int]:
        """The number of lines of each setting that has several."""
        if len(found.entries) == len(found.values):
            return {}
        counts = Counter(self.catalog.key(name) for name, _ in found.entries)
        return {name: count for name, count in counts.items() if count > 1}


def among_valid(name: str, value: Any) -> Iterator[dict[str, Any]]:
    """One entry first, last and between two valid ones: a tool must check every entry."""
    yield from ({name: value, "z.z": "z"}, {"a.b": "z", name: value})
    yield {"a.b": "z", name: value, "z.z": "z"}


def require_modest(conf: str) -> None:
    if conf.count("\n") > _MAX_LINES:
        count = len(re.findall(r"(?m)^[ \t\r]*[^#\s]", conf))
        if count > _MAX_LINES:
            raise ProtocolError("flood", f"wrote {count} lines of settings")


def blame_quoting(fault: Defect, pairs: Iterable[Pair], conf: str) -> Defect:
    """Spelling decides no verdict, but values left without quotes are one mistake, not many."""
    if fault.symptom in (Symptom.NO_START, Symptom.CHANGED, Symptom.DROPPED):
        for name, value in pairs:
            if len(value) < 200 and vocabulary.bare(value) != value and _is_bare(name, value, conf):
                return fault._replace(reason="unquoted")
    return fault


def _is_bare(name: str, value: str, conf: str) -> bool:
    for before in re.finditer(rf"(?m)^[ \t]*{re.escape(fold(name))}[ \t]*=?[ \t]*", fold(conf)):
        rest = conf[before.end() :]
        if rest.startswith(bare := value.lstrip(" \t")):
            return bool(re.match(r"[ \t\r]*(#|\n|\Z)", rest[len(bare) :]))
    return False


def assignment(name: str, values: Mapping[str, str]) -> str:
    return f"{name} as {quoted(values[name])}" if name in values else f"no {name}"


def listed(values: Mapping[str, str]) -> str:
    return ", ".join(assignment(name, values) for name in values) or "no setting"


def summary(found: Parse) -> str:
    if found.problem:
        return f"will not start: {found.problem.message}"
    return f"reads {listed(found.values)}"


def refusal(reply: Reply, server: str) -> Defect:
    return Defect(Symptom.REFUSED, f"refused it: {reply['refused']}", server)


def is_utf8(*texts: str) -> bool:
    """Whether the protocol, which is JSON, can carry them."""
    return not _STRAY_BYTE.search("".join(texts))


def unwritable(reason: str, did: str, outcome: object = None) -> Defect:
    what = "a NUL" if reason == "nul" else "such a name"
    return Defect(Symptom.ACCEPTED, did, f"cannot read {what} from a file", outcome, reason)
