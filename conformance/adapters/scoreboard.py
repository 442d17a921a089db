"""Run as a module, this prints the tables of docs/scoreboard.md.

The recorded cases are left out, so the figures show what the generated inputs find by themselves.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow.conform.findings import Harm, RoleRun
from pytest_walshadow.conform.mistakes import gather
from pytest_walshadow.conform.search import SearchOptions, examine
from pytest_walshadow.oracle import Oracle
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.subjects.subject import Subject

TOOLS = ("pgtoolkit", "Patroni", "testgres")

# All three tools support it.
_SCORED_MAJOR = 18


class Disagreement(NamedTuple):
    """One that was known beforehand, and the ids that would show it."""

    tool: str
    about: str
    pattern: str

    def evidence(self, ids: Iterable[str]) -> str | None:
        return next((key for key in sorted(ids) if re.fullmatch(self.pattern, key)), None)


def known_disagreements(tool: str) -> list[Disagreement]:
    document = json.loads(Path(__file__).with_name("disagreements.json").read_bytes())
    return [Disagreement(tool, *pair) for pair in document[tool].items()]


def judge(tool: str, oracles: Sequence[Oracle]) -> tuple[str, list[RoleRun]]:
    """The tool's name with its version, and how it fared."""
    spec = f"pytest_walshadow.conformance.adapters.{tool.lower()}:{tool.capitalize()}"
    with closing(Subject.start(spec)) as subject:
        return subject.name, [
            examine(subject, oracle, role, SearchOptions(fixed_cases=False))
            for oracle in oracles
            for role in subject.roles
        ]


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _score_rows(name: str, outcomes: Sequence[RoleRun]) -> Iterator[str]:
    for outcome in outcomes:
        if outcome.major == _SCORED_MAJOR:
            harms = Counter(finding.symptom.harm for finding in gather([outcome]))
            yield _row(name, outcome.role, outcome.asked, *(harms[harm] for harm in Harm))


def main() -> None:
    scores = [_row("Tool", "Role", "Requests", *(harm.value.capitalize() for harm in Harm))]
    scores.append(_row(*["---"] * (3 + len(Harm))))
    rows, found = [], 0
    with ServerPool() as pool:
        oracles = [Oracle(postgres) for postgres in pool.select(None)[0]]
        try:
            results = {tool: judge(tool, oracles) for tool in TOOLS}
        finally:
            for oracle in oracles:
                oracle.close()
    for tool, (name, outcomes) in results.items():
        scores += _score_rows(name, outcomes)
        for known in known_disagreements(tool):
            evidence = known.evidence(key for each in gather(outcomes) for key in each.ids)
            found += evidence is not None
            rows.append(_row(tool, known.about, f"`{evidence}`" if evidence else "not found"))
    print(*scores, "", sep="\n")
    print(f"Found {found} of {len(rows)}, on {', '.join(each.release for each in oracles)}.\n")
    print(_row("Tool", "Disagreement", "Found as"), _row(*["---"] * 3), *rows, sep="\n")


if __name__ == "__main__":
    main()
