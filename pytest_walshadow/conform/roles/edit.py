"""edit: afterwards the named settings take effect, and nothing else has changed."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform.roles import awkward, grammar, reading, tables, trees
from pytest_walshadow.conform.roles.base import Role, Trial, require_modest
from pytest_walshadow.conform.roles.names import PLAIN_NAME, TYPICAL, name_features
from pytest_walshadow.conform.roles.trees import MAIN, PLAIN_TREE
from pytest_walshadow.guc.text import decode
from pytest_walshadow.oracle import Reading
from pytest_walshadow.subjects.display import quoted
from pytest_walshadow.subjects.findings import Case, Cause, Fault, Symptom

_NEW = "z"
_BUILT_IN = (
    ("work_mem = 5MB\n", "work_mem"),
    ("WORK_MEM = 5MB\n", "work_mem"),
    ("work_mem = 5MB\nsort_mem = 6MB\n", "work_mem"),
    ("sort_mem = 5MB\nwork_mem = 6MB\n", "sort_mem"),
    ("work_mem = junk\nwork_mem = 6MB\n", "WORK_MEM"),
    ("#work_mem = 4MB\t# min 64kB\nmaintenance_work_mem = 5MB\n", "work_mem"),
    ("maintenance_work_mem 5MB\nenable_sort = off", "work_mem"),
    ("work_mem = 5MB\n", "work.mem"),
)


def _case(tree: trees.Tree, values: tables.Table, unset: Sequence[str] = ()) -> Case:
    return {"files": tree, "set": values, "unset": list(unset)}


_PLAIN = _case(PLAIN_TREE, {PLAIN_NAME: _NEW})


class Edit(Role):
    name = "edit"
    examples = 60

    def __init__(self, major: int) -> None:
        super().__init__(major)
        self._readings: dict[str, Reading] = {}

    def sweep(self) -> Iterator[Case]:
        for tree in grammar.shapes():
            yield from (_case(tree, {PLAIN_NAME: _NEW}), _case(tree, {}, [PLAIN_NAME]))
        for value in (*awkward.essential_values(), "\\1", "$1", "%s", "x\0x"):
            yield from (_case(tree, {PLAIN_NAME: value}) for tree in (PLAIN_TREE, {MAIN: ""}))
        for name in awkward.VALID_NAMES:
            tree = {MAIN: f"{name} = 'x'\n"}
            yield from (_case(tree, {name: _NEW}), _case(tree, {}, [name]))
        for name in ("A.B", TYPICAL["string"], *awkward.INVALID_NAMES[:20]):
            yield _case(PLAIN_TREE, {name: _NEW})
        for text, name in _BUILT_IN:
            yield from (_case({MAIN: text}, {name: "8MB"}), _case({MAIN: text}, {}, [name]))
        both = {MAIN: "a.b = 'x'\na.c = 'y'\n"}
        yield from (_case(both, {}), _case(both, {}, ["a.b", "a.c"]), _case(both, {}, ["A.B"]))
        yield from (_case(tree, {"a.b": _NEW, "a.c": _NEW}) for tree in (both, {MAIN: ""}))
        yield _case(both, {"a.c": _NEW}, ["a.b"])

    def mixtures(self) -> Iterator[Case]:
        """Every awkward value as a bystander."""
        values = (*awkward.essential_values(), *awkward.lookalikes())
        text = guc.render({f"a.c{number}": value for number, value in enumerate(values)})
        yield _case({MAIN: PLAIN_TREE[MAIN] + text}, {PLAIN_NAME: _NEW})

    def strategy(self) -> st.SearchStrategy[Case]:
        files = strategies.conf_files(version=self.major, allow_invalid=False)
        includes = strategies.include_trees(version=self.major, allow_invalid=False)
        either = files.map(lambda text: {MAIN: text}) | includes.map(trees.without_auto_file)
        return either.filter(trees.is_closed).flatmap(self._edits_of)

    def _edits_of(self, tree: trees.Tree) -> st.SearchStrategy[Case]:
        present = [line.name for line in trees.lines_of(tree) if guc.is_valid_name(line.name)]
        names = st.sampled_from([*present, PLAIN_NAME])
        pairs = names.flatmap(lambda name: st.tuples(st.just(name), self._values_of(name)))
        values = st.lists(pairs, max_size=2).map(dict)
        return st.builds(_case, st.just(tree), values, st.lists(names, max_size=1))

    def _values_of(self, name: str) -> st.SearchStrategy[str]:
        if not self.catalog.find(name):
            return strategies.text_values()
        return strategies.setting_values(name, version=self.major)

    def judge(self, case: Case, trial: Trial) -> Fault | None:
        tree, values, unset = case["files"], case["set"], case["unset"]
        before = self._read(tree, trial)
        if not before.ok or not self._is_clear(values, unset):
            return None
        with trees.on_disk(tree, trial.folder) as path:
            reply = trial.ask("edit", path=str(path), set=values, unset=unset)
            after = _files_in(path.parent)
        require_modest("\n".join(after.values()))
        lines = tables.rendered(values)
        if "refused" in reply:
            if lines is not None and _is_valid(tree, lines, trial):
                return Fault(Symptom.REFUSED, reading.refusal(reply), reading.summary(before))
            return self._difference(tree, after, before.values, trial)
        removed = set(map(self.catalog.key, [*unset, *values]))
        kept = {name: text for name, text in before.values.items() if name not in removed}
        fault = self._difference(tree, after, {**kept, **values}, trial)
        if fault and lines is None:
            return fault._replace(symptom=Symptom.ACCEPTED)
        return fault if fault and lines is not None and _is_valid(tree, lines, trial) else None

    def _read(self, tree: trees.Tree, trial: Trial) -> Reading:
        """Many edits start from the same files, or lead to them."""
        if (key := json.dumps(tree)) not in self._readings:
            main, others = trees.parts(tree)
            self._readings[key] = trial.oracle.read(main, files=others)
        return self._readings[key]

    def _is_clear(self, values: tables.Table, unset: Sequence[str]) -> bool:
        return (
            not tables.is_ambiguous([*values, *unset], self.catalog)
            and reading.is_utf8({**values, **dict.fromkeys(unset, "")})
            and all(map(guc.is_valid_name, unset))
        )

    def _difference(
        self, before: trees.Tree, after: trees.Tree, wanted: Mapping[str, str], trial: Trial
    ) -> Fault | None:
        changed = {path: text for path, text in after.items() if text != before.get(path)}
        left = ", ".join(f"{path} as {quoted(text)}" for path, text in changed.items())
        left = f"left {left}" if left else "changed no file"
        if MAIN not in after:
            return Fault(Symptom.NO_START, f"removed {MAIN}", "will not start")
        main, others = trees.parts(after)
        now = self._read(after, trial)
        if not now.ok:
            return Fault(Symptom.NO_START, left, reading.summary(now))
        if difference := reading.first_difference(wanted, now.values, trial):
            return Fault(
                difference[0], left, f"reads {reading.assignment(difference[1], now.values)}"
            )
        # An overridden line is still checked, unless the winner spells the name just as it does.
        counts = Counter(self.catalog.key(name) for name in {entry.name for entry in now.entries})
        has_spellings = any(count > 1 and self.catalog.find(key) for key, count in counts.items())
        if changed and has_spellings and not reading.may_start(main, trial, others):
            for problem in trial.oracle.evaluate(main, files=others).errors:
                return Fault(Symptom.NO_START, left, f"will not start: {problem.message}")
        return None

    def simpler(self, case: Case) -> Iterator[Case]:
        tree, values, unset = case["files"], case["set"], case["unset"]
        if case == _PLAIN:
            return
        yield _PLAIN
        if tree != PLAIN_TREE:
            yield _case(PLAIN_TREE, values, unset)
        if unset:
            yield from (_case(tree, values, [name]) for name in unset)
            yield from (_case(tree, values), _case(tree, {}, unset))
            yield _case(tree, {**values, **dict.fromkeys(unset, _NEW)})
        if tree != PLAIN_TREE:
            yield from (_case(t, values, unset) for t in trees.simpler_trees(tree, self.catalog))
        yield from self._renamed(case)
        yield _case(tree, dict.fromkeys(values, _NEW), unset)
        for other in tables.simpler_tables(values, self.catalog):
            if all(text == _NEW for text in other.values()) or _NEW not in values.values():
                yield _case(tree, other, unset)

    def _renamed(self, case: Case) -> Iterator[Case]:
        tree, values, unset = case["files"], case["set"], case["unset"]
        names = [*values, *unset, *(line.name for line in trees.lines_of(tree))]
        for key, new in trees.renamings(names, self.catalog):
            moved = {n: trees.in_case_of(n, new) for n in names if self.catalog.key(n) == key}
            yield _case(
                trees.renamed(tree, key, new, self.catalog),
                {moved.get(name, name): _NEW if name in moved else values[name] for name in values},
                [moved.get(name, name) for name in unset],
            )

    def cause(self, smallest: Case) -> Cause:
        in_file = trees.tree_cause(smallest["files"], self.catalog)
        values = {name: "x" if text == _NEW else text for name, text in smallest["set"].items()}
        asked = tables.table_cause(values, self.catalog) if values else Cause(frozenset())
        features = in_file.features | {
            name if name.startswith("name-") else f"set-{name}" for name in asked.features
        }
        for name in smallest["unset"]:
            features |= {"unset", *name_features(name, self.catalog)}
        present = {self.catalog.key(line.name) for line in trees.lines_of(smallest["files"])}
        if not features and not present & set(values):
            features = frozenset({"set-new" if values else "nothing-asked"})
        return Cause(features, asked.qualifier or in_file.qualifier)

    def without(self, case: Case, smallest: Case) -> Case | None:
        tree = trees.tree_without(case["files"], smallest["files"], self.catalog)
        values = case["set"]
        if smallest["set"] and _NEW not in smallest["set"].values():
            values = tables.table_without(values, smallest["set"], self.catalog)
        unsets_fail = smallest["unset"] and smallest["files"] == PLAIN_TREE
        return _case(tree, values, () if unsets_fail else case["unset"])


def _files_in(folder: Path) -> trees.Tree:
    files = {}
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.is_file():
            files[name] = decode(path.read_bytes())
        elif path.is_dir() and not any(path.iterdir()):
            files[f"{name}/"] = ""
    return files


def _is_valid(tree: trees.Tree, new_lines: str, trial: Trial) -> bool:
    """Whether the server takes the files, and the new values by themselves."""
    main, others = trees.parts(tree)
    return reading.starts_anywhere(main, trial, others) and reading.starts_anywhere(
        new_lines, trial
    )
