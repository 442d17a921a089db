"""The inputs follow what a subject claims, and a pass needs enough of them to be judged."""

import re
from types import SimpleNamespace

import pytest

from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.conform.findings import gather
from pytest_walshadow.subjects import Refused, Unsupported
from pytest_walshadow.subjects.builtin import Builtin
from tests.conform.conftest import ids, report
from tests.conform.file_tools import Reader, unquote
from tests.conform.materializers import Daemon
from tests.conform.writers import Writer
from tests.support import sampled

RIGHT = Builtin()


def only(*names, before=str):
    def check(name, value, *, version):
        if name not in names:
            raise Unsupported("not mine")
        return RIGHT.check(name, before(value), version=version) and None

    return SimpleNamespace(check=check)


def refusing(pattern):
    return lambda value: "x" if re.search(pattern, value) else value


def rounding_once(value):
    hours = re.fullmatch(r"([0-9.]+[0-9])h", value)
    return f"{float(hours[1]) * 3600:f}" if hours and value.count(".") == 1 else value


def in_powers_of_ten(value):
    return re.sub(r"\A([1-9][0-9]*)TB\Z", r"\g<1>000000000000B", value)


MISTAKES = {
    "unit in any case": (
        "shared_buffers",
        lambda v: v.replace("gb", "GB"),
        "accepted",
        "unit-case",
    ),
    "no fractions": ("shared_buffers", refusing(r"\.[0-9]+GB"), "refused", "fraction"),
    "no blank": ("max_wal_size", refusing(r"[0-9] [MG]B"), "refused", "blank"),
    "no octal": ("min_wal_size", refusing(r"\A0[0-7]+MB"), "refused", "leading-zero"),
    "no days": ("wal_sender_timeout", refusing(r"[0-9]d\Z"), "refused", "unit"),
    "m for minutes": ("checkpoint_timeout", lambda v: re.sub(r"m\Z", "min", v), "accepted", "unit"),
    "one rounding": ("checkpoint_timeout", rounding_once, "accepted", "range"),
    "powers of ten": ("work_mem", in_powers_of_ten, "accepted", ""),
    "wraps": (
        "max_connections",
        lambda v: str(int(v) % 2**32) if re.fullmatch("[1-9][0-9]+", v) else v,
        "accepted",
        "overflow",
    ),
    "unquotes": ("work_mem", lambda v: v.strip("'"), "accepted", "conf-syntax"),
    "strips a word": ("wal_recycle", str.strip, "accepted", "blank"),
    "single precision": (
        "checkpoint_completion_target",
        lambda v: re.sub(r"\A1\.0000000[0-9]+\Z", "1", v),
        "accepted",
        "range",
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_checker_of_one_setting_meets_every_spelling_on_it(examine, name):
    setting, before, symptom, kind = MISTAKES[name]
    run = examine(only(setting, before=before), "check", f"settings: {setting[0]}|values.*")
    assert any(re.fullmatch(f"check/{symptom}/.*{kind}.*", key) for key in ids(run)), ids(run)
    assert len(gather([run])) <= 3


@pytest.mark.parametrize(
    ("setting", "unit"), [("checkpoint_timeout", "d"), ("log_parameter_max_length", "TB")]
)
def test_a_slightly_wrong_factor_shows_even_if_one_unit_is_out_of_range(examine, setting, unit):
    def check(name, value, *, version):
        if name == setting and (fraction := re.fullmatch(rf"(0\.[0-9]+){unit}", value)):
            value = f"{float(fraction[1]) * 1.001:.15f}{unit}"
        return RIGHT.check(name, value, version=version)

    run = examine(SimpleNamespace(check=check), "check", f"values: {setting}")
    assert any("fraction" in key for key in ids(run)), ids(run)


@pytest.mark.parametrize("name", sampled([n for n in MISTAKES if n != "wraps"]))
def test_so_does_a_materializer_that_validates_one(examine, name):
    setting, before, symptom, _ = MISTAKES[name]

    def materialize(shadow, layout, *, version):
        if isinstance(shadow.get(setting), str | int | float):
            value = shadow[setting]
            text = ("on" if value else "off") if isinstance(value, bool) else str(value)
            RIGHT.check(setting, before(text), version=version)
        return Daemon(validates=[]).materialize(shadow, layout, version=version)

    tool = SimpleNamespace(materialize=materialize, rules={"validates": [setting]})
    found = ids(examine(tool, "materialize", "values.*"))
    assert any(key.startswith(f"materialize/{symptom}/") for key in found)


@pytest.mark.parametrize(("setting", "least"), [("wal_recycle", 50), ("checkpoint_timeout", 350)])
def test_an_honest_narrow_checker_is_judged_hard_and_passes(examine, setting, least):
    run = examine(only(setting), "check")
    assert report(run).passed
    assert run.asked - run.unsupported > least


@pytest.mark.parametrize("rules", [{"validates": ["work_mem"]}, {}], ids=["declared", "learnt"])
def test_a_setting_is_claimed_though_nonsense_for_it_is_unsupported(examine, rules):
    def materialize(shadow, layout, *, version):
        if shadow and not re.fullmatch("[0-9]+[A-Za-z]+", str(shadow.get("work_mem"))):
            raise Unsupported("not a size")
        return Daemon().materialize(shadow, layout, version=version)

    tool = SimpleNamespace(materialize=materialize, rules=rules)
    run = examine(tool, "materialize", "settings.*|values.*")
    assert {"work_mem": "4mb"} in [each.case["shadow"] for each in run.failures]


def test_drawn_inputs_follow_the_claims_too(examine):
    listed, drawn = (examine(only("work_mem"), "check", "settings: w", scale=n) for n in (0, 1))
    assert len(drawn.tried) - len(listed.tried) > 30


def test_a_reader_of_one_setting_meets_awkward_values_on_it(examine):
    def read(path, *, version):
        if not path.read_bytes().startswith(b"archive_command ="):
            raise Unsupported("not mine")
        return Reader(unquote=lambda token: unquote(token).strip()).read(path, version=version)

    assert len(gather([examine(SimpleNamespace(read=read), "read", "settings|values.*")])) == 1


def test_the_reason_for_a_bare_number_is_its_unit(examine):
    run = examine(
        only("checkpoint_timeout", before=refusing(r"\A[0-9]+\Z")), "check", "settings: c"
    )
    [finding] = gather([run])
    assert "without a unit" in finding.example.why


def test_the_reason_for_a_path_like_an_option(examine):
    def materialize(shadow, layout, *, version):
        directory = layout["segment_dir"]
        if directory != "-x":
            return Daemon().materialize(shadow, layout, version=version)
        conf = Daemon().materialize(shadow, {**layout, "segment_dir": "/zz"}, version=version)
        return conf.replace("/zz", "''-x''")

    tool = SimpleNamespace(materialize=materialize, rules=Daemon().rules)
    [finding] = gather([examine(tool, "materialize", "paths")])
    assert "cp --" in finding.example.why


class Choosy(Writer):
    def __init__(self, supports):
        super().__init__()
        self.supports, self.requests = supports, 0

    def write(self, settings, *, version):
        self.requests += 1
        if not self.supports(self.requests, settings, version):
            raise Unsupported("not for me")
        return super().write(settings, version=version)


@pytest.mark.parametrize(
    ("supports", "words"),
    [
        (lambda *_: False, "too few"),
        (lambda _, settings, __: settings == {"a.b": "x"}, "too few"),
        (lambda number, *_: number == 1, "what it answered before"),
        (lambda number, *_: number < 100, "what it answered before"),
    ],
    ids=["nothing", "one input", "gives up at once", "gives up later"],
)
def test_a_run_that_judged_too_little_does_not_pass(examine, supports, words):
    run = examine(Choosy(supports), "write", "built-in string")
    assert words in run.stopped
    assert report(run).verdict().startswith("Failed")


def test_a_tool_may_leave_out_a_major_if_the_run_has_another(examine, oracle):
    def run(*majors):
        tool = Choosy(lambda _, __, version: version != oracle.version)
        return examine(tool, "write", "names", majors=majors)

    assert report(run(oracle.version, oracle.version - 1)).passed
    assert not report(run(oracle.version)).passed


def refuse(*_, **__):
    raise Refused("no")


@pytest.mark.parametrize(
    ("role", "parts", "before", "after"),
    [
        ("write", "built-in string", Writer(), Choosy(lambda _, table, __: "#" not in str(table))),
        ("write", "names", Writer(), SimpleNamespace(check=refuse)),
        ("check", "settings: w|values.*", only("work_mem", "wal_recycle"), only("work_mem")),
        ("materialize", "settings: s", Daemon(), Daemon(validates=[])),
    ],
    ids=["values", "role", "setting", "validates"],
)
def test_what_a_baseline_saw_judged_must_still_be(examine, tmp_path, role, parts, before, after):
    Baseline().updated([examine(before, role, parts)]).save(tmp_path / "known.json")
    baseline = Baseline.load(tmp_path / "known.json")
    assert report(examine(before, role, parts, baseline=baseline), baseline=baseline).passed
    run = examine(after, role, parts, baseline=baseline)
    assert ids(run) == {f"{role}/unsupported/judged-before"}
    narrower = baseline.updated([run])
    assert not narrower.entries
    assert role not in narrower.roles_for([]) or not ids(
        examine(after, role, parts, baseline=narrower)
    )
