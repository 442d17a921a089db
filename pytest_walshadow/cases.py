"""Recorded cases: small configurations, each with what real servers did when started with it."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pytest_walshadow.atomic import save_file
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.outcome import StartOutcome
from pytest_walshadow.guc.text import decode, encode
from pytest_walshadow.majors import VERSIONS_DIR

__all__ = ["SHIPPED", "Case", "Recorded", "load_cases", "save_cases"]

FORMAT = 1
SHIPPED = Path(VERSIONS_DIR).with_name("conformance") / "cases"


class Recorded(NamedTuple):
    """What one server did when started with a case."""

    ok: bool
    setting: str | None = None
    show: str | None = None
    entries: Sequence[tuple[str, str]] | None = None
    """Each name and value that its lexer read; None after a syntax or include error."""
    error: str | None = None
    """Its first complaint, for people. The wording is no part of the verdict."""

    @classmethod
    def of(cls, answer: StartOutcome, name: str | None) -> "Recorded":
        """The record of an oracle's answer, with the value of the setting `name`."""
        values = (answer.setting(name), answer.show(name)) if name else (None, None)
        entries = tuple((entry.name, entry.value) for entry in answer.entries)
        error = answer.errors[0].message if answer.errors else None
        return cls(answer.ok, *values, entries if answer.is_readable else None, error)


@dataclass(frozen=True)
class Case:
    """A configuration, and each major's answer to it."""

    id: str
    conf: str
    files: Mapping[str, str] = field(default_factory=dict)
    """The rest of the data directory, by relative name. `name/` is an empty directory."""
    name: str | None = None
    """The setting whose value is recorded."""
    about: str = ""
    depends: Literal["build", "host"] | None = None
    """What besides the major may change the answer."""
    answers: Mapping[int, Recorded] = field(default_factory=dict)

    @property
    def topic(self) -> str:
        """The part of the id before its slash."""
        return self.id.partition("/")[0]


def load_cases(path: str | os.PathLike[str] | None = None) -> list[Case]:
    """The cases in a file, or in a directory's files; by default, those that ship."""
    where = SHIPPED if path is None else Path(path)
    files = sorted(where.glob("*.json")) if where.is_dir() else [where]
    return [case for file in files for case in _load_file(file)]


def save_cases(
    path: str | os.PathLike[str], cases: Iterable[Case], *, releases: Iterable[str] = ()
) -> None:
    """Write one file, a case a line. `releases` are those of the servers that answered."""
    head = json.dumps({"format": FORMAT, "releases": list(releases)})[:-1]
    lines = ",\n".join(json.dumps(_dump_case(case)) for case in cases)
    try:
        save_file(path, f'{head}, "cases": [\n{lines}\n]}}\n'.encode())
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}; choose another place") from None


def _load_file(path: Path) -> list[Case]:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise SetupError(
                f"{path} has format {document['format']!r}, and this version reads {FORMAT}; "
                "upgrade pytest-walshadow"
            )
        return [_load_case(case) for case in document["cases"]]
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}; check the path") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise SetupError(
            f"{path} is not a file of cases: {fault}; see docs/reference/cases.md"
        ) from None


def _load_case(case: Mapping[str, Any]) -> Case:
    answers = {
        int(major): _load_answer(answer)
        for answer in case.get("answers", ())
        for major in answer["majors"]
    }
    return Case(
        id=_load_text(case["id"]),
        conf=_load_text(case["conf"]),
        files=dict(_load_pairs(case.get("files", ()))),
        name=_load_optional(case, "name"),
        about=case.get("about", ""),
        depends=case.get("depends"),
        answers=dict(sorted(answers.items())),
    )


def _load_answer(answer: Mapping[str, Any]) -> Recorded:
    setting, show, error = (_load_optional(answer, key) for key in ("setting", "show", "error"))
    entries = _load_pairs(answer["entries"]) if "entries" in answer else None
    return Recorded(bool(answer["ok"]), setting, show, entries, error)


def _load_pairs(pairs: Iterable[Any]) -> tuple[tuple[str, str], ...]:
    return tuple((_load_text(name), _load_text(text)) for name, text in pairs)


def _load_optional(fields: Mapping[str, Any], key: str) -> str | None:
    return _load_text(fields[key]) if key in fields else None


def _load_text(text: Any) -> str:
    return text if isinstance(text, str) else decode(bytes.fromhex(text["hex"]))


def _dump_case(case: Case) -> object:
    fields: dict[str, object] = {"id": case.id, "about": case.about or None, "conf": case.conf}
    fields |= {"files": list(case.files.items()) or None, "name": case.name}
    fields |= {"depends": case.depends, "answers": _dump_answers(case.answers)}
    return _dump(fields)


def _dump_answers(answers: Mapping[int, Recorded]) -> list[dict[str, object]]:
    """Majors that differ only in their wording share an answer."""
    shared: dict[str, tuple[list[int], Recorded]] = {}
    for major, answer in sorted(answers.items()):
        shared.setdefault(repr(answer._replace(error=None)), ([], answer))[0].append(major)
    return [{"majors": majors, **answer._asdict()} for majors, answer in shared.values()]


def _dump(value: object) -> object:
    if isinstance(value, dict):
        return {key: _dump(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_dump(item) for item in value]
    if not isinstance(value, str):
        return value
    try:
        return encode(value).decode()
    except UnicodeDecodeError:
        return {"hex": encode(value).hex()}
