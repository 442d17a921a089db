"""Writers with one fault each, and correct ones with unusual spelling. None uses this package."""

import html
import json
import os.path
import re
import string
import textwrap
import unicodedata

from pytest_walshadow.subjects import Refused

WORD = r"[A-Za-z_\x80-\U0010ffff][A-Za-z_0-9\x80-\U0010ffff]*"
NAME = re.compile(rf"{WORD}(\.{WORD})?")
UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)


def quote(value):
    return "'" + value.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n") + "'"


def carried(name, value):
    return NAME.fullmatch(name) and "\0" not in value


class Writer:
    """Correct, until one of its steps is replaced."""

    def __init__(self, **steps):
        self.steps = steps

    def __add__(self, other):
        return Writer(**self.steps, **other.steps)

    def write(self, settings, *, version):
        step = {
            "accepts": carried,
            "items": list,
            "alter": str,
            "spell": quote,
            "line": "{} = {}\n".format,
            "finish": str,
            **self.steps,
        }
        if not all(step["accepts"](name, value) for name, value in settings.items()):
            raise Refused("no")
        items = step["items"](settings.items())
        lines = (step["line"](name, step["spell"](step["alter"](value))) for name, value in items)
        return step["finish"]("".join(lines))


class Accumulating(Writer):
    def write(self, settings, *, version):
        super().write(settings, version=version)
        self.kept = dict(list(getattr(self, "kept", {}).items())[-1:]) | settings
        return super().write(self.kept, version=version)


def escaping(*pairs):
    def spell(value):
        for pair in pairs:
            value = value.replace(*pair)
        return f"'{value}'"

    return Writer(spell=spell)


def bare_if(pattern, test=re.fullmatch):
    return Writer(spell=lambda value: value if test(pattern, value) else quote(value))


def altering(alter):
    return Writer(alter=alter)


def refusing(test):
    return Writer(accepts=lambda name, value: carried(name, value) and not test(name, value))


def keeping(test):
    return Writer(items=lambda items: [item for item in items if test(*item)])


def each_character(spell):
    return Writer(spell=lambda value: f"'{''.join(spell(c) or quote(c)[1:-1] for c in value)}'")


def is_float(_, value):
    try:
        return float(value) is not None and value.isascii() and value == value.strip()
    except ValueError:
        return False


def in_chunks(value):
    escaped = quote(value)[1:-1]
    return f"'{escaped[:8191]}'" if len(escaped) > 8191 else f"'{escaped}'"


B, Q, N = ("\\", "\\\\"), ("'", "''"), ("\n", "\\n")

