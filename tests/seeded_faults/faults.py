"""Mistakes that are planted in the product's source, one at a time."""

from typing import NamedTuple


class Fault(NamedTuple):
    old: str
    """Code that stands exactly once in the product. `$name` matches any name, for use in `new`."""
    new: str
    test: str
    """The test of the default run that must fail. None rests on what Hypothesis draws."""
    evidence: str
    """A pattern for its complaint, so that a failure for another reason does not count."""


EXHAUSTIVE = "test_exhaustive.py::test_every_short_text"
DISAGREES = "the model accepts|the model reads|the server starts|model's setting and SHOW"
RECORDED = "test_cases.py::test_model_gives_the_recorded_answers"
VALIDATOR = "test_validator.py::test_"
AWKWARD = VALIDATOR + "awkward_entries"
MATERIALIZER = "test_materializer.py::test_"
MATERIALIZE_ROLE = "test_subject.py::test_subject"

LEXER = {
    "a name pattern that admits a.b.c": Fault(
        r"(?:\.{$word})?(?!", r"(?:\.{$word})*(?!", EXHAUSTIVE, DISAGREES
    ),
    "letters are ASCII only": Fault(
        r'r"[A-Za-z_\x80-\xff]"', 'r"[A-Za-z_]"', EXHAUSTIVE, DISAGREES
    ),
    "the equals sign is required": Fault(
        "(?:={$blank}*)?", "(?:={$blank}*)", EXHAUSTIVE, DISAGREES
    ),
    "CR is not a blank": Fault(r'= r"[ \t\r]"', r'= r"[ \t]"', EXHAUSTIVE, DISAGREES),
    "server.crt may stand without quotes": Fault(
        r"(?!{$word}\.{$word}(?!{$byte}))", "", EXHAUSTIVE, DISAGREES
    ),
    "a bare real may have a unit": Fault(
        '(?:[Ee][+-]?[0-9]+)?"', '(?:[Ee][+-]?[0-9]+)?[A-Za-z]*"', EXHAUSTIVE, DISAGREES
    ),
    "octal escapes are decimal": Fault(
        "bytes([int($digits, 8)", "bytes([int($digits)", EXHAUSTIVE, DISAGREES
    ),
    "a backslash does not escape a quote": Fault(
        r""".replace(b"\\'", b"__")""", "", EXHAUSTIVE, DISAGREES
    ),
    "an included directory is read in dictionary order": Fault(
        "key=encode", "key=str.lower", RECORDED, "the model reads"
    ),
    "includes may nest one level deeper": Fault(
        "MAX_DEPTH = 10",
        "MAX_DEPTH = 11",
        RECORDED,
        "the model says.*depth",
    ),
}

UNITS = {
    "a digits-and-dots check that admits 1.2.3GB": Fault(
        "return $number, $text[$end:].strip(",
        "return $number, $text[max($end, len($text) - len($text.lstrip('0123456789.'))):].strip(",
        AWKWARD,
        r"accepts \{'\w+': '[0-9]*\.[0-9]*\.[0-9]*[A-Za-z]+'\}",
    ),
    "units ignore case": Fault(
        "if unit:",
        "if unit := {u.lower(): u for u in (*units.MEMORY, *units.TIME)}.get(unit.lower(), unit):",
        EXHAUSTIVE,
        DISAGREES,
    ),
    "no blank before a unit": Fault(
        "float($whole), $text[$end:].strip(",
        "float($whole), $text[$end:].rstrip(",
        EXHAUSTIVE,
        DISAGREES,
    ),
    "a kB is 1000 bytes": Fault('"kB": 1024', '"kB": 1000', EXHAUSTIVE, DISAGREES),
    "a fraction is rounded only once": Fault(
        "if smaller is None",
        "if True",
        RECORDED,
        r"\d[.e].*the model gives",
    ),
    "fractions are cut off": Fault("$n = round($n)", "$n = int($n)", EXHAUSTIVE, DISAGREES),
    "halves round up": Fault("$n = round($n)", "$n = math.floor($n + 0.5)", EXHAUSTIVE, DISAGREES),
    "a leading zero is not octal": Fault(
        "if $binary else 8", "if $binary else 10", EXHAUSTIVE, DISAGREES
    ),
    "the maximum is out of range": Fault(
        "number <= setting.max",
        "number < setting.max",
        "test_model_settings.py::test_verdicts_at_the_edges",
        "the server accepts it.*outside the range",
    ),
}

