import dataclasses
import itertools
import json

import pytest

from pytest_walshadow.conform.baseline import Baseline, Known
from pytest_walshadow.conform.display import to_word
from pytest_walshadow.errors import SetupError
from tests.conform.conftest import ids, quick, released, report
from tests.conform.file_tools import EDITORS, READERS
from tests.conform.materializers import MISTAKES, Daemon
from tests.conform.test_reports import case, failure, run_of
from tests.conform.writers import FAULTY, Writer, altering
from tests.support import IS_THOROUGH, REPO, sampled

KNOWN = failure("a", is_known=True)
RELEASED = REPO / "tests/released"
WRITERS = (
    "backslash-raw strip percent-doubled empty-dropped refuses-semicolon accepts-nul bare-exponent"
)
# For each role: tools with one mistake each, and the parts of the sweep that are tried.
SAMPLES = {
    "write": ({name: FAULTY[name][0] for name in WRITERS.split()}, "built-in string"),
    "read": ({name: tool for name, (tool, *_) in READERS.items()}, "shapes"),
    "edit": ({name: tool for name, (tool, *_) in EDITORS.items()}, "actions|placings"),
    "materialize": ({name: Daemon(name) for name in MISTAKES}, "shapes|entries|layouts|values.*"),
}


def records(run):
    return {each.record for each in run.failures if each.is_listed}


@pytest.mark.parametrize("role", SAMPLES)
def test_a_baseline_of_one_mistake_fails_once_a_second_is_added(examine, tmp_path, role):
    tools, parts = SAMPLES[role]
    names = list(tools)[: 12 if IS_THOROUGH else 3]
    alone = {name: examine(tools[name], role, parts) for name in names}
    baselines = {}
    for name, run in alone.items():
        Baseline().updated([run]).save(tmp_path / name)
        baselines[name] = Baseline.load(tmp_path / name)
        again = examine(tools[name], role, parts, baseline=baselines[name])
        assert report(again, baseline=baselines[name]).passed
    told_apart = 0
    for pair in itertools.combinations(names, 2):
        if (
            not getattr(tools[pair[0]], "steps", {})
            .keys()
            .isdisjoint(getattr(tools[pair[1]], "steps", {}))
        ):
            continue  # both replace one step
        both = tools[pair[0]] + tools[pair[1]]
        for first in pair:
            run = examine(both, role, parts, baseline=baselines[first])
            # One mistake may leave the other nothing to change.
            is_same = records(run) == records(alone[first])
            assert report(run, baseline=baselines[first]).passed == is_same, (pair, first)
            told_apart += not is_same
    assert told_apart >= len(names)


def test_another_outcome_on_the_same_input_is_new_and_other_wording_is_not(examine):
    def run(text, header="", baseline=None):
        writer = altering(lambda value: text if value == "x%x" else value)
        writer.steps["finish"] = lambda conf: header + conf
        return examine(writer, "write", "built-in string", baseline=baseline)

    baseline = Baseline().updated([run("yes")])
    assert report(run("yes", "# another header\n", baseline), baseline=baseline).passed
    [finding] = report(run("true", "", baseline), baseline=baseline).new
    assert finding.id in baseline.entries


@pytest.mark.parametrize("is_strict", [False, True], ids=["conform", "fuzz"])
@pytest.mark.parametrize("name", sampled(["backslash-raw", "bare-exponent", "strip"]))
def test_a_known_mistake_is_known_under_another_seed(examine, name, is_strict):
    writer = FAULTY[name][0]
    baseline = Baseline().updated([examine(writer, "write", "values", scale=0.5)])
    run = examine(
        writer, "write", "values", scale=1, seed=7, baseline=baseline, is_strict=is_strict
    )
    assert report(run, baseline=baseline).passed


@pytest.mark.parametrize("source", [{"scale": 1}, {"fixed_cases": True}], ids=["drawn", "recorded"])
def test_a_failure_beyond_the_sweep_is_new_whatever_it_resembles(examine, source):
    def run(items, baseline=None, **options):
        writer = Writer(alter=lambda value: value.rstrip(" "), items=items)
        return examine(writer, "write", "built-in string", baseline=baseline, **options)

    def spoil(items):
        return [(name, "y" if (name, value) == target else value) for name, value in items]

    sent = []
    baseline = Baseline().updated([run(lambda items: sent.append([*items]) or items, **source)])
    target = next(
        items[0] for items in sent if len(items) == 1 and "." in items[0][0] and " " in items[0][1]
    )
    assert report(run(spoil, baseline, **source), baseline=baseline).new


