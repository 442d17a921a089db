"""Tell what a YAML or JSON file holds, and read the settings that `--at` points to."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import (
    Configuration,
    Files,
    NotAConfiguration,
    SourceText,
    UnknownLayout,
    find_setting,
    not_checked,
    past_limit,
    unreadable,
)
from pytest_walshadow.check.readers import compose, containers, operators, patroni
from pytest_walshadow.check.readers.conf import (
    InlineConf,
    count_settings,
    looks_like_conf,
    read_mounted,
)
from pytest_walshadow.check.readers.documents import (
    MAX_BYTES,
    MAX_CONFIGURATIONS,
    DocumentError,
    YamlFile,
    YamlNode,
    as_loaded,
    is_templated,
    read_neighbour,
)
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.majors import MAJORS

_CONTROL_LINE = r"(?m)^[ \t]*(?:\{%|\{\{[^\n]*\}\}[ \t\r]*$)"
_HINTS = (
    ("(?m)^``", "remove the Markdown fence"),
    (r"(?m)^ *\t", "indent with spaces, not with tabs"),
    ("\xa0", "replace the no-break space (U+00A0) with a plain one"),
    (r"(?m)^\s*//", "JSON and YAML have no // comments"),
    ("", "check the indentation and the quotes, here and just above"),
)
_MAX_NEIGHBOURS = 200
_MAX_CONFS = 100
_ALTER_SYSTEM = r"(?i)\balter\s+system\s"
_READ_AT = (
    "postgresql.parameters",
    "bootstrap.dcs.postgresql.parameters",
    "spec.postgresql.parameters",
    "spec.config.parameters",
    "spec.patroni.dynamicConfiguration.postgresql.parameters",
)


class _Candidate(NamedTuple):
    """A part of a document that seems to hold settings."""

    path: str
    start: int
    end: int
    suits_at: bool
    """False for a command or a script, which `--at` cannot read."""


def read_yaml(
    path: str,
    content: bytes,
    files: Files,
    skipped: list[guc.Problem],
    *,
    at: str | None = None,
    root: str | None = None,
) -> list[Configuration]:
    """A file's configurations. A file of a known kind may have none; any other is refused.

    The parts that seem to hold settings, but that no reader took, are added to `skipped`.
    """
    if len(content) > MAX_BYTES:
        return [past_limit(path, "yaml", f"it is larger than {MAX_BYTES >> 20} MB")]
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        place = (content.count(b"\n", 0, error.start) + 1, 1)
        message, hint = "the file is not UTF-8", "save it as UTF-8"
        return [unreadable(path, "yaml", "encoding", message, hint, place)]
    try:
        file = YamlFile(path, text)
        return (
            _counted(file, _at(file, at, files))
            if at
            else _Manifests(file, files, root).read(skipped)
        )
    except DocumentError as error:
        if error.code == "limit":
            return [past_limit(path, "yaml", error.reason)]
        if re.search(_CONTROL_LINE, text):
            raise UnknownLayout("is a template, not YAML; check what it renders") from None
        place = SourceText(path, text).place(error.offset)
        message = f"the file is not valid YAML or JSON: {error.reason}"
        near = text[max(0, error.offset - 200) : error.offset + 2]
        hint = next(hint for cause, hint in _HINTS if re.search(cause, near))
        return [unreadable(path, "yaml", "yaml", message, hint, place)]


class _Manifests:
    def __init__(self, file: YamlFile, files: Files, root: str | None) -> None:
        self._file = file
        self._files = files
        self._root = root

    def read(self, skipped: list[guc.Problem]) -> list[Configuration]:
        file, is_known = self._file, False
        found: list[Configuration] = []
        candidates: list[tuple[_Candidate, list[Configuration]]] = []
        for document in _resources(file):
            if document["apiVersion"] and document["kind"]:
                is_known = True
                read = self._resource(document)
            elif compose.is_compose(file, document):
                is_known = True
                read = compose.ComposeProject(file, self._files, self._root).read(document)
            else:
                read = filter(None, [patroni.read_patroni(file, document)])
            own = _counted(file, read)
            found += own
            candidates += [(each, own) for each in _candidates(document)]
        if not found and (key := _likely_key(file)):
            raise UnknownLayout(
                f"seems to hold settings for another tool; check them with --at {key}"
            )
        lines = _lines_read(file, found)
        for candidate, own in candidates:
            first, last = (file.place(each)[0] for each in (candidate.start, candidate.end - 1))
            if lines.isdisjoint(range(first, last + 1)):
                skipped += _unread(candidate, guc.Entry("", "", file.path, first), own)
        if found or is_known:
            return found
        if not any(document.children for document in file.documents):
            raise NotAConfiguration("is empty, or holds a single value")
        raise NotAConfiguration(
            "is not a Patroni, Compose or Kubernetes file; say where its settings are with --at"
        )

    def _resource(self, resource: YamlNode) -> Iterator[Configuration]:
        file = self._file
        if cluster := operators.read_cluster(file, resource):
            yield cluster
        elif resource["kind"].text == "ConfigMap":
            yield from self._config_map(resource)
        else:
            yield from containers.read_workload(file, resource, self._data, self._files, self._root)

    def _config_map(self, resource: YamlNode) -> Iterator[Configuration]:
        file, name = self._file, resource.at("metadata.name").text
        if sum(key.text.endswith(".conf") for key, _ in resource["data"].pairs) > _MAX_CONFS:
            raise DocumentError("limit", f"a ConfigMap holds more than {_MAX_CONFS} confs")
        mounts = {f"/{key}": conf for key, conf in _confs(file, resource).items()}
        for key, value in resource["data"].pairs:
            label = f"{name}/{key.text}"
            if key.text.endswith(".conf") and looks_like_conf(key.text, value.text):
                main = f"/{key.text}"
                conf = read_mounted(file.path, "kubernetes", mounts, main, self._files, label)
                conf.identity, conf.config.partial = mounts[main].identity, key.text != MAIN_FILE
                yield conf
            elif re.fullmatch(r".*patroni.*\.ya?ml", key.text) and value.style == "|":
                yield from _inline_patroni(file, value, label)
            elif key.text.endswith(".sql") and value.style == "|":
                yield from _inline_sql(file, value, label)

    def _data(self, name: str) -> dict[str, InlineConf]:
        """The ConfigMap of that name: in this file, or else in one beside it."""
        return self._own_maps.get(name) or self._neighbours.get(name, {})

    @cached_property
    def _own_maps(self) -> dict[str, dict[str, InlineConf]]:
        return _config_maps(self._file)

    @cached_property
    def _neighbours(self) -> dict[str, dict[str, InlineConf]]:
        found: dict[str, dict[str, InlineConf]] = {}
        if not os.path.isfile(self._file.path):
            return found
        directory = os.path.dirname(self._file.path)
        names = [name for name in os.listdir(directory or ".") if name.endswith((".yaml", ".yml"))]
        for name in sorted(names)[:_MAX_NEIGHBOURS]:
            if file := read_neighbour(os.path.join(directory, name), self._files, b"ConfigMap"):
                found = _config_maps(file) | found
        return found


def _counted(file: YamlFile, configurations: Iterator[Configuration]) -> list[Configuration]:
    found = list(islice(configurations, MAX_CONFIGURATIONS + 1))
    file.count("configurations", len(found), MAX_CONFIGURATIONS)
    return found


def _resources(file: YamlFile) -> Iterator[YamlNode]:
    for document in file.documents:
        yield from document["items"].items if document["kind"].text == "List" else [document]


def _config_maps(file: YamlFile) -> dict[str, dict[str, InlineConf]]:
    maps = (each for each in _resources(file) if each["kind"].text == "ConfigMap")
    return {each.at("metadata.name").text: _confs(file, each) for each in maps}


def _confs(file: YamlFile, config_map: YamlNode) -> dict[str, InlineConf]:
    return {key.text: file.inline_conf(value) for key, value in config_map["data"].pairs}


def _in_place(file: YamlFile, block: YamlNode) -> str:
    """A block's text, on the lines and in the columns that it has in the file."""
    conf = file.inline_conf(block)
    return "\n" * (conf.line - 1) + conf.text


