"""Tell the captions of a user interface from the settings whose keys they share."""

import re

from pytest_walshadow.check.readers.documents import YamlFile, YamlNode

_PATH = r"(?i)(?:^|[/._-])(?:locales?|i18n|l10n|lang(?:uages?)?|translations?|messages)[/._-]"
_CAPTION = r"^[A-Z][a-z]|\w \w|[^\W\x00-\x7f]"
_VALUE_OR_CONF = r"(?m)\A[0-9.]+[A-Za-z]{0,3}\Z|^\s*[\w.]+\s*="


def is_translation(file: YamlFile, document: YamlNode, *, needs_proof: bool) -> bool:
    """Whether a document is mostly captions. Only a path such as locales/de.yml proves it."""
    leaves = [node.text for _, _, node in document.walk() if node.text and document.pairs]
    captions = sum(bool(re.search(_CAPTION, text)) for text in leaves)
    if re.search(_PATH, file.path):
        return 2 * captions > len(leaves)
    has_values = any(re.search(_VALUE_OR_CONF, text) for text in leaves)
    return not needs_proof and not has_values and captions >= max(2, 2 * len(leaves) / 3)
