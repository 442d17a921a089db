"""A user's own code calls a subject through `open_subject`."""

import datetime

import pytest

from pytest_walshadow import Layout, SetupError, load_settings
from pytest_walshadow.subjects import ProtocolError, Refused, Unsupported, open_subject
from tests.conform.conftest import scripted

BUILTIN = "pytest_walshadow.subjects.builtin:Builtin"


@pytest.mark.parametrize("spec", [None, BUILTIN], ids=["in process", "process"])
def test_each_role_has_a_method(spec, tmp_path, monkeypatch):
    with open_subject(spec) as subject:
        monkeypatch.chdir(tmp_path)  # which the subject's process does not follow
        (tmp_path / "a.conf").write_text(subject.write({"a.b": "it's", "a.c": "x"}, version=18))
        subject.edit("a.conf", set={"work_mem": "8MB"}, unset=["a.c"], version=18)
        assert subject.read("a.conf", version=18) == {"a.b": "it's", "work_mem": "8MB"}
        assert subject.check("work_mem", "1.5MB", version=18) == "1536"
        with pytest.raises(Refused, match="4gb"):
            subject.check("work_mem", "4gb", version=18)
        table = load_settings({"work_mem": "8MB"}, version=18)  # a mapping, but no dict
        assert "work_mem = '8MB'" in subject.materialize(table, version=18)


class Echo:
    def materialize(self, shadow, layout, *, version):
        return f"{type(layout).__name__} {layout['port']} {layout['floor']['max_connections']}"


@pytest.mark.parametrize("layout", [Layout(port=1), Layout(port=1).to_json(), {"port": 1}])
def test_a_materializer_gets_a_whole_dict_for_any_layout(layout):
    with open_subject(Echo) as subject:
        assert subject.materialize({}, layout, version=18) == "dict 1 100"


def test_what_cannot_be_asked():
    with open_subject(Echo()) as subject:
        with pytest.raises(Unsupported, match="does not declare the role write"):
            subject.write({}, version=18)
        with pytest.raises(Unsupported, match="no dates"):
            subject.materialize({"a.b": datetime.date(2000, 1, 1)}, version=18)
        with pytest.raises(SetupError, match="cannot send b'x'"):
            subject.materialize({"a.b": b"x"}, version=18)


def test_a_crash_shows_its_stderr_and_the_next_call_works():
    with open_subject(scripted("@=crash")) as subject:
        with pytest.raises(ProtocolError, match=r"(?s)scripted gave no answer.*words password=\*"):
            subject.write({"a.b": "@"}, version=18)
        assert subject.write({"a.b": "x"}, version=18) == "a.b = 'x'\n"
