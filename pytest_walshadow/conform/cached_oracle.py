"""What the roles ask of the real server, batched and remembered. The model is never asked."""

import bisect
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.guc.text import fold
from pytest_walshadow.guc.traits import DEBIAN_SETTINGS, DEVELOPER_SETTINGS
from pytest_walshadow.servers.oracle import Oracle

Pair = tuple[str, str]
Files = Mapping[str, str]

# pg_file_settings takes a time that grows with the square of a file's lines.
_MAX_BATCH_LINES = 200
_MAX_REMEMBERED = 20_000
_HIDDEN_VALUE = "(disabled)"
_OCTAL = str.maketrans({char: f"\\{ord(char):03o}" for char in "'\\\n"})
_BEYOND_ONE_LINE = re.compile(r"\0|include", re.IGNORECASE)

# For each setting that a host, build or minor has a say in, the values on which all of them agree.
_OFF = "off|false|no|0"
_PORTABLE_VALUES = {
    **dict.fromkeys(("lc_messages", "lc_monetary", "lc_numeric", "lc_time"), "(?-i:C|POSIX|)"),
    **dict.fromkeys(("timezone", "log_timezone"), "utc|gmt"),
    **dict.fromkeys(("ssl", "bonjour"), _OFF),
    **dict.fromkeys(("debug_discard_caches", "huge_page_size"), "0"),
    **dict.fromkeys(("config_file", "data_directory", "hba_file", "ident_file"), "(?!)"),
    **dict.fromkeys(("hosts_file", "timing_clock_source"), "(?!)"),
    **dict.fromkeys((*DEBIAN_SETTINGS, *DEVELOPER_SETTINGS), "(?!)"),
    **{f"{kind}_preload_libraries": "" for kind in ("shared", "session", "local")},
    "client_encoding": "(?!m).*",  # MULE_INTERNAL needs a database that converts to it
    "huge_pages": f"{_OFF}|try",
    "listen_addresses": r"\*|localhost|127\.0\.0\.1|",
    "max_stack_depth": "100(kb)?|[12]mb",
    "recovery_target_time": r"[0-9 :.+-]*",
    "synchronized_standby_slots": "[a-z0-9_, ]*",  # early minors of 17 and 18 take any name
    "timezone_abbreviations": "(?-i:Default)",  # a file's name
    "unix_socket_directories": "",
    "unix_socket_group": "",
}
# C libraries differ on a binary prefix, and on numbers too small to be normal.
_LIBC_NUMBER = re.compile(r"\s*[+-]?0b[01]|.*(e-3(0[89]|[12][0-9])|p-10[0-9][0-9])", re.IGNORECASE)


def settings_of_every_minor(major: int) -> dict[str, guc.Setting]:
    """The sweep uses only these, so that a new minor release does not change a baseline."""
    catalog = guc.catalog(major)
    return {key: each for key, each in catalog.settings.items() if key not in catalog.arrivals}


def conf(pairs: Iterable[Pair]) -> str:
    """What cannot stand in quotes is written in octal, which shares no rule with `guc.render`."""
    return "".join(f"{name} = '{text.translate(_OCTAL)}'\n" for name, text in pairs)


class Objection(NamedTuple):
    """Why an input must be refused."""

    reason: str
    message: str
    """It finishes the sentence "PostgreSQL ..."."""

    @classmethod
    def of(cls, problem: guc.Problem, reason: str = "") -> "Objection":
        return cls(reason or problem.code, f"will not start: {problem.message}")


class Parse(NamedTuple):
    """What the server's lexer makes of a conf."""

    entries: Sequence[Pair]
    values: Mapping[str, str]
    """The text that wins for each setting, by its current name in lower case."""
    problem: guc.Problem | None = None


