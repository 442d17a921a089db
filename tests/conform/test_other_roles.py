"""Readers, checkers, editors and materializers with one mistake each, and with none."""

import re
from types import SimpleNamespace

import pytest

from pytest_walshadow import guc
from pytest_walshadow.conform.findings import gather
from pytest_walshadow.conform.roles import files
from pytest_walshadow.subjects import Refused, Unsupported
from pytest_walshadow.subjects.builtin import Builtin
from tests.conform.conftest import ids, quick, released
from tests.conform.file_tools import EDITORS, READERS, Editor, ManagedBlock, Reader, replacing
from tests.conform.materializers import MISTAKES, Daemon
from tests.support import sampled

RIGHT = Builtin()


def assert_found(run, piece, most):
    findings = gather([run])
    assert any(piece in key for each in findings for key in each.ids), ids(run)
    assert len(findings) <= most, [each.id for each in findings]


def checker(before):
    def check(name, value, *, version):
        pair = (name, value) if type_of(name) in ("string", None) else before(name, value)
        return RIGHT.check(*pair, version=version)

    return SimpleNamespace(check=check)


def refuse_fractions(name, value):
    if re.fullmatch(r"[0-9]+\.[0-9]+[kMGT]B", value):
        raise Refused("not a whole number")
    return name, value