def test_on_an_input_that_was_never_met_only_fuzz_needs_a_known_class(examine):
    def alter(value):
        return value.rstrip(" ") + "y" * ("\n" in value and len(value) > 4)

    def result(**options):
        options = {"scale": 1, "baseline": baseline, **options}
        return report(examine(altering(alter), "write", parts, **options), baseline=baseline)

    parts = "built-in string"
    baseline = Baseline().updated([examine(altering(alter), "write", parts)])
    assert result().passed
    assert "it may be another mistake: walshadow-conf conform" in result().notes[0]
    assert not result(is_strict=True).passed


def test_exitfirst_stops_at_a_new_failure_and_not_at_a_known_one(examine):
    known, parts = FAULTY["strip"][0], "built-in string"
    baseline = Baseline().updated([examine(known, "write", parts)])
    assert not examine(known, "write", parts, baseline=baseline, exitfirst=True).stopped
    worse = known + FAULTY["newline-raw"][0]
    assert examine(worse, "write", parts, baseline=baseline, exitfirst=True).ends_all


def test_an_entry_without_inputs_accepts_its_mistake_on_any_input(examine):
    writer, parts = FAULTY["backslash-raw"][0], "built-in string"
    written = Baseline().updated([examine(writer, "write", parts)])
    entries = [known._replace(inputs=None) for known in written.entries.values()]
    baseline = Baseline(entries, written.sweeps)
    assert report(examine(writer, "write", parts, baseline=baseline), baseline=baseline).passed
    worse = examine(writer + FAULTY["strip"][0], "write", parts, baseline=baseline)
    assert report(worse, baseline=baseline).new


def test_what_only_a_drawn_input_found_is_tried_in_every_later_run(examine):
    writer = FAULTY["backslash-raw"][0]
    assert not ids(examine(writer, "write", "names"))
    baseline = Baseline().updated([examine(writer, "write", "names", scale=1)])
    assert baseline.entries
    assert report(examine(writer, "write", "names", baseline=baseline), baseline=baseline).passed
    mended = examine(altering(str), "write", "names", baseline=baseline)
    assert report(mended, baseline=baseline).fixed


@pytest.mark.parametrize(
    ("known", "new", "parts", "piece", "release"),
    [
        ("materialize:port-wraps", "+ignores-port", "layouts", "setting-port", "0.1.0"),
        ("passthrough", ":no-unit-check", "values: (shared|max).*", "shared_buffers", "0.2.0"),
    ],
    ids=["port", "units"],
)
def test_what_0_1_0_hid_fails_with_an_old_baseline_too(
    examine, oracle, known, new, parts, piece, release
):
    baselines = [Baseline().updated([examine(released(known), "materialize", quick(parts))])]
    if oracle.version == 18:  # the stored ones are of that major
        baselines.append(
            Baseline.load(RELEASED / f"{release}/baselines/{known.replace(':', '.')}.json")
        )
    for baseline in baselines:
        run = examine(released(known + new), "materialize", quick(parts), baseline=baseline)
        assert any(piece in key for each in report(run, baseline=baseline).new for key in each.ids)


def test_writing_it_again_changes_nothing(examine):
    tool, parts = Daemon("no-fsync", "backslash-raw"), "shapes|texts"
    first = Baseline().updated([examine(tool, "materialize", parts)])
    second = first.updated([examine(tool, "materialize", parts, baseline=first)])
    assert len(first.entries) == 2
    assert second.entries == first.entries


def test_a_new_finding_fails_and_so_does_a_fixed_one():
    baseline = Baseline().updated([run_of(18, failure("a"))])
    assert report(run_of(18, KNOWN), baseline=baseline).passed
    assert not report(run_of(18, KNOWN, failure("b")), baseline=baseline).passed
    assert not report(run_of(18), baseline=baseline).passed
    assert not report(run_of(18, KNOWN, stopped="slow"), baseline=baseline).passed