class CachedOracle:
    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self.major = oracle.version
        self.catalog = guc.catalog(oracle.version)
        self._parses: dict[object, Parse] = {}
        self._problems: dict[Pair, Objection | None] = {}
        self._settings: dict[Pair, str | None] = {}

    def parse(self, text: str, files: Files | None = None) -> Parse:
        key = (text, *files.items()) if files else text
        if key not in self._parses:
            if len(self._parses) > _MAX_REMEMBERED:
                self._parses.clear()
            reading = self.oracle.read(text, files=files)
            self._parses[key] = self._parse_of(reading.entries, *reading.problems[:1])
        return self._parses[key]

    def parse_ahead(self, texts: Iterable[str]) -> None:
        """Have many confs read as one file, which is sound since no token spans lines."""
        batch: list[str] = []
        lines = 0
        for text in dict.fromkeys(texts):
            if text not in self._parses and not _BEYOND_ONE_LINE.search(text):
                batch.append(text)
                if (lines := lines + text.count("\n") + 1) > _MAX_BATCH_LINES:
                    self._parse_together(batch)
                    batch, lines = [], 0
        self._parse_together(batch)

    def _parse_together(self, texts: Sequence[str]) -> None:
        if len(texts) < 2:
            return
        reading = self.oracle.read("\n".join(texts))
        last_lines = list(itertools.accumulate(text.count("\n") + 1 for text in texts))
        if not reading.ok:  # the conf at fault is left to be read alone
            culprit = bisect.bisect_left(last_lines, reading.problems[0].line or 0)
            if culprit:
                self._parse_together(texts[: min(culprit, len(texts) - 1)])
                self._parse_together(texts[culprit + 1 :])
            return
        entries: list[list[guc.Entry]] = [[] for _ in texts]
        for entry in reading.entries:
            entries[bisect.bisect_left(last_lines, entry.line or 0)].append(entry)
        self._parses.update(zip(texts, map(self._parse_of, entries), strict=True))

    def _parse_of(self, entries: Iterable[guc.Entry], problem: guc.Problem | None = None) -> Parse:
        pairs = [(entry.name, entry.value) for entry in entries]
        return Parse(pairs, {self.catalog.key(name): text for name, text in pairs}, problem)

    def why_unwritable(self, pairs: Sequence[Pair]) -> Objection | None:
        """Why no file can carry these, if none can."""
        if any("\0" in text for _, text in pairs):
            return Objection("nul", "cannot read a NUL from a file")
        if names := [name for name, _ in pairs if fold(name) not in self.oracle.settings]:
            found = self.parse(conf((name, "") for name in names))
            if found.problem or [name for name, _ in found.entries] != names:
                return Objection("malformed-name", "cannot read such a name from a file")
        return None

    def check_ahead(self, pairs: Iterable[Pair]) -> None:
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self._problems]
        new = [(name, text) for name, text in new if "." not in name and "\0" not in text]
        for pair, found in zip(new, self.oracle.check_values(new) if new else (), strict=True):
            is_huge = bool(found) and "exceeds integer range" in (found[0].hint or "")
            self._problems[pair] = (
                Objection.of(found[0], "out-of-range" * is_huge) if found else None
            )

    def why_invalid(self, pairs: Iterable[Pair]) -> Objection | None:
        """What the server has against writable values, rules between settings aside.

        Like the server, this skips a line if a later one has the same name in the same case.
        """
        self.check_ahead(last := dict(pairs).items())
        return next(filter(None, map(self._problems.get, last)), None)

    def depends_on_host(self, name: str, text: str) -> bool:
        """Whether another host, build or minor release may judge this value otherwise."""
        key, setting = self.catalog.key(name), self.catalog.find(name)
        if key in _PORTABLE_VALUES:
            return not re.fullmatch(_PORTABLE_VALUES[key], text, re.DOTALL | re.I | re.ASCII)
        if key in self.catalog.arrivals or key in self.catalog.back_patched:
            return True  # only some minor releases have it
        if setting is None:
            return False
        is_number = setting.type in ("integer", "real") or key.startswith("recovery_target_")
        if is_number and _LIBC_NUMBER.match(text):
            return True
        return not setting.needs.keys().isdisjoint({fold(text), setting.spellings.get(fold(text))})

    def starts_anywhere(self, pairs: Sequence[Pair]) -> bool:
        """Whether a server starts with these writable settings, on any host and build."""
        built_in = [(name, text) for name, text in pairs if "." not in name]
        if self.why_invalid(built_in) or any(itertools.starmap(self.depends_on_host, built_in)):
            return False
        if not built_in:
            return True
        answer = self.oracle.evaluate(conf((n, self.plainly(n, text)) for n, text in built_in))
        return answer.ok and "shared_memory_size" not in answer.undecided

    def setting(self, name: str, text: str) -> str | None:
        """What pg_settings.setting holds. For some settings that takes a server's start."""
        if (name, text) not in self._settings:
            self._settings[name, text] = self.oracle.evaluate(conf([(name, text)])).setting(name)
        return self._settings[name, text]

    def parsed_value(self, name: str, text: str) -> str | None:
        """What the text means by the setting's type and unit alone, found without a start."""
        setting = self.catalog.find(name)
        if setting is None or self.oracle.is_quick(name):
            return self.setting(name, text)
        if setting.type == "enum":
            return setting.spellings.get(fold(text))
        stand_in = _STAND_INS.get((setting.type, setting.unit))
        return self.setting(stand_in, text) if stand_in else None

    def plainly(self, name: str, text: str) -> str:
        """A valid integer in its setting's own unit, so that its spellings share a new process."""
        setting = self.catalog.find(name)
        is_slow = setting and setting.type == "integer" and not self.oracle.is_quick(name)
        return (self.parsed_value(name, text) if is_slow else None) or text

    def same_meaning(self, name: str, first: str, second: str) -> bool:
        setting = self.catalog.find(name)
        if first == second or setting is None or "\0" in first + second:
            return first == second
        if setting.type == "real" and _differ_as_numbers(first, second):
            return False  # the server shows only six digits
        one, other = (self.parsed_value(name, text) for text in (first, second))
        if one is None or other is None:
            if self.why_invalid([(name, first)]) or self.why_invalid([(name, second)]):
                return self.depends_on_host(name, first) and fold(first) == fold(second)
            one, other = (self.setting(name, text) for text in (first, second))
        return one == other and one not in (None, _HIDDEN_VALUE)


# For each type and unit, a setting with a wide range that a running session can be given.
_STAND_INS: Mapping[tuple[str, str | None], str] = {
    ("bool", None): "enable_sort",
    ("integer", None): "geqo_pool_size",
    ("real", None): "seq_page_cost",
    ("integer", "B"): "log_parameter_max_length",
    ("integer", "kB"): "log_temp_files",
    ("integer", "8kB"): "min_parallel_table_scan_size",
    ("integer", "MB"): "wal_keep_size",
    ("integer", "ms"): "log_min_duration_sample",
    ("integer", "s"): "archive_timeout",
    ("integer", "min"): "log_rotation_age",
}


def _differ_as_numbers(first: str, second: str) -> bool:
    try:
        return not math.isclose(float(first), float(second), rel_tol=1e-12)
    except ValueError:
        return False
