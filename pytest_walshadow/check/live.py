"""`--live`: settle with a real start what the model leaves to the build or the host."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

from pytest_walshadow import guc
from pytest_walshadow.check.problems import NOT_CHECKED, not_checked
from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.guc.hooks.lists import split_paths
from pytest_walshadow.guc.problems import InvalidValue
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import excerpt
from pytest_walshadow.runtime.pool import BackendChoice, ServerPool
from pytest_walshadow.servers.oracle import Answer, Oracle

_OUTCOMES = {
    "shared_preload_libraries": "the server would not start",
    "session_preload_libraries": "every session would fail",
    "local_preload_libraries": "every session would fail",
}
_SUFFIXES = ("", ".so", ".dylib")


class LiveServers:
    """One oracle for each major that is asked about. Unless `required`, a major may be missing."""

    def __init__(self, stack: ExitStack, backend: BackendChoice, *, required: bool) -> None:
        self._required = required
        self._stack = stack
        self._pool = stack.enter_context(ServerPool(backend))
        self._oracles: dict[int, Oracle] = {}
        self._missing: dict[int, str] = {}

    def releases(self) -> list[str]:
        """The servers that were asked. It is an error if none was available."""
        if self._missing and not self._oracles:
            raise SetupError("\n".join(["--live has no server to ask:", *self._missing.values()]))
        return [self._oracles[major].release for major in sorted(self._oracles)]

    def confirm(
        self,
        major: int,
        entries: Sequence[guc.Entry],
        found: list[guc.Problem],
        *,
        path: str | None = None,
        is_complete: bool = True,
    ) -> list[guc.Problem]:
        """The model's problems, as a real server confirms or corrects them.

        The server is shown the conf at `path`, or else one line for each of `entries`. Unless
        those are all that the real server gets, it judges their values one by one.
        """
        if not (oracle := self._oracle(major)):
            reason = f"no server was asked: {self._missing[major]}"
            return [*found, not_checked(guc.Entry("", ""), reason)]
        winners = {guc.canonical_name(entry.name, version=major): entry for entry in entries}
        if path:
            answer = oracle.evaluate_file(path, start=True)
            refusals = list(answer.errors)
        else:
            lines = [entry for entry in winners.values() if guc.is_valid_name(entry.name)]
            text = "".join(f"{entry.name} = {guc.quote(entry.value)}\n" for entry in lines)
            answer = oracle.evaluate(text, start=True)
            refusals = [
                _placed(error, lines[error.line - 1] if error.line else guc.Entry("", ""))
                for error in answer.errors
                if is_complete or error.code not in ("start", "conflict")
            ]
        found = _reconciled(found, refusals, winners, oracle, answer)
        return _with_libraries(found, winners, oracle)

    def _oracle(self, major: int) -> Oracle | None:
        if major not in self._oracles:
            try:
                factory = self._pool.get(major)
            except UnavailableError as error:
                if self._required:
                    raise
                self._missing[major] = str(error)
                return None
            self._oracles[major] = self._stack.enter_context(closing(Oracle(factory)))
        return self._oracles[major]


def _reconciled(
    found: list[guc.Problem],
    refusals: list[guc.Problem],
    winners: dict[str, guc.Entry],
    oracle: Oracle,
    answer: Answer,
) -> list[guc.Problem]:
    """The server gives the verdict; the model's words are kept wherever the two agree."""

    def key_of(problem: guc.Problem) -> str:
        return guc.canonical_name(problem.name or "", version=answer.version)

    def is_open(problem: guc.Problem) -> bool:
        key = key_of(problem)
        if problem.code == NOT_CHECKED:  # no library was loaded, so no name with a dot was judged
            return key in answer.undecided or "." in key or not was_shown(problem)
        # A newer minor release, or a fork, may know more names than the catalog.
        return problem.code != "unknown-setting" or not was_shown(problem)

    def was_shown(problem: guc.Problem) -> bool:
        return key_of(problem) in winners or key_of(problem) == "shared_memory_size"

    if answer.ok:
        return list(filter(is_open, found))
    errors = [each for each in found if each.severity == "error" and each.code != "floor"]
    explained = {(error.file, error.line) for error in errors}
    refusals = [
        error
        for error in refusals
        if not explained or (error.line and (error.file, error.line) not in explained)
    ]
    doubts = {key_of(each): each for each in found if each.code == NOT_CHECKED}
    settled = set(map(key_of, refusals))
    # A start stops at its first failing phase, so values that it may have missed are tried alone.
    for key, doubt in doubts.items():
        if key in settled or not (entry := winners.get(key)) or "." in key:
            continue
        if guc.check_value(key, entry.value, version=answer.version).undecided == doubt.message:
            settled.add(key)
            refusals += [_placed(each, entry) for each in oracle.check_value(key, entry.value)]
    guesses = {key_of(each): each.hint for each in found if each.code == "time-zone"}
    live = []
    for refusal in refusals:
        key = key_of(refusal)
        hint = guesses.get(key) or refusal.hint or (doubts[key].message if key in doubts else None)
        message = f"a real server refused: {refusal.message}"
        live.append(refusal._replace(code="live", message=message, hint=hint))
    refused = set(map(key_of, live))
    return live + [
        each
        for each in found
        if not (each.code == NOT_CHECKED and key_of(each) in settled)
        and not (each.code == "time-zone" and key_of(each) in refused)
    ]


def _with_libraries(
    found: list[guc.Problem], winners: dict[str, guc.Entry], oracle: Oracle
) -> list[guc.Problem]:
    """Look for each library's file. None is loaded, since that would run its code."""
    search = winners.get("dynamic_library_path")
    for key, outcome in _OUTCOMES.items():
        if not (entry := winners.get(key)):
            continue
        try:
            libraries = split_paths(entry.value, State(guc.catalog(oracle.version), None))
        except InvalidValue:
            continue
        missing = [
            library
            for library in libraries
            if not any(map(oracle.has_file, _files(key, library, search)))
        ]
        on_line = [each for each in found if (each.name or "").lower() == key]
        guess = next((each.hint for each in on_line if each.code == "library-name"), None)
        settled = (NOT_CHECKED, "library-name") if missing else (NOT_CHECKED,)
        found = [each for each in found if each not in on_line or each.code not in settled]
        for library in missing:
            message = f"PostgreSQL {oracle.release} has no library {excerpt(library)}; {outcome}"
            problem = guc.Problem("live", "error", None, None, entry.name, message)
            found.append(_placed(problem._replace(hint=guess or "install it on the host"), entry))
    return found


def _files(key: str, library: str, search: guc.Entry | None) -> Iterator[str]:
    """Where load_libraries and expand_dynamic_library_name look."""
    if "/" in library:
        directories = [""]
    elif key == "local_preload_libraries":
        directories = ["$libdir/plugins"]
    else:
        directories = search.value.split(":") if search else ["$libdir"]
    for directory in directories:
        yield from (posixpath.join(directory, library) + suffix for suffix in _SUFFIXES)


def _placed(problem: guc.Problem, entry: guc.Entry) -> guc.Problem:
    return problem._replace(file=entry.file, line=entry.line, text=entry.text)
