"""write: the server reads each setting once, with the value that was given, and nothing else."""

import contextlib
import re
from collections.abc import Iterator

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.conform.roles import awkward, reading, tables
from pytest_walshadow.conform.roles.base import Role, Trial
from pytest_walshadow.conform.roles.names import PLAIN_NAME, TYPICAL
from pytest_walshadow.conform.roles.texts import PLAIN, unpadded
from pytest_walshadow.subjects.channels import Misbehaviour
from pytest_walshadow.subjects.display import quoted
from pytest_walshadow.subjects.findings import Case, Cause, Fault, Symptom
from pytest_walshadow.subjects.protocol import Unsupported

_TYPED_VALUES = {
    "enable_sort": "on off true FALSE yes no 1 0 t of",
    "geqo_pool_size": "0 1 7 010 0x1F 0X1F +5 1e3 2.5 1000000 2147483647",
    "log_min_duration_statement": "-1 0 250 1500ms 90s 1.5s 2min 1h 1d 500us",
    "work_mem": "64 4096 100kB 1025kB 1536kB 4MB 8MB 1.5MB 0.1GB 1GB 1TB 65536B 0x100 0100",
    "seq_page_cost": "0 1 1.0 1.10 .5 2. 0.00001 1e-7 1.5e3 1e21 0.123456789012 1234567.5",
    "vacuum_cost_delay": "0.5 2ms 500us 0.05s",
    "unix_socket_permissions": "0770 0700 448",
    "synchronous_commit": "on off local remote_apply true Remote_Write",
    "password_encryption": "scram-sha-256",
    "default_text_search_config": "pg_catalog.simple",
    "listen_addresses": "* 127.0.0.1 localhost,127.0.0.1",
    "sort_mem": "8MB",
    "WORK_MEM": "8MB",
    "TimeZone": "UTC",
    "shared_buffers": "128MB",
    "checkpoint_timeout": "5min",
}
_SPACED_VALUES = (
    ("work_mem", "8 MB"),
    ("default_transaction_isolation", "read committed"),
    ("DateStyle", "ISO, DMY"),
    ("search_path", '"$user", public, "It\'s"'),
    ("synchronous_standby_names", 'ANY 1 ("a b", c)'),
    ("restore_command", "cp '/a b\\c/%f' \"%p\""),
    ("primary_conninfo", "host='a b' password='c\\'d'"),
    ("shared_preload_libraries", ""),
)
# For each built-in string. A tool may have a rule of its own for lists, paths or commands.
_ANY_STRING = ("Zz,a, b", '/Zz y/it\'s \\ "%p" #$x/')
# Whoever leaves this bare quotes next to nothing: one fault, not one for each character.
_NEVER_BARE = {PLAIN_NAME: "x^x"}
_SEVERAL = (
    {"a.b": "x", "a.c": "y"},
    {"a.c": "x", "a.b": "x"},
    {"a.b": "x", "a.bb": "y", "aa.b": "z", "c.b": "w", "a_b.c": "v", "a.b_c": "u"},
    {"a.bb": "x", "a.b": "y"},
    {"a.b": "a.c", "a.c": "a.b"},
    {"a.b": "a.c = 1", "a.c": "1"},
    {"é.b": "x", "É.b": "y", "e\u0301.b": "z"},
    {"a." + "b" * 70: "x", "a." + "b" * 71: "y"},
    {"work_mem": "8MB", "maintenance_work_mem": "8MB", "a.work_mem": "x", "enable_sort": "off"},
)


