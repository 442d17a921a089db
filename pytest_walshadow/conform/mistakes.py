"""Group failures into mistakes, and say for each why the server differs.

A cause that has all the traits of a plainer one is another symptom of that mistake. The plainest
causes are then grouped by the rule of PostgreSQL, or of the shadow, that they run into.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pytest_walshadow.conform import spec
from pytest_walshadow.conform.display import to_word
from pytest_walshadow.conform.findings import Failure, Harm, Provenance, RoleRun, Symptom, role_of


class Topic(NamedTuple):
    pattern: str
    """Expressions over words: the role, the symptom, each feature of the cause, `.` with its
    qualifier, and `!` with the fault's reason. A blank means "and", and a semicolon "or"."""
    why: str


def _any_of(names: Iterable[str]) -> str:
    return f"({'|'.join(map(re.escape, names))})"


_SPECIAL_SIZES = f"name-{_any_of(spec.NEED_A_UNIT)}"
_NUMBER_FORMS = r"\.(hex.*|leading-zero|.*exponent|.*-dot|fraction|sign|underscore|not-finite)"
_BLANKS = "space|tab|white-space|unicode-space|carriage-return"
_WIDE = "non-ascii|astral|invisible|combining-mark|unicode-.*"

_NUL = Topic("!nul|nul", "No file can carry a NUL: the server cuts the value there.")

