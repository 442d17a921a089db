"""Check hooks of the replication and recovery settings."""

import re
from collections.abc import Callable

from pytest_walshadow.guc.hooks.lists import split_identifiers
from pytest_walshadow.guc.problems import InvalidValue
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import BLANKS, NAME_BYTES, encode, excerpt, fold
from pytest_walshadow.guc.values import TOO_BIG, decimal_digits, strtol

RECOVERY_TARGETS = (
    "recovery_target",
    "recovery_target_lsn",
    "recovery_target_name",
    "recovery_target_time",
    "recovery_target_xid",
)
_FIRST_NORMAL_XID = 3

_STANDBY_TOKEN = (
    r'(?P<name>(?:"[^"]*")+|\*)|(?P<number>[0-9]+)'
    r"|(?P<word>[^\x00-@\[-^`{-\x7f][^\x00-#%-/:-@\[-^`{-\x7f]*)|[\s\S]"
)
# syncrep_gram.y with one letter for each token: k is ANY or FIRST, 0 a number, n another name.
_STANDBY_GRAMMAR = r"[n0]|(?P<counted>k?0)\([n0]\)"


def check_standby_names(text: str, state: State) -> None:
    """Mirrors check_synchronous_standby_names."""
    if not text:
        return
    tokens = (token for token in re.finditer(_STANDBY_TOKEN, text) if token[0] not in BLANKS)
    kinds = "".join(map(_token_kind, tokens))
    # Each list is cut to its first name, since a regex needs memory for every repetition.
    match = re.fullmatch(_STANDBY_GRAMMAR, re.sub(r"(?<=[n0]),[n0](?![(])", "", kinds))
    if not match:
        is_keyword_a_name = re.search(r"k(?:[,)]|$)", kinds)
        raise InvalidValue(
            "FIRST and ANY are keywords, so a standby of that name needs double quotes"
            if is_keyword_a_name
            else "it is not a list of standbys",
            "write 'a, b' or 'ANY 1 (a, b)', with \"double quotes\" around a name such as a-b",
        )
    if match["counted"]:
        count = min(decimal_digits(text.partition("(")[0].split()[-1]), 2**63 - 1)
        if not 0 < count % 2**32 < 2**31:
            raise InvalidValue(
                "the number of standbys must be positive", "write '' to wait for none"
            )


def _token_kind(token: re.Match[str]) -> str:
    if token["word"] and fold(token[0]) in ("any", "first"):
        return "k"
    return "0" if token["number"] else "n" if token.lastgroup else token[0]


def check_slot_name(text: str, state: State) -> None:
    """Mirrors check_primary_slot_name."""
    if text:
        _require_slot_name(text, state)


def check_slot_names(text: str, state: State) -> None:
    """Mirrors check_synchronized_standby_slots."""
    for name in split_identifiers(text, state):
        if "slot_lists_are_checked" in state.catalog.rules:
            _require_slot_name(name, state)


def _require_slot_name(name: str, state: State) -> None:
    """Mirrors ReplicationSlotValidateName."""
    if not re.fullmatch(rf"[a-z0-9_]{{1,{NAME_BYTES}}}", name):
        raise InvalidValue(
            f"{excerpt(name)} is not a slot name",
            f"use up to {NAME_BYTES} lower-case letters, digits and underscores",
        )
    if name == "pg_conflict_detection" and "conflict_slot_is_reserved" in state.catalog.rules:
        raise InvalidValue("that slot name is reserved", "choose another")


def check_timeline(text: str, state: State) -> None:
    """Mirrors check_recovery_target_timeline."""
    if text not in ("current", "latest"):
        hint = "write latest, current or a timeline's number"
        number = _unsigned(text, state, hint)
        if number is not None and not 0 < number < 2**32:
            raise InvalidValue("a timeline is between 1 and 4294967295", hint)


def check_xid(text: str, state: State) -> None:
    """Mirrors check_recovery_target_xid."""
    hint = f"write a transaction ID of at least {_FIRST_NORMAL_XID}"
    number = _unsigned(text, state, hint)
    if number is not None and (
        text.lstrip(BLANKS).startswith("-") or number % 2**32 < _FIRST_NORMAL_XID
    ):
        raise InvalidValue("it is not a normal transaction ID", hint)


def _unsigned(text: str, state: State, hint: str) -> int | None:
    """Read as `strtoul` does. None on the majors that look for nothing but overflow."""
    number, end = strtol(text, state.traits)
    if abs(number) >= TOO_BIG:
        raise InvalidValue("the number does not fit 64 bits", hint)
    if "recovery_numbers_are_checked" not in state.catalog.rules:
        return None
    if end < len(text):
        raise InvalidValue("it is not a number", hint)
    return number % TOO_BIG


def check_immediate(text: str, state: State) -> None:
    """Mirrors check_recovery_target."""
    if text != "immediate":
        raise InvalidValue("its only value is immediate", "write immediate, in lower case, or ''")


def check_lsn(text: str, state: State) -> None:
    """Mirrors check_recovery_target_lsn."""
    if not re.fullmatch(r"[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}", text):
        raise InvalidValue("it is not a WAL position", "write it like '0/3000060'")


def check_restore_point(text: str, state: State) -> None:
    """Mirrors check_recovery_target_name."""
    if len(encode(text)) > NAME_BYTES:
        raise InvalidValue(f"it is longer than {NAME_BYTES} bytes", "shorten it")


def check_target(key: str, check: Callable[[str, State], None], text: str, state: State) -> None:
    """`check`, unless an earlier line has set another target: error_multiple_recovery_targets."""
    for other in RECOVERY_TARGETS:
        if other != key and state[other]:
            raise InvalidValue(
                f"{other} is already set, and there can be only one recovery target",
                "remove one of the two lines; even an empty one counts if it comes later",
                "conflict",
            )
    if text:
        check(text, state)
