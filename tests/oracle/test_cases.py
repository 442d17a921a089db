import json

import pytest

from pytest_walshadow.cases import SHIPPED, Case, Recorded, load_cases, save_cases
from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.versions.record_cases import record


def test_any_bytes_survive_as_plain_json(tmp_path):
    accepted = Recorded(True, "\udce9", "\udce9", (("a.b", "\udce9"),))
    answers = {16: accepted, 17: accepted, 18: Recorded(False, error="no")}
    case = Case("t/1", "a.b = \udce9\0", {"\udcff": "é", "d/": ""}, "a.b", "why", "build", answers)
    save_cases(tmp_path / "t.json", [case])
    assert load_cases(tmp_path) == [case]
    (stored,) = json.loads((tmp_path / "t.json").read_text())["cases"]
    assert stored["conf"] == {"hex": b"a.b = \xe9\0".hex()}
    assert [answer["majors"] for answer in stored["answers"]] == [[16, 17], [18]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        ("", "not a file of cases"),
        ("[]", "not a file of cases"),
        ('{"format": 2}', "has format 2"),
        ('{"format": 1, "cases": [{"id": "a"}]}', "lacks 'conf'"),
        ('{"format": 1, "cases": [{"id": "a", "conf": {"hex": "z"}}]}', "not a file of cases"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, words):
    path = tmp_path / "bad.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(SetupError, match=rf"bad\.json.*{words}"):
        load_cases(path)


def test_shipped_cases_are_complete_and_portable():
    ids = [case.id for case in load_cases()]
    assert len(ids) == len(set(ids))
    for path in SHIPPED.glob("*.json"):
        assert "walshadow-" not in path.read_text()
        for case in load_cases(path):
            assert (case.topic, tuple(case.answers)) == (path.stem, MAJORS)


def test_the_recorder_replaces_answers(oracle, tmp_path):
    stale = {oracle.version: Recorded(False)}
    save_cases(tmp_path / "t.json", [Case("t/1", "work_mem 2048", name="work_mem", answers=stale)])
    record(tmp_path / "t.json", [oracle])
    (case,) = load_cases(tmp_path)
    assert case.answers == {oracle.version: Recorded(True, "2048", "2MB", (("work_mem", "2048"),))}
