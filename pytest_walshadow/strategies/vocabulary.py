"""Characters, words and forms of lines, from which classes.py and the strategies build inputs.

This is plain data. Within each table the plainest entry comes first.
"""

import re
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple


def split(text: str) -> tuple[str, ...]:
    return tuple(text.split())


class Values(NamedTuple):
    likely: tuple[str, ...]
    """What a server usually accepts."""
    doubtful: tuple[str, ...]
    """The edges of the grammar, on either side."""


# Characters

ASCII = "".join(map(chr, range(1, 128)))
MARKS = "'\\\n\r\t \"#=,;.%$`{}\b\f\v"
"""The characters that a conf, a shell or a template gives a meaning."""
CONTROLS = "\t\r\b\f\v\x01\x1a\x1b\x7f"
BLANKS = (" ", "\t", "\n", "\r", "\v", "\f", "\xa0")
NON_ASCII = (
    *"éÿß日ж😀𝐀",  # two to four bytes
    *"\x80\x85\x9f\xa0\xad\u2003\u200b\u200d\u2028\u2029\u202e\u3000\ufeff",  # invisible
    *"\ue000\ufffd\uffff\U0010ffff",  # private, substitute and unassigned
    *"’‘“ʼ＇＼§ħŜĊ",  # like a quote or a backslash, to the eye or in the low byte
    *"٣²½™…ﬁ\u212b\u212a\u0301ÉİıǅΣς",  # changed by normalisation, case or isdigit
    *"\u1100\u1161",
)
NOT_UTF8 = ("\udce9", "\udcff", "\udcc3")
"""Bytes as `surrogateescape` gives them. No run of them is UTF-8."""
ESCAPE_LIKE = ("''", "\\\\", "\\'", "\\n", "\\t", "\\101", "\\0", "\\x41", "\r\n", "%s", "${a}")
"""Text that reads as an escape, if a writer or a reader is one layer off."""
ESCAPES = (
    *(f"\\{text}" for text in split("1 12 101 1011 303\\251 501 0 000 400 8 18 x41 u0041 q N")),
    *(f"\\{char}" for char in MARKS + "abfnrtv"),
    "''",
)
"""As they stand between quotes in a file."""
TOKEN_ALPHABET = "x10.-e_/:+"
"""The characters that decide whether a value may stand without quotes."""

# Names

DIRECTIVES = ("include", "include_if_exists", "include_dir")
PLAIN_WORDS = split("a b x z9 _ a_b a1 _0 my_app x_1_")
MISLEADING_WORDS = split(
    "app s3 include includer include_dir e1 x0 on primary recovery walshadow2 work_mem port"
)
"""Words that a careless reader takes for a directive, a number, a Boolean or an owned prefix."""
WIDE_LETTERS = ("é", "É", "ß", "İ", "\u212a", "日", "😀", "\xa0", "\u2028")
"""To the server every byte from 0x80 up is a letter, and only ASCII has case."""
UNWRITABLE = (("a c", "x"), ("a.c", "x\0x"))
"""A name and a value of each kind that no file can carry."""

# Booleans, numbers and units

BOOLEAN_WORDS = ("on", "off", "true", "false", "yes", "no")
BOOLEANS = Values(
    (*BOOLEAN_WORDS, *split("1 0 t f y n of tr tru fa fal fals ye")),
    (*split("o O 2 01 +1 1.0 -0 onx offf enabled none yeſ 'on'"), "", " on", "on ", "off\n"),
)

Family = Literal["memory", "time"]
UNITS: Mapping[Family, Mapping[str, int]] = {
    "memory": {"MB": 2**20, "kB": 2**10, "GB": 2**30, "B": 1, "TB": 2**40},
    "time": {"s": 10**6, "ms": 1000, "min": 6 * 10**7, "h": 36 * 10**8, "d": 864 * 10**8, "us": 1},
}
"""In bytes and in microseconds."""
WRONG_UNITS: Mapping[Family, tuple[str, ...]] = {
    "memory": split("M MiB Mi G K mb gb KB kb Mb Gb tb b k m g KiB GiB Gi PB MBx 8kB bytes %"),
    "time": split(
        "m sec mins w ns S MS Min MIN H D Us hr µs y days secs seconds minutes hours % h30min :00"
    ),
}
"""Other systems' units come first."""
WHOLE_FORMS: tuple[Callable[[int], str], ...] = (
    str,
    "{:#x}".format,
    lambda number: f"{number:#o}".replace("o", ""),
    "{:+d}".format,
    "{}.0".format,
    "{}e0".format,
    "{:#X}".format,
    "{}.".format,
    "{}0E-1".format,
    "{:#x}.0p0".format,
)
"""Ways to spell a whole number that the server reads as that number."""