# In each table the first topic that matches wins.
_INVALID_INPUT: Mapping[str, Topic] = {
    "nul": _NUL,
    "owned names": Topic(
        "!owned", "An owned setting is the daemon's to write, so [shadow] must not name it."
    ),
    "one setting twice": Topic(
        "!duplicate",
        "The server ignores case and knows old names, so two keys can name one setting.",
    ),
    "value types": Topic("!value-type", "A setting's value is a string, a Boolean or a number."),
    "includes": Topic(
        "!include",
        "The server refuses a missing include, an empty name, a loop, and more than 10 levels.",
    ),
    "malformed names": Topic(
        "!malformed-name|name-(dots|empty-part|digit-first|punctuation)",
        "A name is one identifier, or two joined by a dot; anything else is a syntax error.",
    ),
    "separators": Topic(
        "!syntax quote-twice semicolon|comma",
        "Outside quotes, a semicolon or a comma is a syntax error, even at the end of a line.",
    ),
    "open strings": Topic(
        "!syntax (quote|backslash|newline)(-twice)?",
        "A quoted value ends at its first lone quote, on the same line; \\' does not end it.",
    ),
    "syntax": Topic(
        "!syntax",
        "A line is a name and one value, and only a word or a number may stand without quotes.",
    ),
    "unknown names": Topic(
        "!unknown-setting", "This major has no such setting, and only a dotted name may be new."
    ),
    "sizes of the shadow": Topic(
        f"materialize {_SPECIAL_SIZES} !invalid-value|!out-of-range",
        "The server takes one number in range and one unit, in exactly this case: kB, MB, s, min.",
    ),
    "unchecked values": Topic(
        r"materialize !.*; bool|enum|integer|real \.nonsense",
        "The server checks each value against the setting's type and range, or does not start.",
    ),
    "read-only settings": Topic("!read-only", "No file may set a setting of context internal."),
    "ranges": Topic("!out-of-range", "The server refuses a value outside the setting's range."),
    "blanks in values": Topic(
        r"\.(.*-blank|non-ascii|blank-before-unit)",
        "A number may have ASCII blanks around it and a word may not; digits are ASCII.",
    ),
    "units": Topic(
        r"\.(.*unit)", "A unit is one of the setting's own family, in exactly its own case."
    ),
    "numbers": Topic(
        rf"{_NUMBER_FORMS}|integer|real|memory|blocks|time|real-time",
        "The server reads a number with C's strtol and strtod, and refuses what they leave over.",
    ),
    "words": Topic(
        r"bool|enum|\.(word|prefix|boolean|upper-case)",
        "An enum takes only its whole words; only a Boolean also takes their unique prefixes.",
    ),
    "grammars": Topic("!.*", "This setting has a check of its own, beyond its type."),
}
_CHECKED_VALUES: Mapping[str, Topic] = {
    "enums": Topic(
        r"\.(.*member.*)|enum", "An enum takes its members in any case, and some hidden spellings."
    ),
    "Booleans": Topic(
        r"bool|\.(prefix|boolean|opposite|upper-case)",
        "A Boolean is on, off, true, false, yes, no, 1, 0 or a unique prefix, in any case.",
    ),
    "rounding": Topic(
        r"\.fraction-with-unit",
        "A fraction may have a unit: it is rounded to the next smaller unit, then to the base one.",
    ),
    "blanks in values": Topic(
        r"\.(.*-blank|blank-before-unit)", "Blanks may stand around a number and before its unit."
    ),
    "numbers": Topic(
        _NUMBER_FORMS,
        "The server reads a number as C does: 010 is octal, 0x10 hexadecimal, 1e2 and 1.5 valid.",
    ),
    "units": Topic(
        r"\.(.*unit)", "Any unit of the family is valid, and is converted to the setting's own."
    ),
    "ranges": Topic(
        r"\.(minimum|maximum|within|number)", "The setting's range is the one in pg_settings."
    ),
    "known names": Topic(
        r"\.default|name-upper-case",
        "The server knows this name, as it does old and hidden ones, in any case.",
    ),
}
_SHADOW: Mapping[str, Topic] = {
    "nul": _NUL,
    "repeats": Topic("repeated", "Each setting must stand once, whatever its case or old name."),
    "extra settings": Topic(
        "added", "The conf holds only defaults, [shadow] and derived settings."
    ),
    "percent signs": Topic(
        "setting-restore_command percent.*",
        "In restore_command the server expands %f, %p and %r, so a path's own % must be %%.",
    ),
    "restore_command": Topic(
        "setting-restore_command",
        "restore_command is run by a shell, so its directory must be quoted for the shell too.",
    ),
    "escapes in the layout": Topic(
        "(socket|segment|library)-(dir|path)|walsender|databases (quote|backslash|newline).*",
        "The layout's texts stand between quotes too: ' and \\ must be doubled, a newline escaped.",
    ),
    "socket directory": Topic(
        "setting-unix_socket_directories",
        'unix_socket_directories is a list: a comma splits it, and blanks and " are special.',
    ),
    "library path": Topic(
        "setting-dynamic_library_path", "dynamic_library_path is split at each colon."
    ),
    "databases": Topic(
        r"setting-walshadow\.databases",
        'walshadow.databases lists the names in order, each in double quotes, with " doubled.',
    ),
    "floor": Topic(
        f"setting-{_any_of(spec.FLOOR)}",
        "A standby needs the floor's values, and one more worker for each database and worker.",
    ),
    "bridge": Topic(
        r"setting-(walshadow\..*|shared_preload_libraries)",
        "The bridge's settings follow from the layout's bridge.",
    ),
    "defaults": Topic(
        f"setting-{_any_of(('shared_buffers', *spec.DEFAULTS))}",
        'The defaults are the specification\'s, unless hello declares others under "rules".',
    ),
    "standby settings": Topic(
        f"setting-{_any_of((*spec.STANDBY, *spec.RECOVERY))}",
        "Every shadow has this setting, with this value.",
    ),
    "port": Topic("setting-port", "The port is the layout's, from 1 to 65535."),
    "conninfo": Topic(
        "setting-primary_conninfo", "primary_conninfo is the layout's walsender, if it has one."
    ),
    "standby": Topic("standby", "A real standby must start, replay and show what the conf says."),
    "declared defaults": Topic(
        "setting-.*", "The conf holds each default that hello declares, unless [shadow] sets it."
    ),
    "sub-tables": Topic("sub-table", "A sub-table of [shadow] is a way to write dotted names."),
    "value types": Topic(
        "(boolean|integer|float)-value",
        "A Boolean is written as on or off, and a number as its decimal text.",
    ),
    "sizes of the shadow": Topic(
        _SPECIAL_SIZES, "The server takes more spellings of a size: 1.5GB, 1e3MB, 0x400 MB."
    ),
}
_TEXT: Mapping[str, Topic] = {
    "refusals": Topic("!half-done", "An edit that is refused must leave every setting as it was."),
    "nul": _NUL,
    "file mode": Topic("!mode", "A new file in place of the old one must be given its mode."),
    "file owner": Topic("!owner", "A new file in place of the old one must be given its owner."),
    "links": Topic(
        "!link|symbolic-link|linked-main",
        "The server reads through a symbolic link, and looks for includes beside the link.",
    ),
    "second edits": Topic(
        "second-edit", "What an earlier edit left is part of the files, like any other setting."
    ),
    "quoting": Topic(
        "!unquoted",
        "Only one word or one number may stand without quotes: not a.b, 1.5GB, 1e3 or 127.0.0.1.",
    ),
    "bytes": Topic("(comment-|name-)?non-utf8", "The server reads bytes, which need not be UTF-8."),
    "line ends": Topic(
        "comment-(carriage-return|white-space|control|unicode-space|invisible).*|crlf"
        "; read|edit (gap-)?carriage-return",
        "Only a newline ends a line. A carriage return is a blank, and elsewhere plain text.",
    ),
    "final newline": Topic("no-final-newline", "A file's last line need not end in a newline."),
    "empty files": Topic("empty-file|blank-line|no-settings", "A file or a line may be empty."),
    "comments": Topic(
        "comment.*", "A # outside quotes starts a comment, and nothing in a comment counts."
    ),
    "line forms": Topic(
        "gap-.*|no-equals|indent|trailing-blank; equals include.*",
        "The equals sign is optional, and blanks and tabs may stand around each part of a line.",
    ),
    "case of names": Topic("name-upper-case", "The server ignores the case of ASCII in a name."),
    "names of includes": Topic(
        "path-.*", "An include's argument is quoted like any value, and is a path, not a pattern."
    ),
    "absolute paths": Topic("absolute-path", "An include may name an absolute path."),
    "include_dir": Topic(
        "file-.*|folder-.*|several-files",
        "include_dir reads the files named *.conf that are not hidden, in the order of bytes.",
    ),
    "repeated includes": Topic("included-twice", "A file may be included twice; that is no loop."),
    "missing includes": Topic(
        "missing include-if-exists",
        "include_if_exists skips a missing file, and the lines after it still count.",
    ),
    "includes": Topic(
        "include.*",
        "An included file is read where its directive stands, relative to the file that names it.",
    ),
    "old names": Topic(
        "name-(sort_mem|vacuum_mem|ssl_ecdh_curve)", "An old name stands for the current one."
    ),
    "duplicates": Topic(
        "duplicate", "The last line of a setting wins, and the one before it once that is removed."
    ),
    "names like a directive": Topic(
        "name-.*include.*", "Only the whole names include, include_dir, include_if_exists include."
    ),
    # Before the escapes: a value that fails only when it is long was not escaped wrongly.
    "length": Topic("(name-)?length-.*|many-.*", "The server sets no limit here."),
    "quotes": Topic("quote.*", "Between quotes, a quote is written '' or \\', and is kept."),
    "backslashes": Topic(
        "backslash.*",
        "Between quotes a backslash starts an escape (\\n, \\101, \\'), so one is written \\\\.",
    ),
    "newlines": Topic("newline.*", "A value cannot span lines: a newline is written \\n."),
    "hash signs": Topic("hash.*", "Between quotes, # starts no comment."),
    "names": Topic(
        f"name-(digit|underscore|{_WIDE})",
        "A name may hold digits, underscores and any character beyond ASCII.",
    ),
    "unquoted values": Topic(
        "bare", "Without quotes a value is still text, and may hold - . : / and a unit."
    ),
    "empty values": Topic("empty", "An empty value is a value, written ''."),
    "semicolons": Topic(
        "semicolon space", "Only # starts a comment. Between quotes, a semicolon is plain text."
    ),
    "blanks": Topic(f"({_BLANKS})(-twice)?", "Between quotes, every blank is kept as it is."),
    "Unicode": Topic(f"({_WIDE})(-twice)?", "Bytes beyond ASCII are kept as they are."),
    "control characters": Topic(
        "control.*", "A control character stands as it is, or as a three-digit octal escape."
    ),
    "retyping": Topic(
        "boolean|digit|leading-zero|upper-case|word-.*",
        "A value is text: what looks like a number or a keyword must be kept as it is.",
    ),
    "removal": Topic("unset", "A setting is removed only if no line sets it any longer."),
    "new settings": Topic("new", "A setting that no line has yet must be added."),
    "similar names": Topic(
        "name-custom; name-work_mem name-(work|maintenance_work_mem)",
        "Only the whole name counts, not one that contains it.",
    ),
    "double quotes": Topic(
        "double-quote.*", "A double quote is plain text: it neither quotes a value nor is dropped."
    ),
    "several settings": Topic("several-settings", "Each setting is independent of the others."),
    "typed values": Topic(
        r"name-[a-z]+_\w+|name-(datestyle|timezone)",
        "The server takes this value for this setting, and reads it by the setting's own type.",
    ),
}
# A tool that parses numbers also drops their blanks, takes other digits, and overflows.
_RETYPING = {
    "retyping": _TEXT["retyping"]._replace(
        pattern=r"changed digit|unicode-digit \.whole; changed digit length-.*"
    )
}
_TOPICS = {"check": (_CHECKED_VALUES, _TEXT), "materialize": (_SHADOW, _TEXT)}
_ANY_INPUT = "This happens even on the plainest input."
_UNREPEATABLE = "This depends on earlier requests: a new process answers the same input otherwise."
_OTHERWISE = "Between quotes only ' and \\ are special, and all else is kept as it is."
_EXOTIC = re.compile(
    r"(set-|comment-|name-)?(control.*|white-space.*|non-utf8|nul|invisible.*|astral.*|unicode-.*"
    r"|combining-mark.*|length-.*|carriage-return.*|gap-carriage-return|many-.*|deep|loop"
    r"|folder-.*|included-twice)|\.(hex.*|.*-exponent|not-finite|non-ascii|nul|hidden-member)|!nul"
)


