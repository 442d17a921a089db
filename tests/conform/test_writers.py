import functools
import re

import pytest

from pytest_walshadow.conform.mistakes import gather
from pytest_walshadow.subjects import Unsupported
from tests.conform.conftest import ids, report
from tests.conform.writers import CORRECT, FAULTY, B, Q, Writer, bare_if, escaping
from tests.support import sampled


@pytest.mark.parametrize("name", sampled(FAULTY))
def test_one_mistake_is_found_and_named(examine, name):
    writer, piece = FAULTY[name]
    run = examine(writer, "write")
    assert any(piece in key for key in ids(run)), ids(run)
    assert len(gather([run])) <= 2
    assert run.is_conclusive


@pytest.mark.parametrize("name", sampled(CORRECT))
def test_unusual_spelling_passes(examine, name):
    run = examine(CORRECT[name], "write", scale=0.3)
    assert ids(run) == set()
    assert run.is_conclusive


def test_mistakes_that_need_a_true_to_life_value(examine):
    changes = ((r"\x1b\[[0-9]*m", ""), (r"\A<nil>\Z", ""), (r"\\u0000", ""))
    hashes = bare_if(r"[0-9a-f]{32}|[0-9a-f]{8}-[0-9a-f-]{27}|[0-9]+µs")
    writer = hashes + Writer(
        alter=lambda value: functools.reduce(lambda v, pair: re.sub(*pair, v), changes, value),
        items=lambda items: [
            (name, value.lower() if name == "application_name" else value)
            for name, value in items
            if (name, value) != ("work_mem", "4MB")
        ],
    )
    found = " ".join(ids(examine(writer, "write")))
    pieces = "control-1b less-than backslash digit+letter.whole minus unicode-letter"
    for piece in (*pieces.split(), "name-application_name", "dropped/name-work_mem"):
        assert piece in found


def test_the_example_is_the_smallest(examine):
    [finding] = gather([examine(escaping(B, Q), "write", "values")])
    assert finding.example.case == {"settings": {"a.b": "x\nx"}}
    [finding] = gather([examine(FAULTY["cut-at-1024"][0], "write", "values")])
    assert finding.example.case == {"settings": {"a.b": "x" * 1025}}


class Choosy(Writer):
    def __init__(self, supports, **steps):
        super().__init__(**steps)
        self.supports = supports

    def write(self, settings, *, version):
        if not self.supports(settings, version):
            raise Unsupported("not for me")
        return super().write(settings, version=version)


def test_a_writer_of_built_in_names_only_still_meets_awkward_values(examine):
    writer = Choosy(lambda settings, _: "." not in "".join(settings), **escaping(B, Q).steps)
    run = examine(writer, "write")
    assert "write/no-start/name-log_line_prefix+newline" in ids(run)
    assert 0 < run.unsupported < run.asked


def test_quoting_next_to_nothing_is_one_mistake(examine):
    [finding] = report(examine(bare_if(r"[^ ]+"), "write", "built-in string")).findings
    assert finding.topic == "quoting"
    assert len(finding.ids) > 3


def test_supporting_nothing_is_a_finding(examine):
    assert ids(examine(Choosy(lambda *_: False), "write")) == {"write/unsupported/any"}


def test_leaving_out_a_major_is_no_finding_and_no_proof(examine, oracle):
    run = examine(Choosy(lambda _, version: version != oracle.version), "write")
    assert not run.failures
    assert not run.is_conclusive
