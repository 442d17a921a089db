"""Go on with a role's search, after what `conform` tries."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_walshadow.conform.findings import Case, gather
from pytest_walshadow.conform.fuzz.batches import BATCH_SIZE
from pytest_walshadow.conform.fuzz.corpus import Corpus
from pytest_walshadow.conform.fuzz.spaces import Chunk
from pytest_walshadow.conform.search import Search
from pytest_walshadow.conform.trees import MAIN
from pytest_walshadow.guc.text import decode

EXHAUSTIVE_ROLES = ("read", "check")


def try_drawn(searches: Sequence[Search], kept: Path, turns: Iterable[tuple[Search, int]]) -> None:
    """Each role's corpus, then a batch for each turn. A search that stops has failed the run."""
    corpora = {search: Corpus(kept / search.role.name) for search in searches}
    try:
        for search, corpus in corpora.items():
            search.try_stored(cases := corpus.load())
            for case in cases:
                _is_novel(search, corpus, case)
        for search, number in turns:
            if any(each.asker.stopped for each in searches):
                return
            cases = search.draw(number + 1, BATCH_SIZE)  # conform's own batch is number 0
            search.try_stored(())
            for case in cases:
                if _is_novel(search, corpora[search], case):
                    corpora[search].save(case)
    finally:
        for search, corpus in corpora.items():
            for finding in gather([search.result()]):
                corpus.save(finding.example.case, is_finding=True)


def _is_novel(search: Search, corpus: Corpus, case: Case) -> bool:
    """Whether it holds a class that has not yet had this outcome."""
    outcome = frozenset(fault.kind for fault in search.asker.faults_of(case))
    return corpus.is_novel((each, outcome) for each in search.role.classes_held(case))


def try_exhaustive(searches: Sequence[Search], chunks: Iterable[Chunk]) -> None:
    """A reader gets the lines, and a checker the values."""
    for chunk, search in ((chunk, search) for chunk in chunks for search in searches):
        if any(each.asker.stopped for each in searches):
            return
        name, texts = chunk.space.setting, map(decode, chunk.inputs())
        if search.role.name == "read" and not name:
            search.try_stored({"files": {MAIN: text}} for text in texts)
        elif search.role.name == "check" and name:
            search.try_stored({"name": name, "value": text} for text in texts)
