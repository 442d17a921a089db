"""The entrances: a text, a file, or one value."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc import automatic, host, startup
from pytest_walshadow.guc.assignments import apply_all
from pytest_walshadow.guc.catalogs import catalog
from pytest_walshadow.guc.problems import ConfError, Entry, Problem
from pytest_walshadow.guc.reader import MAIN_FILE, Reader
from pytest_walshadow.guc.result import Result
from pytest_walshadow.guc.session import spell
from pytest_walshadow.guc.sources import Disk, Memory
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.traits import Traits
from pytest_walshadow.guc.writer import require_writable


class Verdict(NamedTuple):
    """The verdict on one value. `undecided` is the reason, where the build or host must judge."""

    ok: bool
    undecided: str | None
    setting: str | None
    show: str | None
    problems: Sequence[Problem]


def evaluate(
    text: str | bytes,
    *,
    version: int,
    traits: Traits | None = None,
    files: Mapping[str, str | bytes] | None = None,
) -> Result:
    """What a major does when started with `text` as its postgresql.conf. The disk is not read.

    `files` holds the rest of the data directory by relative name, postgresql.auto.conf included.
    Without it, includes are undecided.
    """
    state = State(catalog(version), traits)
    reader = Reader(Memory({**(files or {}), MAIN_FILE: text}, complete=files is not None))
    reader.read_tree(MAIN_FILE)
    return _start(reader, state)


def evaluate_file(
    path: str | os.PathLike[str], *, version: int, traits: Traits | None = None
) -> Result:
    """Evaluate a file or a data directory, with its includes and postgresql.auto.conf."""
    state = State(catalog(version), traits)
    return _start(read_from_disk(path), state)


def read_from_disk(path: str | os.PathLike[str]) -> Reader:
    main = os.path.join(path, MAIN_FILE) if os.path.isdir(path) else os.fspath(path)
    reader = Reader(Disk())
    try:
        reader.read_tree(main)
    except OSError as error:
        raise SetupError(f"cannot read {main}: {error.strerror}; check the path") from None
    return reader


def _start(reader: Reader, state: State) -> Result:
    """Unlike the server, go on after a phase has failed: the later ones may have more to say."""
    state.faults += reader.faults
    state.undecided.update(reader.undecided)
    state.refused.update(map(state.catalog.key, reader.garbled_names()))
    apply_all(reader.entries, state)
    if state.values:  # the defaults break no rule and ask nothing of the host
        startup.check_rules(state)
        host.note_demands(state)
    automatic.settle(state)
    return Result(reader, state)


def check_value(name: str, value: str, *, version: int, traits: Traits | None = None) -> Verdict:
    """Judge one value by its setting's type, range and check hook.

    `value` is the value itself, without a file's quoting. Rules between settings are left out.
    """
    from pytest_walshadow.guc.advice import value_problems

    state = State(catalog(version), traits)
    entry = Entry(name, value)
    try:
        require_writable(entry)
    except ConfError as error:
        return Verdict(False, None, None, None, (error.problem,))
    apply_all([entry], state)
    key = state.catalog.key(name)
    problems = value_problems(state)
    if state.faults or state.undecided:
        return Verdict(not state.faults, state.undecided.get(key), None, None, problems)
    return Verdict(True, None, *spell(key, state.catalog.settings.get(key), state[key]), problems)