class Mistake(NamedTuple):
    role: str
    topic: str
    why: str


@dataclass(frozen=True)
class Finding:
    """A mistake, with every failure that is put down to it."""

    id: str
    mistake: Mistake
    failures: Mapping[int, Sequence[Failure]]
    """By major."""
    clean_majors: Sequence[int] = ()
    """Those on which it was looked for and not found."""

    @property
    def role(self) -> str:
        return role_of(self.id)

    @property
    def topic(self) -> str:
        return self.mistake.topic

    @property
    def why(self) -> str:
        return self.mistake.why

    @property
    def majors(self) -> tuple[int, ...]:
        return tuple(sorted(self.failures))

    @cached_property
    def examples(self) -> dict[int, Failure]:
        """On each major, the plainest failure: of the finding's own id, if there is one."""

        def order(failure: Failure) -> tuple[object, ...]:
            is_reduced = failure.provenance is Provenance.REDUCTION
            return (
                failure.id != self.id,
                _plainness(failure),
                not is_reduced,
                len(str(failure.case)),
            )

        return {major: min(self.failures[major], key=order) for major in self.majors}

    @property
    def example(self) -> Failure:
        return min(self.examples.values(), key=lambda failure: failure.id != self.id)

    @property
    def symptom(self) -> Symptom:
        return self.example.fault.symptom

    @cached_property
    def ids(self) -> list[str]:
        """Its own id, then those of its other symptoms."""
        failures = {each.id: each for failures in self.failures.values() for each in failures}
        others = sorted(failures.values(), key=_plainness)
        return list(dict.fromkeys([self.id, *(each.id for each in others)]))

    @cached_property
    def input_count(self) -> int:
        failures = (each for failures in self.failures.values() for each in failures)
        return len({each.record.partition(":")[0] for each in failures})

    @property
    def is_exotic(self) -> bool:
        return _is_exotic(self.example)

    @property
    def word(self) -> str:
        return to_word(self.role, self.example.case)

    @property
    def order(self) -> tuple[object, ...]:
        """Ordinary inputs first, and then the most harmful."""
        return self.is_exotic, self.symptom.rank, self.id


