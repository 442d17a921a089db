"""Advice on lists of libraries, and on their settings. Only the host knows what is installed."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from pytest_walshadow.guc.catalogs import Catalog
from pytest_walshadow.guc.extensions import (
    MAX_STUDIED,
    PRELOADS,
    SHARED,
    extension_of,
    known_libraries,
    library_name,
    near_miss,
)
from pytest_walshadow.guc.hooks.lists import split_paths
from pytest_walshadow.guc.problems import Entry, Fault, InvalidValue, new_value, rename
from pytest_walshadow.guc.startup import garbled_library
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import excerpt, fold, misspelt

# Libraries of other projects whose names look like slips for those of known ones.
_LOOKALIKES = ("vectors",)
_PUNCTUATION = r"""[\s,;'"\[\]{}]+"""


def explain_setting(fault: Fault, state: State) -> Fault:
    """For a name that its extension lacks."""
    extension = extension_of(key := state.key(fault.entry), state.catalog)
    if extension is None:
        return fault
    if name := near_miss(key, extension):
        remedy = rename(fault.entry, name, certain=False)
        return fault._replace(hint=f'did you mean "{name}"?', remedy=remedy)
    names = (name.partition(".")[2] for name in extension.settings)
    return fault._replace(hint=f"choose from {', '.join(names)}")


def setting_warnings(entries: Sequence[Entry], state: State, *, is_whole: bool) -> Iterator[Fault]:
    """Custom settings that no library will read."""
    custom = {state.key(entry): entry for entry in entries if "." in entry.name}
    is_whole = is_whole and not any(map(state.is_unknown, (*PRELOADS, "archive_library")))
    for key, entry in islice(custom.items(), MAX_STUDIED):
        if not extension_of(key, state.catalog):
            yield from _misspelt_prefix(key, entry, state.catalog)
    for key, entry in custom.items() if is_whole else ():
        extension = key in state.origins and extension_of(key, state.catalog)
        if extension and extension.preload and extension.library not in state.libraries:
            library = extension.library
            message = f"{entry.name} has no effect until something loads {library}"
            if extension.preload == "shared":
                message = f"{entry.name} has no effect, as {library} is not in {SHARED}"
            where = "archive_library" if library == "basic_archive" else SHARED
            yield Fault("not-preloaded", entry, message, f"add {library} to {where}")


def _misspelt_prefix(key: str, entry: Entry, known: Catalog) -> Iterator[Fault]:
    """`pg_stat_statement.max`, or `pg_cron.database_name` for `cron.database_name`."""
    prefix = key.partition(".")[0]
    suffix = key.removeprefix(prefix)
    for extension in known.extensions.values() if prefix not in _LOOKALIKES else ():
        is_named = prefix in (extension.library, *extension.aliases)
        for name in (each.name for own, each in extension.settings.items() if own.endswith(suffix)):
            if is_named or misspelt(prefix, [name.partition(".")[0]]):
                message = f"no known library defines {excerpt(entry.name)}, so it has no effect"
                remedy = rename(entry, name, certain=False)
                yield Fault("extension-setting", entry, message, f'did you mean "{name}"?', remedy)
                return


def explain_list(fault: Fault, state: State) -> Fault:
    """For a list whose punctuation has become part of a name."""
    names = [name for name in re.split(_PUNCTUATION, fault.entry.value) if name]
    is_plain = known_libraries(state.catalog).issuperset(names)
    remedy = new_value(fault.entry, ",".join(names), certain=is_plain) if names else None
    return fault._replace(remedy=remedy)


def list_warnings(key: str, entry: Entry, state: State) -> Iterator[Fault]:
    try:
        paths = split_paths(entry.value, state)
    except InvalidValue:
        message = f"{entry.name} is not a well-formed list, so no library is loaded"
        yield Fault("no-effect", entry, message, "put one comma between the names")
        return
    # A path may hold any character, but a plain name has no quotes, brackets or separators.
    garbled = [p for p in paths if "," in p or ("/" not in p and re.search(_PUNCTUATION, p))]
    if not garbled:
        for path in paths[:MAX_STUDIED]:
            yield from _one_library(key, path, entry, state.catalog)
    elif not any(fault.entry is entry for fault in state.faults):
        _, message, hint, code = garbled_library(key, garbled[0])
        yield explain_list(Fault(code, entry, message, hint), state)


def _one_library(key: str, path: str, entry: Entry, known: Catalog) -> Iterator[Fault]:
    name = library_name(path)
    extension = known.extensions.get(name)
    # load_libraries and process_session_preload_libraries
    if extension and extension.preload == "shared" and key != SHARED:
        message = f"{name} works only from {SHARED}, and sessions may fail to load it from here"
        yield Fault("library-name", entry, message, f"move it to {SHARED}")
    elif key == "local_preload_libraries" and path in known_libraries(known):
        message = f"{key} looks for {name} in $libdir/plugins; unless it is there, sessions fail"
        yield Fault("library-name", entry, message, "move it to session_preload_libraries")
    elif name not in known_libraries(known) and name not in _LOOKALIKES:
        aliased = (each.library for each in known.extensions.values() if name in each.aliases)
        if right := next(aliased, None) or misspelt(fold(name), known.extensions):
            outcome = "the server would not start" if key == SHARED else "sessions would fail"
            message = f"{excerpt(name)} is no known library; without it, {outcome}"
            value = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", right, entry.value)
            remedy = new_value(entry, value, certain=False)
            yield Fault("library-name", entry, message, f'did you mean "{right}"?', remedy)
