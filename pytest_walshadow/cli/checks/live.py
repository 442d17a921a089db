"""`--live`: settle with a real start what the model leaves to the build or the host."""

from collections.abc import Mapping
from contextlib import ExitStack, closing

from pytest_walshadow import guc
from pytest_walshadow.cli.checks.inputs import Input
from pytest_walshadow.cli.checks.report import NOT_CHECKED, not_checked
from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.guc.text import fold
from pytest_walshadow.servers.oracle import Answer, Oracle
from pytest_walshadow.servers.pool import BackendChoice, ServerPool
from pytest_walshadow.settings.entries import Entry


class LiveServers:
    """One oracle for each major that is asked about. Unless `required`, a major may be missing."""

    def __init__(self, backend: BackendChoice, *, required: bool) -> None:
        self._required = required
        self._stack = ExitStack()
        self._pool = self._stack.enter_context(ServerPool(backend))
        self._oracles: dict[int, Oracle] = {}
        self._missing: dict[int, str] = {}

    def close(self) -> None:
        self._stack.close()

    def releases(self) -> list[str]:
        """The servers that were asked. It is an error if none could be had."""
        if self._missing and not self._oracles:
            raise SetupError("\n".join(["--live has no server to ask:", *self._missing.values()]))
        return [self._pool.get(major).version for major in sorted(self._oracles)]

    def confirm(self, source: Input, major: int, found: list[guc.Problem]) -> list[guc.Problem]:
        """A conf's problems, once the server has had its say."""
        if not (oracle := self._oracle(major)):
            return [*found, self._not_asked(source, major)]
        if source.content is None:
            return _reconciled(found, oracle.evaluate_file(source.path, start=True))
        if any(fold(problem.name or "").startswith("include") for problem in found):
            reason = "no server was asked, as standard input comes without the files it includes"
            return [*found, not_checked(source.path, None, None, reason, None)]
        return _reconciled(found, oracle.evaluate(source.content, start=True))

    def confirm_table(
        self,
        source: Input,
        major: int,
        conf: str,
        entries: Mapping[str, Entry],
        found: list[guc.Problem],
    ) -> list[guc.Problem]:
        """The same for a [shadow] table, whose materialized `conf` is what the server is shown."""
        if not (oracle := self._oracle(major)):
            return [*found, self._not_asked(source, major)]
        problems = []
        for problem in _reconciled(found, oracle.evaluate(conf, start=True)):
            entry = entries.get(guc.canonical_name(problem.name or "", version=major))
            if problem in found:
                problems.append(problem)
            elif entry:
                problems.append(entry.origin.adopt(problem, entry.key))
            elif problem.severity == "error":
                problems.append(problem._replace(file=source.path, line=None, text=None))
        return problems

    def _oracle(self, major: int) -> Oracle | None:
        if major not in self._oracles:
            try:
                postgres = self._pool.get(major)
            except UnavailableError as error:
                if self._required:
                    raise
                self._missing[major] = str(error)
                return None
            self._oracles[major] = self._stack.enter_context(closing(Oracle(postgres)))
        return self._oracles[major]

    def _not_asked(self, source: Input, major: int) -> guc.Problem:
        reason = f"no server was asked: {self._missing[major]}"
        return not_checked(source.path, None, None, reason, None)


def _reconciled(found: list[guc.Problem], answer: Answer) -> list[guc.Problem]:
    """The server gives the verdict; the model's words are kept wherever the two agree."""
    if answer.ok:
        return [problem for problem in found if _outlives_a_start(problem, answer)]
    explained = {problem.line for problem in found if problem.severity == "error"}
    refusals = [
        _as_refusal(error, answer)
        for error in answer.errors
        if not explained or (error.line and error.line not in explained)
    ]
    settled = {(refusal.file, refusal.line) for refusal in refusals}
    return refusals + [
        problem
        for problem in found
        if problem.code != NOT_CHECKED or (problem.file, problem.line) not in settled
    ]


def _outlives_a_start(problem: guc.Problem, answer: Answer) -> bool:
    if problem.code == NOT_CHECKED:
        return guc.canonical_name(problem.name or "", version=answer.version) in answer.undecided
    # A newer minor release, or a fork, may know more names than the catalog.
    return problem.code != "unknown-setting"


def _as_refusal(error: guc.Problem, answer: Answer) -> guc.Problem:
    problem = error._replace(code="live", message=f"the server did not start: {error.message}")
    if error.name and (entry := answer.entry(error.name)):
        return problem._replace(file=entry.file, line=entry.line, text=error.text or entry.text)
    return problem
