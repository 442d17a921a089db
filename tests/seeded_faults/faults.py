"""Mistakes that are planted in the product's source, one at a time."""

from typing import NamedTuple


class Fault(NamedTuple):
    module: str
    old: str
    """Source text that stands exactly once in the module."""
    new: str
    test: str
    """The test of the default conformance run that must fail."""
    evidence: str
    """A pattern for its complaint, so that a failure for another reason does not count."""


MODEL = "test_model.py::test_"
RECORDED = "test_cases.py::test_model_gives_the_recorded_answers"
VALIDATOR = "test_validator.py::test_"
MATERIALIZER = "test_materializer.py::test_"
MATERIALIZE_ROLE = "test_subject.py::test_subject"

LEXER = {
    "a name pattern that admits a.b.c": Fault(
        "guc/lexer.py",
        r"(?:\.{_IDENTIFIER})?(?!",
        r"(?:\.{_IDENTIFIER})*(?!",
        VALIDATOR + "names",
        r"accepts \{'\w+\.\w+\.[\w.]+': .*cannot carry a name",
    ),
    "letters are ASCII only": Fault(
        "guc/lexer.py",
        r'_LETTER = r"[A-Za-z_\x80-\xff]"',
        '_LETTER = r"[A-Za-z_]"',
        MODEL + "names",
        "syntax error",
    ),
    "the equals sign is required": Fault(
        "guc/lexer.py",
        "(?:={_BLANK}*)?",
        "(?:={_BLANK}*)",
        MODEL + "files",
        "syntax error|the model reads",
    ),
    "CR is not a blank": Fault(
        "guc/lexer.py", r'_BLANK = r"[ \t\r]"', r'_BLANK = r"[ \t]"', MODEL + "files", r"\\r"
    ),
    "server.crt may stand without quotes": Fault(
        "guc/lexer.py",
        r"(?!{_IDENTIFIER}\.{_IDENTIFIER}(?!{_WORD_BYTE}))",
        "",
        MODEL + "unescaped_text",
        r"a\.b = \S+\.\w+.*syntax error",
    ),
    "a bare real may have a unit": Fault(
        "guc/lexer.py",
        '(?:[Ee][+-]?[0-9]+)?"',
        '(?:[Ee][+-]?[0-9]+)?[A-Za-z]*"',
        MODEL + "units",
        r"= \S*\.\S*[A-Za-z].*syntax error",
    ),
    "octal escapes are decimal": Fault(
        "guc/lexer.py", "int(octal, 8)", "int(octal)", MODEL + "files", r"\\\\[0-7]"
    ),
    "a backslash does not escape a quote": Fault(
        "guc/lexer.py",
        r""".replace(b"\\'", b"__")""",
        "",
        MODEL + "unescaped_text",
        r"\\\\\\?'",
    ),
    "an included folder is read in dictionary order": Fault(
        "guc/reader.py", "key=encode", "key=str.lower", RECORDED, "the model reads"
    ),
    "includes may nest one level deeper": Fault(
        "guc/reader.py",
        "MAX_DEPTH = 10",
        "MAX_DEPTH = 11",
        MODEL + "include_trees",
        "depth",
    ),
}

UNITS = {
    "a digits-and-dots check that admits 1.2.3GB": Fault(
        "guc/values.py",
        "    require_representable(text, number, traits)\n",
        "    require_representable(text, number, traits)\n"
        "    end = max(end, len(text) - len(text.lstrip('0123456789.')))\n",
        VALIDATOR + "unit_spellings",
        r"accepts \{'\w+': '[0-9]*\.[0-9]*\.[0-9]*[A-Za-z]+'\}",
    ),
    "units ignore case": Fault(
        "guc/values.py",
        "    if unit:\n",
        "    if unit:\n"
        "        folded = {each.lower(): each for each in (*units.MEMORY, *units.TIME)}\n"
        "        unit = folded.get(unit.lower(), unit)\n",
        VALIDATOR + "unit_spellings",
        r"accepts \{'\w+': '.*(mb|gb|KB|kb|Mb|Gb|tb|b|S|MS|Min|MIN|H|D|Us)'\}",
    ),
    "no blank before a unit": Fault(
        "guc/values.py",
        "float(whole), text[end:].strip(BLANKS)",
        "float(whole), text[end:].rstrip(BLANKS)",
        VALIDATOR + "unit_spellings",
        "refuses .* is not one of its units",
    ),
    "a kB is 1000 bytes": Fault(
        "guc/units.py", '"kB": 1024', '"kB": 1000', MODEL + "units", r"B\b.*: .*\d"
    ),
    "a fraction is rounded only once": Fault(
        "guc/units.py",
        "if smaller is None",
        "if True",
        MODEL + "units",
        r"\d[.e].*model's setting and SHOW",
    ),
    "fractions are cut off": Fault(
        "guc/values.py",
        "number = round(number)",
        "number = int(number)",
        MODEL + "numbers",
        r"\.\d",
    ),
    "halves round up": Fault(
        "guc/values.py",
        "number = round(number)",
        "number = math.floor(number + 0.5)",
        "test_model_settings.py::test_verdicts_at_the_edges",
        r"= '-?\d+\.5'",
    ),
    "a leading zero is not octal": Fault(
        "guc/cnumbers.py", "if binary else 8", "if binary else 10", MODEL + "numbers", r"= '?\W*0\d"
    ),
    "the maximum is out of range": Fault(
        "guc/values.py",
        "number <= setting.max",
        "number < setting.max",
        "test_model_settings.py::test_verdicts_at_the_edges",
        "the server accepts it.*outside the range",
    ),
}