def _inline_patroni(file: YamlFile, block: YamlNode, name: str) -> Iterator[Configuration]:
    if re.search(_CONTROL_LINE, file.text[block.start : block.end]):
        return
    inner = YamlFile(file.path, _in_place(file, block))
    yield from filter(None, (patroni.read_patroni(inner, each, name) for each in inner.documents))


def _inline_sql(file: YamlFile, block: YamlNode, name: str) -> Iterator[Configuration]:
    if re.search(_ALTER_SYSTEM, block.text):
        from pytest_walshadow.check.readers.sql import read_sql  # noqa: PLC0415 (slow)

        yield from filter(None, [read_sql(file.path, _in_place(file, block).encode(), name)])


def _at(file: YamlFile, at: str, files: Files) -> Iterator[Configuration]:
    nodes = [node for document in file.documents for node in _follow(document, at.strip("."))]
    if not nodes:
        likely = _likely_key(file)
        raise NotAConfiguration(f"has no key {at}" + (f"; try --at {likely}" if likely else ""))
    for node in nodes:
        name = at if len(nodes) == 1 else f"{at}, line {file.place(node.start)[0]}"
        if node.type == "str":
            mounts = {f"/{MAIN_FILE}": file.inline_conf(node)}
            yield read_mounted(file.path, "yaml", mounts, f"/{MAIN_FILE}", files, name)
            continue
        pairs = node.pairs or [_named_value(item) for item in node.items]
        if node.kind == "scalar" or not all(key and value for key, value in pairs):
            raise NotAConfiguration(f"has neither a mapping of settings nor conf text at {at}")
        configuration = Configuration(file.path, "yaml", name=name)
        configuration.config.partial = True
        for key, value in pairs:
            entry = file.entry(configuration, key, value, as_loaded(value))
            if value.kind != "scalar":
                reason = f"how a {value.kind} is written out depends on the tool"
                configuration.note(entry, "not-checked", reason, part="value")
            elif value.type != "null" and not is_templated(key):
                configuration.config.add([entry])
        yield configuration


