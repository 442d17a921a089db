import functools
import shlex
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pytest_walshadow.conform import engine
from pytest_walshadow.oracle import Oracle
from pytest_walshadow.subjects.subject import Subject


class RememberingOracle(Oracle):
    """Most subjects here give the same output for most inputs: ask the server once."""

    def __init__(self, postgres):
        super().__init__(postgres)
        self._readings = {}
        self.check_value = functools.cache(self.check_value)

    def read(self, text, *, files=None):
        key = text, tuple((files or {}).items())
        if key not in self._readings:
            self._readings[key] = super().read(text, files=files)
        return self._readings[key]


@pytest.fixture(scope="session")
def oracle(one_postgres):
    with closing(RememberingOracle(one_postgres)) as oracle:
        yield oracle


@pytest.fixture(scope="session")
def examine(oracle):
    """By default without random inputs, which shows that no verdict rests on luck."""

    def examine(tool, role, **options):
        subject = tool if isinstance(tool, Subject) else Subject.in_process(tool)
        with closing(subject):
            options = {"scale": 0, "fixed_cases": False, **options}
            return engine.examine(subject, oracle, role, **options)

    return examine


def ids(outcome):
    return {sighting.id for sighting in outcome.sightings}


def scripted(*rules):
    """The command that runs scripted.py."""
    return shlex.join([sys.executable, "-S", str(Path(__file__).with_name("scripted.py")), *rules])