VALIDATION = {
    "an owned name is forgotten": Fault(
        "settings/owned.py",
        '"hba_file", ',
        "",
        VALIDATOR + "owned_names_and_no_others_are_refused",
        "hba_file",
    ),
    "an owned prefix is too wide": Fault(
        "settings/owned.py",
        '"walshadow.":',
        '"walshadow":',
        VALIDATOR + "owned_names_and_no_others_are_refused",
        r"walshadow_x\.y",
    ),
    "ownership minds case": Fault(
        "settings/rules.py",
        "ownership(self.name_of(key))",
        "ownership(key)",
        VALIDATOR + "owned_names_and_no_others_are_refused",
        r"'[A-Z_]{4,}'",
    ),
    "an old name is another setting": Fault(
        "settings/rules.py",
        "guc.canonical_name(key, version=self.version)",
        "fold(key)",
        VALIDATOR + "one_setting_is_named_once",
        "accepts .*sort_mem.*two keys name one setting",
    ),
    "strict takes upper case": Fault(
        "settings/rules.py",
        'self.policy == "strict" and',
        "False and",
        VALIDATOR + "names",
        "strict accepts .* is not lower case",
    ),
    "postgres wants a unit": Fault(
        "settings/rules.py",
        'self.policy == "postgres"',
        "False",
        VALIDATOR + "only_strict_wants_a_unit_and_only_for_four_settings",
        "postgres refuses .* needs a unit",
    ),
    "strict takes a bare checkpoint_timeout": Fault(
        "settings/rules.py",
        ', "checkpoint_timeout"',
        "",
        VALIDATOR + "only_strict_wants_a_unit_and_only_for_four_settings",
        "strict accepts .*checkpoint_timeout has no unit",
    ),
    "unknown names pass": Fault(
        "settings/rules.py",
        " and self.allow_unknown(name)",
        "",
        VALIDATOR + "names",
        "accepts .*unrecognized configuration parameter",
    ),
    "a Boolean is written as Python spells it": Fault(
        "settings/entries.py",
        '"on" if value else "off"',
        "str(value)",
        VALIDATOR + "each_type_of_toml_value",
        "does not read back(?s:.*)'(True|False)'",
    ),
    "strings are stripped": Fault(
        "settings/entries.py",
        "str.__str__(value)",
        "value.strip()",
        VALIDATOR + "text_values",
        "does not read back",
    ),
}

MATERIALIZATION = {
    "a newline is not escaped": Fault(
        "guc/writer.py",
        r'"\n": "\\n", ',
        "",
        VALIDATOR + "text_values",
        r"refuses .*\\n(?s:.*)syntax error",
    ),
    "a backslash is not escaped": Fault(
        "guc/writer.py", r'"\\": "\\\\", ', "", VALIDATOR + "text_values", r"\\\\"
    ),
    "a backslash is not escaped in an owned path": Fault(
        "settings/materializer.py",
        "{guc.render(group)}",
        "{guc.render(group).replace(chr(92) * 2, chr(92))}",
        MATERIALIZE_ROLE,
        r"materialize/changed/backslash\S*segment-dir",
    ),
    "a default is written beside its override": Fault(
        "settings/materializer.py",
        "else guc.render(settings)\n",
        "else guc.render(settings)\n"
        "    tuned = guc.render({name: entry.value for name, entry in settings._defaults.items()"
        " if name in settings._given}) + tuned\n",
        MATERIALIZE_ROLE,
        "materialize/repeated/",
    ),
    "a default wins over its override": Fault(
        "settings/loading.py",
        "{**defaults, **given}",
        "{**given, **defaults}",
        VALIDATOR + "tables",
        "does not read back",
    ),
    "a percent sign is not doubled in restore_command": Fault(
        "settings/owned.py",
        ".replace('%', '%%')",
        "",
        MATERIALIZE_ROLE,
        r"materialize/changed/percent\S*restore_command",
    ),
    "the segment folder is not quoted for the shell": Fault(
        "settings/owned.py",
        "shlex.quote(folder)",
        "folder",
        MATERIALIZE_ROLE,
        r"materialize/changed/\S*restore_command",
    ),
    "a double quote is not doubled in a list": Fault(
        "settings/owned.py",
        """text.replace('"', '""')""",
        "text",
        MATERIALIZE_ROLE,
        r"materialize/changed/databases\+double-quote",
    ),
    "bridge workers are counted for one database": Fault(
        "settings/owned.py",
        " * len(layout.bridge.databases)",
        "",
        MATERIALIZE_ROLE,
        r"materialize/changed/\S*databases\S*max_worker_processes",
    ),
    "the conninfo is left out": Fault(
        "settings/owned.py",
        "layout.walsender is not None",
        "False",
        MATERIALIZER + "server_accepts_each_name_once_and_in_order",
        "primary_conninfo",
    ),
    "default buffers are a quarter of memory": Fault(
        "settings/defaults.py",
        "// _BUFFERS_SHARE",
        "// 4",
        MATERIALIZER + "default_buffers_are_an_eighth_of_memory_within_bounds",
        "'768MB' == '384MB'",
    ),
    "postgresql.auto.conf survives a restart": Fault(
        "settings/materializer.py",
        '"postgresql.auto.conf": b"",',
        "",
        "test_standby.py::test_a_restart_rewrites_the_conf_and_its_siblings",
        "'9MB' == '8MB'",
    ),
}

FAULTS = LEXER | UNITS | VALIDATION | MATERIALIZATION
