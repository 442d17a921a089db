"""Turn what evaluation found into problems that say what is wrong and how to put it right."""

from pytest_walshadow.guc.advice import surprises
from pytest_walshadow.guc.problems import Fault, Problem, problem_at
from pytest_walshadow.guc.reader import Reader
from pytest_walshadow.guc.state import State

_CONSEQUENCE = "; the server would not start"
# Finding the best hint costs up to a millisecond, and nobody reads this many.
_MOST_HINTS = 300


def all_problems(reader: Reader, state: State) -> tuple[Problem, ...]:
    found = [*value_problems(state), *surprises.in_files(reader, state)]
    rank = {file: index for index, file in enumerate(reader.files)}
    return tuple(
        sorted(
            dict.fromkeys(found),
            key=lambda problem: (rank.get(problem.file or "", len(rank)), problem.line or 0),
        )
    )


def value_problems(state: State) -> tuple[Problem, ...]:
    faults = list(dict.fromkeys(state.faults))
    faults[:_MOST_HINTS] = [_advise(fault, state) for fault in faults[:_MOST_HINTS]]
    errors = [
        problem_at(entry, code, message + _CONSEQUENCE, hint)
        for code, entry, message, hint in faults
    ]
    return (*errors, *surprises.in_values(state))


def _advise(fault: Fault, state: State) -> Fault:
    from pytest_walshadow.guc.advice import names, syntax, values  # a clean file needs none

    if fault.code == "syntax":
        return syntax.advise(fault, state)
    if fault.code == "unknown-setting":
        return names.advise(fault, state)
    if fault.code in ("invalid-value", "out-of-range"):
        return values.advise(fault, state)
    return fault
