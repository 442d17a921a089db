"""Random configurations. Hypothesis draws these too, but a hundred times more slowly."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from random import Random
from typing import NamedTuple

from pytest_walshadow.conform.fuzz import values
from pytest_walshadow.conform.fuzz.values import pick, recase
from pytest_walshadow.guc import Catalog, Setting, quote
from pytest_walshadow.guc.hooks import HOOKS, STAGE_STATS
from pytest_walshadow.guc.hooks.replication import RECOVERY_TARGETS
from pytest_walshadow.guc.reader import AUTO_FILE, MAIN_FILE
from pytest_walshadow.guc.state import AUTOMATIC_SLRU_BUFFERS, PROCESS_COUNTS
from pytest_walshadow.guc.text import decode, encode, fold
from pytest_walshadow.strategies import vocabulary

_SLOW_SHARE = 0.005

_FRAGMENTS = (
    *"aAbEX9\0\x1a\x7fé\xa0\ufeff\u2028\udcff",
    *(*vocabulary.MARKS, *vocabulary.TOKEN_ALPHABET, *vocabulary.ESCAPE_LIKE),
    *("\\b", "\\400", "\\777", "\\8", "0x", "a.b", "kB"),
)
_WORD_CHARACTERS = f"{vocabulary.TOKEN_ALPHABET}abX09.é"
_INCLUDED = ("a.conf", "b.conf", "d/1.conf", "d/B.conf", "d/a.conf", "d/.h.conf", "d/x.txt")
_TARGETS = "a.conf b.conf ./a.conf d/a.conf d/1.conf x/../b.conf a.conf/ missing.conf d"

# Settings whose rules look at one another.
_RELATED_NAMES = (
    ("log_statement_stats", *STAGE_STATS),
    RECOVERY_TARGETS,
    ("datestyle", "timezone", "timezone_abbreviations", "recovery_target_time"),
    ("superuser_reserved_connections", "reserved_connections", *PROCESS_COUNTS),
    ("wal_level", "max_wal_senders", "archive_mode", "summarize_wal", "sync_replication_slots"),
    ("shared_buffers", "wal_buffers", "io_max_concurrency", *AUTOMATIC_SLRU_BUFFERS),
    ("work_mem", "sort_mem", "maintenance_work_mem", "vacuum_mem"),
)


class Input(NamedTuple):
    kind: str
    files: Mapping[str, str]
    """The data directory's configuration by relative name, postgresql.conf included."""

    @property
    def conf(self) -> str:
        return self.files[MAIN_FILE]

    @property
    def siblings(self) -> dict[str, str]:
        return {name: text for name, text in self.files.items() if name != MAIN_FILE}