# Each with a piece of the id that it must get.
FAULTY = {
    "newline-raw": (escaping(B, Q), "no-start/newline"),
    "backslash-raw": (escaping(Q, N), "changed/backslash"),
    "quote-raw": (escaping(B, N), "no-start/quote"),
    "escapes-in-the-wrong-order": (escaping(N, B, Q), "changed/newline"),
    "first-quote-only": (escaping(B, (*Q, 1), N), "quote.twice"),
    "first-three-backslashes": (escaping((*B, 3), Q, N), "changed/escape"),
    "first-newline-only": (escaping(B, Q, (*N, 1)), "newline.twice"),
    "doubled-quotes-kept": (escaping(B, ("''", "'"), Q, N), "changed/quote.twice"),
    "escaped-quote-kept": (escaping(("\\'", "'"), B, Q, N), "changed/escape"),
    "vertical-tab-as-v": (escaping(B, Q, N, ("\v", "\\v")), "control-0b"),
    "bell-as-a": (escaping(B, Q, N, ("\a", "\\a")), "control-07"),
    "form-feed-as-b": (escaping(B, Q, N, ("\f", "\\b")), "control-0c"),
    "return-as-n": (escaping(B, Q, N, ("\r", "\\n")), "carriage-return"),
    "percent-doubled": (escaping(B, Q, N, ("%", "%%")), "percent"),
    "double-quote-doubled": (escaping(B, Q, N, ('"', '""')), "double-quote"),
    "delete-in-hex": (escaping(B, Q, N, ("\x7f", "\\x7f")), "control-7f"),
    "short-octal": (each_character(lambda c: c == "\x1b" and "\\33"), "digit"),
    "octal-of-code-point": (
        each_character(lambda c: "\x80" <= c <= "\xff" and f"\\{ord(c):o}"),
        "non-ascii",
    ),
    "astral-as-json": (each_character(lambda c: c > "\uffff" and json.dumps(c)[1:-1]), "astral"),
    "e-string": (Writer(spell=lambda v: "E" * ("\\" in v) + quote(v)), "backslash"),
    "already-quoted": (bare_if(r"'[a-z]+'"), "changed/quoted"),
    "bare-dotted-word": (bare_if(r"[a-z][a-z.]*"), "no-start/dot"),
    "bare-exponent": (Writer(spell=lambda v: v if is_float(0, v) else quote(v)), "no-start/number"),
    "bare-fraction-with-unit": (bare_if(r"[0-9]+(\.[0-9]+)?(kB|MB|GB)?"), "no-start/amount"),
    "bare-alphanumeric": (bare_if(r"[A-Za-z0-9]+"), "no-start/number"),
    "bare-unicode-digits": (bare_if(r"\d+"), "no-start/number"),
    "bare-address": (bare_if(r"[0-9][0-9.]*"), "no-start/number"),
    "bare-upper-case-hex": (bare_if(r"0[xX][0-9a-fA-F]+"), "no-start/number"),
    "bare-before-newline": (bare_if(r"[a-z]+$", re.match), "newline.last"),
    "bare-empty": (bare_if(r"[a-z]*"), "no-start/empty"),
    "bare-path": (bare_if(r"[a-z/]+"), "slash"),
    "bare-lone-sign": (bare_if(r"-?[0-9]*(?<=.)"), "minus"),
    "strip": (altering(str.strip), "space.first"),
    "strip-trailing-space": (altering(lambda v: v.rstrip(" ")), "space.last"),
    "strip-leading-bom": (altering(lambda v: v.lstrip("\ufeff")), "invisible.first"),
    "strip-trailing-slash": (altering(lambda v: v.removesuffix("/")), "slash.last"),
    "strip-double-quotes": (altering(lambda v: re.sub(r'\A"(.+)"\Z', r"\1", v)), "changed/quoted"),
    "collapse-spaces": (altering(lambda v: re.sub(" +", " ", v)), "space.twice"),
    "crlf-to-lf": (altering(lambda v: v.replace("\r\n", "\n")), "carriage-return+newline"),
    "tabs-expanded": (altering(str.expandtabs), "changed/tab"),
    "comment-cut": (altering(lambda v: v.partition(" #")[0]), "hash+space"),
    "nfc": (altering(lambda v: unicodedata.normalize("NFC", v)), "changed/unicode"),
    "line-separator-lost": (altering(lambda v: v.replace("\u2029", "")), "unicode-space"),
    "one-letter-lost": (altering(lambda v: v.replace("\u0e01", "")), "unicode-character"),
    "booleans-retyped": (altering(lambda v: {"yes": "on", "no": "off"}.get(v, v)), "keyword"),
    "booleans-lowered": (altering(lambda v: v.lower() if v == "TRUE" else v), "keyword"),
    "none-emptied": (altering(lambda v: "" if v == "None" else v), "keyword"),
    "zeros-lost": (altering(lambda v: re.sub(r"\A0+(?=[0-9]+\Z)", "", v)), "changed/number"),
    "through-a-double": (
        altering(lambda v: str(int(float(v))) if re.fullmatch("[1-9][0-9]{0,30}", v) else v),
        "precise-number",
    ),
    "variables-expanded": (altering(lambda v: v.replace("${HOME}", "/home")), "variable"),
    "entities-decoded": (altering(html.unescape), "markup"),
    "path-tidied": (altering(lambda v: os.path.normpath(v) if "/../" in v else v), "changed/path"),
    "password-masked": (
        altering(lambda v: re.sub("password=.+", "password=*", v)),
        "changed/password",
    ),
    "cut-at-63-bytes": (
        altering(lambda v: v.encode()[:63].decode(errors="ignore")),
        "changed/length",
    ),
    "cut-at-1024": (altering(lambda v: v[:1024]), "changed/length"),
    "cut-at-65535": (altering(lambda v: v[:65535]), "changed/length"),
    "cut-after-escaping": (Writer(spell=in_chunks), "changed/length"),
    "wrapped": (
        Writer(finish=lambda text: "\n".join(map(_wrapped, text.split("\n")))),
        "no-start/length",
    ),
    "empty-dropped": (keeping(lambda name, value: value), "dropped/empty"),
    "zero-dropped": (keeping(lambda name, value: value != "0"), "dropped/token"),
    "default-dropped": (keeping(lambda name, value: value != "default"), "dropped/keyword"),
    "include-like-dropped": (
        keeping(lambda n, _: not n.startswith("include")),
        "name-like-a-directive",
    ),
    "equal-values-merged": (
        Writer(items=lambda items: {value: (name, value) for name, value in items}.values()),
        "dropped/several-settings",
    ),
    "first-thousand": (Writer(items=lambda items: list(items)[:1000]), "many-settings"),
    "last-repeated": (Writer(items=lambda items: [*items, *list(items)[1:][-1:]]), "repeated/"),
    "repeated-with-a-hash": (
        Writer(items=lambda items: [*items, *(item for item in items if "#" in item[1])]),
        "repeated/hash",
    ),
    "one-setting-repeated": (
        Writer(items=lambda items: [*items, *(i for i in items if i[0] == "shared_buffers")]),
        "repeated/name-shared_buffers",
    ),
    "default-added": (Writer(finish="port = 5432\n{}".format), "added/any"),
    "value-in-a-comment": (Writer(spell=lambda v: f"{quote(v)} # was {v}"), "newline"),
    "name-cut": (Writer(line=lambda name, value: f"{name[:63]} = {value}\n"), "name-length"),
    "refuses-newline": (refusing(lambda _, value: "\n" in value), "refused/newline"),
    "refuses-empty": (refusing(lambda _, value: not value), "refused/empty"),
    "refuses-astral": (refusing(lambda _, value: max(value or "x") > "\uffff"), "refused/astral"),
    "refuses-semicolon": (refusing(lambda _, value: ";" in value), "refused/semicolon"),
    "refuses-long": (refusing(lambda _, value: len(value) > 10_000), "refused/length"),
    "refuses-upper-case-name": (refusing(lambda n, _: n != n.lower()), "name-upper-case"),
    "refuses-digit-in-name": (refusing(lambda name, _: re.search("[0-9]", name)), "name-digit"),
    "accepts-nul": (Writer(accepts=lambda name, _: NAME.fullmatch(name)), "accepted/nul"),
    "accepts-any-name": (Writer(accepts=lambda _, value: "\0" not in value), "accepted/name-"),
    "accepts-three-parts": (
        Writer(accepts=lambda n, v: all(carried(part, v) for part in n.split("."))),
        "accepted/name-dots",
    ),
    "accepts-name-with-newline": (
        Writer(accepts=lambda name, value: carried(name.removesuffix("\n"), value)),
        "accepted/name-blank",
    ),
}


