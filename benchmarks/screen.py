"""Tell cheaply what a default run would make of a mutant.

A run's inputs, and the server's answers to them, are the same for every mutant of a tool. So they
are made once. A forked process answers them as the mutant, and only a changed answer is judged.
"""

import contextlib
import json
import multiprocessing
import pkgutil
import signal
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

from pytest_walshadow import guc
from pytest_walshadow.conform.findings import Case, Defect, Symptom, digest, record_of
from pytest_walshadow.conform.roles.base import Reply, Role
from pytest_walshadow.conform.search import Search
from pytest_walshadow.conform.sweep import Input
from pytest_walshadow.subjects import ProtocolError, Unsupported
from pytest_walshadow.subjects.subject import Subject

Send = Callable[[Any], None]

_CPU_SECONDS_FOR_AN_ANSWER = 2
_SECONDS_FOR_A_MESSAGE = 300


class Undecided(Exception):
    """Only a real run can tell."""


def load(tool: str, spec: str) -> Subject:
    """The tool as its files stand now, in this process."""
    for name in [name for name in sys.modules if tool in name.split(".")]:
        del sys.modules[name]
    return Subject.in_process(pkgutil.resolve_name(spec)())


def answer_of(role: Role, case: Case) -> Reply:
    """A tool that spins ends the process."""
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS_FOR_AN_ANSWER)
    try:
        reply = role.put(case)
    except ProtocolError as error:
        return {"silence": error.kind}
    except Unsupported:
        return {"silence": "unsupported"}
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return {**reply, "refused": ""} if "refused" in reply else reply  # wording is never judged


def faults_of(role: Role, case: Case, answer: Reply) -> list[Defect]:
    if "silence" in answer:
        return [Defect(Symptom[answer["silence"].upper().replace("-", "_")], "")]
    try:
        return list(role.judge(case, answer))
    except guc.LimitError:
        return [Defect(Symptom.BAD_REPLY, "")]


def records(faults: list[Defect]) -> set[str]:
    return {record_of("", fault) for fault in faults}


@contextlib.contextmanager
def forked(work: Callable[[Send], None]) -> Iterator[Iterator[Any]]:
    """What `work` sends from a copy of this process, which ends with the block."""

    def run(line: Connection) -> None:
        with contextlib.suppress(Exception):  # the real run says what it was
            work(line.send)
            line.send(None)

    def receive() -> Any:
        with contextlib.suppress(EOFError):
            if ours.poll(_SECONDS_FOR_A_MESSAGE):
                return ours.recv()
        raise Undecided

    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=run, args=[theirs])
    with theirs:
        process.start()
    try:
        yield iter(receive, None)
    finally:
        process.kill()
        process.join()
        ours.close()


class Screen:
    """One role's default run, recorded on the unchanged tool."""

    def __init__(self, search: Search, load: Callable[[], Subject]) -> None:
        self.role, self._is_new, self._load = search.role, search._match.is_new, load
        with mock.patch.object(self.role, "put", wraps=self.role.put) as put:
            search.conform()
        self._cases = {digest(call.args[0]): call.args[0] for call in put.call_args_list}
        self._faults: dict[tuple[str, str], list[Defect]] = {}
        self._unchanged: dict[str, Reply] = {}
        with forked(self._answer) as answers:
            self._unchanged = dict(answers)

    def failure(self) -> str | None:
        """The first failure that the baseline lacks; None if every verdict is as it was."""
        differs = False
        with forked(self._answer) as answers:
            for key, answer in answers:
                case, faults = self._cases[key], self._judge(key, answer)
                if records(faults) == records(self._judge(key, self._unchanged[key])):
                    continue
                if answer.get("silence") != "unsupported" and self._is_new(Input(case), faults):
                    self._cases = {key: case} | self._cases  # it may well catch the next one
                    return f"{self.role.name}/{faults[0].symptom.key}"
                differs = True
        if differs:
            raise Undecided
        return None

    def _answer(self, send: Send) -> None:
        self.role.subject = self._load()
        for key, case in self._cases.items():
            if (answer := answer_of(self.role, case)) != self._unchanged.get(key):
                send((key, answer))

    def _judge(self, key: str, answer: Reply) -> list[Defect]:
        if (asked := (key, json.dumps(answer, default=repr))) not in self._faults:
            self._faults[asked] = faults_of(self.role, self._cases[key], answer)
        return self._faults[asked]