def test_a_narrower_run_neither_fixes_nor_forgets_the_rest():
    reading = run_of(16, failure("r", role="read"), role="read")
    baseline = Baseline().updated([run_of(16, failure("a")), run_of(17), reading])
    assert report(run_of(17), baseline=baseline).passed
    assert report(run_of(18), baseline=baseline).passed
    assert baseline.updated([run_of(17)]).entries == baseline.entries
    assert list(baseline.updated([run_of(16)]).entries) == ["read/changed/r"]


def test_a_major_that_was_never_run_is_held_to_the_others(examine, oracle):
    writer, parts = FAULTY["strip"][0], "built-in string"
    baseline = Baseline().updated([dataclasses.replace(examine(writer, "write", parts), major=9)])
    assert report(examine(writer, "write", parts, baseline=baseline), baseline=baseline).passed
    clean = baseline.updated([examine(Writer(), "write", parts, baseline=baseline)])
    assert report(examine(writer, "write", parts, baseline=clean), baseline=clean).new


def test_fewer_failing_inputs_ask_for_a_new_baseline():
    baseline = Baseline().updated([run_of(18, failure("a"), failure("a", text="y"))])
    [fixed] = report(run_of(18, KNOWN), baseline=baseline).fixed
    assert fixed.partly


def test_only_in_a_part_that_the_baseline_never_met_does_the_class_decide(examine):
    def result(writer):
        return report(examine(writer, "write", "values", baseline=baseline), baseline=baseline)

    writer = FAULTY["backslash-raw"][0]
    baseline = Baseline().updated([examine(writer, "write", "built-in string")])
    assert result(writer).passed
    assert "matched by their class" in result(writer).notes[0]
    assert not result(writer + FAULTY["nfc"][0]).passed


def test_the_file_is_sorted_and_keeps_reasons(tmp_path):
    path = tmp_path / "baseline.json"
    old = Baseline([Known("write/changed/b", "by design")])
    old.updated([run_of(18, failure("b"), failure("a"))]).save(path)
    document = json.loads(path.read_text())
    assert document["format"] == 3
    pairs = [(each["id"], each["reason"]) for each in document["findings"]]
    assert pairs == [("write/changed/a", ""), ("write/changed/b", "by design")]
    assert Baseline.load(path).entries["write/changed/a"].words == [to_word("write", case("a"))]


def test_migrating_one_major_keeps_what_0_1_0_knew_of_the_others(examine, oracle, tmp_path):
    old = Baseline.load(RELEASED / "0.1.0/baselines/write.forgets-backslash.json")
    run = examine(FAULTY["backslash-raw"][0], "write", quick("values"), baseline=old)
    assert report(run, baseline=old).passed
    old.updated([run]).save(tmp_path / "new.json")
    new = Baseline.load(tmp_path / "new.json")
    run = examine(FAULTY["backslash-raw"][0], "write", quick("values"), baseline=new)
    assert report(run, baseline=new).passed
    assert not report(run, baseline=new).notes
    for key, known in old.entries.items():
        assert new.entries[key]._replace(inputs=None, example="", regressions=()) == known._replace(
            example=""
        )
        assert list(new.entries[key].inputs) == [oracle.version]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "line 1"),
        ("[]", "not a JSON object"),
        ('{"format": 4}', "has format 4"),
        ('{"format": 3, "findings": [], "sweeps": {"write": {"18": ["a:AAAA"]}}}', "correct it"),
        ('{"format": 2, "findings": [{"id": "a", "inputs": {"x": []}}]}', '"inputs" of finding 1'),
        ('{"format": 1, "findings": [{}]}', 'finding 1 has no "id"'),
        ('{"format": 1, "findings": [{"id": "a", "majors": 18}]}', '"majors" of finding 1'),
        ('{"format": 1, "findings": [{"id": "a", "example": "write:?"}]}', "not an input"),
    ],
)
def test_a_bad_baseline_is_explained(tmp_path, text, words):
    (path := tmp_path / "baseline.json").write_text(text)
    with pytest.raises(SetupError, match=f"baseline.json.*{words}"):
        Baseline.load(path)