def with_unit(number: str, gap: str, unit: str) -> str:
    """Join them so that a hexadecimal number cannot swallow the unit."""
    swallows = "x" in number.lower() and unit in ("B", "d")
    return f"{number}{gap or ' ' * swallows}{unit}"


# Settings with a grammar of their own

LIST_MEMBERS: Mapping[str, Values] = {
    "backtrace_functions": Values(split("f a_b F1"), split("a-b a.b é a;b *")),
    "createrole_self_grant": Values(split("set inherit"), ("admin",)),
    "datestyle": Values(
        split("iso sql german postgres mdy dmy ymd us euro noneuropean"),
        split("default postgresql european noneuro junk"),
    ),
    "debug_io_direct": Values(split("data wal wal_init"), ("init",)),
    "log_connections": Values(
        split("receipt authentication authorization setup_durations all"), split("on t of 0")
    ),
    "log_destination": Values(split("stderr csvlog jsonlog"), split("syslog eventlog")),
    "restrict_nonsystem_relation_kind": Values(split("view foreign-table"), ("table",)),
    "search_path": Values(split('a public "$user" "a,b" "a""b" pg_temp é'), split("a.b a-b")),
    "synchronized_standby_slots": Values(
        split("a slot_1"), ("B", "a-b", "é", "a" * 64, "pg_conflict_detection")
    ),
    "temp_tablespaces": Values(split('pg_default a "a,b" é'), ("a-b",)),
    "wal_consistency_checking": Values(
        split("all heap heap2 btree hash gin gist sequence spgist brin generic"), ("xlog",)
    ),
}
"""The words of each setting that is a comma-separated list, by lower-case name."""
LIST_FAULTS = (
    *("{},", ",{}", "{0},,{0}", "{0} {0}", '"{}', '"{}"x', '{},""', "{};", "\v{}", "{},junk", " "),
)
"""Templates over a member."""

