"""YAML and JSON as trees whose nodes know their place, read within limits."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import yaml

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.readers.conf import InlineConf
from pytest_walshadow.check.source import (
    Files,
    SourceText,
    Unreadable,
    has_placeholder,
    hide,
    hide_placeholders,
)

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 100
MAX_NODES = 100_000
"""In one file. A node counts again for each alias that repeats it, and a long text as several."""

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVER = yaml.resolver.Resolver()
_HINTS = (
    ("(?m)^``", "remove the Markdown fence"),
    (r"(?m)^ *\t", "indent with spaces, not with tabs"),
    ("\xa0", "replace the no-break space (U+00A0) with a plain one"),
    (r"(?m)^\s*//", "JSON and YAML have no // comments"),
    ("", "check the indentation and the quotes, here and just above"),
)
_ALONE = (r"[ \t]*[\"']?", r"[\"']?[ \t]*(?::[ \t]*[|>]?[+-]?)?(?:[ \t]+#.*)?", "# ")


class YamlNode:
    """A mapping, a list or a scalar. Asking for a part that is not there gives `MISSING`."""

    def __init__(self, kind: str, start: int = 0, end: int = 0, text: str = "") -> None:
        self.kind = kind
        self.start = start
        self.end = end
        self.text = text
        self.style: str | None = None
        self.tag: str | None = None
        self.own_tag: str | None = None
        """A tag of the tool that reads the file, such as Compose's `!reset`."""
        self.children: list[YamlNode] = []
        self.size = 1
        self.depth = 0

    def __bool__(self) -> bool:
        return self is not MISSING

    def __getitem__(self, key: str) -> "YamlNode":
        return self.pair(key)[1]

    def pair(self, key: str) -> tuple["YamlNode", "YamlNode"]:
        return self._by_key.get(key, (MISSING, MISSING))

    def at(self, path: str) -> "YamlNode":
        node = self
        for key in path.split("."):
            node = node[key]
        return node

    def walk(
        self, keys: tuple[str, ...] = ()
    ) -> Iterator[tuple[tuple[str, ...], "YamlNode", "YamlNode"]]:
        """Each node below this one, after the keys that lead to it and its parent."""
        for key, child in self.steps:
            yield (*keys, key), self, child
            if child.children:
                yield from child.walk((*keys, key))

    @property
    def steps(self) -> list[tuple[str, "YamlNode"]]:
        """A mapping's values by key, or a list's items by number."""
        numbered = [(str(index), item) for index, item in enumerate(self.items)]
        return numbered or [(key.text, value) for key, value in self.pairs]

    @property
    def is_templated(self) -> bool:
        return has_placeholder(self.text)

    @property
    def items(self) -> list["YamlNode"]:
        return self.children if self.kind == "list" else []

    @cached_property
    def pairs(self) -> list[tuple["YamlNode", "YamlNode"]]:
        """A mapping's keys and values, with those that `<<` merges in. Repeated keys are kept."""
        if self.kind != "mapping":
            return []
        own, merged = [], {}
        for key, value in zip(self.children[::2], self.children[1::2], strict=True):
            if key.text == "<<" and not key.style:
                for other in reversed(value.items or [value]):
                    merged.update({pair[0].text: pair for pair in other.pairs})
            else:
                own.append((key, value))
        names = {key.text for key, _ in own}
        return [pair for name, pair in merged.items() if name not in names] + own

    @cached_property
    def _by_key(self) -> dict[str, tuple["YamlNode", "YamlNode"]]:
        return {pair[0].text: pair for pair in self.pairs}

    @property
    def type(self) -> str:
        """As YAML 1.1 has it: str, bool, int, float, null, timestamp, list or mapping."""
        if self.kind != "scalar":
            return self.kind
        implicit = (not self.style, bool(self.style))
        tag: str = self.tag or _RESOLVER.resolve(yaml.ScalarNode, self.text, implicit)
        return tag.rpartition(":")[2]

    def load(self) -> Any:
        """The value that `yaml.safe_load` gives. A scalar that it would refuse stays text."""
        if self.kind == "list":
            return [item.load() for item in self.items]
        if self.kind == "mapping":
            return {key.text: value.load() for key, value in self.pairs}
        node = yaml.ScalarNode(f"tag:yaml.org,2002:{self.type}", self.text)
        try:
            is_sane = len(self.text) < 1000  # Python refuses to print a far longer integer
            return yaml.SafeLoader("").construct_object(node) if is_sane else self.text
        except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError):
            return self.text


MISSING = YamlNode("null")


