"""Run as a module, this prints the tables of docs/reference/scoreboard.md.

The recorded cases are left out, so the figures show what the generated inputs find by themselves.
"""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow.conform.display import describe
from pytest_walshadow.conform.findings import Harm, RoleRun, gather, role_of
from pytest_walshadow.conform.search import SearchOptions, examine
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.subjects.subject import Subject

TOOLS = ("pgtoolkit", "Patroni", "testgres", "PgCommon", "Augeas", "Ansible")
SCORED_MAJOR = 18
"""The newest that every tool supports."""

_HERE = Path(__file__).parent
_PERL_TIMEOUT = 60


class KnownDisagreement(NamedTuple):
    """One that was listed by reading a tool's source, and a pattern for a failure that shows it.

    A failure reads `role/symptom` and then its input, as a report describes it.
    """

    about: str
    pattern: str
    major: int = SCORED_MAJOR

    def is_found(self, runs: Iterable[RoleRun]) -> bool:
        failures = (each for run in runs if run.major == self.major for each in run.failures)
        told = (
            f"{role_of(each.id)}/{each.fault.symptom.key} {'; '.join(describe(each.case))}"
            for each in failures
        )
        return any(
            re.fullmatch(self.pattern, text.replace("postgresql.conf: ", "")) for text in told
        )


def known_disagreements(tool: str) -> list[KnownDisagreement]:
    listed = json.loads((_HERE / "disagreements.json").read_bytes()).get(tool, {})
    return [
        KnownDisagreement(about, *([found] if isinstance(found, str) else found))
        for about, found in listed.items()
    ]


def why_missing(tool: str) -> str | None:
    """How to install a tool, unless it is installed."""
    if tool == "PgCommon":
        probe = ["perl", "-MPgCommon", "-MJSON::PP", "-e", "1"]
        is_there = shutil.which("perl") and not (
            subprocess.run(probe, capture_output=True, timeout=_PERL_TIMEOUT).returncode
        )
        return None if is_there else "PgCommon needs Debian's perl and postgresql-client-common"
    if importlib.util.find_spec(tool.lower()):
        return None
    return f"{tool} is not installed; it is in the dev or the scoreboard extra"


def judge(tool: str, oracle: Oracle) -> tuple[str, list[RoleRun]]:
    """The tool's name with its version, and how it fared in each role."""
    spec = f"pytest_walshadow.conformance.adapters.{tool.lower()}:{tool.capitalize()}"
    if tool == "PgCommon":
        spec = shlex.join(["perl", str(_HERE / "pgcommon.pl")])
    options = SearchOptions(fixed_cases=False)
    with closing(Subject.start(spec)) as subject:
        return subject.name, [examine(subject, oracle, role, options) for role in subject.roles]


def _table(*rows: Sequence[object]) -> str:
    header, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def _scores(name: str, runs: Sequence[RoleRun]) -> Iterator[Sequence[object]]:
    for run in runs:
        findings = gather([run])
        silent = sum(finding.symptom.harm is Harm.WRONG_VALUE for finding in findings)
        yield name, run.role, len(findings), silent


def main() -> None:
    scores: list[Sequence[object]] = []
    recall = []
    with ServerPool() as pool:
        for tool in TOOLS:
            if reason := why_missing(tool):
                print(f"skipped: {reason}")
                continue
            known, runs = known_disagreements(tool), []
            for major in sorted({SCORED_MAJOR, *(each.major for each in known)}):
                with closing(Oracle(pool.get(major))) as oracle:
                    name, found = judge(tool, oracle)
                runs += found
                scores += _scores(name, found if major == SCORED_MAJOR else ())
            if known:
                missed = [each.about for each in known if not each.is_found(runs)]
                recall.append((tool, len(known), len(known) - len(missed), "; ".join(missed)))
    print(_table(("Tool", "Role", "Findings", "Silently wrong"), *scores), end="\n\n")
    print(_table(("Tool", "Known", "Found again", "Missed"), *recall))


if __name__ == "__main__":
    main()
