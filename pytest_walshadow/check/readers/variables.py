"""Settings in YAML whose layout is up to a chart or a role: Helm values, Ansible, ConfigMaps.

They come as conf text, as a mapping, or as a list of names and values. What a template does with
them is not known, so the key above them decides how far they are trusted.
"""

import os
import re
from collections.abc import Iterator
from typing import Literal

from pytest_walshadow.check import names
from pytest_walshadow.check.classifier import is_postgres_conf
from pytest_walshadow.check.configuration import Configuration, NotAConfiguration, Reading
from pytest_walshadow.check.problems import NOT_CHECKED
from pytest_walshadow.check.readers.conf import read_mounted
from pytest_walshadow.check.readers.documents import YamlFile, YamlNode, as_loaded
from pytest_walshadow.check.readers.images import image_version
from pytest_walshadow.check.readers.patroni import Parameters
from pytest_walshadow.check.readers.translations import is_translation
from pytest_walshadow.check.source import Files, hide
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.majors import Version

_Keys = tuple[str, ...]
_Trust = Literal["exact", "names", "snake case", "known names"]
"""What reaches the server: all as it stands; every name; every name, converted; or some names."""

_MAX_CONFS = 500
_HOLDS_TEXT = r"(?i).*\.conf|[^.]*(conf|setting|param)[^.]*|block|content|line"
_HOLDS_SETTINGS = (
    r"(?i)conf|setting|param|option|flags|guc|tun(e|ing)|^data$|_dict$|^postgres(ql)?$"
)
_TASK = r"(.*\.)?postgresql_(set|alter_system)"
_HANDED_ON = rf"(?i)(pg|postgres(ql)?)_?(parameters|global_config_options)|{_TASK}"
_BITNAMI = r"postgresqlConfiguration|(postgresqlE|e)xtendedConf(iguration)?"
_VERSION_KEY = r"(?i)(postgres(ql)?|pg)(_?(major_?)?version)?|family|databaseVersion"


def read_variables(file: YamlFile, document: YamlNode, reading: Reading) -> Iterator[Configuration]:
    # JSON that nobody named is seldom input, and often a dump of what some server reported.
    if not reading.is_named and file.path.endswith(".json"):
        return
    if is_translation(file, document, needs_proof=reading.is_named):
        return
    roles = re.findall(r"\broles/([^/]*)", file.path)
    title = " ".join([*roles, os.path.basename(file.path), document.at("metadata.name").text])
    versions = {document: _stated_version(document, ())}
    taken: set[YamlNode] = set()
    for keys, parent, node in document.walk():
        if parent not in versions or node in taken or (parent.items and _is_idle(file, node)):
            continue
        if re.search(names.OTHER_PROGRAMS, keys[-1]):
            continue
        if _is_conf_text(f"{file.path} {title}", keys, parent, node):
            found = _conf_text(file, document, keys, parent, node)
        elif trust := _trust(keys, node):
            found = _settings(file, keys, node, trust)
        else:
            versions[node] = _stated_version(node, keys) or versions[parent]
            continue
        taken.add(node)
        found.likely_versions = set(filter(None, [_stated_version(node, keys) or versions[parent]]))
        words = [entry.name.lower() for entry in (*found.positions, *found.config.entries)]
        is_ours = names.lead_to_the_server(keys) or not names.are_anothers(words, title)
        if is_ours and (found.positions or found.reads):
            yield found


def read_at(file: YamlFile, at: str) -> Iterator[Configuration]:
    """What `--at` leads to. A key may itself hold dots, as "postgresql.conf" does."""
    for document in file.documents:
        for keys, parent, node in (((), document, document), *document.walk()):
            if ".".join(keys) != at.strip("."):
                continue
            if node.type == "str":
                yield _conf_text(file, document, keys or (at,), parent, node)
            elif node.kind != "scalar" and all(key and value for key, value in _pairs(keys, node)):
                yield _settings(file, keys or (at,), node, "exact")
            else:
                raise NotAConfiguration(f"has neither a mapping of settings nor conf text at {at}")


def _is_idle(file: YamlFile, task: YamlNode) -> bool:
    """Whether an Ansible task, with its loop, removes lines or is for other files or old majors."""
    when = file.text[task["when"].start : task["when"].end]
    if re.search(r"(?s)version.*<", when[:500]):
        return True
    return any(
        each["state"].text == "absent"
        or re.search(rf"{names.OTHER_PROGRAMS}|/recovery\.conf", target.text)
        for _, each in task.steps
        if (target := each["path"] or each["dest"])
    )


def _is_conf_text(title: str, keys: _Keys, parent: YamlNode, node: YamlNode) -> bool:
    if node.kind != "scalar" or not re.fullmatch(_HOLDS_TEXT, keys[-1]):
        return False
    if target := parent["path"] or parent["dest"]:  # a task that edits a file
        is_conf = ".conf" in target.text or target.is_templated
        keeps_a_part = parent["backrefs"] and "\\" in node.text
        if not is_conf or keeps_a_part or re.search(names.OTHER_PROGRAMS, target.text):
            return False
    is_shaped = keys[-1].endswith(".conf") or re.search(r"(?m)^[ \t]*[\w.]+[ \t]*=", node.text)
    is_ours = is_shaped and is_postgres_conf("/".join([title, target.text, *keys]), node.text)
    return bool(is_ours or (node.text and re.fullmatch(_BITNAMI, keys[-1])))


