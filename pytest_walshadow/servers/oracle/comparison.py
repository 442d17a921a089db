"""Where the model's `Result` differs from a server's `Answer`. No answer depends on this."""

from collections.abc import Iterable, Iterator

from pytest_walshadow import guc
from pytest_walshadow.guc.evaluation import evaluate_value
from pytest_walshadow.servers.oracle.answers import Answer

# What a server refuses under these codes is a fault of one line, whatever the others say.
_OF_ONE_LINE = ("syntax", "unknown-setting", "read-only", "out-of-range", "invalid-value")


def disagreements(
    result: guc.Result, answer: Answer, names: Iterable[str] | None = None
) -> list[str]:
    """Where the model is wrong, in words. What either side leaves undecided is not compared.

    `names` are the settings whose values to compare; by default, all that the text sets.
    """
    if result.ok and not answer.ok:
        unforeseen = [problem for problem in answer.errors if not _is_foreseen(problem, result)]
        return [f"the model accepts, the server says: {problem}" for problem in unforeseen]
    if answer.ok and not result.ok:
        judged = [each for each in result.errors if not _is_held_back(each, result, answer)]
        return [f"the server starts, the model says: {problem}" for problem in judged]
    found = list(_in_entries(result, answer)) if answer.is_readable else []
    if answer.ok:
        wanted = (entry.name for entry in answer.entries) if names is None else names
        found += _in_values(result, answer, dict.fromkeys(wanted))
    return found


def _is_foreseen(problem: guc.Problem, result: guc.Result) -> bool:
    """Whether the model left this refusal open. Any undecided setting may fail a start."""
    if problem.code not in _OF_ONE_LINE:
        return bool(result.undecided)
    is_named = any(f'parameter "{name}"' in problem.message for name in result.undecided)
    return is_named or result.catalog.key(problem.name or "") in result.undecided


def _is_held_back(problem: guc.Problem, result: guc.Result, answer: Answer) -> bool:
    """Whether the error comes from a rule of the start, about a value that it was not given."""
    catalog = result.catalog
    key = catalog.key(problem.name or "")
    entry = result.entry(key)
    is_held = key in answer.undecided or (key.startswith("ssl") and "ssl" in answer.undecided)
    return entry is not None and is_held and evaluate_value(key, entry.value, catalog, None).ok


def _in_entries(result: guc.Result, answer: Answer) -> Iterator[str]:
    def lexed(entries: Iterable[guc.Entry]) -> list[tuple[object, ...]]:
        # After a quote and a NUL, the server's value is whatever lay in its memory.
        return [
            (name, None if "'\0" in lines.get((file, line), "") else value, file, line)
            for name, value, file, line, _ in entries
        ]

    lines = {(entry.file, entry.line): entry.text or "" for entry in result.entries}
    ours, theirs = lexed(result.entries), lexed(answer.entries)
    if ours != theirs:
        yield f"the model reads {ours!a}, the server {theirs!a}"


def _in_values(result: guc.Result, answer: Answer, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        if (show := result.show(name)) is None:
            continue
        ours, theirs = (result.setting(name), show), (answer.setting(name), answer.show(name))
        is_unknown = theirs[1] is None and answer.undecided
        if ours != theirs and not is_unknown:
            yield f"{name!a}: the model's setting and SHOW are {ours!a}, the server's {theirs!a}"