def gather(runs: Sequence[RoleRun]) -> list[Finding]:
    """One finding for each mistake."""
    mistakes = classify(failure for run in runs for failure in run.failures)
    return group([(run.major, each) for run in runs for each in run.failures], mistakes, runs)


def group(
    failures: Iterable[tuple[int, Failure]],
    mistakes: Mapping[str, Mistake],
    runs: Sequence[RoleRun],
) -> list[Finding]:
    """`failures` come with their majors, and `mistakes` by the id of a failure."""
    by_mistake: dict[Mistake, list[tuple[int, Failure]]] = {}
    for major, failure in failures:
        by_mistake.setdefault(mistakes[failure.id], []).append((major, failure))
    findings = [
        finding_of(min((each for _, each in found), key=_plainness).id, mistake, found, runs)
        for mistake, found in by_mistake.items()
    ]
    return sorted(findings, key=lambda finding: finding.order)


def finding_of(
    key: str, mistake: Mistake, failures: Iterable[tuple[int, Failure]], runs: Sequence[RoleRun]
) -> Finding:
    by_major: dict[int, list[Failure]] = {}
    for major, failure in failures:
        by_major.setdefault(major, []).append(failure)
    clean = {
        run.major
        for run in runs
        if run.role == mistake.role and run.is_conclusive and run.major not in by_major
    }
    return Finding(key, mistake, by_major, sorted(clean))


