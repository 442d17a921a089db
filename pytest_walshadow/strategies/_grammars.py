"""Values for the settings that have a grammar or a rule of their own."""

from functools import cache
from typing import NamedTuple

from hypothesis import strategies as st

from pytest_walshadow.strategies._choices import any_case, joined, mostly, strings_of, words

Texts = st.SearchStrategy[str]


class Grammar(NamedTuple):
    likely: Texts
    """What a server usually accepts."""
    doubtful: Texts
    """The edges of the grammar, on either side."""


_COMMAS = mostly(", ", ",", " , ", ",\t")
_LIST_FAULTS = st.sampled_from(
    ["{},", ",{}", "{0},,{0}", "{0} {0}", '"{}', '"{}"x', '{},""', "{};", "\v{}", "{},junk", " "]
)


def _either(*texts: str) -> Texts:
    return st.sampled_from(texts)


def _lists_of(items: Texts, min_size: int = 0) -> Texts:
    parts = st.tuples(_COMMAS, st.lists(items, min_size=min_size, max_size=3))
    return parts.map(lambda pair: pair[0].join(pair[1]))


def _list(members: str, *doubtful: str) -> Grammar:
    items = words(members)
    spoilt = st.tuples(_LIST_FAULTS, items).map(lambda pair: pair[0].format(pair[1]))
    quoted = _lists_of(any_case(items).map('"{}"'.format), 1)
    return Grammar(_lists_of(any_case(items)), st.one_of(spoilt, quoted, *map(st.just, doubtful)))


def _choice(likely: str, doubtful: str, *more: str) -> Grammar:
    return Grammar(words(likely), _either(*doubtful.split(), "", *more))


def _date_styles() -> Grammar:
    style, order = words("iso sql german postgres"), words("mdy dmy ymd us euro noneuropean")
    likely = any_case(style | order | joined(style, _COMMAS, order) | joined(order, _COMMAS, style))
    others = words("default postgresql european junk")
    return Grammar(likely, _lists_of(style | order | others) | _list("iso dmy").doubtful)


def _standby_names() -> Grammar:
    names = _lists_of(_either("a", "s1", "*", '"a b"', "1", "a$", '"a""b"', "é"), 1)
    counted = joined(_either("1", "ANY 2", "first 1", "9"), _either(" (", "("), names, st.just(")"))
    tokens = ["a", " ", ",", "(", ")", "1", "0", "any", "FIRST", "*", '"', "-", "$", "4294967297"]
    return Grammar(names | counted, strings_of(tokens, max_size=7))


def _timestamps() -> Grammar:
    dates = words("2024-01-02 2024-02-29 2023-02-29 2024-13-01 01/02/2024 13/02/2024 20240102")
    times = _either(" 03:04:05", "T03:04:05", " 03:04", " 24:00:00", " 25:00", " 23:59:60.5", "")
    zones = _either("", "+00", "+00:00", " UTC", "Z", " PST", "-0530", "+16", " Europe/Paris")
    special = words("now NOW epoch infinity -infinity today junk")
    likely = joined(st.just("2024-01-02 03:04:05"), _either("+00", "", ".5+02:00", " UTC"))
    return Grammar(likely, joined(dates, times, zones) | special)


def _log_levels() -> Grammar:
    levels = any_case(words("warning error debug1 debug info log panic"))
    kinds = words("backend autovacuum walsender archiver Startup junk")
    return Grammar(levels, _lists_of(levels | joined(kinds, st.just(":"), levels)))


@cache
def grammars() -> dict[str, Grammar]:
    """By lower-case name. Where a major has the setting as a Boolean or an enum, that type wins."""
    identifiers = _list('a public "$user" "a,b" "a""b" pg_temp é')
    slots = _choice("a slot_1 " + "a" * 63, "A a-b é pg_conflict_detection a,b " + "a" * 64)
    zones = Grammar(
        any_case(words("UTC GMT")),
        any_case(words("Europe/Paris America/New_York EST5EDT abc5 abc Z Mars/Base <+05>-05"))
        | _either("5", "-3.5", "167", "168", "", "+05:30", "interval '2 hours'", "interval 'x'"),
    )
    paths = Grammar(words("log a/b"), strings_of(["a", "/", ".", "..", "//", " "], max_size=6))
    counters = _choice("3 100 0x10", "0 1 2 -1 010 junk 3x 4294967296 99999999999999999999", " 5")
    buffers = _choice("16 32 1024 128kB 1MB", "0 15 17 100 129kB 131072 131088")
    locales = _choice("C POSIX", "c C.UTF-8 en_US.UTF-8 xx_XX")
    slru = "commit_timestamp multixact_member multixact_offset notify serializable subtransaction"
    return {
        "backtrace_functions": Grammar(_lists_of(words("f a_b F1")), words("a-b a.b é a;b ,, *")),
        "client_encoding": Grammar(
            any_case(words("utf8 utf-8 unicode latin1 sql_ascii iso-8859-1 win1252")),
            _either("UNICODE", "auto", "", "u.t.f.8", "mule_internal", "sjis", "utf16", "é"),
        ),
        "createrole_self_grant": _list("set inherit", "admin"),
        "datestyle": _date_styles(),
        "debug_io_direct": _list("data wal wal_init"),
        "default_table_access_method": _choice("heap", "HEAP junk " + "a" * 64),
        "external_pid_file": paths,
        "io_max_concurrency": _choice("-1 1 64 1024", "0 -2 0.4 1025"),
        "log_connections": _list(
            "receipt authentication authorization setup_durations all", "on", "t", "of", "on,all"
        ),
        "log_destination": _list("stderr csvlog jsonlog", "syslog", "eventlog"),
        "log_directory": paths,
        "log_min_messages": _log_levels(),
        "log_timezone": zones,
        "max_stack_depth": _choice("100kB 1MB 2MB", "99kB 7680kB 7681kB 1GB"),
        "primary_slot_name": slots,
        "recovery_target": _choice("immediate", "IMMEDIATE latest"),
        "recovery_target_lsn": _choice(
            "0/0 16/B374D848 ffffffff/ffffffff", "0 0/ /0 g/0 123456789/0 0x1/0 0/0/0", "0/0 "
        ),
        "recovery_target_name": _choice("a it's " + "a" * 63, "a" * 64, "é" * 32),
        "recovery_target_time": _timestamps(),
        "recovery_target_timeline": counters._replace(likely=words("latest current 1")),
        "recovery_target_xid": counters,
        "restrict_nonsystem_relation_kind": _list("view foreign-table", "table"),
        "role": _choice("none", "NONE postgres"),
        "search_path": identifiers,
        "synchronized_standby_slots": _list("a slot_1", "a-b", "a" * 64, "pg_conflict_detection"),
        "synchronous_standby_names": _standby_names(),
        "temp_tablespaces": identifiers,
        "timezone": zones,
        "timezone_abbreviations": _choice("Default", "default India Australia junk ../Default"),
        "vacuum_buffer_usage_limit": _choice("0 128kB 2MB 16GB", "1 127kB 16777217"),
        "wal_consistency_checking": _list("all heap heap2 btree gin generic", "xlog"),
        **{f"{kind}_buffers": buffers for kind in [*slru.split(), "transaction"]},
        **{f"lc_{kind}": locales for kind in ("messages", "monetary", "numeric", "time")},
    }
