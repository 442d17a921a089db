"""A line-based reader and editor, right until a step is replaced. Neither uses this package."""

import os
import re
import stat
import tempfile

from pytest_walshadow.subjects import Refused
from tests.conform.writers import NAME, WORD, carried, quote

STRING = r"'(?:[^'\\\n]|\\.|'')*'"
BARE = r"[^ \t\r#'=]+"
LEGAL_BARE = re.compile(
    r"[A-Za-z_\x80-\U0010ffff][A-Za-z_0-9\x80-\U0010ffff.:/-]*"
    r"|[+-]?(0x[0-9a-fA-F]+|[0-9]+)[A-Za-z]*|[+-]?[0-9]*\.[0-9]*([Ee][+-]?[0-9]+)?"
)
CONTROLS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}


def line_pattern(
    indent=r"[ \t\r]*", gap=r"[ \t\r]*=?[ \t\r]*", value=f"{STRING}|{BARE}", tail=None
):
    name = rf"{WORD}(?:\.{WORD})?(?![\w.:/\x80-\U0010ffff-])"
    tail = tail or r"[ \t\r]*(?:#.*)?"
    return re.compile(rf"(?P<head>{indent}(?P<name>{name}){gap})(?P<value>{value})(?P<tail>{tail})")


def key(name):
    lower = name.encode(errors="surrogateescape").lower().decode(errors="surrogateescape")
    return {"sort_mem": "work_mem", "vacuum_mem": "maintenance_work_mem"}.get(lower, lower)


def unquote(token):
    def unescape(match):
        if match[1]:
            return bytes([int(match[1], 8) % 256])
        return CONTROLS.get(match[2], match[2]) if match[2] else b"'"

    if token[0] != "'":
        return token
    data = re.sub(
        rb"''|\\([0-7]{1,3})|\\(.)", unescape, token[1:-1].encode(errors="surrogateescape")
    )
    return data.partition(b"\0")[0].decode(errors="surrogateescape")


def entries_of(directory):
    paths = sorted(directory.iterdir(), key=os.fsencode)
    return [p for p in paths if p.name.endswith(".conf") and p.name[0] != "." and p.is_file()]


def replacing(*, mode=True, owner=True, link=True, status_of=os.stat):
    def save(path, data):
        path, status = path.resolve() if link else path, status_of(path)
        handle, temporary = tempfile.mkstemp(prefix=".", dir=path.parent)
        with open(handle, "wb") as file:
            file.write(data)
        if owner:
            os.chown(temporary, status.st_uid, status.st_gid)
        if mode:
            os.chmod(temporary, stat.S_IMODE(status.st_mode))
        os.replace(temporary, path)

    return save


STEPS = {
    "decode": lambda data: data.decode(errors="surrogateescape"),
    "split": lambda text: text.split("\n"),
    "pattern": line_pattern(),
    "key": key,
    "same": lambda found, wanted: found == wanted,
    "unquote": unquote,
    "directives": ("include", "include_if_exists", "include_dir"),
    "entries_of": entries_of,
    "choose": list,
    "spell": quote,
    "change": lambda match, token: match["head"] + token + match["tail"],
    "is_done": lambda token, value: False,
    "remove": list,
    "append": lambda lines, line: [*lines, line, ""],
    "finish": str,
    "save": lambda path, data: path.write_bytes(data),
}


class Tool:
    def __init__(self, **steps):
        self.steps = steps
        vars(self).update(STEPS | steps)

    def __add__(self, other):
        return type(self)(**self.steps, **other.steps)

    def walk(self, path, files, depth=0):
        """Each line that is neither blank nor a comment: its file, its index and its match."""
        if depth > 10 or not path.is_file():
            raise Refused("cannot include that")
        try:
            lines = files.setdefault(path, self.split(self.decode(path.read_bytes())))
        except UnicodeError:
            raise Refused("not UTF-8") from None
        for index, line in enumerate(lines):
            match = self.pattern.fullmatch(line)
            if match and self.key(match["name"]) in self.directives:
                for each in self.included(path, self.key(match["name"]), unquote(match["value"])):
                    yield from self.walk(each, files, depth + 1)
            elif match or not re.match(r"[ \t\r]*(#|\Z)", line):
                yield path, index, match

    def included(self, path, directive, name):
        target = type(path)(os.path.normpath(path.parent / name))
        if not name or (directive == "include_dir" and not target.is_dir()):
            raise Refused("cannot include that")
        if directive == "include_dir":
            return self.entries_of(target)
        return [target] if directive == "include" or target.exists() else []


class Reader(Tool):
    def read(self, path, *, version):
        settings = {}
        for _, _, match in self.choose(self.walk(path, {})):
            token = match["value"] if match else "\0"
            is_word = LEGAL_BARE.fullmatch(token) and not ("." in token and NAME.fullmatch(token))
            if "\0" in token or not (token[0] == "'" or is_word):
                raise Refused("syntax error")
            if key(match["name"]) not in STEPS["directives"]:
                settings[self.key(match["name"])] = self.unquote(token)
        return settings


