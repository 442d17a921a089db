"""The fuzzer's inputs, as cases for the roles of any tool."""

from collections.abc import Callable
from random import Random

from pytest_walshadow.conform.findings import Case
from pytest_walshadow.conform.fuzz.batches import BATCH_SIZE
from pytest_walshadow.conform.fuzz.inputs import InputGenerator
from pytest_walshadow.conform.fuzz.spaces import Chunk
from pytest_walshadow.conform.properties import draw_examples
from pytest_walshadow.conform.roles.base import Role
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.guc.text import decode
from pytest_walshadow.servers.oracle import Oracle

EXHAUSTIVE_ROLES = ("read", "check")

_FAST_DRAWS = 200
_CASES: dict[str, Callable[[InputGenerator], Case]] = {
    "read": lambda generator: {"files": dict(generator.draw().files)},
    "check": lambda generator: dict(zip(("name", "value"), generator.pair(), strict=True)),
    "write": lambda generator: {"settings": dict([generator.pair()])},
}


def random_cases(role: Role, oracle: Oracle, seed: str) -> list[Case]:
    """One batch: mostly from the fuzzer's generator if it suits the role, else the strategy's."""
    cases = []
    if draw := _CASES.get(role.name):
        generator = InputGenerator(role.catalog, Random(seed), oracle.is_quick)
        cases = [draw(generator) for _ in range(_FAST_DRAWS)]
    return cases + draw_examples(role.strategy(), seed, BATCH_SIZE - len(cases))


def exhaustive_cases(role: Role, chunk: Chunk) -> list[Case]:
    """A reader gets the lines, and a checker the values."""
    name = chunk.space.setting
    if role.name == "read" and not name:
        return [{"files": {MAIN_FILE: decode(text)}} for text in chunk.inputs()]
    if role.name == "check" and name:
        return [{"name": name, "value": decode(text)} for text in chunk.inputs()]
    return []
