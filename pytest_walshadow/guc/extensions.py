"""Preloaded libraries, and the settings that they define once the files have been read."""

import posixpath
import re
from collections.abc import Mapping
from functools import lru_cache

from pytest_walshadow.guc.catalogs import Catalog, Extension, Setting
from pytest_walshadow.guc.hooks import check_hook
from pytest_walshadow.guc.hooks.lists import items_if_well_formed, split_paths
from pytest_walshadow.guc.problems import Fault, InvalidValue, Undecided
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import excerpt, misspelt, nearest
from pytest_walshadow.guc.values import parse, refusal_fault

SHARED = "shared_preload_libraries"
PRELOADS = (SHARED, "session_preload_libraries", "local_preload_libraries")
MAX_STUDIED = 100  # finding a near miss is slow


def library_name(path: str) -> str:
    return re.sub(r"\.(?:so|dylib|dll)$", "", posixpath.basename(path))


def extension_of(key: str, known: Catalog) -> Extension | None:
    """The extension whose settings have the prefix of this custom name."""
    return _by_prefix(known).get(key.partition(".")[0])


@lru_cache(16)
def _by_prefix(known: Catalog) -> Mapping[str, Extension]:
    extensions = known.extensions.values()
    return {key.partition(".")[0]: each for each in extensions for key in each.settings}


def load_libraries(state: State, *, define: bool) -> None:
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
    unknown = anywhere and anywhere - known_libraries(known)
    if archiver := state.text("archive_library"):
        anywhere = anywhere | {library_name(archiver)}
    state.libraries = active = {
        name
        for name in anywhere & known.extensions.keys()
        if known.extensions[name].preload != "shared" or name in loaded[SHARED]
    }
    active.update(*(known.extensions[name].loads for name in list(active)))
    if define and active:
        state.catalog = known.with_extensions(active)
    for index, key in enumerate(custom):
        extension = extension_of(key, known)
        is_active = extension is not None and extension.library in active
        if (is_active and not define) or (unknown and not (extension and define)):
            state.undecided[key] = "a preloaded library may define it, and would judge its value"
        if extension is None:
            continue
        entry = state.origins[key]
        title = f"{extension.library} {' or '.join(extension.versions)}".strip()
        fault = None
        if setting := extension.settings.get(key):
            fault = _check_value(key, setting, state, define=define and is_active)
        elif not extension.versions or (index < MAX_STUDIED and near_miss(key, extension)):
            message = f"{title} has no setting {excerpt(entry.name)}, so it has no effect"
            fault = Fault("extension-setting", entry, message)
        elif define or is_active:
            state.undecided[key] = f"{title} has no such setting, but another may"
        if fault:
            state.warnings.append(fault)
            if define and is_active:
                del state.values[key], state.origins[key]


def _check_value(key: str, setting: Setting, state: State, *, define: bool) -> Fault | None:
    entry = state.origins[key]
    try:
        value = check_hook(setting, parse(setting, entry.value, state.traits), state)
        if "UNMODELLED_HOOK" in setting.flags and entry.value != setting.default:
            raise Undecided("only its library can judge the value")
        if define:
            state.values[key] = value
    except Undecided as doubt:
        if define:
            state.undecided[key] = str(doubt)
            del state.values[key], state.origins[key]
    except InvalidValue as refusal:
        return refusal_fault(setting, entry, refusal)._replace(
            code="extension-value", consequence="; its library would keep the default"
        )
    return None


def near_miss(key: str, extension: Extension) -> str | None:
    """The extension's setting that `key` is a slip for. Another version may have any other name."""
    prefix, _, rest = key.partition(".")
    names = [name.partition(".")[2] for name in extension.settings if name.startswith(prefix + ".")]
    longer = [name for name in names if name.startswith(rest + "_")]
    close = misspelt(rest, names) or (longer[0] if len(longer) == 1 else None)
    close = close if extension.versions else nearest(rest, names, 0.6)
    return close and extension.settings[f"{prefix}.{close}"].name


def known_libraries(known: Catalog) -> frozenset[str]:
    return known.shipped_libraries.union(known.extensions)