class InputGenerator:
    def __init__(self, catalog: Catalog, random: Random, is_quick: Callable[[str], bool]) -> None:
        """A setting that is not quick to judge comes up less often, by about what it costs."""
        self._is_quick = is_quick
        self._catalog = catalog
        self._random = random
        settings = list(catalog.settings.values())
        self._any = self._picker(settings)
        self._numeric = self._picker([s for s in settings if s.type in ("integer", "real")])
        self._hooked = self._picker(
            [s for s in settings if s.type == "string" and fold(s.name) in HOOKS]
        )
        self._kinds: dict[str, tuple[Callable[[], dict[str, str]], float]] = {
            "tokens": (self._tokens, 35),
            "number": (lambda: self._alone(self._numeric()), 30),
            "any setting": (lambda: self._alone(self._any()), 10),
            "check hook": (lambda: self._alone(self._hooked()), 12),
            "mutated line": (self._mutated_line, 10),
            "several lines": (lambda: {MAIN_FILE: self._lines(self._random.randint(2, 5))}, 6),
            "related settings": (self._related, 0.15),
            "include tree": (self._tree, 1),
        }

    def draw(self) -> Input:
        weights = [weight for _, weight in self._kinds.values()]
        (kind,) = self._random.choices(list(self._kinds), weights)
        # Through bytes and back, so that equal files are equal strings.
        return Input(kind, {name: decode(encode(t)) for name, t in self._kinds[kind][0]().items()})

    def pair(self) -> tuple[str, str]:
        """A name and a value for it, outside any file."""
        if self._chance(0.2):
            return "x.y", decode(encode(self._noise(8)))
        setting = self._random.choice((self._numeric, self._hooked, self._any))()
        return recase(self._random, setting.name), decode(encode(self._value(setting)))

    def _picker(self, settings: list[Setting]) -> Callable[[], Setting]:
        totals = list(accumulate(1 if self._is_quick(s.name) else _SLOW_SHARE for s in settings))
        return lambda: self._random.choices(settings, cum_weights=totals)[0]

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _noise(self, most: int) -> str:
        return "".join(self._random.choices(_FRAGMENTS, k=self._random.randint(0, most)))

    def _mutate(self, text: str) -> str:
        start = self._random.randint(0, len(text))
        end = start + self._random.choice((0, 0, 1, 1, 2))
        return text[:start] + self._noise(2) + text[end:]

    def _tokens(self) -> dict[str, str]:
        """A custom setting takes any value, so nothing but the lexer judges these."""
        random = self._random
        word = "".join(random.choices(_WORD_CHARACTERS, k=random.randint(1, 7)))
        value = random.choice(
            (word, word, self._noise(5), f"'{self._noise(8)}'", f"'{self._noise(8)}'")
        )
        name = self._mutate("x.y") if self._chance(0.15) else "x.y"
        return {MAIN_FILE: self._statement(name, value)}

    def _statement(self, name: str, token: str) -> str:
        if self._chance(0.5):
            return f"{name} = {token}\n"
        indent = self._random.choice(("", "", *vocabulary.INDENTS, "\n", "# '\n"))
        equals = self._random.choice(vocabulary.GAPS)
        ending = self._random.choice(vocabulary.ENDINGS).removesuffix("\n")
        return f"{indent}{name}{equals}{token}{ending}\n"

    def _value(self, setting: Setting) -> str:
        value = values.value_for(self._random, setting, self._catalog)
        return self._mutate(value).replace("\0", "") if self._chance(0.12) else value

    def _assignment(self, setting: Setting, name: str | None = None) -> str:
        value = self._value(setting)
        is_bare = self._chance(0.4 if value.isalnum() else 0.05)
        name = recase(self._random, name or setting.name)
        return self._statement(name, value if is_bare else quote(value))

    def _alone(self, setting: Setting) -> dict[str, str]:
        line = self._assignment(setting)
        return {MAIN_FILE: line.rstrip("\n") if self._chance(0.1) else line}

    def _mutated_line(self) -> dict[str, str]:
        return {MAIN_FILE: self._mutate(self._assignment(self._any()))}

    def _lines(self, count: int) -> str:
        """Few names and mostly sound values, so that lines override each other and take effect."""
        return "".join(self._line() for _ in range(count))

    def _line(self) -> str:
        if self._chance(0.2):
            return self._assignment(self._any())
        name = recase(self._random, pick(self._random, "x.y x.y x.z"))
        if self._chance(0.4):  # two spellings of it in one file need a real start
            name = pick(self._random, "WORK_MEM sort_mem") if self._chance(0.003) else "work_mem"
        return self._statement(name, str(self._random.randint(20, 999)))

    def _related(self) -> dict[str, str]:
        names = self._random.choices(
            self._random.choice(_RELATED_NAMES), k=self._random.randint(2, 4)
        )
        settings = ((self._catalog.find(name), name) for name in names)
        return {MAIN_FILE: "".join(self._assignment(s, name) for s, name in settings if s)}

    def _tree(self) -> dict[str, str]:
        """Targets are never mutated: an include must not lead the server out of its directory."""
        random = self._random
        names = random.sample((*_INCLUDED, AUTO_FILE), random.randint(3, len(_INCLUDED)))
        files = {name: self._lines(random.randint(0, 1)) for name in (MAIN_FILE, *names)}
        for name in (MAIN_FILE, *random.choices((MAIN_FILE, *names), k=random.randrange(3))):
            directive = pick(random, "include include_if_exists include_if_exists include_dir")
            target = pick(random, "d d d ./d/ missing" if directive == "include_dir" else _TARGETS)
            line = self._statement(
                recase(random, directive), quote("../" * name.count("/") + target)
            )
            files[name] = random.choice((line + files[name], files[name] + line))
        return files
