"""Preloaded libraries, and the settings that they define once the files have been read."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from pytest_walshadow.guc.catalogs import Catalog, Extension, Setting
from pytest_walshadow.guc.hooks import check_hook
from pytest_walshadow.guc.hooks.lists import items_if_well_formed, split_paths
from pytest_walshadow.guc.problems import Entry, Fault, InvalidValue, Undecided, new_value, rename
from pytest_walshadow.guc.reader import Config
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import excerpt, fold, misspelt, nearest
from pytest_walshadow.guc.values import parse

SHARED = "shared_preload_libraries"
PRELOADS = (SHARED, "session_preload_libraries", "local_preload_libraries")

# Libraries of other projects whose names look like slips for those of known ones.
_LOOKALIKES = ("vectors",)
_MAX_STUDIED = 100
_PUNCTUATION = r"""[\s,;'"\[\]{}]+"""


def library_name(path: str) -> str:
    return re.sub(r"\.(?:so|dylib|dll)$", "", posixpath.basename(path))


def extension_of(key: str, known: Catalog) -> Extension | None:
    """The extension whose settings have the prefix of this custom name."""
    return _by_prefix(known).get(key.partition(".")[0])


@lru_cache(16)
def _by_prefix(known: Catalog) -> Mapping[str, Extension]:
    extensions = known.extensions.values()
    return {key.partition(".")[0]: each for each in extensions for key in each.settings}


def load_libraries(config: Config, state: State, *, define: bool) -> None:
    """Judge the custom settings as define_custom_variable and MarkGUCPrefixReserved do.

    With `define`, those of loaded extensions get their types. Otherwise they stay undecided.
    """
    loaded = {}
    for key in PRELOADS:
        paths = items_if_well_formed(key, split_paths, state)
        loaded[key] = set(map(library_name, paths))
        if paths:
            state.undecided[key] = "each library must be installed on the host"
    custom = [key for key in state.origins if "." in key and key not in state.catalog.settings]
    anywhere = set[str]().union(*loaded.values())
    if not custom and not (define and anywhere):
        return
    known = state.catalog
    unknown = anywhere and anywhere - _known_libraries(known)
    if archiver := state.text("archive_library"):
        anywhere = anywhere | {library_name(archiver)}
    lists_are_known = not (config.partial or config.undecided)
    lists_are_known &= not any(map(state.is_unknown, (*PRELOADS, "archive_library")))
    active = {
        name
        for name in anywhere & known.extensions.keys()
        if known.extensions[name].preload != "shared" or name in loaded[SHARED]
    }
    active.update(*(known.extensions[name].loads for name in list(active)))
    if define and active:
        state.catalog = known.with_extensions(active)
    for index, key in enumerate(custom):
        entry, extension = state.origins[key], extension_of(key, known)
        is_active = extension is not None and extension.library in active
        if (is_active and not define) or (unknown and not (extension and define)):
            state.undecided[key] = "a preloaded library may define it, and would judge its value"
        if extension is None:
            state.warnings += _misspelt_prefix(key, entry, known) if index < _MAX_STUDIED else ()
            continue
        if extension.preload and not is_active and lists_are_known:
            state.warnings.append(_not_preloaded(entry, extension))
        if setting := extension.settings.get(key):
            _check_value(key, setting, state, define=define and is_active)
        elif warning := _unknown_name(key, entry, extension, with_hint=index < _MAX_STUDIED):
            state.warnings.append(warning)
            if define and is_active:
                del state.values[key], state.origins[key]
        elif define or is_active:
            state.undecided[key] = f"{_title(extension)} has no such setting, but another may"


def _title(extension: Extension) -> str:
    return f"{extension.library} {' or '.join(extension.versions)}".strip()


def _not_preloaded(entry: Entry, extension: Extension) -> Fault:
    library = extension.library
    if extension.preload == "shared":
        message = f"{entry.name} has no effect, as {library} is not in {SHARED}"
    else:
        message = f"{entry.name} has no effect until {library} is loaded, and nothing preloads it"
    where = "archive_library" if library == "basic_archive" else SHARED
    return Fault("not-preloaded", entry, message, f"add {library} to {where}")


def _check_value(key: str, setting: Setting, state: State, *, define: bool) -> None:
    entry = state.origins[key]
    try:
        value = check_hook(setting, parse(setting, entry.value, state.traits), state)
        if "UNMODELLED_HOOK" in setting.flags and entry.value != setting.default:
            raise Undecided("only its library can judge the value")
    except Undecided as doubt:
        if define:
            state.undecided[key] = str(doubt)
    except InvalidValue as refusal:
        message = f"{setting.name} cannot be {excerpt(entry.value)}: {refusal.reason}"
        consequence = "; its library would keep the default"
        state.warnings.append(
            Fault("extension-value", entry, message, refusal.hint, None, consequence)
        )
    else:
        if define:
            state.values[key] = value
        return
    if define:
        del state.values[key], state.origins[key]


def _unknown_name(key: str, entry: Entry, extension: Extension, *, with_hint: bool) -> Fault | None:
    """None for a name that a version of the extension other than those recorded may have."""
    prefix, _, rest = key.partition(".")
    names = [name.partition(".")[2] for name in extension.settings if name.startswith(prefix + ".")]
    longer = [name for name in names if name.startswith(rest + "_")]
    close = None
    if with_hint and extension.versions:
        close = misspelt(rest, names) or (longer[0] if len(longer) == 1 else None)
    elif with_hint:
        close = nearest(rest, names, 0.6)
    message = f"{_title(extension)} has no setting {excerpt(entry.name)}, so it has no effect"
    if close:
        name = extension.settings[f"{prefix}.{close}"].name
        remedy = rename(entry, name, certain=False)
        return Fault("extension-setting", entry, message, f'did you mean "{name}"?', remedy)
    if extension.versions:
        return None
    return Fault("extension-setting", entry, message, f"choose from {', '.join(names)}")


def _misspelt_prefix(key: str, entry: Entry, known: Catalog) -> Iterator[Fault]:
    """`pg_stat_statement.max`, or `pg_cron.database_name` for `cron.database_name`."""
    prefix, _, rest = key.partition(".")
    for extension, setting in _by_suffix(known).get(rest, ()) if prefix not in _LOOKALIKES else ():
        is_named = prefix in (extension.library, *extension.aliases)
        if is_named or misspelt(prefix, [setting.name.partition(".")[0]]):
            message = f"no known library defines {excerpt(entry.name)}, so it has no effect"
            remedy = rename(entry, setting.name, certain=False)
            yield Fault(
                "extension-setting", entry, message, f'did you mean "{setting.name}"?', remedy
            )
            return


@lru_cache(16)
def _by_suffix(known: Catalog) -> Mapping[str, list[tuple[Extension, Setting]]]:
    found: dict[str, list[tuple[Extension, Setting]]] = {}
    for extension in known.extensions.values():
        for key, setting in extension.settings.items():
            found.setdefault(key.partition(".")[2], []).append((extension, setting))
    return found


def library_warnings(key: str, entry: Entry, state: State) -> Iterator[Fault]:
    """What is wrong with a list of libraries. Only the host knows which are installed."""
    names = [name for name in re.split(_PUNCTUATION, entry.value) if name]
    try:
        paths = split_paths(entry.value, state)
    except InvalidValue:
        message = f"{entry.name} is not a well-formed list, so no library is loaded"
        guess = new_value(entry, ",".join(names), certain=False)
        yield Fault("no-effect", entry, message, "put one comma between the names", guess)
        return
    known = state.catalog
    # A path may hold any character, but a plain name has no quotes, brackets or separators.
    garbled = [p for p in paths if "," in p or ("/" not in p and re.search(_PUNCTUATION, p))]
    if not garbled:
        for path in paths[:_MAX_STUDIED]:
            yield from _one_library(key, path, entry, known)
        return
    is_plain = _known_libraries(known).issuperset(names)
    remedy = new_value(entry, ",".join(names), certain=is_plain) if names else None
    if "," in garbled[0]:
        message = f"{excerpt(garbled[0])} is the name of one library, comma and all"
        yield Fault("quoted-list", entry, message, "remove the double quotes", remedy)
    else:
        message = f"{excerpt(garbled[0])} is read as the name of one library"
        hint = "write the names with nothing but commas between them"
        yield Fault("library-name", entry, message, hint, remedy)


def _known_libraries(known: Catalog) -> frozenset[str]:
    return known.shipped_libraries.union(known.extensions)


def _one_library(key: str, path: str, entry: Entry, known: Catalog) -> Iterator[Fault]:
    name = library_name(path)
    extension = known.extensions.get(name)
    # load_libraries and process_session_preload_libraries
    if extension and extension.preload == "shared" and key != SHARED:
        message = f"{name} works only from {SHARED}, and sessions may fail to load it from here"
        yield Fault("library-name", entry, message, f"move it to {SHARED}")
    elif key == "local_preload_libraries" and path in _known_libraries(known):
        message = f"{key} looks for {name} in $libdir/plugins; unless it is there, sessions fail"
        yield Fault("library-name", entry, message, "move it to session_preload_libraries")
    elif name not in _known_libraries(known) and name not in _LOOKALIKES:
        aliased = (each.library for each in known.extensions.values() if name in each.aliases)
        if right := next(aliased, None) or misspelt(fold(name), known.extensions):
            outcome = "the server would not start" if key == SHARED else "sessions would fail"
            message = f"{excerpt(name)} is no known library; without it, {outcome}"
            value = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", right, entry.value)
            remedy = new_value(entry, value, certain=False)
            yield Fault("library-name", entry, message, f'did you mean "{right}"?', remedy)
