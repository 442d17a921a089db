"""Put inputs to the model and to a real server, and cut each disagreement down to a case."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.cases import Case, Recorded
from pytest_walshadow.conform import drawing, trees
from pytest_walshadow.conform.agreement import model_of
from pytest_walshadow.conform.reduction import reduced, simpler_trees
from pytest_walshadow.conform.trees import MAIN, Tree
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.servers.oracle import Answer, Oracle, disagreements
from pytest_walshadow.servers.oracle.bulk import BulkProbe
from pytest_walshadow.strategies.common import weighted
from pytest_walshadow.strategies.vocabulary import quoted

BATCH_SIZE = 250
MAX_FINDINGS = 2  # of a batch: shrinking is slow, and one broken rule tends to show many times

Drawn = tuple[str, Tree]
"""The kind of an input, and its files."""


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


@dataclass
class Batch:
    """What came of some inputs on one major."""

    major: int
    agreed: list[int] = field(default_factory=list)
    """A digest of each drawn input that both sides judged, and judged alike."""
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By kind of input, then by `accepted`, `refused`, `undecided` or `disagreed`."""
    settings: set[str] = field(default_factory=set)
    findings: list[Case] = field(default_factory=list)
    """In each, `about` says how the two disagree, and the only answer is this server's."""
    firsts: dict[tuple[str, str], Tree] = field(default_factory=dict)
    """For each setting and outcome, the first input that had them."""


class InputOutcome(NamedTuple):
    outcome: str
    differences: list[str]
    answer: Answer


def _configurations(major: int) -> st.SearchStrategy[Drawn]:
    """What the shipped properties hold the model to."""

    def files(kind: str, texts: st.SearchStrategy[str]) -> st.SearchStrategy[Drawn]:
        return texts.map(lambda text: (kind, {MAIN: text}))

    texts = strategies.text_values(max_size=200, allow_non_utf8=True)
    lines = st.builds(str.format, st.sampled_from(["a.b = '{}'\n", "a.b = {}\n"]), texts)
    pairs = strategies.assignments(version=major)
    return weighted(
        (3, files("text", lines)),
        (4, files("setting", pairs.map(lambda pair: f"{pair[0]} = {quoted(pair[1])}\n"))),
        (2, files("file", strategies.conf_files(version=major))),
        (1, st.tuples(st.just("include tree"), strategies.include_trees(version=major))),
    )


def run_random(major: int, seed: str, servers: FuzzServers) -> list[Batch]:
    oracle, drawing_of = servers.oracle(major), (_configurations(major), seed, BATCH_SIZE)

    def shrunk(drawn: Drawn) -> Tree:
        return drawing.shrink_drawn(*drawing_of, drawn, lambda each: _differ(oracle, each[1]))[1]

    return [_judge_all(drawing.draw(*drawing_of), oracle, shrunk)]


def run_stored(major: int, stored: Sequence[Tree], servers: FuzzServers) -> list[Batch]:
    inputs = [("corpus", tree) for tree in stored if trees.is_closed(tree)]
    return [_judge_all(inputs, servers.oracle(major), lambda drawn: drawn[1])]


def _judge_all(inputs: Sequence[Drawn], oracle: Oracle, shrunk: Callable[[Drawn], Tree]) -> Batch:
    batch, catalog = Batch(oracle.version), model_of(oracle).catalog
    for kind, tree in inputs:
        outcome, _, answer = compare(tree, oracle)
        batch.outcomes[kind, outcome] += 1
        names = {catalog.key(entry.name) for entry in answer.entries} & catalog.settings.keys()
        batch.firsts = {(name, outcome): tree for name in names} | batch.firsts
        if outcome in ("accepted", "refused"):
            batch.agreed.append(_digest(tree))
            batch.settings |= names
        elif outcome == "disagreed" and len(batch.findings) < MAX_FINDINGS:
            batch.findings.append(minimal_case(shrunk((kind, tree)), oracle))
    return batch


def compare(tree: Tree, oracle: Oracle) -> InputOutcome:
    conf, siblings = trees.parts(tree)
    answer = oracle.evaluate(conf, files=siblings or None)
    model = model_of(oracle)
    if not model.knows(answer.entries):
        return InputOutcome("undecided", [], answer)
    try:
        result = model.evaluate(conf, siblings)
    except Exception as error:  # a crash of the model is a finding like any other
        return InputOutcome("disagreed", [f"the model raised {error!r}"], answer)
    if differences := disagreements(result, answer):
        return InputOutcome("disagreed", differences, answer)
    if not result.ok:
        return InputOutcome("refused", [], answer)
    return InputOutcome("undecided" if result.undecided else "accepted", [], answer)


def _differ(oracle: Oracle, tree: Tree) -> bool:
    return bool(compare(tree, oracle).differences)


def minimal_case(
    tree: Tree, oracle: Oracle, otherwise: str = "the disagreement did not recur"
) -> Case:
    """`otherwise` describes the finding if the two now agree on this input."""
    simpler = partial(simpler_trees, catalog=model_of(oracle).catalog)
    least = reduced(tree, simpler, partial(_differ, oracle))
    _, differences, answer = compare(least, oracle)
    name = answer.entries[-1].name if answer.entries else None
    return Case(
        id=f"fuzz/{_digest(least):016x}",
        conf=least[MAIN],
        files=trees.parts(least)[1],
        name=name,
        about="; ".join(differences) or otherwise,
        answers={oracle.version: Recorded.of(answer, name)},
    )


def _digest(tree: Tree) -> int:
    content = ascii(sorted(tree.items())).encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "big")
