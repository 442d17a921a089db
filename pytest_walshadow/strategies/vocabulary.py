"""The classes of input that the strategies, the conformance sweep and the fuzzer all draw from.

This is plain data. Within each table the plainest entry comes first. Nothing here is computed by
the model, so a mistake in the model is not also a gap in the inputs that test it.
"""

import itertools
import re
import string
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


class Values(NamedTuple):
    likely: tuple[str, ...]
    """What a server usually accepts."""
    doubtful: tuple[str, ...]
    """The edges of the grammar, on either side."""


# Characters

FILLER = "x"
"""No rule treats it specially."""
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
    "e\u0301",
    "\u1100\u1161",
)
NOT_UTF8 = ("\udce9", "\udcff", "\udcc3")
"""Bytes as `surrogateescape` gives them. No run of them is UTF-8."""
ESCAPE_LIKE = ("''", "\\\\", "\\'", "\\n", "\\t", "\\101", "\\0", "\\x41", "\r\n", "%s", "${a}")
"""Text that reads as an escape, if a writer or a reader is one layer off."""
ESCAPES = (
    *(f"\\{text}" for text in _words("1 12 101 1011 303\\251 501 0 000 400 8 18 x41 u0041 q N")),
    *(f"\\{char}" for char in MARKS + "abfnrtv"),
    "''",
)
"""As they stand between quotes in a file."""
TOKEN_ALPHABET = "x10.-e_/:+"
"""The characters that decide whether a value may stand without quotes."""

# Text values

KEYWORDS = _words("""
    on off true false yes no t f y n ON Off TRUE False Yes NO none None NONE null NULL Null nil
    undefined default DEFAULT auto all nan NaN inf Infinity -inf include include_dir MixedCase
    <nil> N/A unset disabled
""")
NAME_LIKE = _words("""
    work_mem a.b a.b.c a1.b2 _._ A.B é.b x.é pg_catalog.english C.utf8 en_US.UTF-8 www.example.com
""")
NUMBER_LIKE = _words("""
    007 0640 0.0 1.0 1.50 -1.5 +1.5 0.00001 1E3 1e+3 1e-7 1.e3 1.5e3 1.5e 1e999 0x1F 0X1F 0x1G 0x1p4
    0x1.8 0b101 0o17 1_000 1,000 1,5 1.2.3 10.0.0.1 12:30 1h30min 1x1 2147483648 9007199254740993
    18446744073709551616 3.14159265358979323846 1000000 123456789012345678901234567890 2026-01-02
    8MB 8mb 8KB 1024kB 1.5GB .5GB 1.GB -1.5s 1e3kB 0x10MB 010MB 120s 1000ms 90min 24h 1d 8MB1 7٣ 1²
    1é 1_ 50% 500µs 0/16B3748 2026-01-02T03:04:05Z 10.0.0.0/8 ::1 9e107d9d372bb6826bd81d3542a419d6
    123e4567-e89b-12d3-a456-426614174000
""")
INJECTIONS = ("x\na.c = 1", "x'\na.c = 'x", "x\\'\na.c = 1 #", "include 'x'", "a.b = 'x'", "x' # x")
"""Values that become a line of their own, if they are escaped wrongly."""
PHRASES = (
    *_words("""
    %s %d %(x)s %20 %m[%p] {0} {x} {{x}} ${HOME} $HOME $PATH $1 $& $(x) `x` $libdir ~ ~/x ~root
    &amp; &#39; <x> /x /x/ x//x ./x x/./x x/../x C:\\x\\new \\\\host\\x x,x z,a x,,x *.* --x /*x*/
    [x] [] (x) 'x' "x" '' "" E'x' 'x'x' x'x'x'x'x x\\x\\x\\x\\x \\101 \\000 \\x41 \\u0041 \\g<0>
    postgresql://u:secret@h/d?x=1 AAAA \\u0000 \\x00 %00 \x1b[1mx\x1b[0m #{x} $$x$$ @x@ __x__ x@y.z
    """),
    *("x, x", "x , x", "x  x", "x   x", "x # x", "x = x", "x -- x", "8 MB", '"x", "y"', "x x x"),
    *("x\r\nx", "x\n\nx", "x\nx\nx\nx\nx", "x\n x", "x \nx", "x\n#x", "x\\\nx", "x\tx\tx"),
    *INJECTIONS,
    *("host=h password=secret", "host='h h' password='s\\'s'", "cp \"%p\" '/a b/%f' && true"),
)
"""Each means something to a template, a shell, a path library or another file format."""
OPERATORS = tuple(f"x {mark} x" for mark in (*string.punctuation, "//", "&&", "||", ">>", ":="))
"""Other formats start a comment, or split a line, at a mark only if a blank is beside it."""
LOOKALIKES = tuple(dict.fromkeys((*KEYWORDS, *NAME_LIKE, *NUMBER_LIKE, *PHRASES, *OPERATORS)))
"""Texts that invite a tool to interpret them."""
BUFFER_SIZES = (64, 256, 1024, 4096, 65536)

