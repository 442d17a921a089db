"""Which words are PostgreSQL's settings, and which texts therefore seem to hold some."""

import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache

from pytest_walshadow import guc
from pytest_walshadow.guc.removed import REMOVED
from pytest_walshadow.guc.text import misspelt
from pytest_walshadow.majors import MAJORS, Version

POSTGRES = r"(?i:postgres|pgsql|psql|timescale|patroni|(?<![a-z])pg(?![a-z]))"
# Programs that borrow PostgreSQL's names, or whose files stand beside its own.
OTHER_PROGRAMS = (
    r"(?i)bouncer|pg(?:pool|cat|agroal)|pooler|odyssey|mysql|maria|exporter|createcluster"
)
# The names that they borrow, beyond the common ones below, and some that only they have.
_BORROWED = (
    r"listen_addresses|unix_socket_.*|(max|reserved)_connections|update_process_title"
    r"|log_((dis)?connections|statement|hostname|destination|line_prefix|min_messages|file_mode)"
    r"|log_(error_verbosity|rotation_.*|truncate_on_rotation)|logging_collector"
    r"|restore_command|archive_cleanup_command|recovery_min_apply_delay"
)
_OTHERS_OWN = (
    r"backend_([a-z_]+[0-9]+|clustering_mode)|(pcp|sr_check|health_check|wd|memqcache)_.*"
    r"|num_init_children|max_pool|(child|connection)_life_time|connection_cache|pid_file_name"
    r"|(load_balance|master_slave|pool)_mode|enable_pool_hba|pool_passwd|use_watchdog|socket_dir"
    r"|max_client_conn|default_pool_size|node_(id|name)|conninfo|(failover|promote|follow)_command"
    r"|create_main_cluster|start_conf|add_include_dir"
)

# Names that other programs have too, and settings that clients make for their own sessions.
_COMMON = (
    r"(?!fsync|autovacuum|jit)[a-z]+|max_connections|(config|data|log)_(file|directory)|log_filename"
    r"|(ssl|tcp|lc|client|server|syslog|transaction)_.*|(application|cluster)_name|search_path"
    r"|(lock|statement|authentication)_timeout|event_source|huge_page.*|block_size|is_superuser"
)
# Names that speak of PostgreSQL even in a text that never mentions it.
_UNMISTAKABLE = (
    r"(.*_)?(wal|work_mem|autovacuum|vacuum|bgwriter|standby|page_cost|preload)(_.*)?|effective_.*"
    r"|(shared|temp)_buffers|checkpoint_.*|synchronous_.*|log_(min_.*|line_prefix)|archive_command"
    r"|listen_addresses"
    r"|max_(parallel_workers.*|replication_slots|prepared_transactions|locks_per_transaction)"
)
# What may be joined to a name, as in -cwork_mem, PG_WORK_MEM and postgresql_conf_work_mem.
_PREFIXES = ("", "c", "pg", "db", "conf", "config")
_LETTERS = bytes(
    ord(chr(byte).lower()) if bytes([byte]).isalpha() or byte == 10 else 32 for byte in range(256)
)
_ALTERS = rb"alter\s+(?:system|(?:role|user|database)\s+\S+)\s+set\b"
# How a text that mentions PostgreSQL sets something whose name does not give it away.
_SETS = (
    rb"-c\W{0,4}[a-z]+_[a-z_]+=|_parameter_group\"|database_flags|postgresql\w*_configuration\""
    rb"|(?:(?:postgres\w{0,3}|pg_)max_connections|(?:['\"/#^]|^[ \t]*)(max_connections))"
    rb"\W{0,3}[=:\"]"
)
_ONLY_READS = rb"(?m)^[ \t]*(?:#|//|;|-- ).*| # .*|\bshow\s+\w+|current_setting\([^)\n]*"


def find_setting(name: str) -> guc.Setting | None:
    """A built-in setting, from the newest major that has it."""
    return next(filter(None, (guc.catalog(major).find(name) for major in reversed(MAJORS))), None)


def is_setting(word: str) -> bool:
    """Whether PostgreSQL or a known extension has, or once had, a setting of this name."""
    find = guc.catalog(MAJORS[-1]).with_extensions().find if "." in word else find_setting
    return word in REMOVED or bool(find(word))


@lru_cache(maxsize=4096)
def meant_setting(word: str) -> str | None:
    """The setting that a word in lower case names, allowing for a slip."""
    if is_setting(word):
        return word
    is_long = "_" in word and 6 < len(word) < 64
    alike = [name for end in (word[:5], word[-5:]) for name in _by_either_end().get(end, ())]
    return misspelt(word, alike) if is_long and alike else None