class YamlFile(SourceText):
    """A file's documents. Raises Unreadable."""

    def __init__(self, path: str, content: bytes) -> None:
        if len(content) > MAX_BYTES:
            raise Unreadable("limit", f"it is larger than {MAX_BYTES >> 20} MB")
        try:
            super().__init__(path, text := content.decode())
            self.documents = list(_compose(hide_placeholders(text)))
        except UnicodeDecodeError as error:
            offset = len(content[: error.start].decode())
            raise Unreadable(
                "encoding", "the file is not UTF-8", "save it as UTF-8", offset
            ) from None
        except yaml.MarkedYAMLError as error:
            if "nesting depth" in str(error.problem):  # libyaml's scanner, which runs ahead
                _require_room(0, MAX_DEPTH + 1)
            offset = error.problem_mark.index if error.problem_mark else 0
            raise _invalid(text, str(error.problem), offset) from None
        except yaml.reader.ReaderError:
            match = yaml.reader.Reader.NON_PRINTABLE.search(text)
            offset = match.start() if match else 0
            raise _invalid(text, "control characters are not allowed", offset) from None

    def entry(
        self, found: Configuration, key: YamlNode, value: YamlNode, text: str, name: str = ""
    ) -> guc.Entry:
        """The entry for a key and its value, which its tool hands on as `name` and `text`."""
        quote = bool(key.style)
        source = self.text[value.start : value.end]
        is_json = self.path.endswith(".json")

        def spell(new: str) -> str:
            is_word = (
                re.fullmatch(r"\w[\w./-]+", new) and YamlNode("scalar", text=new).type == "str"
            )
            if value.style == "'" and new.isprintable():
                return "'" + new.replace("'", "''") + "'"
            is_plain = is_word and not value.style and not is_json
            return new if is_plain else json.dumps(new, ensure_ascii=False)

        # A value with an anchor or a tag may be used elsewhere, or mean more than its text.
        is_replaceable = value.kind == "scalar" and source[:1] not in "&!|>"
        return found.entry_at(
            self,
            name or key.text,
            text,
            (key.start + quote, key.end - quote),
            (value.start, value.end),
            spell=spell if is_replaceable else None,
            alone=_ALONE,
        )

    def inline_conf(self, node: YamlNode) -> InlineConf:
        """A scalar as conf text. The lines of a `|` block are the file's own."""
        line = self.line(node.start)
        if node.style != "|":
            return InlineConf(self.path, line, node.text, is_literal=False)
        return InlineConf(self.path, line + 1, hide_placeholders(self.body(node)), is_literal=True)

    def body(self, block: YamlNode) -> str:
        """A `|` block's lines as they stand in the file."""
        return self.text[block.start : block.end].partition("\n")[2]


def read_neighbour(path: str, files: Files, having: bytes = b"") -> YamlFile | None:
    """A file that another refers to, if it is there, has these bytes and can be read."""
    with suppress(OSError, Unreadable):
        if os.path.isfile(path) and having in (content := files.read(path, MAX_BYTES)):
            return YamlFile(path, content)
    return None


def as_loaded(value: YamlNode) -> str:
    """The text that a program writes for a value after loading it: `0640` is 416, `on` is true."""
    if value.type in ("bool", "int", "float"):
        return str(value.load()).lower()
    return value.text if value.kind == "scalar" else str(value.load())


def _compose(text: str) -> Iterator[YamlNode]:
    """PyYAML's own composer recurses without bound, and cannot count what aliases repeat."""
    shift = text.startswith("\ufeff")
    anchors: dict[str, YamlNode] = {}
    stack: list[tuple[YamlNode, str | None]] = []
    total = 0
    for event in yaml.parse(text[shift:], Loader=_LOADER):
        assert event.start_mark
        assert event.end_mark
        start, end = event.start_mark.index + shift, event.end_mark.index + shift
        anchor = None
        if isinstance(event, yaml.ScalarEvent):
            node, anchor = YamlNode("scalar", start, end, event.value), event.anchor
            node.style, node.tag = event.style or None, event.tag
            if node.tag and node.tag.startswith("!"):  # the reading tool's own, such as !vault
                is_plain = node.tag in ("!", "!override", "!reset")  # the last two are Compose's
                node.text = node.text if is_plain else hide(node.tag)
                node.own_tag, node.tag = node.tag, None
            node.size += len(node.text) // 100
            total += node.size
        elif isinstance(event, yaml.CollectionStartEvent):
            kind = "mapping" if isinstance(event, yaml.MappingStartEvent) else "list"
            stack.append((YamlNode(kind, start), event.anchor))
            stack[-1][0].own_tag = event.tag
            total += 1
            _require_room(total, len(stack))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            node, anchor = stack.pop()
            node.end = end
            node.size += sum(child.size for child in node.children)
            node.depth = 1 + max((child.depth for child in node.children), default=0)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _invalid(text, "an alias has no finished anchor before it", start)
            node = anchors[event.anchor]
            total += node.size
        else:
            continue
        _require_room(total, len(stack) + node.depth)
        if anchor:
            anchors[anchor] = node
        if stack:
            stack[-1][0].children.append(node)
        else:
            yield node


def _invalid(text: str, reason: str, offset: int) -> Unreadable:
    near = text[max(0, offset - 200) : offset + 2]
    hint = next(hint for cause, hint in _HINTS if re.search(cause, near))
    return Unreadable("yaml", f"the file is not valid YAML or JSON: {reason}", hint, offset)


def _require_room(nodes: int, depth: int) -> None:
    if nodes > MAX_NODES:
        reason = f"it has more than {MAX_NODES:,} keys and values, once its aliases are expanded"
        raise Unreadable("limit", reason)
    if depth > MAX_DEPTH:
        raise Unreadable("limit", f"it is nested more than {MAX_DEPTH} deep")
