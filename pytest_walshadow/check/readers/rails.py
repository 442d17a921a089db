"""The `variables` of Rails' database.yml, each of which Active Record SETs as it connects."""

import os
import re
from collections.abc import Iterator

from pytest_walshadow.check.configuration import Configuration, Reading, Statement
from pytest_walshadow.check.readers.documents import YamlFile, YamlNode, as_loaded
from pytest_walshadow.check.readers.sql import NOT_JUDGED

SIGNS = rb"(?ms)\A(?=.*?^ +variables:)(?=.*?^ +(?:adapter|url): *[\"']?(?:postg|<%))"
"""What tells such a file before it is parsed, and also if its ERB keeps it from parsing."""


def read_rails(file: YamlFile, document: YamlNode, reading: Reading) -> Iterator[Configuration]:
    seen = set()  # environments share their variables through `<<`
    for keys, database, variables in document.walk():
        if keys[-1] != "variables" or variables in seen:
            continue
        adapter = database["adapter"] or database["url"]
        if re.match("postg(res|is)", adapter.text):
            seen.add(variables)
            found = Configuration(file.path, "yaml", name=".".join(keys))
            for key, value in variables.pairs:
                if value.type != "null" and not re.fullmatch(NOT_JUDGED, key.text):
                    entry = file.entry(found, key, value, as_loaded(value))
                    if value.text == ":default":  # only its name can be wrong
                        found.config.placeholders.add(entry)
                    found.statements.append(Statement(entry, "SET"))
            yield from [found] if found.statements else []
        elif adapter.is_templated and os.path.basename(file.path).startswith("database"):
            reading.skip(
                file.place(variables.start), "the adapter for these variables is not known"
            )
