"""The `materialize` role judges a stranger's conf by its meaning."""

import contextlib
import re
import subprocess
from types import SimpleNamespace

import pytest

from pytest_walshadow import guc
from pytest_walshadow.conform import nested, search
from pytest_walshadow.conform.findings import gather
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.subjects import Refused
from pytest_walshadow.subjects.builtin import Builtin
from pytest_walshadow.subjects.subject import Subject

RIGHT = Builtin()


@pytest.fixture(scope="module")
def findings(one_postgres):
    def examine(materialize):
        with contextlib.closing(Subject.in_process(SimpleNamespace(materialize=materialize))) as it:
            options = search.SearchOptions(scale=0, parts="(?!settings|pairs|values).*")
            run = search.examine(it, oracle, "materialize", options)
        assert run.is_conclusive
        return [{key.removeprefix("materialize/") for key in each.ids} for each in gather([run])]

    with contextlib.closing(Oracle(one_postgres)) as oracle:
        yield examine


def right_values(shadow, layout, version):
    conf = RIGHT.materialize(shadow, layout, version=version)
    return {entry.name: entry.value for entry in guc.evaluate(conf, version=version).entries}


def test_unusual_spelling_passes(findings):
    def materialize(shadow, layout, *, version):
        if "%" in layout["segment_dir"]:
            raise Refused("segment_dir holds a percent sign")
        values = right_values(shadow, layout, version)
        directory = re.sub(r'[\\"$`]', r"\\\g<0>", layout["segment_dir"])
        values |= {
            "restore_command": f'test -f "{directory}/%f" && /bin/cp -- "{directory}//%f" "%p"',
            "unix_socket_directories": ' "{}" '.format(layout["socket_dir"].replace('"', '""')),
            "hot_standby": "yes",
            "wal_retrieve_retry_interval": "0.1s",
        }
        lines = (f"{name.encode().upper().decode()} {guc.quote(values[name])}" for name in values)
        return "\r\n".join(sorted(lines))

    assert findings(materialize) == []


def test_one_fault_in_every_conf_hides_no_other(findings):
    def materialize(shadow, layout, *, version):
        shadow = {name: text for name, text in shadow.items() if name not in ("port", "fsync")}
        values = right_values(shadow, layout, version)
        del values["fsync"], values["autovacuum"]
        return guc.render(values | {"port": "5432", "jit": "off"})

    assert set().union(*findings(materialize)) >= {
        "dropped/setting-autovacuum",
        "dropped/setting-fsync",
        "added/setting-jit",
        "changed/port+setting-port",
        "accepted/name-port",
        "accepted/name-fsync",
    }


def test_guarding_no_name_is_one_finding(findings):
    def materialize(shadow, layout, *, version):
        try:
            return RIGHT.materialize(shadow, layout, version=version)
        except Refused as refusal:
            if "walshadow " not in str(refusal):
                raise
            return RIGHT.materialize({}, layout, version=version)

    [ids] = findings(materialize)
    assert {"accepted/name-port", "accepted/name-fsync"} <= ids


@pytest.mark.parametrize(
    "words",
    ["a 'b c'\"d e\"", r"a\ b \'c 'd'\''e'", r'"a\"b\\c\$d\e"', "a\\\nb \"c\\\nd\" 'e\\\nf'"],
)
def test_the_suite_splits_words_as_a_shell_does(words):
    printed = subprocess.run(
        ["sh", "-c", f"printf '%s\\0' {words}"], capture_output=True, text=True
    )
    assert nested.shell_words(words) == printed.stdout.split("\0")[:-1]


@pytest.mark.parametrize(
    "command",
    [
        "cp /a$b/%f %p",
        'cp "/a$b/%f" %p',
        "cp /a%b/%f %p",
        "cp '/a/%f %p",
        "cp ~/a/%f %p",
        "mv /a/%f %p",
        "cp %p /a/%f",
    ],
)
def test_a_doubtful_command_restores_from_nowhere(command):
    assert nested.restored_from(command) is None
