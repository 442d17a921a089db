"""One batch: draw inputs from a seed, and put each to the model and to one real server."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.cases import Case, Recorded
from pytest_walshadow.conform.fuzz.inputs import Generator, Input
from pytest_walshadow.conform.fuzz.shrinking import shrink
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.oracle import Answer, Oracle, disagreements

BATCH_SIZE = 250
_MOST_FINDINGS = 2  # shrinking is slow, and one broken rule tends to show many times


class Finding(NamedTuple):
    major: int
    case: Case
    """Its `about` says how the two disagree, and its answer is the server's."""


@dataclass
class Batch:
    major: int
    agreed: list[int] = field(default_factory=list)
    """A digest of each input that both sides judged, and judged alike."""
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By kind of input, then by `accepted`, `refused`, `undecided` or `disagreed`."""
    settings: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)


def run_batch(oracle: Oracle, seed: str) -> Batch:
    catalog = guc.catalog(oracle.version)
    generator = Generator(catalog, Random(seed), oracle.is_quick)
    inputs = [generator.draw() for _ in range(BATCH_SIZE)]
    batch = Batch(oracle.version)
    for drawn, answer in zip(inputs, _ask(oracle, inputs), strict=True):
        outcome, _ = _compare(drawn, answer, oracle)
        batch.outcomes[drawn.kind, outcome] += 1
        if outcome in ("accepted", "refused"):
            batch.agreed.append(_digest(drawn))
            batch.settings.update(catalog.key(entry.name) for entry in answer.entries)
        elif outcome == "disagreed" and len(batch.findings) < _MOST_FINDINGS:
            batch.findings.append(_finding(drawn, oracle))
    batch.settings &= catalog.settings.keys()
    return batch


def replay(case: Case, oracle: Oracle) -> list[str]:
    """How the model and this server disagree on a saved case today."""
    return _differences(Input("replay", {**case.files, MAIN_FILE: case.conf}), oracle)


def _ask(oracle: Oracle, inputs: list[Input]) -> list[Answer]:
    return [oracle.evaluate(drawn.conf, files=drawn.siblings or None) for drawn in inputs]


def _compare(drawn: Input, answer: Answer, oracle: Oracle) -> tuple[str, list[str]]:
    try:
        result = guc.evaluate(
            drawn.conf, version=oracle.version, traits=oracle.traits, files=drawn.siblings
        )
    except Exception as error:  # a crash of the model is a finding like any other
        return "disagreed", [f"the model raised {error!r}"]
    if differences := disagreements(result, answer):
        return "disagreed", differences
    if not result.ok:
        return "refused", []
    return "undecided" if result.undecided else "accepted", []


def _differences(drawn: Input, oracle: Oracle) -> list[str]:
    return _compare(drawn, _ask(oracle, [drawn])[0], oracle)[1]


def _finding(drawn: Input, oracle: Oracle) -> Finding:
    least = shrink(drawn, lambda candidate: bool(_differences(candidate, oracle)))
    [answer] = _ask(oracle, [least])
    name = answer.entries[-1].name if answer.entries else None
    case = Case(
        id=f"fuzz/{_digest(least):016x}",
        conf=least.conf,
        files=least.siblings,
        name=name,
        about="; ".join(_differences(least, oracle)) or "the disagreement did not recur",
        answers={oracle.version: Recorded.of(answer, name)},
    )
    return Finding(oracle.version, case)


def _digest(drawn: Input) -> int:
    content = ascii(sorted(drawn.files.items())).encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "big")
