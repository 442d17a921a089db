"""`--live`: settle with a real start what the model leaves to the build or the host."""

from collections.abc import Mapping
from contextlib import ExitStack, closing

from pytest_walshadow import guc
from pytest_walshadow.check.inputs import Input
from pytest_walshadow.check.report import NOT_CHECKED, not_checked
from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.guc.lexer import INCLUDES
from pytest_walshadow.oracle import Answer, Oracle
from pytest_walshadow.runtime.pool import BackendChoice, ServerPool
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
            return _reconciled(found, oracle, oracle.evaluate_file(source.path, start=True))
        if any(each.code == NOT_CHECKED and each.name in INCLUDES for each in found):
            reason = "no server was asked, as piped input comes without the files it includes"
            return [*found, not_checked(source.path, None, None, reason, None)]
        return _reconciled(found, oracle, oracle.evaluate(source.content, start=True))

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
        answer = oracle.evaluate(conf, start=True)

        def placed(refusal: guc.Problem) -> guc.Problem:
            if entry := entries.get(_key(refusal, answer)):
                return entry.origin.adopt(refusal, entry.key)
            return refusal._replace(file=source.path, line=None, text=None)

        problems = _reconciled(found, oracle, answer)
        return [placed(problem) if problem.code == "live" else problem for problem in problems]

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


def _reconciled(found: list[guc.Problem], oracle: Oracle, answer: Answer) -> list[guc.Problem]:
    """The server gives the verdict; the model's words are kept wherever the two agree."""
    if answer.ok:
        return [problem for problem in found if _outlives_a_start(problem, answer)]
    errors = [each for each in found if each.severity == "error" and each.code != "floor"]
    explained = {(error.file, error.line) for error in errors}
    refusals = [
        error
        for error in answer.errors
        if not explained or (error.line and (error.file, error.line) not in explained)
    ]
    doubts = {_key(each, answer): each for each in found if each.code == NOT_CHECKED}
    settled = {_key(refusal, answer) for refusal in refusals}
    # A start ends at its first failing phase, so the values that it may have missed are put singly.
    for key, doubt in doubts.items():
        if key not in settled and (value := _doubted_value(doubt, answer.version)) is not None:
            settled.add(key)
            refusals += [
                each._replace(file=doubt.file, line=doubt.line, text=doubt.text)
                for each in oracle.check_value(key, value)
            ]
    return [_as_live(each, doubts.get(_key(each, answer))) for each in refusals] + [
        each for each in found if each.code != NOT_CHECKED or _key(each, answer) not in settled
    ]


def _doubted_value(doubt: guc.Problem, major: int) -> str | None:
    """The value on a line that is not checked, if the doubt is about that value and no more."""
    alone = guc.evaluate(doubt.text or "", version=major)
    if len(alone.entries) != 1 or list(alone.reasons.values()) != [doubt.message]:
        return None
    name, value, *_ = alone.entries[0]
    return value if guc.check_value(name, value, version=major).undecided == doubt.message else None


def _as_live(refusal: guc.Problem, doubt: guc.Problem | None) -> guc.Problem:
    hint = refusal.hint or (doubt.message if doubt else None)
    message = f"a real server refused: {refusal.message}"
    return refusal._replace(code="live", message=message, hint=hint)


def _outlives_a_start(problem: guc.Problem, answer: Answer) -> bool:
    if problem.code == NOT_CHECKED:
        key = _key(problem, answer)
        return key in answer.undecided or "." in key  # its library was not loaded
    # A newer minor release, or a fork, may know more names than the catalog.
    return problem.code != "unknown-setting"


def _key(problem: guc.Problem, answer: Answer) -> str:
    return guc.canonical_name(problem.name or "", version=answer.version)
