"""Go on with a role's search, after what `conform` tries."""

from pytest_walshadow.conform.findings import Case, gather
from pytest_walshadow.conform.fuzz.batches import BATCH_SIZE
from pytest_walshadow.conform.fuzz.corpus import Corpus
from pytest_walshadow.conform.fuzz.spaces import Chunk
from pytest_walshadow.conform.search import Search
from pytest_walshadow.conform.trees import MAIN
from pytest_walshadow.guc.text import decode

EXHAUSTIVE_ROLES = ("read", "check")


def resume(search: Search, corpus: Corpus) -> None:
    search.try_stored(cases := corpus.load())
    for case in cases:
        _is_novel(search, corpus, case)


def try_drawn(search: Search, corpus: Corpus, number: int) -> None:
    cases = search.draw(number, BATCH_SIZE)
    search.try_stored(())
    for case in cases:
        if _is_novel(search, corpus, case):
            corpus.save(case)


def save_findings(search: Search, corpus: Corpus) -> None:
    for finding in gather([search.result()]):
        corpus.save(finding.example.case, is_finding=True)


def _is_novel(search: Search, corpus: Corpus, case: Case) -> bool:
    """Whether it holds a class that has not yet had this outcome."""
    outcome = frozenset(fault.kind for fault in search.asker.faults_of(case))
    return corpus.is_novel((each, outcome) for each in search.role.classes_held(case))


def try_exhaustive(search: Search, chunk: Chunk) -> None:
    """A reader gets the lines, and a checker the values."""
    name, texts = chunk.space.setting, map(decode, chunk.inputs())
    if search.role.name == "read" and not name:
        search.try_stored({"files": {MAIN: text}} for text in texts)
    elif search.role.name == "check" and name:
        search.try_stored({"name": name, "value": text} for text in texts)
