"""The assignments that files and tables are built from: together, they almost always start."""

from functools import cache

from hypothesis import strategies as st

from pytest_walshadow.strategies._choices import weighted, words
from pytest_walshadow.strategies._majors import known, old_names
from pytest_walshadow.strategies._names import CUSTOM_NAMES

# Few enough to meet twice in one file.
_FAMILIAR = "work_mem a.b statement_timeout enable_seqscan datestyle random_page_cost"
_HARMLESS_STRINGS = ("application_name", "cluster_name", "log_line_prefix", "search_path")
# Valid alone, or within their range, and yet likely to stop a start.
_TOUCHY = frozenset(
    """
    autovacuum_max_workers log_statement_stats max_stack_depth max_wal_size min_wal_size ssl ssl_sni
    ssl_renegotiation_limit standard_conforming_strings timing_clock_source
    """.split()  # noqa: SIM905
)


@cache
def everyday_names(version: int | None) -> st.SearchStrategy[str]:
    tame = [
        name
        for name, setting in known(version).items()
        if name in _HARMLESS_STRINGS
        or not (
            setting.type == "string"
            or setting.context in ("internal", "postmaster")
            or name in _TOUCHY
            or setting.hidden
        )
    ]
    old = [name for name, current in old_names(version).items() if current in tame]
    return weighted(
        (3, words(_FAMILIAR)),
        (3, st.sampled_from(tame)),
        (2, CUSTOM_NAMES),
        (1, st.sampled_from(old)),
    )


# Settings that are judged together, each with the values on either side of the rule.
_RELATED = (
    {"wal_level": "minimal replica", "max_wal_senders": "0 1", "archive_mode": "off on"},
    {"max_connections": "3 4 5 10", "superuser_reserved_connections": "0 3 4 100"},
    {"reserved_connections": "1 96 97", "superuser_reserved_connections": "3 4"},
    {"min_wal_size": "31MB 32MB 1GB", "max_wal_size": "31MB 32MB 2"},
    {"log_statement_stats": "on off", "log_parser_stats": "on off", "log_planner_stats": "on"},
    {"recovery_target": "immediate", "recovery_target_name": "a", "recovery_target_xid": "3"},
    {"DateStyle": "sql,dmy german ymd", "datestyle": "iso mdy default"},
    {"shared_buffers": "128kB 1MB 64MB", "wal_buffers": "-1 0 3 4"},
)


def _related(group: dict[str, str]) -> st.SearchStrategy[list[tuple[str, str]]]:
    pairs = [(name, value) for name, values in group.items() for value in values.split()]
    return st.lists(st.sampled_from(pairs), min_size=1, max_size=3)


RELATED_ASSIGNMENTS = st.one_of(*map(_related, _RELATED))
