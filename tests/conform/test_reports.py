import json
from xml.etree import ElementTree

import pytest

from pytest_walshadow.conform.baseline import Baseline, Known
from pytest_walshadow.conform.display import from_word, to_word
from pytest_walshadow.conform.findings import Cause, Defect, Failure, RoleRun, Symptom, digest
from pytest_walshadow.conform.formats import FORMATS, as_text
from tests.conform.conftest import report

HOSTILE = "```\n</failure>|\x1b[2J\0\udce9\ufffe password=hunter2"
PART = "part"


def case(text):
    return {"settings": {"a.b": text}}


def failure(name, symptom=Symptom.CHANGED, role="write", text=None, *, is_known=False):
    text, key = text or name, f"{role}/{symptom.key}/{name}"
    fault = Defect(symptom, f"wrote {text}", f"reads {text}", conf=text, stderr=text)
    cause = Cause(key, "", key, name.startswith("control"), case(text), fault)
    return Failure(case(text), fault, cause, key * is_known, is_in_part=True, is_listed=True)


def run_of(major, *failures, role="write", stopped=None, parts=(PART,)):
    tried = frozenset(digest(case(text)) for text in "abrxy")
    return RoleRun(role, major, failures, 10, 0, stopped, frozenset(parts), tried)


def test_ordinary_findings_come_first_and_then_the_most_harmful():
    worst_last = [Symptom.CRASH, Symptom.ACCEPTED, Symptom.REFUSED, Symptom.DROPPED]
    failures = [failure(f"f{n}", symptom) for n, symptom in enumerate(worst_last)]
    result = report(run_of(18, failure("control-07"), *failures))
    assert [each.symptom for each in result.findings] == [*worst_last[::-1], Symptom.CHANGED]
    ordinary, exotic = FORMATS["text"](result).split("On exotic inputs only")
    assert "control-07" in exotic
    assert "control-07" not in ordinary


def test_a_finding_says_what_each_major_did():
    seen = failure("a", text="x")
    text = FORMATS["text"](report(run_of(16, seen), run_of(17, seen), run_of(18)))
    assert "PostgreSQL 16, 17  reads x" in text
    assert "PostgreSQL 18      does not show this finding" in text
    assert "--pg 16,17 --replay" in text


def test_fifteen_findings_on_four_majors_fit_in_150_lines():
    failures = [failure(f"f{number}") for number in range(15)]
    explained = [each._replace(cause=each.cause._replace(why="A rule.")) for each in failures]
    result = report(*(run_of(major, *explained) for major in (16, 17, 18, 19)))
    assert len(FORMATS["text"](result).splitlines()) <= 150
    assert len(as_text(result, {each.id for each in failures}).splitlines()) < 10


@pytest.mark.parametrize("name", FORMATS)
def test_a_subjects_text_stays_text(name):
    old = Baseline([Known("write/changed/b", HOSTILE), Known(f"write/{HOSTILE}")])
    run = run_of(18, failure("a", text=HOSTILE), failure("b", is_known=True))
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
    word = to_word("write", {"settings": {"a.b": text}})
    assert from_word(word) == ("write", {"settings": {"a.b": text}})
    assert len(word) < 200