def _conf_text(
    file: YamlFile, document: YamlNode, keys: _Keys, parent: YamlNode, node: YamlNode
) -> Configuration:
    """The texts beside it are the files that it may include."""
    file.count("conf texts", 1, _MAX_CONFS)
    beside = parent.steps[:_MAX_CONFS] if "include" in node.text.lower() else []
    mounts = {f"/{key}": file.inline_conf(value) for key, value in (*beside, (keys[-1], node))}
    kind, label, main = "yaml", ".".join(keys), f"/{keys[-1]}"
    if document["kind"].text == "ConfigMap":
        kind, label = "kubernetes", document.at("metadata.name").text + main
    found = read_mounted(file.path, kind, mounts, main, Files(), label)
    found.identity = mounts[main].identity
    found.config.partial |= keys[-1] != MAIN_FILE
    return found


def _trust(keys: _Keys, node: YamlNode) -> _Trust | None:
    """None for a part that does not seem to be a server's settings."""
    if not node.children or not (node.items or re.search(f"{_HOLDS_SETTINGS}|{_TASK}", keys[-1])):
        return None
    if re.fullmatch(_BITNAMI, keys[-1]):
        return "snake case"
    if re.fullmatch(_HANDED_ON, keys[-1]):
        return "names"
    typed = [key.text for key, value in _pairs(keys, node) if not value.children]
    known = [name for name in map(_snake_case, typed) if names.meant_setting(name)]
    context = _snake_case(" ".join(keys))
    is_told = names.are_telling(known, context) or re.search(f"{names.POSTGRES}.*param", context)
    if not known or not is_told or 2 * len(known) < len(node.steps):
        return None
    is_plain = all(name == _snake_case(name) for name in typed)
    return "names" if is_plain and (node.items or keys[-1] == "parameters") else "known names"


def _settings(file: YamlFile, keys: _Keys, node: YamlNode, trust: _Trust) -> Configuration:
    found = Configuration(file.path, "yaml", name=".".join(keys))
    found.config.partial = True
    entries = []
    for key, value in _pairs(keys, node):
        name = key.text if trust in ("exact", "names") else _snake_case(key.text)
        text = as_loaded(value) if trust == "exact" else _as_written(as_loaded(value), file)
        if value.type == "null" or not key or key.is_templated or not (text or trust == "exact"):
            continue
        entry, setting = file.entry(found, key, value, text, name), names.find_setting(name)
        if setting and value.kind == "scalar" and file.line(value.start) != entry.line:
            beside = YamlNode("scalar", value.start, value.start)
            entry = file.entry(found, beside, value, text, name)
        if text != as_loaded(value):  # a fix would drop the quotes that the template needs
            found.positions[entry] = found.positions[entry]._replace(spell=None)
        # A template may add the unit, or have a use of its own for the key.
        is_open = not names.meant_setting(name) or (setting and setting.unit and text.isdigit())
        if value.kind != "scalar" or (trust == "known names" and is_open):
            found.note(entry, NOT_CHECKED, "how this is written out depends on the tool")
        else:
            entries.append(entry)
    if trust != "exact" and {"dcs", "patroni", "dynamicConfiguration"} & set(keys):
        Parameters(found, file).hand_to_patroni(entries)
    else:
        found.config.add(entries)
    return found


def _pairs(keys: _Keys, node: YamlNode) -> list[tuple[YamlNode, YamlNode]]:
    """A mapping's, or those of items such as {option: work_mem, value: 4MB} or {work_mem: 4MB}."""
    if node.items and all(len(each.pairs) == 1 for each in node.items):
        return [each.pairs[0] for each in node.items]
    items = [node] if keys and re.fullmatch(_TASK, keys[-1]) else node.items
    return [
        (
            i["option"] or i["param"] or i["parameter"] or i["key"] or i["name"],
            i["value"] or i["val"],
        )
        for i in items
        if i["state"].text != "absent"
    ] or node.pairs


def _snake_case(name: str) -> str:
    """A name in upper case is a variable of the environment, and stays one."""
    if names.is_setting(name) or name.isupper():
        return name.replace("_", "-") if name.isupper() else name
    return re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def _as_written(text: str, file: YamlFile) -> str:
    """A value without the quotes that it brings for a template which adds none."""
    if re.fullmatch(r"'(?:[^']|'')*'", text):
        return text[1:-1].replace("''", "'")
    if re.fullmatch("[0-9]+[mgt]b", text) and "postgresql_set" in file.text:
        return text.upper()  # that module does so
    is_computed = re.search(r"\{\w*DBInstance", text) or text in ("default", "_RESET")
    return hide(text) if is_computed else text


def _stated_version(node: YamlNode, keys: _Keys) -> Version | None:
    """What an image, a version or a path among a mapping's own values says."""
    is_ours = bool(keys and re.fullmatch("postgres(ql)?", keys[-1]))
    for key, value in (*node.steps, *node["version"].steps):
        number = r"(?i)(?:[a-z-]*postgres(?:ql)?_?)?(9|[12][0-9])(\.[0-9]+)?"
        found = names.version_in(value.text) if key in ("path", "dest") else None
        if key in ("image", "imageName"):
            repository = value["repository"].text or value["name"].text
            image = value.text or f"{repository}:{value['tag'].text}"
            found = image_version(image, is_postgres=is_ours and not repository)
        elif re.fullmatch(_VERSION_KEY, key) or (is_ours and key == "version"):
            found = Version(int(match[1])) if (match := re.fullmatch(number, value.text)) else None
        if found:
            return found
    return None