def _named_value(item: YamlNode) -> tuple[YamlNode, YamlNode]:
    """An item of the lists that Ansible roles take, such as {option: work_mem, value: 4MB}."""
    return item["name"] or item["option"] or item["key"], item["value"] or item["val"]


def _follow(node: YamlNode, path: str) -> Iterator[YamlNode]:
    """What a key path leads to. A key may itself hold dots, as "postgresql.conf" does."""
    if not path:
        yield node
        return
    steps = {key.text: value for key, value in node.pairs}
    steps.update((str(index), item) for index, item in enumerate(node.items))
    for key, value in steps.items():
        if path == key or path.startswith(f"{key}."):
            yield from _follow(value, path[len(key) + 1 :])


def _likely_key(file: YamlFile) -> str | None:
    candidates = (each for document in file.documents for each in _candidates(document))
    return next((each.path for each in candidates if each.suits_at), None)


def _candidates(node: YamlNode, path: str = "", start: int | None = None) -> Iterator[_Candidate]:
    """The outermost parts that seem to hold settings. `start` is where the node's key stands."""
    keys = [key for key, _ in node.pairs] or [_named_value(item)[0] for item in node.items]
    names = [re.sub("(?<=[a-z])(?=[A-Z])", "_", key.text) for key in keys]
    # A list of names in upper case is a container's environment.
    names = [name for name in names if node.pairs or name.islower()]
    known = sum("_" in name and find_setting(name, MAJORS[-1:]) is not None for name in names)
    text = node.text or " ".join(item.text for item in node.items)
    # An alias stands far from the node that it repeats.
    start = node.start if start is None or start > node.start else start
    if 2 * known >= len(keys) > 0 or _is_conf_text(node):
        yield _Candidate(path or ".", start, node.end, suits_at=True)
    elif count_settings(re.findall(r"-c\s*([\w.]+)=", text)) or re.search(_ALTER_SYSTEM, text):
        yield _Candidate(path or ".", start, node.end, suits_at=False)
    else:
        prefix = f"{path}." if path else ""
        for key, value in node.pairs:
            yield from _candidates(value, prefix + key.text, key.start)
        for index, item in enumerate(node.items):
            yield from _candidates(item, f"{prefix}{index}") if item.children else ()


def _is_conf_text(node: YamlNode) -> bool:
    has_lines = node.style == "|" or "\n" in node.text
    return has_lines and "_" in node.text and looks_like_conf("", node.text)


def _lines_read(file: YamlFile, found: list[Configuration]) -> set[int | None]:
    places: list[tuple[str | None, int | None]] = []
    for each in found:
        places += [(entry.file, entry.line) for entry in (*each.positions, *each.config.entries)]
        places += [(note.problem.file, note.problem.line) for note in each.notes]
        places += each.pinned.values()
    return {line for path, line in places if path == file.path}


def _unread(candidate: _Candidate, place: guc.Entry, own: list[Configuration]) -> list[guc.Problem]:
    """Warn of a misspelt key in a document that has a reader. Anything else is not checked."""
    path = candidate.path[:200]
    if own and own[0].is_readable and own[0].kind not in ("compose", "kubernetes"):
        for meant in get_close_matches(path, _READ_AT, 1, cutoff=0.85):
            if meant != path:
                message = f"nothing reads settings at {path}"
                own[0].note(place, "ignored", message, f"did you mean {meant}?")
                return []
    reason = f"{path} seems to hold settings"
    reason += "; --at can check them" if candidate.suits_at else ", in a form that is not read"
    return [not_checked(place.file, place.line, None, reason)]