def classify(failures: Iterable[Failure]) -> dict[str, Mistake]:
    """The mistake behind each id."""
    distinct: dict[str, Failure] = {}
    for failure in failures:
        distinct.setdefault(failure.id, failure)
    mistakes: dict[str, Mistake] = {}
    plainest: list[Failure] = []
    for failure in sorted(distinct.values(), key=lambda each: (len(each.cause.traits), each.id)):
        if base := next((each for each in plainest if _covers(each, failure)), None):
            mistakes[failure.id] = mistakes[base.id]
        else:
            mistakes[failure.id] = _mistake(failure)
            plainest.append(failure)
    return mistakes


def resembles(failure: Failure, others: Sequence[Failure]) -> bool:
    """Whether a failure may be one more symptom of the others' mistakes."""
    mistakes = classify([*others, failure])
    return any(
        mistakes[other.id] == mistakes[failure.id] or other.cause.features & failure.cause.features
        for other in others
    )


def _covers(plain: Failure, other: Failure) -> bool:
    traits = other.cause.traits | {each.removesuffix("-twice") for each in other.cause.traits}
    if plain.role != other.role or not plain.cause.traits <= traits:
        return False
    if not plain.cause.traits or "unrepeatable" in plain.cause.features:
        return False
    if _nature(plain) == _nature(other):
        return plain.fault.reason in ("", other.fault.reason)
    # A reader that misreads a character also takes some broken lines with it for sound ones.
    return plain.role == "read" and (_nature(plain), _nature(other)) == ("", "accepted")


def _nature(failure: Failure) -> str:
    """Failures of different natures are different mistakes."""
    symptom = failure.fault.symptom
    is_apart = symptom.harm in (Harm.NO_ANSWER, Harm.INVALID_ACCEPTED, Harm.FILE_DAMAGED)
    return symptom.key if is_apart else ""


def _mistake(failure: Failure) -> Mistake:
    role, cause, symptom = failure.role, failure.cause, failure.fault.symptom
    if "unrepeatable" in cause.features:
        return Mistake(role, "unrepeatable", _UNREPEATABLE)
    # An editor writes the new value and parses the old one in different code.
    is_new_value = not failure.fault.reason and any(f.startswith("set-") for f in cause.features)
    words = {feature.removeprefix("set-") for feature in _words(failure)} | {role, symptom.key}
    tables = _TOPICS.get(role, (_RETYPING, _TEXT))
    topics = (
        (name, topic.why)
        for table in ((_INVALID_INPUT,) if symptom is Symptom.ACCEPTED else tables)
        for name, topic in table.items()
        if _matches(topic.pattern, words)
    )
    other = (cause.key, _OTHERWISE) if cause.traits else (f"any input: {symptom.key}", _ANY_INPUT)
    name, why = next(topics, other)
    notes = [_nature(failure), "new value" * is_new_value]
    return Mistake(role, ", ".join(filter(None, (name, *notes))), why)


def _words(failure: Failure) -> frozenset[str]:
    return failure.cause.traits | {f"!{failure.fault.reason}"} - {"!"}


def _matches(pattern: str, words: set[str]) -> bool:
    return any(
        all(any(re.fullmatch(each, word) for word in words) for each in choice.split())
        for choice in pattern.split(";")
    )


def _is_exotic(failure: Failure) -> bool:
    return any(map(_EXOTIC.fullmatch, _words(failure)))


def _plainness(failure: Failure) -> tuple[object, ...]:
    """Among equals the sweep's order decides, which has the commonest input first."""
    return _is_exotic(failure), len(failure.cause.traits), failure.fault.symptom.rank
