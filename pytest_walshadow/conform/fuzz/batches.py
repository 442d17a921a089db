"""Put inputs to the model and to a real server, and cut each disagreement down to a case."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import NamedTuple

from pytest_walshadow.cases import Case, Recorded
from pytest_walshadow.conform.agreement import model_of
from pytest_walshadow.conform.fuzz.inputs import Input, InputGenerator
from pytest_walshadow.conform.shrinking import cuts, shrink
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.guc.text import decode, encode
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.servers.oracle import Answer, Oracle, disagreements
from pytest_walshadow.servers.oracle.bulk import BulkProbe

BATCH_SIZE = 250
MAX_FINDINGS = 2  # of a batch: shrinking is slow, and one broken rule tends to show many times


class FuzzServers(ExitStack):
    """One process's servers, by major. Each starts when it is first used."""

    def __init__(self, factory_of: Callable[[int], ClusterFactory], *oracles: Oracle) -> None:
        """`oracles` are used in place of new ones for their majors, and left open."""
        super().__init__()
        given = {oracle.version: oracle for oracle in oracles}
        self.oracle: Callable[[int], Oracle] = cache(
            lambda major: given.get(major) or self.enter_context(closing(Oracle(factory_of(major))))
        )
        self.bulk: Callable[[int], BulkProbe] = cache(
            lambda major: self.enter_context(closing(BulkProbe(factory_of(major))))
        )


class FuzzFinding(NamedTuple):
    major: int
    case: Case
    """Its `about` says how the two disagree, and its answer is the server's."""


@dataclass
class Batch:
    """What came of some inputs on one major."""

    major: int
    agreed: list[int] = field(default_factory=list)
    """A digest of each random input that both sides judged, and judged alike."""
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By kind of input, then by `accepted`, `refused`, `undecided` or `disagreed`."""
    settings: set[str] = field(default_factory=set)
    findings: list[FuzzFinding] = field(default_factory=list)


class InputOutcome(NamedTuple):
    outcome: str
    differences: list[str]
    answer: Answer


def run_random(major: int, seed: str, servers: FuzzServers) -> list[Batch]:
    oracle = servers.oracle(major)
    catalog = model_of(oracle).catalog
    generator = InputGenerator(catalog, Random(seed), oracle.is_quick)
    batch = Batch(major)
    for drawn in [generator.draw() for _ in range(BATCH_SIZE)]:
        outcome, _, answer = compare(drawn, oracle)
        batch.outcomes[drawn.kind, outcome] += 1
        if outcome in ("accepted", "refused"):
            batch.agreed.append(_digest(drawn))
            batch.settings.update(catalog.key(entry.name) for entry in answer.entries)
        elif outcome == "disagreed" and len(batch.findings) < MAX_FINDINGS:
            batch.findings.append(minimal_case(drawn, oracle, "the disagreement did not recur"))
    batch.settings &= catalog.settings.keys()
    return [batch]


def replay(case: Case, oracle: Oracle) -> list[str]:
    """How the model and this server disagree on a saved case today."""
    return compare(Input("replay", {**case.files, MAIN_FILE: case.conf}), oracle).differences


def compare(drawn: Input, oracle: Oracle) -> InputOutcome:
    answer = oracle.evaluate(drawn.conf, files=drawn.siblings or None)
    model = model_of(oracle)
    if not model.knows(answer.entries):
        return InputOutcome("undecided", [], answer)
    try:
        result = model.evaluate(drawn.conf, drawn.siblings)
    except Exception as error:  # a crash of the model is a finding like any other
        return InputOutcome("disagreed", [f"the model raised {error!r}"], answer)
    if differences := disagreements(result, answer):
        return InputOutcome("disagreed", differences, answer)
    if not result.ok:
        return InputOutcome("refused", [], answer)
    return InputOutcome("undecided" if result.undecided else "accepted", [], answer)


def minimal_case(drawn: Input, oracle: Oracle, otherwise: str) -> FuzzFinding:
    """`otherwise` describes the finding if the two now agree on this input."""
    least = shrink(drawn, smaller, lambda candidate: bool(compare(candidate, oracle).differences))
    _, differences, answer = compare(least, oracle)
    name = answer.entries[-1].name if answer.entries else None
    case = Case(
        id=f"fuzz/{_digest(least):016x}",
        conf=least.conf,
        files=least.siblings,
        name=name,
        about="; ".join(differences) or otherwise,
        answers={oracle.version: Recorded.of(answer, name)},
    )
    return FuzzFinding(oracle.version, case)


def smaller(found: Input) -> Iterator[Input]:
    """Inputs with one file, line or run of characters less, the larger cuts first."""
    for name in found.siblings:
        yield found._replace(files={n: text for n, text in found.files.items() if n != name})
    for name, text in found.files.items():
        lines = text.split("\n")
        for index in range(len(lines) - 1):
            rest = "\n".join(lines[:index] + lines[index + 1 :])
            yield found._replace(files={**found.files, name: rest})
    if found.siblings or "include" in found.conf.lower():  # a cut path could lead anywhere
        return
    for start, end in cuts(len(found.conf.rstrip("\n"))):
        rest = found.conf[:start] + found.conf[end:]
        yield found._replace(files={MAIN_FILE: decode(encode(rest))})


def _digest(drawn: Input) -> int:
    content = ascii(sorted(drawn.files.items())).encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "big")