VALUE_CLASSES: Mapping[str, str] = {
    "word": "z",
    "empty": "",
    "space": "z z",
    "edge spaces": " z ",
    "quote": "z'z",
    "quoted": "'z'",
    "double quotes": '"z", "y"',
    "backslash": "z\\z",
    "final backslash": "z\\",
    "group reference": "\\1$1&",
    "newline": "z\nz",
    "hash": "z #z",
    "equals": "z=z",
    "comma": "z,y",
    "percent": "%s %m",
    "path": "/z/z",
    "star": "*",
    "dotted word": "z.z",
    "hyphens": "z-z-1",
    "Boolean": "true",
    "integer": "7",
    "zero": "0",
    "negative": "-7",
    "leading zero": "0640",
    "fraction": "1.50",
    "exponent": "1e-05",
    "unit": "8MB",
    "fraction with unit": "1.5GB",
    "address": "127.0.0.1",
    "non-ASCII": "é日",
    "long": "z" * 1100,
}
"""One value of each class that tools are known to treat in a way of its own."""


def essential_values() -> Iterator[str]:
    """What every writer and reader must get right, whatever the setting."""
    yield ""
    for char in (*MARKS, "é", "😀", "\x01", "\x7f", "^", "X", "1"):
        yield from (f"x{char}x", char, f"{char}x", f"x{char}", f"x{char}{char}x")
    yield from ("on", "None", "a.b", "1e3", "1.5GB", "007", "1.50", "'x'", "x" * 2000)


def short_tokens(max_length: int) -> Iterator[str]:
    for length in range(1, max_length + 1):
        yield from map("".join, itertools.product(TOKEN_ALPHABET, repeat=length))


def text_values() -> Iterator[str]:
    """Each character in each position, pairs of marks, lookalikes, and lengths around buffers."""
    yield from essential_values()
    for char in (*ASCII, *NON_ASCII):
        if char not in string.ascii_letters + string.digits:
            yield from (f"x{char}x", char, f"{char}x", f"x{char}", char * 2, f"x{char}7")
            yield from (f"1{char}", f"1{char}1", f"{char}1")
    for pair in itertools.product(MARKS[:9], repeat=2):
        yield from ("".join(pair), "x{}{}x".format(*pair), "x{}x{}x".format(*pair))
    for length in (3, 4):
        yield from map("".join, itertools.product("'\\n", repeat=length))
    yield from (f"\\{char}" for char in string.ascii_lowercase + "0178NU")
    yield from (*short_tokens(3), *LOOKALIKES)
    yield from (f"{word}{end}" for word in ("on", "1", "8MB", "1.5") for end in ("\n", " "))
    for size in BUFFER_SIZES:
        yield from ("x" * length for length in (size - 1, size, size + 1))
    yield from ("x" * 140_000, "1" * 5000)