_ZONES = Values(
    split("UTC GMT"),
    (
        *split("Europe/Paris EST5EDT abc5 abc Z Mars/Base <+05>-05 5 -3.5 167 168 +05:30"),
        *("", "interval '2 hours'", "interval 'x'"),
    ),
)
_COUNTERS = (*split("0 1 2 -1 010 junk 3x 4294967296 99999999999999999999"), "", " 5")
_SLRU_BUFFERS = Values(split("16 32 1024 128kB 1MB"), split("0 15 17 100 129kB 131072 131088"))
_LOCALES = Values(split("C POSIX"), (*split("c C.UTF-8 en_US.UTF-8 xx_XX"), ""))
_SLRUS = "commit_timestamp multixact_member multixact_offset notify serializable subtransaction"
SETTING_VALUES: Mapping[str, Values] = {
    "client_encoding": Values(
        split("utf8 utf-8 unicode latin1 sql_ascii iso-8859-1 win1252"),
        (*split("UNICODE auto u.t.f.8 mule_internal sjis utf16 é"), ""),
    ),
    "default_table_access_method": Values(("heap",), ("HEAP", "junk", "a" * 64, "")),
    "io_max_concurrency": Values(split("-1 1 64 1024"), split("0 -2 0.4 1025")),
    "log_timezone": _ZONES,
    "max_stack_depth": Values(split("100kB 1MB 2MB"), split("99kB 7680kB 7681kB 1GB")),
    "primary_slot_name": Values(
        ("a", "slot_1", "a" * 63), (*split("A a-b é pg_conflict_detection a,b"), "a" * 64, "")
    ),
    "recovery_target": Values(("immediate",), ("IMMEDIATE", "latest", "")),
    "recovery_target_lsn": Values(
        split("0/0 16/B374D848 ffffffff/ffffffff"),
        (*split("0 0/ /0 g/0 123456789/0 0x1/0 0/0/0"), "", "0/0 "),
    ),
    "recovery_target_name": Values(("a", "it's", "a" * 63), ("a" * 64, "é" * 32, "")),
    "recovery_target_timeline": Values(split("latest current 1"), _COUNTERS),
    "recovery_target_xid": Values(split("3 100 0x10"), _COUNTERS),
    "role": Values(("none",), ("NONE", "postgres", "")),
    "synchronous_standby_names": Values(
        ("a", "*", 'a, "b c"', "2 (a, b)", "ANY 1 (a, b)", "first 1(a)"),
        ("0 (a)", "a-b", "a b", "any (a)", "1 (a", "4294967297 (a)", ""),
    ),
    "timezone": _ZONES,
    "timezone_abbreviations": Values(
        ("Default",), (*split("default India Australia junk ../Default"), "")
    ),
    "vacuum_buffer_usage_limit": Values(split("0 128kB 2MB 16GB"), split("1 127kB 16777217")),
    **{f"{kind}_buffers": _SLRU_BUFFERS for kind in (*_SLRUS.split(), "transaction")},
    **{f"lc_{kind}": _LOCALES for kind in ("messages", "monetary", "numeric", "time")},
}
"""Whole values for other settings that have a check hook, by lower-case name."""
EVERYDAY_VALUES: Mapping[str, tuple[str, ...]] = {
    "work_mem": (
        *split("8MB 64 4096 100kB 1025kB 1536kB 4MB 1.5MB 0.1GB 1GB 1TB 65536B 0x100 0100"),
        "8 MB",
    ),
    "enable_sort": split("on off true FALSE yes no 1 0 t of"),
    "geqo_pool_size": split("0 1 7 010 0x1F 0X1F +5 1e3 2.5 1000000 2147483647"),
    "log_min_duration_statement": split("-1 0 250 1500ms 90s 1.5s 2min 1h 1d 500us"),
    "seq_page_cost": split("0 1 1.0 1.10 .5 2. 0.00001 1e-7 1.5e3 1e21 0.123456789012 1234567.5"),
    "vacuum_cost_delay": split("0.5 2ms 500us 0.05s"),
    "unix_socket_permissions": split("0770 0700 448"),
    "synchronous_commit": split("on off local remote_apply true Remote_Write"),
    "password_encryption": split("scram-sha-256 md5"),
    "default_text_search_config": split("pg_catalog.simple pg_catalog.english"),
    "listen_addresses": split("localhost * 127.0.0.1 localhost,127.0.0.1 ::1"),
    "sort_mem": split("8MB 9MB"),
    "WORK_MEM": split("8MB 9MB"),
    "TimeZone": split("UTC GMT"),
    "shared_buffers": split("128MB 64MB"),
    "checkpoint_timeout": split("5min 900"),
    "default_transaction_isolation": ("read committed", "serializable"),
    "DateStyle": ("ISO, DMY", "sql, mdy"),
    "search_path": ('"$user", public, "It\'s"', "public"),
    "synchronous_standby_names": ('ANY 1 ("a b", c)', ""),
    "restore_command": ("cp '/a b\\c/%f' \"%p\"", ""),
    "primary_conninfo": ("host='a b' password='c\\'d'", ""),
    "shared_preload_libraries": ("", "plpgsql"),
}
"""Valid values as operators write them."""

# Lines

_BARE = re.compile(
    r"[A-Za-z_é][A-Za-z0-9_é:/-]*|[+-]?[0-9]+[A-Za-z]*|0x[0-9a-f]+|[+-]?[0-9]*\.[0-9]+", re.ASCII
)
_DOUBLED = {"'": "''", "\\": "\\\\", "\n": "\\n"}
_BACKSLASHED = {**_DOUBLED, "'": "\\'", "\t": "\\t", "\r": "\\r", "\b": "\\b", "\f": "\\f"}


def quoted(value: str) -> str:
    return f"'{value.translate(str.maketrans(_DOUBLED))}'"


def backslashed(value: str) -> str:
    return f"'{value.translate(str.maketrans(_BACKSLASHED))}'"


def in_octal(value: str) -> str:
    return "'" + "".join(f"\\{byte:03o}" for byte in value.encode("utf-8", "surrogateescape")) + "'"