VALIDATION = {
    "an owned name is forgotten": Fault(
        '"hba_file", "ident_file")',
        '"ident_file")',
        VALIDATOR + "owned_names_and_no_others_are_refused",
        "hba_file",
    ),
    "an owned prefix is too wide": Fault(
        '"walshadow.":',
        '"walshadow":',
        VALIDATOR + "owned_names_and_no_others_are_refused",
        r"walshadow_x\.y",
    ),
    "ownership minds case": Fault(
        "ownership(self.name_of(key))",
        "ownership(key)",
        VALIDATOR + "owned_names_and_no_others_are_refused",
        r"'[A-Z_]{4,}'",
    ),
    "an old name is another setting": Fault(
        "guc.canonical_name(key, version=self.version)",
        "fold(key)",
        VALIDATOR + "one_setting_is_named_once",
        "accepts .*sort_mem.*takes two of these keys for one setting",
    ),
    "strict takes upper case": Fault(
        'rules.policy == "strict" and',
        "False and",
        AWKWARD,
        "strict accepts .* is not lower case",
    ),
    "postgres wants a unit": Fault(
        'self.policy == "postgres"',
        "False",
        VALIDATOR + "only_strict_wants_a_unit_and_only_for_four_settings",
        "postgres refuses .* needs a unit",
    ),
    "strict takes a bare checkpoint_timeout": Fault(
        ', "checkpoint_timeout"',
        "",
        VALIDATOR + "only_strict_wants_a_unit_and_only_for_four_settings",
        "strict accepts .*checkpoint_timeout has no unit",
    ),
    "unknown names pass": Fault(
        " and self.allow_unknown(name)",
        "",
        AWKWARD,
        "accepts .*unrecognized configuration parameter",
    ),
    "a Boolean is written as Python spells it": Fault(
        'return "on" if $value else "off"\n    if isinstance($value, int) or',
        "return str($value)\n    if isinstance($value, int) or",
        VALIDATOR + "each_type_of_toml_value",
        "does not read back(?s:.*)'(True|False)'",
    ),
    "strings are stripped": Fault(
        "str.__str__(value)",
        "value.strip()",
        AWKWARD,
        "does not read back",
    ),
}

MATERIALIZATION = {
    "a newline is not escaped": Fault(
        r'"\n": "\\n", ',
        "",
        AWKWARD,
        r"refuses .*\\n(?s:.*)syntax error",
    ),
    "a backslash is not escaped": Fault(r'"\\": "\\\\", ', "", AWKWARD, r"\\\\"),
    "a backslash is not escaped in an owned path": Fault(
        "{guc.render(group)}",
        "{guc.render(group).replace(chr(92) * 2, chr(92))}",
        MATERIALIZE_ROLE,
        r"materialize/\S*backslash",
    ),
    "a default is written beside its override": Fault(
        "else guc.render(settings)\n",
        "else guc.render(settings)\n"
        "    tuned = guc.render({name: entry.value for name, entry in settings._defaults.items()"
        " if name in settings._given}) + tuned\n",
        MATERIALIZE_ROLE,
        "materialize/repeated/",
    ),
    "a default wins over its override": Fault(
        "{**defaults, **given}",
        "{**given, **defaults}",
        AWKWARD,
        "does not read back",
    ),
    "a percent sign is not doubled in restore_command": Fault(
        ".replace('%', '%%')",
        "",
        MATERIALIZE_ROLE,
        r"materialize/changed/\S*percent\S*restore_command",
    ),
    "the segment directory is not quoted for the shell": Fault(
        "shlex.quote($directory)",
        "$directory",
        MATERIALIZE_ROLE,
        r"materialize/changed/\S*restore_command",
    ),
    "a double quote is not doubled in a list": Fault(
        """text.replace('"', '""')""",
        "text",
        MATERIALIZE_ROLE,
        r"materialize/changed/databases\+double-quote",
    ),
    "bridge workers are counted for one database": Fault(
        " * len(layout.bridge.databases)",
        "",
        MATERIALIZE_ROLE,
        r"materialize/changed/\S*databases\S*max_worker_processes",
    ),
    "the conninfo is left out": Fault(
        "layout.walsender is not None",
        "False",
        MATERIALIZER + "server_accepts_each_name_once_and_in_order",
        "primary_conninfo",
    ),
    "default buffers are a quarter of memory": Fault(
        "// _BUFFERS_SHARE",
        "// 4",
        MATERIALIZER + "default_buffers_are_an_eighth_of_memory_within_bounds",
        "'768MB' == '384MB'",
    ),
    "postgresql.auto.conf survives a restart": Fault(
        '"postgresql.auto.conf": b"",',
        "",
        "test_standby.py::test_a_restart_rewrites_the_conf_and_its_siblings",
        "'9MB' == '8MB'",
    ),
}

FAULTS = LEXER | UNITS | VALIDATION | MATERIALIZATION