@cache
def _by_either_end() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in guc.catalog(MAJORS[-1]).settings:
        for end in (name[:5], name[-5:]):
            found.setdefault(end, []).append(name)
    return found


def is_telling(word: str) -> bool:
    """Whether a word names a setting that other programs hardly have."""
    name = meant_setting(word)
    return name is not None and not re.fullmatch(_COMMON, name)


def are_telling(words: list[str], context: str) -> bool:
    """Whether names must be PostgreSQL's: by themselves, or with the path that leads to them."""
    telling = {meant_setting(word) or "" for word in words if is_telling(word)}
    if len(telling) == 1 and not re.search(POSTGRES, context):
        return bool(re.fullmatch(_UNMISTAKABLE, telling.pop()))
    return bool(telling)


def are_anothers(words: list[str], title: str) -> bool:
    """Whether names, or their file's title, speak of another program, and none of the server."""
    is_marked = re.search(OTHER_PROGRAMS, title) or any(re.fullmatch(_OTHERS_OWN, w) for w in words)
    return bool(is_marked) and not any(map(is_servers_own, words))


def is_servers_own(word: str) -> bool:
    return is_setting(word) and not re.fullmatch(f"{_COMMON}|{_BORROWED}", word)


def may_be_anothers(path: str, name: str) -> bool:
    """Whether a file is named after another program, which may have a setting of this name."""
    return bool(re.search(OTHER_PROGRAMS, os.path.basename(path)) and re.fullmatch(_BORROWED, name))


def lead_to_the_server(keys: tuple[str, ...]) -> bool:
    path = " ".join(keys)
    is_ours = re.search(f"{POSTGRES}|extendedConfiguration", path)  # that one is Bitnami's
    return bool(is_ours) and not re.search(OTHER_PROGRAMS, path)


def settings_named(content: bytes) -> Iterator[tuple[int, str]]:
    """Each line of any text that seems to set something: its number, and the name if one tells."""
    text = content.replace(b"\0", b"").lower()  # without its NULs, UTF-16 is as easy to tell
    has_context = b"postgres" in text or b"psql" in text
    names = _spellings(has_context)
    pattern = _ALTERS + b"|" + _SETS if has_context else _ALTERS
    may_set = any(word in text for word in (b"alter", b"-c", b"max_conn", b"resource"))
    if names.keys().isdisjoint(_words(text)) and not (
        may_set and re.search(b"(?m)" + pattern, text)
    ):
        return
    for number, line in enumerate(re.sub(_ONLY_READS, _line_ends, text).split(b"\n"), 1):
        name = next((names[word] for word in _words(line) if word in names), "")
        is_prose = b"=" not in line and len(line.split()) > 10
        if name and not is_prose:
            yield number, name
        elif match := re.search(pattern, line):
            yield number, name or (match[1].decode() if match.lastindex else "")


def seems_to_hold_settings(path: str, content: bytes) -> bool:
    name = os.path.basename(path)  # as a comment, it can only say that the text is about PostgreSQL
    found = settings_named(content + b"\n#" + os.fsencode(name))
    return any(not may_be_anothers(path, setting) for _, setting in found)


def _line_ends(match: re.Match[bytes]) -> bytes:
    return b"\n" * match[0].count(b"\n")


def _words(text: bytes) -> list[bytes]:
    """The words, with nothing left of how their parts were joined."""
    letters = text.translate(_LETTERS, b"_-")
    return letters.replace(b"postgresql", b" ").replace(b"postgres", b" ").split()


@cache
def _spellings(has_context: bool) -> dict[bytes, str]:
    settings = guc.catalog(MAJORS[-1]).settings
    names = [name for name, setting in settings.items() if setting.context != "internal"]
    return {
        (prefix + name.replace("_", "")).encode(): name
        for name in (*names, *REMOVED)
        if re.fullmatch(_UNMISTAKABLE, name) or (has_context and not re.fullmatch(_COMMON, name))
        for prefix in _PREFIXES
    }


def version_in(path: str) -> Version | None:
    """The major in a path such as /etc/postgresql/17/main or /usr/pgsql-16/bin."""
    match = re.search(r"(?:postgres(?:ql)?|pgsql)[/@_-]?(1[0-9]|2[0-9]|9(?=\.))(?![0-9a-z])", path)
    return Version(int(match[1])) if match else None
