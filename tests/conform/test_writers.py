import functools
import re

import pytest

from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.conform.report import Report
from pytest_walshadow.subjects import Unsupported
from tests.conform.conftest import ids
from tests.conform.writers import CORRECT, FAULTY, B, Q, Writer, altering, bare_if, escaping
from tests.support import sampled

MOST_FINDINGS_FOR_ONE_FAULT = 8


@pytest.mark.parametrize("name", sampled(FAULTY))
def test_one_fault_is_found_and_named(examine, name):
    writer, piece = FAULTY[name]
    outcome = examine(writer, "write")
    assert any(piece in key for key in ids(outcome)), ids(outcome)
    assert len(outcome.sightings) <= MOST_FINDINGS_FOR_ONE_FAULT
    assert outcome.is_conclusive


@pytest.mark.parametrize("name", sampled(CORRECT))
def test_unusual_spelling_passes(examine, name):
    outcome = examine(CORRECT[name], "write", scale=0.3)
    assert ids(outcome) == set()
    assert outcome.is_conclusive


@pytest.mark.parametrize(
    ("known", "new"),
    [
        ("bare-dotted-word", "wrapped"),
        ("backslash-raw", "strip-trailing-space"),
        ("strip-trailing-space", "percent-doubled"),
        ("quote-raw", "cut-at-1024"),
        ("cut-at-63-bytes", "return-as-n"),
        ("default-added", "nfc"),
        ("refuses-newline", "equal-values-merged"),
    ],
)
def test_a_known_cause_hides_no_other(examine, known, new):
    (first, first_piece), (second, second_piece) = FAULTY[known], FAULTY[new]
    before, after = ids(examine(first, "write")), ids(examine(first + second, "write"))
    assert any(first_piece in key for key in before & after)
    assert any(second_piece in key for key in after - before)


def test_a_baseline_tells_two_mistakes_with_one_id_apart(examine):
    def judged(changes):
        return [examine(altering(lambda value: changes.get(value, value)), "write")]

    before, after = judged({"yes": "on"}), judged({"yes": "on", "False": "false"})
    assert ids(*before) == ids(*after)
    baseline = Baseline().updated(before)
    assert Report("", None, 0, {}, before, baseline).passed
    [finding] = Report("", None, 0, {}, after, baseline).new
    assert finding.example.case == {"settings": {"a.b": "False"}}
    assert Report("", None, 0, {}, after, baseline.updated(after)).passed
    [fixed] = Report("", None, 0, {}, before, baseline.updated(after)).fixed
    assert fixed.partly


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


@pytest.mark.parametrize("name", ["backslash-raw", "bare-exponent", "strip"])
def test_ids_do_not_depend_on_the_seed(examine, name):
    writer = FAULTY[name][0]
    runs = [ids(examine(writer, "write", scale=1, seed=seed)) for seed in (1, 2)]
    assert runs[0] == runs[1] == ids(examine(writer, "write"))


def test_the_example_is_the_smallest(examine):
    [sighting] = examine(escaping(B, Q), "write").sightings
    assert sighting.case == {"settings": {"a.b": "\n"}}
    [sighting] = examine(FAULTY["cut-at-1024"][0], "write").sightings
    assert sighting.case == {"settings": {"a.b": "x" * 1025}}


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
    outcome = examine(writer, "write")
    assert "write/no-start/name-log_line_prefix+newline" in ids(outcome)
    assert 0 < outcome.unsupported < outcome.asked


def test_quoting_next_to_nothing_is_one_cause(examine):
    def is_short(settings, _):
        return list(settings) == ["a.b"] and re.fullmatch("(?s)x?.x?", settings["a.b"])

    outcome = examine(Choosy(is_short, **bare_if(r"[^ ]+").steps), "write")
    assert ids(outcome) == {"write/changed/unquoted", "write/no-start/unquoted"}


def test_supporting_nothing_is_a_finding(examine):
    assert ids(examine(Choosy(lambda *_: False), "write")) == {"write/unsupported/any"}


def test_leaving_out_a_major_is_no_finding_and_no_proof(examine, oracle):
    outcome = examine(Choosy(lambda _, version: version != oracle.version), "write")
    assert not outcome.sightings
    assert not outcome.is_conclusive