def bare(value: str) -> str:
    """Without quotes, for a cautious part of the values that may stand so."""
    return value if _BARE.fullmatch(value) else quoted(value)


SPELLINGS = (bare, quoted, backslashed, in_octal)
"""The ways to write a value in a file."""
BARE_WORDS = split("a.b.c a.1 a. en_US.UTF-8 d/a.conf a:b 1abc 0XAF 1.e3 . -.e5")
"""Odd, and valid without quotes."""
NOT_BARE = (*split("x.y /tmp/x * a,b ./a 1.5GB 1e3 0X10 12:30"), "2 MB")
"""Plausible, and a syntax error without quotes."""
GAPS = ("=", " ", "\t", "", " =", "= ", "  = ", " =  ", "\t= ", " =\t", "  ", "\r= ")
INDENTS = (" ", "\t", "\r")
ENDINGS = ("", " \n", "\t\n", "\r\n", "\r", " # x\n", "#x\n", "\t#\n", " # it's\n", " # 'x'\n")
LINE_FORMS: Mapping[str, str] = {
    "plain": "{0} = {1}",
    "tight": "{0}={1}",
    "no-equals": "{0} {1}",
    "tab-for-equals": "{0}\t{1}",
    "tabs": "{0}\t=\t{1}",
    "wide": "{0}   =  {1}",
    "indent": "  {0} = {1}",
    "tab-indent": "\t{0} = {1}",
    "trailing-blanks": "{0} = {1} \t",
    "crlf": "{0} = {1}\r",
    "comment": "{0} = {1}\t\t# x",
    "comment-tight": "{0} = {1}#x",
    "comment-quote": "{0} = {1} # it's",
    "comment-string": "{0} = {1} # 'y'",
    "comment-assignment": "{0} = {1} # {0} = y",
}
"""Templates over a name and a value's token. Each is a valid line, less its newline."""
COMMENTS = (
    *("#", "# x", "#a.b = 'y'", "#a.c = 'y'", "  # x = y", "# x\\", "#include 'f'", "", " "),
    *("\t# it's", "# note = 'tis fine", "# x\ra.c = 'y'", "# é\u2028a.c = 'y'", "# \f\x85a.c = 1"),
)
"""Lines that set nothing."""
MENTIONS = (
    *(
        "#{0} = 'y'",
        "# {0} = 'y'",
        "#{0}=y",
        "#{0} y",
        "##{0} = 'y'",
        "#{0} = 1\t# x",
        "#\t{0} = 1",
    ),
    *("# {0}", "#{0} =", "# {0} is set by hand", "# {0}: x", "# {0} = x y z", "# e.g. {0} = 'y'"),
)
"""Templates over a name: comments that a tool may take for its line, and bring back to life."""
BROKEN_LINES = (
    *("{0}", "{0} =", "= '{1}'", "'{1}'", "{0} == '{1}'", "{0} = '{1}", "{0} = '{1}' 'y'"),
    *("{0} = '{1}' y", "{0} = '{1}';", "{0} = '{1}\n{1}'", "{0} = '{1}\\\n{1}'", "{0} =\n'{1}'"),
    *("{0} = '{1}' a.c = 'y'", "{0}: '{1}'", "[{1}]", "; {1}", "-- {1}", "// {1}", "{0} = E'{1}'"),
    *("\f{0} = '{1}'", "{0} = '{1}'\v", "{0} = '{1}'\xa0", "\ufeff# {1}", "{0} = '{1}'\ra.c = 'y'"),
    *("{0} = {1};", "{0} = {1} {1}", '{0} = "{1}"', "{0} = '{1}\\'", "{0} = \\\n{1}", "\x1a"),
    *("{0} = {1} -- c", "set {0} = {1}", "{0} = {1}, {0} = {1}", "{0} =\v{1}", "{0} = {1}\0"),
)
"""Templates over a name and a word. Each is a syntax error."""
DIRECTORY_ENTRIES = (
    *(("a.conf", "b.conf"), ("b.conf", "a.conf"), ("a.conf", "B.conf"), ("9.conf", "10.conf")),
    *(("a.conf", "a-b.conf"), ("a_b.conf", "ab.conf")),
    *((".a.conf",), ("a.txt",), ("a.CONF",), ("a.conf.bak",), ("a.conf/a.conf",), ("a/a.conf",)),
    *(("aconf",), ("a.b.conf",), ("A b.conf",)),
)
"""What include_dir may find: pairs whose order matters, odd names, and names that it skips."""
FILE_NAMES = ("F", "f#g", "f'g", "f=g", "f[g]", "é", "e\u0301", "$HOME", "~", "%s{0}", "f" * 200)
"""What an include may name. Each is spoilt by folding, splitting a line, globbing or expansion."""

