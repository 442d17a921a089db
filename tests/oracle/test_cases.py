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


def test_the_recorder_replaces_one_majors_answers(oracle, tmp_path):
    path, stale = tmp_path / "t.json", dict.fromkeys((15, oracle.version), Recorded(False))
    case = Case("t/1", "work_mem 2048", name="work_mem", answers=stale)
    save_cases(path, [case], releases=["15.1", f"{oracle.version}beta0"])
    assert record(path, [oracle], only_new=True) == 0
    assert record(path, [oracle]) == 1
    fresh = Recorded(True, "2048", "2MB", (("work_mem", "2048"),))
    assert load_cases(path)[0].answers == stale | {oracle.version: fresh}
    assert json.loads(path.read_text())["releases"] == ["15.1", oracle.release]