def round_down_to_megabytes(name, value):
    amount = re.fullmatch(r"([1-9][0-9]*)kB", value)
    return name, str(int(amount[1]) // 1024) if amount and name == "wal_keep_size" else value


def type_of(name, version=18):
    return getattr(guc.catalog(version).find(name), "type", None)


def read_octal_as_decimal(name, value):
    return name, re.sub(r"\A0+(?=[0-7]+\Z)", "", value) if type_of(name) == "integer" else value


def say_true_for_on(name, value, *, version):
    setting = RIGHT.check(name, value, version=version)
    return "true" if (type_of(name, version), setting) == ("bool", "on") else None


CHECKERS = {
    "units-in-any-case": (
        checker(lambda name, value: (name, value.replace("KB", "kB"))),
        "check/accepted/memory.unit-case",
    ),
    "no-fractions": (checker(refuse_fractions), "check/refused/memory.fraction"),
    "octal-as-decimal": (
        checker(read_octal_as_decimal),
        "check/changed/integer.leading-zero",
    ),
    "one-wrong-limit": (
        checker(
            lambda name, value: (name, "13" if (name, value) == ("geqo_effort", "10") else value)
        ),
        "check/refused/name-geqo_effort.maximum",
    ),
    "enum-prefixes": (
        checker(lambda name, value: (name, "partition" if value == "partitio" else value)),
        "check/accepted/enum.member-prefix",
    ),
    "one-base-unit": (checker(round_down_to_megabytes), "check/changed/name-wal_keep_size.unit"),
}


@pytest.mark.parametrize("name", sampled(CHECKERS))
def test_a_checkers_mistake_is_one_finding(examine, name):
    tool, key = CHECKERS[name]
    [finding] = gather([examine(tool, "check", quick("values.*|settings: [cgw]"))])
    assert key in finding.ids


@pytest.mark.parametrize("name", sampled(READERS))
def test_a_readers_mistake_is_found(examine, name):
    tool, parts, piece = READERS[name]
    assert_found(examine(tool, "read", quick(parts)), piece, 4)


@pytest.mark.parametrize("name", sampled(EDITORS))
def test_an_editors_mistake_is_found(examine, name):
    tool, parts, piece = EDITORS[name]
    assert_found(examine(tool, "edit", quick(parts)), piece, 4)


@pytest.mark.parametrize("name", sampled(MISTAKES))
def test_a_materializers_mistake_is_found(examine, name):
    run = examine(Daemon(name), "materialize", quick("(?!settings|pairs|standby).*"))
    assert_found(run, MISTAKES[name], 2)


@pytest.mark.parametrize(
    ("mistake", "parts"),
    [
        ("old-value-with-quote", "actions"),
        ("bare-digits-and-dots", "values"),
        ("loses-mode", "placings"),
    ],
)
def test_editors_that_0_1_0_passed(examine, mistake, parts):
    assert ids(examine(released(f"edit:{mistake}"), "edit", quick(parts)))


def test_an_editor_may_only_append(examine):
    assert not ids(examine(ManagedBlock(save=replacing()), "edit", quick("second edits|placings")))


def test_an_editor_may_write_to_the_auto_file(examine):
    def edit(path, *, set, unset, version):
        RIGHT.edit(path, set={}, unset=unset, version=version)
        path.with_name("postgresql.auto.conf").write_text(RIGHT.write(set, version=version))

    assert not ids(examine(SimpleNamespace(edit=edit), "edit", "additions"))


@pytest.mark.skipif(not files.can_change_owner(), reason="only root can give a file away")
def test_an_editor_must_keep_a_files_owner(examine):
    run = examine(Editor(save=replacing(owner=False)), "edit", "owners|placings")
    assert_found(run, "damaged/other-owner", 1)


@pytest.mark.parametrize(
    ("tool", "role"),
    [
        (Editor(save=replacing()), "edit"),
        (Reader(), "read"),
        (SimpleNamespace(check=say_true_for_on), "check"),
        (Daemon(defaults={"jit": False}, owned=["fsync", "primary_*"]), "materialize"),
    ],
    ids=["edit", "read", "check", "materialize"],
)
def test_another_style_passes(examine, tool, role):
    run = examine(tool, role, quick("(?!pairs|settings: [b-z]).*"))
    assert ids(run) == set()
    assert not any("standby" in note for note in run.notes)


def test_reduction_does_not_slip_to_another_mistake(examine):
    def read(path, *, version):
        if not path.read_bytes():
            raise Refused("cannot parse")
        return READERS["hash-in-quotes"][0].read(path, version=version)

    run = examine(SimpleNamespace(read=read), "read", "shapes")
    assert [each.id for each in gather([run])] == ["read/refused/empty-line", "read/refused/hash"]


@pytest.mark.parametrize(
    ("rules", "claimed", "piece"),
    [
        ({"defaults": {"jit": "off"}}, {"defaults": {"jit": "on"}}, "changed/setting-jit"),
        ({"owned": ["fsync"]}, {"owned": ["fsync", "jit_*"]}, "accepted/"),
        ({}, {"validates": ["work_mem"]}, "accepted/memory"),
    ],
    ids=["defaults", "owned", "validates"],
)
def test_a_materializer_is_held_to_the_rules_that_it_declares(examine, rules, claimed, piece):
    daemon = Daemon(**rules)
    tool = SimpleNamespace(materialize=daemon.materialize, rules=daemon.rules | claimed)
    assert_found(examine(tool, "materialize", "shapes|declared|values.*"), piece, 3)


def test_a_conf_that_reads_right_must_also_work_in_a_real_standby(examine):
    def materialize(shadow, layout, *, version):
        return (
            Daemon().materialize(shadow, layout, version=version)
            + "recovery_target = immediate\nrecovery_target_action = shutdown\n"
        )

    rules = {"owned": ["recovery_*"], "validates": []}
    tool = SimpleNamespace(materialize=materialize, rules=rules)
    assert ids(examine(tool, "materialize", "shapes|standby")) == {"materialize/no-start/standby"}


def test_no_standby_is_started_with_a_conf_that_would_listen_elsewhere(examine):
    def materialize(shadow, layout, *, version):
        conf = RIGHT.materialize(shadow, layout, version=version)
        return conf.replace("listen_addresses = ''", "listen_addresses = 'localhost'")

    run = examine(SimpleNamespace(materialize=materialize), "materialize", "standby")
    assert ids(run) == {"materialize/changed/setting-listen_addresses"}
    assert run.notes == ("no standby was started: its conf was refused, or is unfit to run",)


def test_the_case_of_a_locale_or_a_files_name_is_left_to_the_host(examine):
    def check(name, value, *, version):
        if (name, value) not in {("lc_time", "c"), ("timezone_abbreviations", "default")}:
            return RIGHT.check(name, value, version=version)
        return None

    assert not ids(examine(SimpleNamespace(check=check), "check", "settings: [lt]"))


def test_a_whole_kind_of_check_left_out_is_one_finding(examine):
    def check(name, value, *, version):
        if name in ("constraint_exclusion", "DateStyle", "datestyle", "log_destination"):
            return None
        if name not in ("work_mem", "wal_sender_timeout"):
            raise Unsupported("to save time")
        if value.endswith(("B", "ms")):
            raise Refused("no units")
        return RIGHT.check(name, value, version=version)

    findings = gather([examine(SimpleNamespace(check=check), "check")])
    assert [each.id for each in findings] == [
        "check/refused/memory.default",
        "check/refused/name-wal_sender_timeout.unit",
        "check/accepted/enum.nonsense",
        "check/accepted/name-datestyle",
    ]


@pytest.mark.parametrize(
    ("strict", "cause"),
    [
        ({"wal_level"}, "name-wal_level"),
        ({"wal_level", "log_statement", "constraint_exclusion"}, "enum"),
    ],
    ids=["one", "all"],
)
def test_an_enums_own_words_may_come_in_any_case(examine, strict, cause):
    def check(name, value, *, version):
        if name not in ("wal_level", "log_statement", "constraint_exclusion"):
            raise Unsupported("to save time")
        setting = RIGHT.check(name, value, version=version)
        if name in strict and setting == value.lower() != value and setting not in ("on", "off"):
            raise Refused("not a member")
        return setting

    found = gather([examine(SimpleNamespace(check=check), "check")])
    assert [each.id for each in found] == [f"check/refused/{cause}.member-case"]
