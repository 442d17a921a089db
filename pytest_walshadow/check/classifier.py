"""What kind of file something is, whether it was named or found by a search."""

import os
import re
from itertools import islice

from pytest_walshadow.check.configuration import NotAConfiguration
from pytest_walshadow.check.names import (
    POSTGRES,
    are_anothers,
    are_telling,
    is_servers_own,
    is_telling,
    meant_setting,
)
from pytest_walshadow.guc.lexer import INCLUDES
from pytest_walshadow.guc.reader import AUTO_FILE, MAIN_FILE
from pytest_walshadow.guc.text import decode

KINDS = ("conf", "toml", "yaml", "sql")
SAMPLE_BYTES = 256 * 1024
COMPOSE_FILE = r"(?i).*compose.*\.ya?ml"
DOCKERFILE = r"(?i:(.*[._-])?(docker|container)file([._-].*)?)"
TEMPLATE_SUFFIXES = (".template", ".tmpl", ".tpl", ".in", ".envsubst")
TEMPLATE = "is a template, not a configuration; check what it renders"

_SAMPLE_SUFFIXES = (".sample", ".example", ".dist", ".default")
_KIND_BY_SUFFIX = {
    ".conf": "conf",
    **dict.fromkeys((".yaml", ".yml", ".json"), "yaml"),
    **dict.fromkeys((".sql", ".psql", ".pgsql"), "sql"),
}
_HBA = "holds rules for client authentication, not the server's settings"
_NO_READER = "is not in a format that can be checked"
_REFUSED_BY_NAME = {
    r".*\.(j2|jinja2?|erb|epp|mustache|hbs|gotmpl|tftpl)": TEMPLATE,
    r".*\.(tf|tfvars|hcl)": "is Terraform, which is not read",
    r".*pg_hba.*\.conf.*": _HBA,
    r".*pg_ident.*\.conf.*": "holds maps of user names, not the server's settings",
    r".*\.(sh|bash|py|rb|go|js|ts|nix|pp|md|rst|xml)|(docker|container|make)file": _NO_READER,
}
# What a search opens: the kinds that are read, and the others in which people keep settings.
_SEARCHED = (
    r"(?i).*\.(ya?ml|json|p?g?sql|conf|tf|tfvars|hcl|bicep|nix|pp|sls|cue|jsonnet|libsonnet|toml|ini"
    r"|cnf|cfg|properties|env|service|container|mk|sh|bash|zsh|ps1|bat|cmd|j2|jinja2?|erb|epp"
    r"|mustache|hbs|gotmpl|tftpl|tmpl|tpl|template|in|envsubst|sample|example|dist|default)"
    rf"|[^.]*|\.env.*|.*\.conf[._-].*|{DOCKERFILE}"
)
# A conf with a stray [section] must stay a conf, so only the shadow's own table counts.
_LOOKS_LIKE = {
    "toml": r"(?im)^[^\x00-\x7f]*[ \t]*"
    r"""(?:\[[\[ \t"']*shadow|shadow(?:\.[\w.]+)?[ \t]*=[ \t]*["{])""",
    "sql": r"(?im)^(?:[^#\n]{0,200};)?[ \t\ufeff]*(?:alter\s+(?:system|role|user|database)|set)\s",
    "yaml": r"(?m)\A\s*\{\s*\"|^(?:---|[\w.-]+:)[ \t\r]*$|^apiVersion:",
}
_LOOKS_LIKE_TEMPLATE = r"(?m)^[ \t]*(?:\{[%{]|<%|[\w.]+[ \t=]+'?\{\{)"
_HBA_WORDS = ("local", "host", "hostssl", "hostnossl", "hostgssenc", "hostnogssenc")
_CLIENT_WORDS = ("host", "hosts", "user", "username", "password", "dbname", "database", "driver")
_FOREIGN_LINE = (
    r"(?m)^[ \t]*(?:[A-Z_]+=|\w+[ \t]+[^\s=#']+[ \t]+[^\s#]|.*\{[ \t\r]*$|(?:kernel|vm)\."
    r"|\w+\.(?:\w+\.|\*))"
)
_SAMPLED_LINES = 200


def is_searched(directory: str, name: str) -> bool:
    """Whether a search looks into a file. Ansible names a host's variables after the host."""
    return bool(re.fullmatch(_SEARCHED, name)) or directory.endswith("host_vars")


def plain_name(path: str) -> str:
    """A file's name without the suffix that marks it as a sample or a template."""
    name = os.path.basename(path).lower()
    is_marked = name.endswith((*TEMPLATE_SUFFIXES, *_SAMPLE_SUFFIXES))
    return os.path.splitext(name)[0] if is_marked else name


