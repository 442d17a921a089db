import hashlib
import itertools
import json
from xml.etree import ElementTree

import pytest

from pytest_walshadow.conform import engine, replay
from pytest_walshadow.conform.baseline import SWEEP, Baseline, Known
from pytest_walshadow.conform.formats import FORMATS
from pytest_walshadow.conform.report import Report
from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.subjects.findings import Cause, Failure, Fault, Outcome, Sighting, Symptom

HOSTILE = "```\n</failure>|\x1b[2J\0\udce9\ufffe password=hunter2"


def sighting(feature, symptom=Symptom.CHANGED, role="write", text="x"):
    fault = Fault(symptom, f"wrote {text}", f"reads {text}", text)
    return Sighting(role, Cause(frozenset({feature})), {"settings": {"a.b": text}}, fault)


def outcome(major, *sightings, role="write", stopped=None):
    return Outcome(role, major, sightings, 10, 0, stopped)


def report(*outcomes, baseline=None, name="tool"):
    servers = {each.major: f"{each.major}.1" for each in outcomes}
    return Report(name, name, 0, servers, outcomes, baseline or Baseline())


def test_findings_are_ranked_by_harm():
    worst_last = [
        Symptom.CRASH,
        Symptom.ACCEPTED,
        Symptom.REFUSED,
        Symptom.NO_START,
        Symptom.DROPPED,
    ]
    found = report(outcome(18, *(sighting("a", symptom) for symptom in worst_last))).findings
    assert [finding.symptom for finding in found] == worst_last[::-1]


def test_a_finding_says_what_each_major_did():
    seen = sighting("a")
    text = FORMATS["text"](report(outcome(16, seen), outcome(17, seen), outcome(18)))
    assert "PostgreSQL 16, 17  reads x" in text
    assert "PostgreSQL 18      does not show this finding" in text
    assert "--pg 16,17 --replay" in text


@pytest.mark.parametrize("name", FORMATS)
def test_a_subjects_text_stays_text(name):
    old = Baseline([Known("write/changed/b", HOSTILE), Known(f"write/{HOSTILE}")])
    run = outcome(18, sighting("a", text=HOSTILE), sighting("b"))
    text = FORMATS[name](report(run, baseline=old, name=HOSTILE))
    assert "hunter2" not in text
    assert text.replace("\n", "").isprintable()
    if name == "json":
        assert [each["status"] for each in json.loads(text)["findings"]] == ["new", "known"]
    elif name == "junit":
        [suite] = ElementTree.fromstring(text)
        assert (suite.get("failures"), suite.get("skipped")) == ("2", "1")
        assert "<NUL><0xE9>" in suite.find("testcase/failure").text
    elif name == "markdown":
        prose, _, more_prose = text.split("````")
        assert "<" not in prose + more_prose
        assert all(row.replace("\\|", "").count("|") == 3 for row in text.split("\n")[-5:-1])


@pytest.mark.parametrize("text", ["it's\n", "x" * 70_000, HOSTILE], ids=range(3))
def test_an_input_survives_the_command_line(text):
    word = replay.encode("write", {"settings": {"a.b": text}})
    assert replay.decode(word) == ("write", {"settings": {"a.b": text}})
    assert len(word) < 200


def test_a_new_finding_fails_and_so_does_a_fixed_one():
    baseline = Baseline().updated([outcome(18, sighting("a"))])
    assert report(outcome(18, sighting("a")), baseline=baseline).passed
    assert not report(outcome(18, sighting("a"), sighting("b")), baseline=baseline).passed
    assert not report(outcome(18), baseline=baseline).passed
    assert not report(outcome(18, sighting("a"), stopped="slow"), baseline=baseline).passed


def test_a_narrower_run_neither_fixes_nor_forgets_the_rest():
    reading = outcome(16, sighting("r", role="read"), role="read")
    baseline = Baseline().updated([outcome(16, sighting("a")), outcome(17), reading])
    assert report(outcome(17), baseline=baseline).passed
    assert report(outcome(18), baseline=baseline).passed
    assert baseline.updated([outcome(17)]).entries == baseline.entries
    assert list(baseline.updated([outcome(16)]).entries) == ["read/changed/r"]


def test_a_finding_is_new_only_on_a_major_that_was_clear_of_it():
    baseline = Baseline().updated([outcome(16, sighting("a")), outcome(17)])
    assert not report(outcome(17, sighting("a")), baseline=baseline).passed
    assert report(outcome(18, sighting("a")), baseline=baseline).passed


def test_the_file_is_sorted_and_keeps_reasons(tmp_path):
    path = tmp_path / "baseline.json"
    old = Baseline([Known("write/changed/b", "by design")])
    old.updated([outcome(18, sighting("b"), sighting("a"))]).save(path)
    document = json.loads(path.read_text())
    assert document["format"] == 1
    pairs = [(each["id"], each["reason"]) for each in document["findings"]]
    assert pairs == [("write/changed/a", ""), ("write/changed/b", "by design")]
    assert Baseline.load(path).examples("write") == [{"settings": {"a.b": "x"}}] * 2


@pytest.mark.parametrize(("sweep", "passes"), [(SWEEP, False), (SWEEP + 1, True)])
def test_inputs_count_only_under_the_sweep_that_recorded_them(tmp_path, sweep, passes):
    def failing_on(*texts):
        seen = [sighting("a", text=text) for text in texts]
        failures = tuple(Failure(each.case, each.case, each.fault) for each in seen)
        return outcome(18, seen[0]._replace(failures=failures))

    path = tmp_path / "baseline.json"
    Baseline().updated([failing_on("x")]).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"sweep": sweep}))
    assert report(failing_on("x", "y"), baseline=Baseline.load(path)).passed == passes


def test_other_systematic_inputs_make_another_edition():
    """Else an upgrade would pass for a change in the subject. Other shrinking needs one too."""
    digest = hashlib.sha256()
    for major, make_role in itertools.product(MAJORS, engine._ROLES.values()):
        role = make_role(major)
        digest.update(json.dumps([*role.sweep(), *role.mixtures()]).encode())
    assert (SWEEP, digest.hexdigest()[:12]) == (1, "66e296469544"), "raise SWEEP, and record both"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "line 1"),
        ("[]", "not a JSON object"),
        ('{"format": 2}', "has format 2"),
        ('{"format": 1, "findings": [{}]}', 'finding 1 has no "id"'),
        ('{"format": 1, "findings": [{"id": "a", "majors": 18}]}', '"majors" of finding 1'),
        ('{"format": 1, "findings": [{"id": "a", "example": "write:?"}]}', "not an input"),
    ],
)
def test_a_bad_baseline_is_explained(tmp_path, text, words):
    (path := tmp_path / "baseline.json").write_text(text)
    with pytest.raises(SetupError, match=f"baseline.json.*{words}"):
        Baseline.load(path)
