"""Offer each document of a YAML or JSON file to the readers, and list what none of them took."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from pytest_walshadow import guc
from pytest_walshadow.check import names
from pytest_walshadow.check.classifier import COMPOSE_FILE, TEMPLATE, TEMPLATE_SUFFIXES
from pytest_walshadow.check.configuration import (
    Configuration,
    NotAConfiguration,
    Reading,
    without_verdict,
)
from pytest_walshadow.check.readers import compose, operators, patroni, rails, variables, workloads
from pytest_walshadow.check.readers.documents import MAX_BYTES, YamlFile, YamlNode
from pytest_walshadow.check.readers.sql import read_sql
from pytest_walshadow.check.readers.translations import is_translation
from pytest_walshadow.check.source import SourceText, Unreadable
from pytest_walshadow.guc.text import decode

MAX_CONFIGURATIONS = 500

# If one of these finds a configuration, it has the whole document.
TOOL_READERS = (operators.read_cluster, patroni.read_patroni)
# Failing that, each of these takes the parts that it knows.
PART_READERS = (
    compose.read_compose,
    workloads.read_workload,
    workloads.read_workflow,
    rails.read_rails,
    variables.read_variables,
)

_MAX_LISTED_LINES = 20
# Parsing is slow, so a search takes only a file that names a setting or has both kinds of word.
_SERVER_WORDS = (b"postg", b"timescale", b"pgvect", b"paradedb", b"pgparam", b"extendedconf")
_SETTING_WORDS = (
    rb"parameters|scope:|option:|conf\b|configuration:|initdb|_args|_flags|_preload_|postgresql_set"
    rb"|[\s\"'\[](?:-c[\s\"',]|-c\w+=|-[bnsf]\b|--[\w.-]+=)"
)
_SURELY_OURS = r"(?m)postgresql\.cnpg\.io/|acid\.zalan\.do/|crunchydata\.com/|^(bootstrap|scope):"
_DEFINITION = rb"(?m)^kind: CustomResourceDefinition\b"
# The keys of a file in a ConfigMap or a chart, of Argo's values, and of Spilo's variable.
_HOLDS_A_FILE = r".*\.(sql|ya?ml)|values|(SPILO|PATRONI)_CONFIGURATION"


def read_yaml(path: str, content: bytes, reading: Reading) -> list[Configuration]:
    """A file's configurations. Raises NotAConfiguration if it is of no known kind and has none."""
    is_compose = bool(re.fullmatch(COMPOSE_FILE, os.path.basename(path)))
    if b"CustomResourceDefinition" in content:  # these are huge, and only describe settings
        parts = re.split(rb"(?m)^(?=---)", content)
        content = b"".join(re.sub(b".+", b"", p) if re.search(_DEFINITION, p) else p for p in parts)
    lines = dict(names.settings_named(content[:MAX_BYTES]))
    has_settings = bool(lines or (b" variables:" in content and re.match(rails.SIGNS, content)))
    is_likely = has_settings or _may_set_something(content, reading.at)
    if not (reading.is_named or is_likely or is_compose):
        return []
    source = SourceText(path, decode(content[: MAX_BYTES + 1]))
    try:
        file = YamlFile(path, content)
        found = list(islice(_configurations(file, reading), MAX_CONFIGURATIONS + 1))
        file.count("configurations", len(found), MAX_CONFIGURATIONS)
    except Unreadable as error:
        is_template = path.endswith(TEMPLATE_SUFFIXES) or re.search(r"\{[{%]|<%", source.text)
        if error.code == "yaml" and is_template:
            return _passed_over(path, TEMPLATE, reading, has_settings)
        is_ours = is_compose or (error.code != "limit" and re.search(_SURELY_OURS, source.text))
        if reading.is_named or (is_likely and is_ours):
            return [without_verdict(source, "yaml", error)]
        return _passed_over(path, f"cannot be read: {error}", reading, has_settings or is_compose)
    if reading.is_named and not found and not any(_is_known(file, d) for d in file.documents):
        raise NotAConfiguration("is of no known kind; say where its settings are with --at")
    for line in _unread(file, lines, found)[:_MAX_LISTED_LINES]:
        place = guc.Entry(lines[line], "", path, line)
        reading.skip(place, "this seems to be a setting, in a form that is not read")
    return found


def _may_set_something(content: bytes, at: str | None) -> bool:
    if at and os.fsencode(at.rpartition(".")[2]) in content:
        return True
    text = content.replace(b"\0", b"").lower()
    return any(word in text for word in _SERVER_WORDS) and bool(re.search(_SETTING_WORDS, text))


def _passed_over(path: str, reason: str, reading: Reading, is_listed: bool) -> list[Configuration]:
    if reading.is_named:
        raise NotAConfiguration(reason)
    if is_listed:
        reading.skip(path, f"this file {reason}")
    return []


def _is_known(file: YamlFile, document: YamlNode) -> bool:
    is_resource = bool(document["apiVersion"] and document["kind"])
    return is_resource or bool(document["jobs"]) or compose.is_compose(file, document)


def _configurations(file: YamlFile, reading: Reading, depth: int = 0) -> Iterator[Configuration]:
    if reading.at and (chosen := list(variables.read_at(file, reading.at))):
        yield from chosen
        return
    if reading.at and reading.is_named:
        raise NotAConfiguration(f"has no key {reading.at}")
    for document in workloads.resources(file):
        if own := [each for read in TOOL_READERS for each in read(file, document, reading)]:
            yield from own
        else:
            yield from (each for read in PART_READERS for each in read(file, document, reading))
            yield from _embedded(file, document, reading, depth)


def _embedded(
    file: YamlFile, document: YamlNode, reading: Reading, depth: int
) -> Iterator[Configuration]:
    """The configurations of the `|` blocks that hold a script, or YAML of their own."""
    for keys, parent, node in document.walk() if depth < 2 else ():
        key = parent["name"].text if keys[-1] == "value" else keys[-1]
        if node.style == "|" and re.fullmatch(_HOLDS_A_FILE, key):
            file.count("embedded files", 1, MAX_CONFIGURATIONS)
            name = "/".join(filter(None, [document.at("metadata.name").text, key]))
            text = ("\n" * file.line(node.start) + file.body(node)).encode()  # at its own lines
            inner = reading._replace(is_named=False, at=None)
            with suppress(Unreadable, NotAConfiguration):  # its lines are listed as not read
                if key.endswith(".sql"):
                    yield from read_sql(file.path, text, inner, name=name)
                else:
                    yield from _configurations(YamlFile(file.path, text), inner, depth + 1)


def _unread(file: YamlFile, lines: dict[int, str], found: list[Configuration]) -> list[int]:
    """Those of the lines that seem to give the server a setting, but that no reader took."""
    places: list[tuple[str | None, int | None]] = []
    for each in found:
        entries = (*each.positions, *each.config.entries, *(f.entry for f in each.config.faults))
        places += [(entry.file, entry.line) for entry in entries]
        places += [(note.file, note.line) for note in each.notes]
        places += each.pinned.values()
    unread = lines.keys() - {line for path, line in places if path == file.path}
    doubtful = {line for line in unread if names.may_be_anothers(file.path, lines[line])}
    for document in file.documents if unread else ():
        if is_translation(file, document, needs_proof=True):
            unread -= set(range(file.line(document.start), file.line(document.end) + 1))
        for keys, _, node in document.walk() if doubtful else ():
            if names.lead_to_the_server(keys):
                doubtful.discard(file.line(node.start))
    return sorted(unread - doubtful)