def kind_by_name(path: str) -> str | None:
    return _KIND_BY_SUFFIX.get(os.path.splitext(plain_name(path))[1])


def classify(path: str, sample: bytes, *, is_named: bool, has_at: bool, is_deployed: bool) -> str:
    """One of `KINDS`. Raises NotAConfiguration, with what the file is instead.

    A named file gets the benefit of the doubt, and one that was found does not. Whether YAML or
    SQL is meant for PostgreSQL only shows once it is parsed, so their readers decide that.
    """
    name, kind = os.path.basename(path).lower(), kind_by_name(path)
    if is_named and name == MAIN_FILE and not re.search(rb"\{[{%]|<%", sample):
        return "conf"  # the commonest case, which is spared the compiling of patterns
    if kind in ("yaml", "sql") or re.search(r"(group|host)_vars/([^.]*|[^/]*)$", path):
        return kind or "yaml"
    for pattern, reason in _REFUSED_BY_NAME.items():
        if re.fullmatch(pattern, name):
            raise NotAConfiguration(reason)
    if not kind and not is_named:
        raise NotAConfiguration(_NO_READER)
    text = decode(sample[:SAMPLE_BYTES].replace(b"\0", b""))
    for other, pattern in () if kind else _LOOKS_LIKE.items():
        if re.search(pattern, text) or (has_at and other == "yaml"):
            return other
    has_logic = re.search(r"(?m)^[ \t]*(?:\{%|<%|\{\{)", text)
    is_format = not is_named and re.search(r"(?m)^\w+ = (\{[\w.]+\}|%\(\w+\)s|<\w+>)", text)
    if (
        has_logic
        or is_format
        or (re.search(_LOOKS_LIKE_TEMPLATE, text) and not name.endswith(TEMPLATE_SUFFIXES))
    ):
        raise NotAConfiguration(TEMPLATE)
    words = first_words(text)
    if 2 * sum(word in _HBA_WORDS for word in words) > len(words) and "=" not in text:
        raise NotAConfiguration(_HBA)
    if is_named and not name.startswith("postgres") and _is_another_language(words, text):
        raise NotAConfiguration("is not a PostgreSQL configuration; --type conf overrules that")
    if not is_named and not is_postgres_conf("postgres/" * is_deployed + path, text):
        raise NotAConfiguration("names settings, but seems to be another program's")
    return "conf"


def first_words(text: str) -> list[str]:
    """The first word of each of a text's first statements, in lower case."""
    lines = re.finditer(r"(?m)^[ \t\ufeff]*([^\s#;{\ue000-\ue07f][\w.]*)", text)
    return [match[1].lower() for match in islice(lines, _SAMPLED_LINES)]


def _is_another_language(words: list[str], text: str) -> bool:
    """Whether a text has sections or blocks and none of PostgreSQL's names, unlike a bad conf."""
    has_structure = re.search(r"(?m)^[ \t]*[\[<]|\{[ \t\r]*$", text)
    return bool(has_structure) and len(words) > 2 and not any(map(is_telling, words))


def is_postgres_conf(path: str, text: str) -> bool:
    """Whether conf text that nobody named is PostgreSQL's, and not that of some other program."""
    name = plain_name(path)
    words = [word for word in first_words(text) if word not in INCLUDES]
    known = sum(meant_setting(word) is not None for word in words)
    if are_anothers(words, name) or name in ("recovery.conf", "createcluster.conf"):
        return False
    if are_telling(words, path):
        strangers = sum("." not in word and not meant_setting(word) for word in words)
        is_sure = strangers < 2 or any(map(is_servers_own, words))
        return name.startswith("postgres") or (is_sure and 3 * known > len(words))
    if any(word in _CLIENT_WORDS or not re.match("[a-z_]", word) for word in words):
        return False
    if name in (MAIN_FILE, AUTO_FILE) and not os.path.dirname(path).endswith(".d"):
        return 2 * known > len(words) or not re.search(_FOREIGN_LINE, text)
    return 0 < len(words) < 2 * known and bool(re.search(POSTGRES, path))


def may_include(path: str, sample: bytes) -> bool:
    """Whether a file is a conf of PostgreSQL's that may read others."""
    text = decode(sample)
    if os.path.basename(path) != MAIN_FILE and not re.search(r"(?im)^[ \t]*include", text):
        return False
    only_includes = all(word in INCLUDES for word in first_words(text)) and ";" not in text
    return not re.search(_LOOKS_LIKE_TEMPLATE, text) and (
        only_includes or is_postgres_conf(path, text)
    )
