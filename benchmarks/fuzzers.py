"""How many mutants `fuzz`'s drawn inputs expose, against Atheris with as much CPU time.

Both start cold on each mutant, without the sweep, and a server judges every answer. A mutant is
exposed by an input on which it has a fault that the unchanged tool lacks. The server's own CPU time
is not counted, which favours the fuzzer that makes more inputs. It needs `pip install atheris`.
"""

import argparse
import contextlib
import itertools
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import atheris

from benchmarks.mutants import TOOLS, Trial, labels
from benchmarks.screen import Send, Undecided, answer_of, faults_of, forked, records
from pytest_walshadow.conform import drawing
from pytest_walshadow.conform.findings import Case
from pytest_walshadow.conform.fuzz.batches import BATCH_SIZE
from pytest_walshadow.conform.roles.base import Role
from pytest_walshadow.conform.trees import MAIN
from pytest_walshadow.guc.text import decode
from pytest_walshadow.strategies.spellings import TYPICAL
from pytest_walshadow.strategies.vocabulary import EVERYDAY_VALUES

Fuzzer = Callable[[Trial, Role, Callable[[Case], None]], None]

_ROLES = ("read", "check")  # those whose input is plain text, as Atheris needs
_EXAMPLES = [(name, value) for name, values in EVERYDAY_VALUES.items() for value in values[:3]]
_EXAMPLES += [(name, "1") for name in TYPICAL.values()]


def drawn(trial: Trial, role: Role, attempt: Callable[[Case], None]) -> None:
    role.subject = trial.load()
    for number in itertools.count(1):
        for case in drawing.draw(role.drawn(), f"1 {role.name} {number}", BATCH_SIZE):
            attempt(case)


def guided(trial: Trial, role: Role, attempt: Callable[[Case], None]) -> None:
    """Its corpus starts with everyday settings. For a checker, a blank ends the name."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    atheris.enabled_hooks.add("str")
    with atheris.instrument_imports(include=[trial.tool], enable_loader_override=False):
        role.subject = trial.load()
    corpus = Path(tempfile.mkdtemp(dir=trial.directory))
    form = "{} = '{}'\n" if role.name == "read" else "{} {}"
    for number, example in enumerate(_EXAMPLES):
        (corpus / str(number)).write_text(form.format(*example))

    def test(data: bytes) -> None:
        name, _, value = (text := decode(data)).partition(" ")
        attempt({"files": {MAIN: text}} if role.name == "read" else role.assign(name, value))

    atheris.Setup(["atheris", "-seed=1", f"-artifact_prefix={corpus}/", str(corpus)], test)
    atheris.Fuzz()


def race(fuzzer: Fuzzer, trial: Trial, role: Role, limit: float) -> tuple[float | None, int]:
    """The CPU seconds until the mutant was exposed, if it was, and the inputs that were judged."""

    def work(send: Send) -> None:
        first: list[float] = []  # loading and instrumenting the tool are not counted

        def attempt(case: Case) -> None:
            first[:] = first or [time.process_time()]
            if role.may_send(case):
                send((case, answer_of(role, case), time.process_time() - first[0]))

        fuzzer(trial, role, attempt)

    spent, count = 0.0, 0
    with contextlib.suppress(Undecided), forked(work) as answers:
        started = time.process_time()
        for count, (case, answer, theirs) in enumerate(answers, 1):
            if (spent := theirs + time.process_time() - started) > limit:
                return None, count
            found = records(faults_of(role, case, answer))
            if found and found - records(faults_of(role, case, answer_of(role, case))):
                break
    return spent, count  # or the mutant hung, or could not be imported


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzzers", description=__doc__)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("ids", nargs="*", metavar="ID", help="only these mutants")
    parser.add_argument("--sample", type=int, metavar="N", help="only N mutants, always the same")
    parser.add_argument("--seconds", type=float, default=60, help="for each fuzzer and mutant")
    args = parser.parse_intermixed_args()
    exposed, label_of = Counter[str](), labels(args.tool)
    with Trial(args.tool) as trial:
        everything = trial.prepare(_ROLES)
        [role] = (screen.role for screen in trial.screens.values())
        role.subject = trial.load()  # unchanged here; each fork loads the mutant
        chosen = [
            each
            for each in everything
            if role.name in each.roles and label_of.get(each.id) != "equivalent"
            if not args.ids or each.id in args.ids
        ][: args.sample]
        for mutant in chosen:
            print(f"{mutant!s:<80.80}", end="")
            for fuzzer in (drawn, guided):
                with trial.mutated(mutant):
                    seconds, count = race(fuzzer, trial, role, args.seconds)
                exposed[fuzzer.__name__] += seconds is not None
                outcome = "missed" if seconds is None else f"{seconds:.1f} s"
                print(f"  {fuzzer.__name__}: {outcome}, {count} inputs", end="")
            print(flush=True)
    print(f"exposed, of {len(chosen)} mutants: {dict(exposed)}")


if __name__ == "__main__":
    main()
