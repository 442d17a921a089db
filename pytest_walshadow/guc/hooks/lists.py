"""Comma-separated lists inside a value, and the settings that hold keywords in one."""

import re
from collections.abc import Callable, Collection
from functools import cache

from pytest_walshadow.guc.problems import InvalidValue, Undecided
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import BLANKS, cut_to_name, encode, excerpt, fold
from pytest_walshadow.guc.values import require_trait

MASKABLE_RESOURCES = (
    *("all", "heap", "heap2", "btree", "hash", "gin", "gist"),
    *("sequence", "spgist", "brin", "generic"),
)
_CONNECTION_STAGES = ("receipt", "authentication", "authorization", "setup_durations", "all")
_CONNECTION_SWITCHES = ("on", "off", "true", "false", "yes", "no", "1", "0")
_DATE_STYLES = {"iso": "ISO", "sql": "SQL", "german": "German"}
_DATE_ORDERS = {"ymd": "YMD", "dmy": "DMY", "mdy": "MDY", "us": "MDY"}
_DATE_PREFIXES = {"postgres": "Postgres", "euro": "DMY", "noneuro": "MDY"}


def _blanks(state: State) -> str:
    return BLANKS.replace("\v", "") if "vertical_tab_is_text" in state.catalog.rules else BLANKS


@cache
def _item_pattern(blank: str, inner_blanks: bool) -> re.Pattern[str]:
    bare = f'[^",{blank}](?:[^,]*[^,{blank}])?' if inner_blanks else f'[^",{blank}][^,{blank}]*'
    return re.compile(f'[{blank}]*(?:((?:"[^"]*")+)|({bare}))[{blank}]*(,|\\Z)')


def _items(text: str, state: State, *, inner_blanks: bool = False) -> list[tuple[str, bool]]:
    """Each item, and whether it was in double quotes."""
    if not text.strip(_blanks(state)):
        return []
    pattern = _item_pattern(_blanks(state), inner_blanks)
    items = []
    position = 0
    while match := pattern.match(text, position):
        quoted, bare, comma = match.groups()
        items.append((quoted[1:-1].replace('""', '"'), True) if quoted else (bare, False))
        if not comma:
            return items
        position = match.end()
    raise InvalidValue(
        "it is not a well-formed list",
        'put one comma between items, and "double quotes" around an item that holds a blank',
    )


def split_words(text: str, state: State) -> list[str]:
    """Mirrors SplitGUCList."""
    return [item for item, _ in _items(text, state)]


def split_identifiers(text: str, state: State) -> list[str]:
    """Mirrors SplitIdentifierString."""
    return [cut_to_name(item if quoted else fold(item)) for item, quoted in _items(text, state)]


def split_paths(text: str, state: State) -> list[str]:
    """Mirrors SplitDirectoriesString."""
    return [item for item, _ in _items(text, state, inner_blanks=True)]


def items_if_well_formed(
    key: str, split: Callable[[str, State], list[str]], state: State
) -> list[str]:
    try:
        return split(state.text(key), state) if state[key] else []
    except InvalidValue:
        return []


def require_keywords(words: list[str], known: Collection[str]) -> None:
    for word in words:
        if fold(word) not in known:
            reason = f"{excerpt(word)} is not one of its keywords"
            raise InvalidValue(reason, f"choose from {', '.join(known)}")


def check_list(text: str, state: State) -> None:
    split_words(text, state)


def check_plugin_list(text: str, state: State) -> None:
    """output_plugin_libraries got its hook in a later minor than the one that added it."""
    known = state.catalog
    try:
        check_list(text, state)
    except InvalidValue:
        is_checked = "plugin_lists_are_checked" in known.rules
        is_between_records = "output_plugin_libraries" in state.undecided
        if is_between_records or (known.is_past_the_record and not is_checked):
            raise Undecided("only some minors refuse a list that is not well formed") from None
        if is_checked:
            raise


def check_log_destination(text: str, state: State) -> None:
    words = split_words(text, state)
    require_keywords(words, ("stderr", "csvlog", "jsonlog", "syslog", "eventlog"))
    if "eventlog" in map(fold, words):
        require_trait(state.traits, "windows")


def check_resource_managers(text: str, state: State) -> None:
    """Mirrors check_wal_consistency_checking."""
    if not {*map(fold, split_words(text, state))}.issubset(MASKABLE_RESOURCES):
        raise Undecided("a preloaded library may add the resource manager that it names")


def check_log_connections(text: str, state: State) -> None:
    words = split_words(text, state)
    if len(words) != 1 or fold(words[0]) not in _CONNECTION_SWITCHES:
        try:
            require_keywords(words, _CONNECTION_STAGES)
        except InvalidValue as refusal:
            raise InvalidValue(
                refusal.reason, f"write on or off alone, or {refusal.hint}"
            ) from None


def check_log_min_messages(text: str, state: State) -> str:
    levels = state.catalog.settings["log_min_error_statement"].spellings
    words = split_words(text, state)
    general = [word for word in words if ":" not in word]
    specific = [word for word in words if ":" in word]
    types = [fold(word.partition(":")[0]) for word in specific]
    require_keywords(types, state.catalog.process_types)
    require_keywords(general + [word.partition(":")[2] for word in specific], levels)
    if len(general) != 1:
        raise InvalidValue(
            "it needs exactly one level without a process type", "write 'warning, ...'"
        )
    if len(set(types)) < len(types):
        raise InvalidValue("it names a process type twice", "keep one level for each type")
    return ", ".join(general + sorted(specific, key=lambda word: encode(word.partition(":")[0])))


def check_date_style(text: str, state: State) -> str:
    """Mirrors check_datestyle: a style or order that is left out keeps its current value."""
    current_style, current_order = state.text("datestyle").split(", ")
    styles: set[str] = set()
    orders: set[str] = set()
    implied_order = current_order
    for word in map(fold, split_words(text, state)):
        if word == "default":
            implied_order = current_order
            continue
        meaning = _date_keyword(word)
        (orders if meaning in _DATE_ORDERS.values() else styles).add(meaning)
        if meaning == "German":
            implied_order = "DMY"
    if len(styles) > 1 or len(orders) > 1:
        raise InvalidValue(
            "its keywords conflict", "give one style and one order, as in 'ISO, MDY'"
        )
    return f"{min(styles, default=current_style)}, {min(orders, default=implied_order)}"


def _date_keyword(word: str) -> str:
    for prefix, meaning in _DATE_PREFIXES.items():
        if word.startswith(prefix):
            return meaning
    require_keywords([word], [*_DATE_STYLES, "postgres", *_DATE_ORDERS])
    return _DATE_STYLES.get(word) or _DATE_ORDERS[word]
