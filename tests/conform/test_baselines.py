import itertools
import json

import pytest

from pytest_walshadow.conform.baseline import Baseline, Known
from pytest_walshadow.conform.search import Search
from pytest_walshadow.errors import SetupError
from pytest_walshadow.subjects.subject import Subject
from tests.conform.conftest import ids, quick, released, report
from tests.conform.file_tools import EDITORS, READERS, STRING, Reader, line_pattern
from tests.conform.materializers import MISTAKES, Daemon
from tests.conform.test_reports import case, failure, run_of
from tests.conform.writers import FAULTY, altering
from tests.support import IS_THOROUGH, REPO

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
    return {each.record for each in run.failures if each.part}


@pytest.mark.parametrize("role", SAMPLES)
def test_a_baseline_of_one_mistake_fails_once_a_second_is_added(examine, tmp_path, role):
    tools, parts = SAMPLES[role]
    names = list(tools)[: 12 if IS_THOROUGH else 4]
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
        both = examine(tools[pair[0]] + tools[pair[1]], role, parts)
        for first, second in (pair, pair[::-1]):
            fails_elsewhere = {str(each.case) for each in alone[second].failures if each.part} - {
                str(each.case) for each in alone[first].failures
            }
            if fails_elsewhere and records(both) != records(alone[first]):
                told_apart += 1
                assert not report(both, baseline=baselines[first]).passed, (first, second)
    assert told_apart >= len(names)


def test_another_outcome_on_the_same_input_is_new_and_other_wording_is_not(examine):
    def run(text, header=""):
        writer = altering(lambda value: text if value == "on" else value)
        writer.steps["finish"] = lambda conf: header + conf
        return examine(writer, "write", "built-in string")

    baseline = Baseline().updated([run("yes")])
    assert report(run("yes", "# another header\n"), baseline=baseline).passed
    [finding] = report(run("true"), baseline=baseline).new
    assert finding.id in baseline.entries


@pytest.mark.parametrize("name", ["backslash-raw", "bare-exponent", "strip"])
def test_a_known_mistake_is_known_under_another_seed(examine, name):
    writer = FAULTY[name][0]
    baseline = Baseline().updated([examine(writer, "write", "values", scale=0.5)])
    run = examine(writer, "write", "values", scale=1, seed=7, baseline=baseline)
    assert report(run, baseline=baseline).passed


def test_a_known_mistake_is_known_on_a_built_in_setting(oracle):
    reader = Reader(pattern=line_pattern(value=rf"{STRING}|[^ \t\r#'=+]+"))
    with Search.open(Subject.in_process(reader), oracle, "read") as search:
        search.replay([{"files": {"postgresql.conf": "a.b = +1\n"}}])
        known = ids(search.result())
        search.explore([{"files": {"postgresql.conf": "work_mem = +100\n"}}])
        assert known
        assert ids(search.result()) == known


def test_what_only_a_random_input_found_is_tried_in_every_later_run(examine):
    writer = FAULTY["backslash-raw"][0]
    assert not ids(examine(writer, "write", "names"))
    baseline = Baseline().updated([examine(writer, "write", "names", scale=1)])
    assert baseline.entries
    assert report(examine(writer, "write", "names", baseline=baseline), baseline=baseline).passed
    mended = examine(altering(str), "write", "names", baseline=baseline)
    assert report(mended, baseline=baseline).fixed


@pytest.mark.parametrize(
    ("known", "new", "parts", "piece"),
    [
        ("materialize:port-wraps", "+ignores-port", "layouts", "setting-port"),
        ("passthrough", ":no-unit-check", "entries|values: (shared|max).*", "shared_buffers"),
    ],
    ids=["port", "units"],
)
def test_what_0_1_0_hid_fails_with_either_format(examine, oracle, known, new, parts, piece):
    baselines = [Baseline().updated([examine(released(known), "materialize", quick(parts))])]
    if oracle.version == 18:  # the stored ones are of that major
        baselines.append(
            Baseline.load(RELEASED / f"0.1.0/baselines/{known.replace(':', '.')}.json")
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
    assert report(run_of(18, failure("a")), baseline=baseline).passed
    assert not report(run_of(18, failure("a"), failure("b")), baseline=baseline).passed
    assert not report(run_of(18), baseline=baseline).passed
    assert not report(run_of(18, failure("a"), stopped="slow"), baseline=baseline).passed


def test_a_narrower_run_neither_fixes_nor_forgets_the_rest():
    reading = run_of(16, failure("r", role="read"), role="read")
    baseline = Baseline().updated([run_of(16, failure("a")), run_of(17), reading])
    assert report(run_of(17), baseline=baseline).passed
    assert report(run_of(18), baseline=baseline).passed
    assert baseline.updated([run_of(17)]).entries == baseline.entries
    assert list(baseline.updated([run_of(16)]).entries) == ["read/changed/r"]


def test_a_major_that_was_never_run_is_held_to_the_others():
    baseline = Baseline().updated([run_of(16, failure("a")), run_of(17)])
    assert not report(run_of(17, failure("a")), baseline=baseline).passed
    assert report(run_of(18, failure("a")), baseline=baseline).passed
    assert not report(run_of(18, failure("a", text="y")), baseline=baseline).passed


def test_fewer_failing_inputs_ask_for_a_new_baseline():
    baseline = Baseline().updated([run_of(18, failure("a"), failure("a", text="y"))])
    [fixed] = report(run_of(18, failure("a")), baseline=baseline).fixed
    assert fixed.partly


def test_only_in_a_part_that_a_release_changed_does_the_cause_decide():
    baseline = Baseline().updated([run_of(18, failure("a"))])

    def result(*failures):
        return report(run_of(18, failure("a"), *failures, parts=("part", "new")), baseline=baseline)

    assert not result(failure("a", text="y")).passed
    assert not result(failure("b", part="new")).passed
    assert result(failure("a", text="y", part="new")).passed
    assert "matched by cause alone" in result(failure("a", text="y", part="new")).notes[0]


def test_the_file_is_sorted_and_keeps_reasons(tmp_path):
    path = tmp_path / "baseline.json"
    old = Baseline([Known("write/changed/b", "by design")])
    old.updated([run_of(18, failure("b"), failure("a"))]).save(path)
    document = json.loads(path.read_text())
    assert document["format"] == 2
    pairs = [(each["id"], each["reason"]) for each in document["findings"]]
    assert pairs == [("write/changed/a", ""), ("write/changed/b", "by design")]
    assert Baseline.load(path).regression_inputs("write") == [case("a"), case("b")]


def test_migrating_one_major_keeps_what_0_1_0_knew_of_the_others(examine, oracle, tmp_path):
    old = Baseline.load(RELEASED / "0.1.0/baselines/write.forgets-backslash.json")
    run = examine(FAULTY["backslash-raw"][0], "write", quick("values"), baseline=old)
    assert report(run, baseline=old).passed
    old.updated([run]).save(tmp_path / "new.json")
    new = Baseline.load(tmp_path / "new.json")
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
        ('{"format": 3}', "has format 3"),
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
