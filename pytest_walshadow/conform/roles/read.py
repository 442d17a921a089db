"""read: the subject finds the text that wins for each name, and refuses what will not parse."""

import itertools
import re
from collections.abc import Iterator, Mapping

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.conform.roles import grammar, reading, trees
from pytest_walshadow.conform.roles.base import Role, Trial
from pytest_walshadow.guc.text import fold
from pytest_walshadow.oracle import Reading
from pytest_walshadow.subjects.findings import Case, Cause, Fault, Symptom

# Such a recorded case is about what a value means, which is no concern of a reader.
_ONE_PLAIN_LINE = re.compile(r"[a-z_]+ = '[ -&(-\[\]-~]*'\n")
# Whoever reads this refuses no line: one fault, not one for each way to break a line.
_GARBAGE = {"files": {trees.MAIN: "^ = ^ ^'\n"}}


class Read(Role):
    """A case may also give a `placing`: a way to put its files on disk that means the same."""

    name = "read"
    examples = 60

    def sweep(self) -> Iterator[Case]:
        yield from ({"files": tree} for tree in grammar.shapes())
        yield from ({"files": tree} for tree in grammar.tokens())
        for placing, tree in itertools.product(trees.PLACINGS, grammar.plain_includes()):
            yield {"files": tree, "placing": placing}

    def fixed(self) -> Iterator[Case]:
        for case in load_cases():
            tree = {trees.MAIN: case.conf, **case.files}
            if not _ONE_PLAIN_LINE.fullmatch(case.conf) and trees.is_closed(tree):
                yield _case(tree)

    def strategy(self) -> st.SearchStrategy[Case]:
        files = strategies.conf_files(version=self.major).map(lambda text: {trees.MAIN: text})
        either = files | strategies.include_trees(version=self.major)
        return either.filter(trees.is_closed).map(_case)

    def judge(self, case: Case, trial: Trial) -> Fault | None:
        with trees.on_disk(case["files"], trial.folder, case.get("placing")) as path:
            reply = trial.ask("read", path=str(path))
        main, others = trees.parts(case["files"])
        truth = trial.oracle.read(main, files=others)
        if "refused" in reply:
            # No JSON carries a stray byte, and the server itself garbles a value with a NUL.
            is_excused = not reading.is_utf8(truth.values) or "\0" in main
            if not truth.ok or is_excused or not reading.starts_anywhere(main, trial, others):
                return None
            return Fault(Symptom.REFUSED, reading.refusal(reply), reading.summary(truth))
        found = reply["settings"]
        symptom = self._misreading(found, truth, trial) if truth.ok else Symptom.ACCEPTED
        if symptom is None:
            return None
        return Fault(symptom, f"read {reading.listed(found)}", reading.summary(truth))

    def _misreading(self, found: Mapping[str, str], truth: Reading, trial: Trial) -> Symptom | None:
        if not reading.is_utf8(dict.fromkeys(truth.values, "")):
            return None
        # Only a catalog knows that an old name and a new one are one setting.
        by_name = {fold(entry.name): entry.value for entry in truth.entries}
        answered: dict[str, str] = {}
        for name, text in found.items():
            key = self.catalog.key(name)
            if key in truth.values and (
                text == by_name.get(fold(name)) or not reading.is_utf8({key: truth.values[key]})
            ):
                answered.setdefault(key, truth.values[key])
            elif answered.get(key, truth.values.get(key)) == truth.values.get(key):
                answered[key] = text
        difference = reading.first_difference(truth.values, answered, trial)
        return difference[0] if difference else None

    def simpler(self, case: Case) -> Iterator[Case]:
        tree = case["files"]
        yield {"files": trees.PLAIN_TREE}
        if "placing" in case:
            yield from ({"files": tree}, {**case, "files": next(grammar.plain_includes())})
        elif tree != trees.PLAIN_TREE and case != _GARBAGE:
            if not any(line.is_directive for line in trees.lines_of(tree)):
                yield _GARBAGE
            yield from ({"files": other} for other in trees.simpler_trees(tree, self.catalog))
            names = [line.name for line in trees.lines_of(tree)]
            for key, new in trees.renamings(names, self.catalog):
                yield {"files": trees.renamed(tree, key, new, self.catalog)}

    def cause(self, smallest: Case) -> Cause:
        if smallest == _GARBAGE:
            return Cause(frozenset({"any-line"}))
        cause = trees.tree_cause(smallest["files"], self.catalog)
        return Cause(cause.features | {smallest["placing"]}) if "placing" in smallest else cause

    def without(self, case: Case, smallest: Case) -> Case | None:
        if "placing" in smallest:
            return {"files": case["files"]}
        return {**case, "files": trees.tree_without(case["files"], smallest["files"], self.catalog)}


def _case(tree: trees.Tree) -> Case:
    return {"files": trees.without_auto_file(tree)}
