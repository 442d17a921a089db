"""Tell the captions of a user interface from the settings whose keys they share."""

import re

from pytest_walshadow.check.names import find_setting
from pytest_walshadow.check.readers.documents import YamlFile, YamlNode

_PATH = r"(?i)(?:^|[/._-])(?:locales?|i18n|l10n|lang(?:uages?)?|translations?)[/._-]"
_CAPTION = r"\A(?![0-9])(?:[A-Z][a-z]|.*\w \w|.*[^\W\x00-\x7f])"
_VALUE_OR_CONF = r"(?im)\A[-0-9.]|\A(?:on|off|true|false|yes|no)\Z|^[ \t]*[\w.]+[ \t]*="


def is_translation(file: YamlFile, document: YamlNode, *, needs_proof: bool) -> bool:
    """Whether a document is mostly captions, or has them where numbers and Booleans belong.

    Only a path such as locales/de.yml proves it.
    """
    leaves = [(keys[-1], node.text) for keys, _, node in document.walk() if node.text]
    texts = [text for _, text in leaves]
    typed = [text for key, text in leaves if _takes_no_words(key)]
    if not document.pairs or _has_values(typed):
        return False
    if re.search(_PATH, file.path):
        return _are_captions(typed, 1) or _are_captions(texts, 1)
    is_likely = _are_captions(typed, 2) or (_are_captions(texts, 2) and not _has_values(texts))
    return is_likely and not needs_proof


def _are_captions(texts: list[str], at_least: int) -> bool:
    count = sum(bool(re.search(_CAPTION, text)) for text in texts)
    return count >= at_least and 2 * count > len(texts)


def _has_values(texts: list[str]) -> bool:
    return any(re.search(_VALUE_OR_CONF, text) for text in texts)


def _takes_no_words(key: str) -> bool:
    setting = find_setting(key)
    return setting is not None and setting.type not in ("string", "enum")