def mixed_values() -> Iterator[str]:
    """Long values, each of which tries many things at once."""
    for first in (*ASCII, *NON_ASCII):
        yield "x" + first.join(ASCII) + "x"
    plane = [chr(code) for code in range(0x80, 0x10000) if not 0xD800 <= code < 0xE000]
    yield from ("".join(plane[start : start + 4096]) for start in range(0, len(plane), 4096))
    for piece, lead in itertools.product(("'", "\\", "\n", "é", "😀", "x ", "x,"), ("", "x")):
        yield from (lead + piece * count for count in (20, 300, 3000, 9000))
    # Alike but for the last character, or for one in the middle: a cache may confuse them.
    for char in "yz":
        yield from ("x" * 300 + char, "x" * 300 + char + "x" * 300)


# Names

DIRECTIVES = ("include", "include_if_exists", "include_dir")
PLAIN_WORDS = _words("a b x z9 _ a_b a1 _0 my_app x_1_")
MISLEADING_WORDS = _words(
    "app s3 include includer include_dir e1 x0 on primary recovery walshadow2 work_mem port"
)
"""Words that a careless reader takes for a directive, a number, a Boolean or an owned prefix."""
WIDE_LETTERS = ("é", "É", "ß", "İ", "\u212a", "日", "😀", "\xa0", "\u2028")
"""To the server every byte from 0x80 up is a letter, and only ASCII has case."""
VALID_NAMES = (
    *("A.B", "a.B", "a1.b2", "_._", "a_a.b_b", "a__a._b", "é.b", "a.é", "É.b", "日.b", "a.\xa0"),
    *("include.b", "includer.b", "include_dir.b", "a.include", "a.password", "a.b_command"),
    *("on.off", "a." + "b" * 62, "a" * 64 + ".b", "a." + "b" * 300),
)
INVALID_NAMES = (
    *("a b", "a.b.c", "a.1", "1.b", "1a.b", "1", "", ".", ".b", "a.", "a..b", " a.b", "a.b "),
    *("a.b\n", "\na.b", "#a.b", "a.b#", "a.b\0", "a.b = 1\na.c", "'a.b'", '"a.b"', "a-b"),
    *(f"a{char}a.b" for char in ASCII if not char.isalnum() and char != "_"),
    *(f"a.b{char}b" for char in "$-:/"),
)
UNWRITABLE = (("a c", "x"), ("a.c", "x\0x"))
"""A name and a value of each kind that no file can carry."""
# U+212A and U+017F turn into ASCII letters under Unicode's rules of case.
UNKNOWN_NAMES = ("workmem", "wor\u212a_mem", "\u017fsl", "\ufeffwork_mem", "work_mem\xa0")
TYPICAL_SETTINGS: Mapping[str, str] = {
    "string": "log_line_prefix",
    "bool": "enable_sort",
    "enum": "constraint_exclusion",
    "integer": "geqo_pool_size",
    "real": "cursor_tuple_fraction",
    "memory": "work_mem",
    "blocks": "effective_cache_size",
    "time": "statement_timeout",
    "real-time": "vacuum_cost_delay",
}
"""Settings that every major has, each with no rule but that of its type."""

# Booleans, numbers and units

BOOLEAN_WORDS = ("on", "off", "true", "false", "yes", "no")
BOOLEANS = Values(
    (*BOOLEAN_WORDS, *_words("1 0 t f y n of tr tru fa fal fals ye")),
    (*_words("o O 2 01 +1 1.0 -0 onx offf enabled none yeſ 'on'"), "", " on", "on ", "off\n"),
)