class Editor(Tool):
    def edit(self, path, *, set, unset, version):
        if not all(carried(name, value) for name, value in set.items()):
            raise Refused("no file can carry it")
        files = {}
        lines = [line for line in self.walk(path, files) if line[2]]
        before = {each: list(text) for each, text in files.items()}

        def lines_of(name):
            return [line for line in lines if self.same(self.key(line[2]["name"]), self.key(name))]

        for name in unset:
            for file, index, _ in self.remove(lines_of(name)):
                files[file][index] = "#" + files[file][index]
        for name, value in set.items():
            for file, index, match in self.choose(lines_of(name)):
                if not self.is_done(match["value"], value):
                    files[file][index] = self.change(match, self.spell(value))
            if not lines_of(name):
                files[path] = self.append(files[path], f"{name} = {self.spell(value)}")
        for file, text in files.items():
            if text != before[file]:
                self.save(file, self.finish("\n".join(text)).encode(errors="surrogateescape"))


class ManagedBlock(Editor):
    """It comments out old lines and appends a block, in place of the last one if it forgets."""

    forgets = False

    def edit(self, path, *, set, unset, version):
        if not all(carried(name, value) for name, value in set.items()):
            raise Refused("no file can carry it")
        super().edit(path, set={}, unset=[*unset, *set], version=version)
        text = self.decode(path.read_bytes())
        text = text.partition("\n# managed\n")[0] if self.forgets else text
        block = "".join(f"{name} = {quote(value)}\n" for name, value in set.items())
        self.save(path, f"{text}\n# managed\n{block}".encode(errors="surrogateescape"))


class LineReplacer(Editor):
    """It replaces the old line's text wherever that stands in the file."""

    def edit(self, path, *, set, unset, version):
        old = [match for _, _, match in self.walk(path, {}) if match and match["name"] in set]
        super().edit(path, set=set, unset=unset, version=version)
        text = self.decode(path.read_bytes())
        for match in old:
            text = text.replace(
                f"{match[0]}\n", self.change(match, quote(set[match["name"]])) + "\n"
            )
        self.save(path, text.encode(errors="surrogateescape"))


class OneAtATime(Editor):
    """It has saved the first settings by the time that it refuses one."""

    def edit(self, path, *, set, unset, version):
        super().edit(path, set={}, unset=unset, version=version)
        for name, value in set.items():
            super().edit(path, set={name: value}, unset=[], version=version)


def reader_that_includes(alter):
    """`alter` gets the including file, the directive and its argument, and returns all three."""
    return Reader(included=lambda *include: Tool().included(*alter(*include)))


def bare_if(pattern):
    return Editor(spell=lambda value: value if re.fullmatch(pattern, value) else quote(value))


def keeps_style(match, token):
    """A value that had no quotes gets none, if it has no blank."""
    is_bare = match["value"][0] != "'" and re.fullmatch(r"'[\w.*/,-]+'", token)
    return match["head"] + (token[1:-1] if is_bare else token) + match["tail"]


def through_a_template(match, token):
    try:
        return match.expand(rf"\g<head>{token}\g<tail>")
    except (re.error, IndexError):
        raise Refused("bad escape") from None


def uncomments(pattern, count):
    """It revives comments that name a new setting, if there are that many."""

    def append(lines, line):
        name = re.escape(line.partition(" ")[0])
        found = [n for n, text in enumerate(lines) if re.match(pattern.format(name), text)]
        if len(found) < count:
            return [*lines, line, ""]
        return [line, *(text.lstrip("#") if n in found else text for n, text in enumerate(lines))]

    return Editor(append=append)


def hash_ends_value(match, token):
    _, mark, comment = match[0].partition("#")
    return f"{match['head']}{token} {mark}{comment}".replace(" #x'", " x'")


