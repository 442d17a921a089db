"""Turn what evaluation found into problems that say what is wrong and how to put it right."""

from pytest_walshadow.guc.advice import surprises
from pytest_walshadow.guc.advice.characters import wide_encoding
from pytest_walshadow.guc.problems import Entry, Fault, Problem, problem_at
from pytest_walshadow.guc.reader import Reader
from pytest_walshadow.guc.state import State

_CONSEQUENCE = "; the server would not start"
# Finding the best hint costs up to a millisecond, and nobody reads this many.
_MOST_HINTS = 300


def all_problems(reader: Reader, state: State) -> tuple[Problem, ...]:
    faults = _one_fault_for_a_wide_file(state.faults, reader)
    found = [
        *_errors(faults, state),
        *surprises.in_values(state),
        *surprises.in_files(reader, state),
    ]
    rank = {file: index for index, file in enumerate(reader.files)}
    return tuple(
        sorted(
            dict.fromkeys(found),
            key=lambda problem: (rank.get(problem.file or "", len(rank)), problem.line or 0),
        )
    )


def value_problems(state: State) -> tuple[Problem, ...]:
    return (*_errors(state.faults, state), *surprises.in_values(state))


def _one_fault_for_a_wide_file(faults: list[Fault], reader: Reader) -> list[Fault]:
    """Every line of a UTF-16 file is a syntax error, and they all have one cause."""
    for file in {fault.entry.file for fault in faults if fault.code == "syntax"}:
        if file and (encoding := wide_encoding(reader.files[file])):
            message = f"syntax error: the file is {encoding}, which PostgreSQL cannot read"
            hint = "save it as UTF-8 without a byte order mark"
            faults = [fault for fault in faults if fault.entry.file != file]
            faults.append(Fault("syntax", Entry("", "", file, 1), message, hint))
    return faults


def _errors(faults: list[Fault], state: State) -> list[Problem]:
    faults = list(dict.fromkeys(faults))
    faults[:_MOST_HINTS] = [_advise(fault, state) for fault in faults[:_MOST_HINTS]]
    return [
        problem_at(entry, code, message + _CONSEQUENCE, hint)
        for code, entry, message, hint in faults
    ]


def _advise(fault: Fault, state: State) -> Fault:
    from pytest_walshadow.guc.advice import names, syntax, values  # a clean file needs none

    if fault.code == "syntax" and not fault.hint:
        return syntax.advise(fault, state)
    if fault.code == "unknown-setting":
        return names.advise(fault, state)
    if fault.code in ("invalid-value", "out-of-range"):
        return values.advise(fault, state)
    return fault