# Layouts

PATH_PIECES = (
    *" '\\\",%$:#;*`é\n\t&~-=(A",
    *("''", "%f", "%p", "%%", "$libdir", "\\n"),
)
"""What means something to a shell, a list or restore_command."""
CONNINFO_PIECES = (" ", "'", "\\", "=", "#", '"', "é", "%", "@", "/", "\n")
CONNINFO_VALUES = (
    *("'x x'", "'x\\'x'", "x\\\\x", "x\\ x", "''", "'x#x'", "é", "'x\nx'"),
    *("'x  x'", "' x '", "x=x", "'x port=1'"),
)
"""As they stand in a connection string."""
CONNINFOS = (
    "host=a.invalid user=x",
    "postgresql://x:x%27x@a.invalid:5433/x",
    "host=a.invalid,b.invalid port=5433 user=x password=x sslmode=require application_name=x",
)
LAYOUT_NUMBERS: Mapping[str, tuple[int, ...]] = {
    "port": (5433, 1, 1023, 32767, 32768, 65535),
    "max_connections": (121, 50, 20, 1000, 70_000),
    "max_worker_processes": (29, 4, 0, 300),
    "max_wal_senders": (31, 5, 0, 300),
    "max_prepared_transactions": (21, 1, 70_000),
    "max_locks_per_transaction": (149, 64, 10, 70_000),
    "io_timeout_ms": (7, 0, 1500, 70_000, 2**31 - 1),
    "lock_timeout_ms": (7, 0, 2500, 70_000, 2**31 - 1),
    "workers": (3, 2, 16),
}
"""For each field: above and below its default, its limits, and either side of a narrow integer."""
DATABASE_LISTS = (
    *(("x", "y"), ("y", "x"), ("y", "z", "x"), ("x", "X"), ("X",), ("postgres",), ("x" * 63,)),
)

# Only random search draws from the tables below, so a change to one alters no baseline.

DOUBTFUL_LINES = (
    *("= {1}", "{0} == {1}", "{0}: {1}", "{0} = '{1}' 'x'", "{0} = '{1}'x'", "{0} = '{1}\n'"),
    *("{0} = '{1}\\\n'", "; {0} = {1}", "[{0}]", "{0} = {1}\r{0} = {1}", "{0} = ‘{1}’"),
    *("\f{0} = {1}", "{0} = {1}\xa0", "{0}\xa0= {1}", "\ufeff{0} = {1}", "{0} = '{1}\0'"),
    "{0} = '{1}1\0x'",
)
"""Like BROKEN_LINES, but the server reads a few of them, in ways that surprise."""
ZONE_NAMES = split("""
    UTC GMT Etc/UTC Europe/Berlin America/New_York Asia/Kolkata EST EST5EDT CET PST CEST Z Zulu
    Etc/GMT+5 GMT+0 :UTC Europe Mars/Olympus abc Japan
""")
RELATED_SETTINGS: tuple[Mapping[str, str], ...] = (
    {"wal_level": "minimal replica", "max_wal_senders": "0 1", "archive_mode": "off on"},
    {"max_connections": "3 4 5 10", "superuser_reserved_connections": "0 3 4 100"},
    {"reserved_connections": "1 96 97", "superuser_reserved_connections": "3 4"},
    {"min_wal_size": "31MB 32MB 1GB", "max_wal_size": "31MB 32MB 2"},
    {"log_statement_stats": "on off", "log_parser_stats": "on off", "log_planner_stats": "on"},
    {"recovery_target": "immediate", "recovery_target_name": "a", "recovery_target_xid": "3"},
    {"DateStyle": "sql,dmy german ymd", "datestyle": "iso mdy default"},
    {"shared_buffers": "128kB 1MB 64MB", "wal_buffers": "-1 0 3 4"},
)
"""Settings that are judged together, each with values on either side of the rule."""