# Each with the parts of the sweep that show it soonest, and a piece of the id that it must get.
EDITORS = {
    "old-value-with-quote": (
        Editor(pattern=line_pattern(value=rf"'[^']*'|{BARE}", tail=".*")),
        "actions",
        "changed/quote",
    ),
    "first-duplicate": (Editor(choose=lambda lines: lines[:1]), "actions", "duplicate"),
    "keeps-quoting-style": (Editor(change=keeps_style), "pairs", "no-start/"),
    "bare-digits-and-dots": (bare_if(r"[0-9.]+"), "values", "no-start/number"),
    "bare-amounts": (bare_if(r"[0-9]+(\.[0-9]+)?[kMG]B"), "values", "no-start/amount"),
    "loses-mode": (Editor(save=replacing(mode=False)), "placings", "damaged/mode"),
    "breaks-links": (Editor(save=replacing(link=False)), "placings", "damaged/linked-main"),
    "regex-template": (Editor(change=through_a_template), "values", "backslash"),
    "removes-last-only": (Editor(remove=lambda lines: lines[-1:]), "actions", "added/duplicate"),
    "case-sensitive": (Editor(key=str), "actions", "name-upper-case"),
    "name-as-prefix": (Editor(same=str.startswith), "actions", "similar-name"),
    "name-as-suffix": (Editor(same=str.endswith), "actions", "similar-name"),
    "needs-equals": (
        Editor(
            pattern=line_pattern(gap=r"(?:[ \t\r]*=|(?<=include)|(?<=_dir)|(?<=_exists))[ \t\r]*")
        ),
        "actions",
        "no-equals",
    ),
    "no-indent": (Editor(pattern=line_pattern(indent="")), "actions", "indent"),
    "edits-comments": (Editor(pattern=line_pattern(indent=r"[ \t\r#]*")), "values", "comment"),
    "greedy-value": (
        Editor(
            pattern=line_pattern(value=rf"'.*?'(?=[ \t\r]*(?:#|$))|{BARE}", tail=".*"),
            change=hash_ends_value,
        ),
        "actions",
        "hash",
    ),
    "no-includes": (Editor(directives=()), "actions", "include"),
    "no-include-dir": (
        Editor(directives=("include", "include_if_exists")),
        "actions",
        "include-dir",
    ),
    "glues-lines": (
        Editor(append=lambda lines, line: [*lines[:-1], lines[-1] + line, ""]),
        "actions",
        "no-final-newline",
    ),
    "splitlines": (Editor(split=str.splitlines), "actions", "comment-line-end"),
    "strict-utf8": (Editor(decode=bytes.decode), "actions", "non-utf8"),
    "done-if-equal-in-any-case": (
        Editor(is_done=lambda token, value: unquote(token).lower() == value.lower()),
        "values",
        "changed/upper-case",
    ),
    "done-if-token-is-equal": (
        Editor(is_done=lambda token, value: token.strip("'") == value),
        "values",
        "looks-done",
    ),
    "replaces-old-text": (
        Editor(change=lambda match, token: match[0].replace(match["value"], token, 1)),
        "values",
        "looks-done",
    ),
    "tabs-to-spaces": (
        Editor(finish=lambda text: text.replace("\t", " ")),
        "shapes",
        "changed/tab",
    ),
    "cuts-long-files": (Editor(finish=lambda text: text[:65536]), "bystanders", "no-start/"),
    "forgets-its-block": (ManagedBlock(forgets=True), "second edits", "second-edit"),
    "refuses-half-way": (OneAtATime(), "several", "several-settings"),
    "drops-equal-lines": (
        Editor(finish=lambda text: "\n".join(dict.fromkeys(text.split("\n")))),
        "shapes",
        "duplicate",
    ),
    "replaces-old-line": (LineReplacer(), "shapes", "similar-name"),
    "uncomments-prose": (uncomments(r"# {}( [a-z]+)+$", 1), "mentions", "comment"),
    "uncomments-every-example": (uncomments(r"#{} = ", 2), "mentions", "comment"),
    "mode-of-the-link": (
        Editor(save=replacing(status_of=os.lstat)),
        "placings",
        "damaged/linked-main",
    ),
}
READERS = {
    "first-duplicate-wins": (Reader(choose=lambda lines: [*lines][::-1]), "shapes", "duplicate"),
    "no-escapes": (
        Reader(unquote=lambda t: t[1:-1].replace("''", "'") if t[0] == "'" else t),
        "shapes",
        "backslash",
    ),
    "hash-in-quotes": (
        Reader(split=lambda text: re.sub("#.*", "", text).split("\n")),
        "shapes",
        "refused/hash",
    ),
    "names-keep-their-case": (Reader(key=str), "shapes", "name-upper-case"),
    "no-include-dir": (
        Reader(directives=("include", "include_if_exists")),
        "shapes",
        "include-dir",
    ),
    "hidden-files": (
        Reader(entries_of=lambda d: sorted(filter(os.path.isfile, d.iterdir()))),
        "shapes",
        "added/include-dir",
    ),
    "splitlines": (Reader(split=str.splitlines), "shapes", "crlf"),
    "strips-values": (Reader(unquote=lambda token: unquote(token).strip()), "shapes", "changed/"),
    "semicolons": (
        Reader(pattern=line_pattern(tail=r";?[ \t\r]*(?:#.*)?")),
        "lines",
        "read/accepted/",
    ),
    "ini-comments": (
        Reader(unquote=lambda token: re.sub(r"\s;.*", "", unquote(token))),
        "lines",
        "line-like",
    ),
    "resolves-links": (
        reader_that_includes(lambda path, *rest: (path.resolve(), *rest)),
        "placings",
        "linked-main",
    ),
    "folds-file-names": (
        reader_that_includes(lambda path, directive, name: (path, directive, name.lower())),
        "shapes",
        "file-name",
    ),
}