class Write(Role):
    name = "write"

    def __init__(self, major: int) -> None:
        super().__init__(major)
        self._left_bare: set[tuple[str, str]] = set()
        self._is_lax: bool | None = None

    def sweep(self) -> Iterator[Case]:
        pairs = [(PLAIN_NAME, value) for value in (PLAIN, *awkward.values())]
        pairs += [(PLAIN_NAME, value) for value in ("x\0x", "\0", "x\0", "\0x", "'\0", "1\0")]
        # A tool that takes only built-in names must meet the awkward values too.
        pairs += [(TYPICAL["string"], value) for value in (*awkward.essential_values(), "x\0x")]
        pairs += [(name, PLAIN) for name in (*awkward.VALID_NAMES, *awkward.INVALID_NAMES)]
        pairs += [(name, text) for name, texts in _TYPED_VALUES.items() for text in texts.split()]
        pairs += _SPACED_VALUES
        for setting in self.catalog.settings.values():
            if setting.context != "internal" and setting.default is not None:
                pairs.append((setting.name, setting.default))
        yield from ({"settings": {name: value}} for name, value in pairs)
        yield from ({"settings": table} for table in ({}, *_SEVERAL))
        for count in (3, 12, 70, 1100):
            yield {"settings": {f"a.b{number}": f"x{number}" for number in range(count)}}

    def plainest(self) -> Case:
        return {"settings": {PLAIN_NAME: PLAIN}}

    def mixtures(self) -> Iterator[Case]:
        yield from ({"settings": {PLAIN_NAME: value}} for value in awkward.mixed_values())
        essential = list(awkward.essential_values())
        for table in (essential, essential[::-1]):
            yield {"settings": {f"a.b{number}": value for number, value in enumerate(table)}}
        for value in ("", "x'x", "x\\", "x\nx", "é"):
            yield {"settings": {"a.a": value, "a.b": PLAIN, "a.c": value}}
        for setting in self.catalog.settings.values():
            if setting.type == "string" and setting.context != "internal":
                yield from ({"settings": {setting.name: value}} for value in _ANY_STRING)

    def fixed(self) -> Iterator[Case]:
        for case in load_cases():
            recorded = case.answers.get(self.major)
            if recorded and recorded.entries and "".join(map("".join, recorded.entries)).isascii():
                yield {"settings": dict(recorded.entries)}

    def strategy(self) -> st.SearchStrategy[Case]:
        names = strategies.setting_names(version=self.major, kinds=["custom"])
        custom = st.tuples(names, strategies.text_values())
        pairs = custom | strategies.assignments(version=self.major)
        return st.lists(pairs, min_size=1, max_size=4).map(lambda items: {"settings": dict(items)})

    def judge(self, case: Case, trial: Trial) -> Fault | None:
        table = case["settings"]
        if tables.is_ambiguous(list(table), self.catalog) or not reading.is_utf8(table):
            return None
        reply = trial.ask("write", settings=table)
        faithful = tables.rendered(table)
        if "refused" in reply:
            if faithful is None or not reading.starts_anywhere(faithful, trial):
                return None
            return Fault(Symptom.REFUSED, reading.refusal(reply), f"accepts {quoted(faithful)}")
        fault = reading.compare(table, reply["conf"], trial)
        if fault is None:
            return None
        if faithful is None:
            return fault._replace(symptom=Symptom.ACCEPTED)
        if _is_bare(table, reply["conf"]) and self._quotes_seldom(trial):
            self._left_bare.update(table.items())
        return fault if reading.may_start(faithful, trial) else None

    def _quotes_seldom(self, trial: Trial) -> bool:
        """Spelling decides no verdict, but may show that two have one cause."""
        if self._is_lax is None:
            self._is_lax = False
            with contextlib.suppress(Unsupported, Misbehaviour):
                reply = trial.ask("write", settings=_NEVER_BARE)
                self._is_lax = _is_bare(_NEVER_BARE, reply.get("conf", ""))
        return self._is_lax

    def simpler(self, case: Case) -> Iterator[Case]:
        yield self.plainest()
        for table in tables.simpler_tables(case["settings"], self.catalog):
            yield {"settings": table}

    def cause(self, smallest: Case) -> Cause:
        if self._left_bare.intersection(smallest["settings"].items()):
            return Cause(frozenset({"unquoted"}))
        return tables.table_cause(smallest["settings"], self.catalog)

    def without(self, case: Case, smallest: Case) -> Case | None:
        rest = tables.table_without(case["settings"], smallest["settings"], self.catalog)
        return {"settings": rest} if rest else None

    def shorter(self, smallest: Case) -> Iterator[Case]:
        yield {"settings": {name: unpadded(text) for name, text in smallest["settings"].items()}}


def _is_bare(table: tables.Table, conf: str) -> bool:
    if len(table) != 1:
        return False
    [(name, value)] = table.items()
    start = re.search(rf"(?im)^[ \t]*{re.escape(name)}[ \t]*=?", conf)
    return start is not None and conf[start.end() :].strip() == value.strip()
