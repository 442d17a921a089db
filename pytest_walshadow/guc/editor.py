"""Change settings in place, leaving every other byte as it is."""

import os
from collections.abc import Iterable, Mapping

from pytest_walshadow.atomic import update_files
from pytest_walshadow.guc.catalogs import catalog
from pytest_walshadow.guc.evaluation import check_value
from pytest_walshadow.guc.hooks import ORDER_MATTERS
from pytest_walshadow.guc.problems import ConfError, Entry, problem_at
from pytest_walshadow.guc.reader import Config
from pytest_walshadow.guc.text import decode, encode, excerpt
from pytest_walshadow.guc.writer import Scalar, as_entries, quote, require_writable, rewrite_line


def edit(
    path: str | os.PathLike[str],
    *,
    version: int,
    set: Mapping[str, Scalar] | None = None,
    unset: Iterable[str] = (),
) -> None:
    """Make each of `set` take effect, and each of `unset` return to its default.

    Included files and postgresql.auto.conf are changed only where they would stand in the way.
    Raises ConfError, with nothing changed, for a value that the major refuses or a file that it
    cannot parse. Edits that are made at the same time take turns.
    """
    names = [unset] if isinstance(unset, str) else list(unset)

    def plan() -> Draft:
        config = Config()
        config.read_path(path)
        return Draft(config, version, set or {}, names)

    update_files(plan)


def _requests(
    values: Mapping[str, Scalar], unset: Iterable[str], version: int
) -> dict[str, Entry | None]:
    wanted: dict[str, Entry | None] = {}
    for name in unset:
        require_writable(Entry(name, ""))
        wanted[catalog(version).key(name)] = None
    for entry in as_entries(values):
        verdict = check_value(entry.name, entry.value, version=version)
        if not verdict.ok:
            raise ConfError(verdict.problems[0])
        if wanted.setdefault(catalog(version).key(entry.name), entry) is not entry:
            message = f"the edit names {excerpt(entry.name)} twice"
            raise ConfError(problem_at(entry, "duplicate", message, "set it or unset it, once"))
    return wanted


class Draft:
    """An edit of a configuration's files, not yet written. Files are known by their real paths."""

    def __init__(
        self, config: Config, version: int, values: Mapping[str, Scalar], unset: Iterable[str]
    ) -> None:
        wanted = _requests(values, unset, version)
        if config.faults:
            code, entry, message, *_ = config.faults[0]
            hint = "correct that before editing the file"
            raise ConfError(problem_at(entry, code, message, hint))
        self._version = version
        self._real_paths = {path: os.path.realpath(path) for path in config.files}
        self.before = {self._real_paths[path]: data for path, data in config.files.items()}
        self._lines = {path: data.split(b"\n") for path, data in self.before.items()}
        self._main = next(iter(self.before))
        self._assignments: dict[str, list[Entry]] = {}
        key = catalog(version).key
        for entry in config.entries:
            self._assignments.setdefault(key(entry.name), []).append(entry)
        self._in_auto_file = {key(entry.name) for entry in config.auto_entries}
        for name, request in wanted.items():
            self._change(name, request)
        after = {path: b"\n".join(lines) for path, lines in self._lines.items()}
        self.changed = {path: data for path, data in after.items() if data != self.before[path]}

    def _change(self, key: str, request: Entry | None) -> None:
        entries = self._assignments.get(key, [])
        winner = self._place(entries[-1]) if entries else None
        if request and self._main_file_can_override(key, entries):
            entries = [entry for entry in entries if self._place(entry)[0] == self._main]
        places = {self._place(entry) for entry in entries}
        for path, index in places:
            line = self._lines[path][index]
            if request and (path, index) == winner:
                self._lines[path][index] = encode(rewrite_line(decode(line), value=request.value))
            else:
                self._lines[path][index] = b"#" + line
        if request and winner not in places:
            self._append(encode(f"{request.name} = {quote(request.value)}"))

    def _place(self, entry: Entry) -> tuple[str, int]:
        assert entry.file is not None
        assert entry.line is not None
        return self._real_paths[entry.file], entry.line - 1

    def _main_file_can_override(self, key: str, entries: list[Entry]) -> bool:
        """The server still applies an overridden line, if its name is spelled differently."""
        if key in self._in_auto_file or key in ORDER_MATTERS:
            return False
        verdicts = (
            check_value(entry.name, entry.value, version=self._version)
            for entry in entries
            if self._place(entry)[0] != self._main
        )
        return all(verdict.ok and not verdict.undecided for verdict in verdicts)

    def _append(self, line: bytes) -> None:
        lines = self._lines[self._main]
        ending = b"\r" if len(lines) > 1 and lines[0].endswith(b"\r") else b""
        if lines[-1]:
            lines[-1] += ending
            lines.append(b"")
        lines.insert(-1, line + ending)