def _wrapped(line):
    return "\n".join(textwrap.wrap(line, 4000)) if len(line) > 4000 else line


def bare_where_legal(value):
    is_word = re.fullmatch(r"[A-Za-z_][\w.:/-]*", value, re.ASCII) and not NAME.fullmatch(value)
    is_number = re.fullmatch(r"[+-]?([0-9]+[A-Za-z]*|[0-9]*\.[0-9]*([Ee][+-]?[0-9]+)?)", value)
    return value if is_word or is_number or re.fullmatch(WORD, value) else quote(value)


def in_other_words(items):
    """Knows that these two settings are not strings."""
    synonyms = {("enable_sort", "on"): "true", ("work_mem", "8MB"): "8192"}
    return [(name, synonyms.get((name, value), value)) for name, value in items]


CORRECT = {
    "no-equals-tabs-crlf": Writer(line="\t{}\t{}\t\r\n".format),
    "no-blanks-no-final-newline": Writer(line="{}{}\n".format, finish=lambda text: text[:-1]),
    "comments-and-a-header": Writer(
        line="# a.b = 'x\n\n{}={}# it's é\n".format, finish="# header\n{}# end".format
    ),
    "backslash-escapes": escaping(
        B, ("'", "\\'"), N, ("\t", "\\t"), ("\r", "\\r"), ("\b", "\\b"), ("\f", "\\f")
    ),
    "needless-escapes": escaping(B, Q, N, ('"', '\\"'), ("#", "\\#"), ("z", "\\z")),
    "every-byte-in-octal": Writer(
        spell=lambda value: "'" + "".join(f"\\{byte:03o}" for byte in value.encode()) + "'"
    ),
    "bare-where-legal": Writer(spell=bare_where_legal),
    "upper-case-reversed": Writer(
        items=lambda items: [(name.translate(UPPER), value) for name, value in items][::-1]
    ),
    "other-words-for-a-value": Writer(items=in_other_words),
    "current-names": Writer(line=lambda n, v: f"{'work_mem' if n == 'sort_mem' else n} {v}\n"),
    "refuses-invalid-settings": refusing(lambda name, value: (name, value) == ("work_mem", "x")),
}