Family = Literal["memory", "time"]
UNITS: Mapping[Family, Mapping[str, int]] = {
    "memory": {"MB": 2**20, "kB": 2**10, "GB": 2**30, "B": 1, "TB": 2**40},
    "time": {"s": 10**6, "ms": 1000, "min": 6 * 10**7, "h": 36 * 10**8, "d": 864 * 10**8, "us": 1},
}
"""In bytes and in microseconds."""
WRONG_UNITS: Mapping[Family, tuple[str, ...]] = {
    "memory": _words("mb gb KB kb Mb Gb tb b M G k K MiB KiB GiB PB MBx 8kB bytes"),
    "time": _words("S MS Min MIN H D Us m sec mins hr w ns µs days h30min"),
}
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
NUMBERS: Mapping[str, tuple[str, ...]] = {
    "decimal": _words("100 +100 -0 -1"),
    "octal": _words("0100 00 010.0 010e0"),
    "hexadecimal": _words("0x100 0X100 0x1e3 0x1.9p6 0x1.p4 0x10000000000000000p-60"),
    "fraction": _words("100. 100.4 100.5 101.5 99.6 .5 2.4999999999999999"),
    "exponent": _words("1e2 1E2 1e+2 1000e-1 1.e2 1e-300 0e-400"),
}
"""What both an integer and a real setting read, though perhaps as out of range."""
NEAR_NUMBERS: Mapping[str, tuple[str, ...]] = {
    "stray dot": _words("1.2.3 1..2 1.2. ..5 . -. .e5"),
    "prefix": _words("0109 08 09.5 08e0 0x 0x. 0x1G 0o100 0b 0b101 0x1p7 0x.8p4"),
    "sign": (*_words("+.5 -.4 --1 +"), "- 1"),
    "exponent": _words("1e 1e+ e3"),
    "separator": (*_words("1_00 1,000 1,5"), "1 0", " .6", "\xa01", "1\xa0"),
    "not ASCII": _words("١٠٠ 1٣ １ ² −1"),
    "word": (*_words("x 100x inf -inf Infinity nan nan(1)"), ""),
    "overflow": _words("""
        2147483647 2147483648 2147483647.4 2147483647.5 -2147483648.5 -2147483649 4294967396
        9223372036854775807 9223372036854775808 18446744073709551617 1e308 1e400
        1.7976931348623157e308 1.7976931348623159e308
    """),
    "underflow": _words("""
        1e-310 1e-400 5e-324 0x1p-1074 0x1.8p-1074 2.2250738585072014e-308 2.2250738585072012e-308
    """),
}
"""Just inside or just outside the grammar of a number."""

# Settings with a grammar of their own

LIST_MEMBERS: Mapping[str, Values] = {
    "backtrace_functions": Values(_words("f a_b F1"), _words("a-b a.b é a;b *")),
    "createrole_self_grant": Values(_words("set inherit"), ("admin",)),
    "datestyle": Values(
        _words("iso sql german postgres mdy dmy ymd us euro noneuropean"),
        _words("default postgresql european noneuro junk"),
    ),
    "debug_io_direct": Values(_words("data wal wal_init"), ("init",)),
    "log_connections": Values(
        _words("receipt authentication authorization setup_durations all"), _words("on t of 0")
    ),
    "log_destination": Values(_words("stderr csvlog jsonlog"), _words("syslog eventlog")),
    "restrict_nonsystem_relation_kind": Values(_words("view foreign-table"), ("table",)),
    "search_path": Values(_words('a public "$user" "a,b" "a""b" pg_temp é'), _words("a.b a-b")),
    "synchronized_standby_slots": Values(
        _words("a slot_1"), ("B", "a-b", "é", "a" * 64, "pg_conflict_detection")
    ),
    "temp_tablespaces": Values(_words('pg_default a "a,b" é'), ("a-b",)),
    "wal_consistency_checking": Values(
        _words("all heap heap2 btree hash gin gist sequence spgist brin generic"), ("xlog",)
    ),
}
"""The words of each setting that is a comma-separated list, by lower-case name."""
LIST_FAULTS = (
    *("{},", ",{}", "{0},,{0}", "{0} {0}", '"{}', '"{}"x', '{},""', "{};", "\v{}", "{},junk", " "),
)
"""Templates over a member."""

