import pytest

from pytest_walshadow.conform.findings import gather
from pytest_walshadow.subjects import Unsupported
from tests.conform.conftest import ids, quick, report
from tests.conform.writers import CORRECT, FAULTY, B, Q, Writer, bare_if, escaping
from tests.support import sampled


@pytest.mark.parametrize("name", sampled(FAULTY))
def test_one_mistake_is_found_and_named(examine, name):
    writer, piece = FAULTY[name]
    run = examine(writer, "write", quick("(?!pairs|settings).*"))
    assert any(piece in key for key in ids(run)), ids(run)
    assert len(gather([run])) <= 2
    assert run.is_conclusive


@pytest.mark.parametrize("name", sampled(CORRECT))
def test_unusual_spelling_passes(examine, name):
    run = examine(CORRECT[name], "write", scale=0.3)
    assert ids(run) == set()
    assert run.is_conclusive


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
    assert "write/no-start/string.newline" in ids(run)
    assert 0 < run.unsupported < run.asked


def test_quoting_next_to_nothing_is_one_mistake(examine):
    [finding] = report(examine(bare_if(r"[^ ]+"), "write", "built-in string")).findings
    assert "without quotes" in finding.example.why
    assert finding.input_count > 30