_ZONES = Values(
    _words("UTC GMT"),
    (
        *_words("Europe/Paris EST5EDT abc5 abc Z Mars/Base <+05>-05 5 -3.5 167 168 +05:30"),
        *("", "interval '2 hours'", "interval 'x'"),
    ),
)
_COUNTERS = (*_words("0 1 2 -1 010 junk 3x 4294967296 99999999999999999999"), "", " 5")
_SLRU_BUFFERS = Values(_words("16 32 1024 128kB 1MB"), _words("0 15 17 100 129kB 131072 131088"))
_LOCALES = Values(_words("C POSIX"), (*_words("c C.UTF-8 en_US.UTF-8 xx_XX"), ""))
_SLRUS = "commit_timestamp multixact_member multixact_offset notify serializable subtransaction"
SETTING_VALUES: Mapping[str, Values] = {
    "client_encoding": Values(
        _words("utf8 utf-8 unicode latin1 sql_ascii iso-8859-1 win1252"),
        (*_words("UNICODE auto u.t.f.8 mule_internal sjis utf16 é"), ""),
    ),
    "default_table_access_method": Values(("heap",), ("HEAP", "junk", "a" * 64, "")),
    "io_max_concurrency": Values(_words("-1 1 64 1024"), _words("0 -2 0.4 1025")),
    "log_timezone": _ZONES,
    "max_stack_depth": Values(_words("100kB 1MB 2MB"), _words("99kB 7680kB 7681kB 1GB")),
    "primary_slot_name": Values(
        ("a", "slot_1", "a" * 63), (*_words("A a-b é pg_conflict_detection a,b"), "a" * 64, "")
    ),
    "recovery_target": Values(("immediate",), ("IMMEDIATE", "latest", "")),
    "recovery_target_lsn": Values(
        _words("0/0 16/B374D848 ffffffff/ffffffff"),
        (*_words("0 0/ /0 g/0 123456789/0 0x1/0 0/0/0"), "", "0/0 "),
    ),
    "recovery_target_name": Values(("a", "it's", "a" * 63), ("a" * 64, "é" * 32, "")),
    "recovery_target_timeline": Values(_words("latest current 1"), _COUNTERS),
    "recovery_target_xid": Values(_words("3 100 0x10"), _COUNTERS),
    "role": Values(("none",), ("NONE", "postgres", "")),
    "synchronous_standby_names": Values(
        ("a", "*", 'a, "b c"', "2 (a, b)", "ANY 1 (a, b)", "first 1(a)"),
        ("0 (a)", "a-b", "a b", "any (a)", "1 (a", "4294967297 (a)", ""),
    ),
    "timezone": _ZONES,
    "timezone_abbreviations": Values(
        ("Default",), (*_words("default India Australia junk ../Default"), "")
    ),
    "vacuum_buffer_usage_limit": Values(_words("0 128kB 2MB 16GB"), _words("1 127kB 16777217")),
    **{f"{kind}_buffers": _SLRU_BUFFERS for kind in (*_SLRUS.split(), "transaction")},
    **{f"lc_{kind}": _LOCALES for kind in ("messages", "monetary", "numeric", "time")},
}
"""Whole values for other settings that have a check hook, by lower-case name."""
EVERYDAY_VALUES: Mapping[str, tuple[str, ...]] = {
    "work_mem": (
        *_words("8MB 64 4096 100kB 1025kB 1536kB 4MB 1.5MB 0.1GB 1GB 1TB 65536B 0x100 0100"),
        "8 MB",
    ),
    "enable_sort": _words("on off true FALSE yes no 1 0 t of"),
    "geqo_pool_size": _words("0 1 7 010 0x1F 0X1F +5 1e3 2.5 1000000 2147483647"),
    "log_min_duration_statement": _words("-1 0 250 1500ms 90s 1.5s 2min 1h 1d 500us"),
    "seq_page_cost": _words("0 1 1.0 1.10 .5 2. 0.00001 1e-7 1.5e3 1e21 0.123456789012 1234567.5"),
    "vacuum_cost_delay": _words("0.5 2ms 500us 0.05s"),
    "unix_socket_permissions": _words("0770 0700 448"),
    "synchronous_commit": _words("on off local remote_apply true Remote_Write"),
    "password_encryption": _words("scram-sha-256 md5"),
    "default_text_search_config": _words("pg_catalog.simple pg_catalog.english"),
    "listen_addresses": _words("localhost * 127.0.0.1 localhost,127.0.0.1 ::1"),
    "sort_mem": _words("8MB 9MB"),
    "WORK_MEM": _words("8MB 9MB"),
    "TimeZone": _words("UTC GMT"),
    "shared_buffers": _words("128MB 64MB"),
    "checkpoint_timeout": _words("5min 900"),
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
TOKEN_CLASSES: Mapping[str, str] = {
    "quoted": "'x'",
    "empty": "''",
    "space": "'x x'",
    "edge spaces": "' x '",
    "doubled quote": "'x''x'",
    "escaped quote": "'x\\'x'",
    "final quote": "'x'''",
    "double quotes": "'\"x\"'",
    "backslash": "'x\\\\x'",
    "final backslash": "'x\\\\'",
    "escape": "'x\\nx'",
    "octal escape": "'\\101'",
    "hash": "'x #x'",
    "equals": "'x=x'",
    "assignment": "'a.b = y'",
    "pattern": "'(x[*+$'",
    "non-ASCII": "'é'",
    "long": f"'{'x' * 1100}'",
    "bare word": "x",
    "bare Boolean": "on",
    "bare with hyphens": "x-x-1",
    "bare path": "x/x:x.x",
    "bare integer": "70",
    "bare negative": "-1",
    "bare octal": "0640",
    "bare hexadecimal": "0x1F",
    "bare fraction": "1.5",
    "bare exponent": "1.5e-3",
    "bare unit": "8MB",
}
"""A value as it stands in a file, in each class of spelling."""
BARE_WORDS = _words("a.b.c a.1 a. en_US.UTF-8 d/a.conf a:b 1abc 0XAF 1.e3 . -.e5")
"""Odd, and valid without quotes."""
NOT_BARE = (*_words("x.y /tmp/x * a,b ./a 1.5GB 1e3 0X10 12:30"), "2 MB")
"""Plausible, and a syntax error without quotes."""
GAPS = ("=", " ", "\t", "", " =", "= ", "  = ", " =  ", "\t= ", " =\t", "  ", "\r= ")
INDENTS = (" ", "\t", "\r")
ENDINGS = ("", " \n", "\t\n", "\r\n", "\r", " # x\n", "#x\n", "\t#\n", " # it's\n", " # 'x'\n")
LINE_FORMS: Mapping[str, str] = {
    "plain": "{0} = {1}",
    "tight": "{0}={1}",
    "no equals": "{0} {1}",
    "tab for equals": "{0}\t{1}",
    "tabs": "{0}\t=\t{1}",
    "wide": "{0}   =  {1}",
    "indented": "  {0} = {1}",
    "indented by a tab": "\t{0} = {1}",
    "trailing blanks": "{0} = {1} \t",
    "CRLF": "{0} = {1}\r",
    "comment": "{0} = {1}\t\t# x",
    "tight comment": "{0} = {1}#x",
    "comment with a quote": "{0} = {1} # it's",
    "comment with a string": "{0} = {1} # 'y'",
    "comment with an assignment": "{0} = {1} # {0} = y",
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
FILE_NAMES = ("F", "f#g", "f'g", "f=g", "f[g]", "é")
"""What an include may name. Each is spoilt by folding, splitting a line, or globbing."""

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
    *((f"x{char}x",) for char in " '\\\",é"),
)

# Only random search draws from the tables below, so a change to one alters no baseline.

MORE_NEAR_NUMBERS = _words("""
    09 089 0xg 0o17 0b2 0x1p4 +0 0e999 1_000 4294967297 1e309 1e999 1e-999 ١
""")
DOUBTFUL_LINES = (
    *("= {1}", "{0} == {1}", "{0}: {1}", "{0} = '{1}' 'x'", "{0} = '{1}'x'", "{0} = '{1}\n'"),
    *("{0} = '{1}\\\n'", "; {0} = {1}", "[{0}]", "{0} = {1}\r{0} = {1}", "{0} = ‘{1}’"),
    *("\f{0} = {1}", "{0} = {1}\xa0", "{0}\xa0= {1}", "\ufeff{0} = {1}", "{0} = '{1}\0'"),
    "{0} = '{1}1\0x'",
)
"""Like BROKEN_LINES, but the server reads a few of them, in ways that surprise."""
ZONE_NAMES = _words("""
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
