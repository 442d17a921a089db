"""edit: afterwards the named settings take effect, and nothing else has changed."""

import itertools
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform import reduction, trees
from pytest_walshadow.conform.cached_oracle import Parse
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Case, Defect, Symptom
from pytest_walshadow.conform.roles import files, judging
from pytest_walshadow.conform.roles.base import (
    EVERYDAY,
    SECOND_REQUEST,
    SEVERAL,
    Reply,
    among_valid,
)
from pytest_walshadow.conform.sweep import Input, Product, Sweep, built, of_class
from pytest_walshadow.conform.trees import MAIN, PLAIN_TREE, Tree
from pytest_walshadow.guc.text import fold
from pytest_walshadow.strategies import classes, spellings, vocabulary
from pytest_walshadow.strategies.classes import PLAIN_NAME, InputClass

Table = Mapping[str, str]

_NEW = "z"
_STRING = spellings.TYPICAL["string"]
# For each attribute of a file, what losing it means to the server, and the rule.
_AFTER_LOSS = {
    "link": (
        "no longer reads its target",
        "A new file must replace a link's target, not the link.",
    ),
    "mode": ("needs to read it as before", "A new file in place of the old must get its mode."),
    "owner": ("needs to read it as before", "A new file in place of the old must get its owner."),
}
_UNSET = InputClass("unset", "A setting is removed only if no line sets it any longer.", (), ".")
_ADDITION = InputClass("set-new", "A setting that no line has yet must be added.", (), ".")
_SECOND_EDIT = InputClass(
    "second-edit",
    "What an earlier edit left is part of the files, like any other line.",
    (),
    "(?!)",
)
_LOOKS_DONE = InputClass("looks-done", "An edit is done only if the server reads that very value.")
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
# The file's text and the new value look alike, so a tool may take the edit for done.
_NEARLY_DONE = (
    *((f"a.b = {token}\n", "z") for token in ("'z'", "z", "'Z'", "'zz'", "' z'", "'\"z\"'", "b")),
    *((f"a.b = {token}\n", "7") for token in ("7.0", "07", "70", "-7", "7MB")),
    *((f"a.b = '{text}'\n", text) for text in ("z''z", "z\\nz", "z\\\\z")),
    *(("a.b = 'z'\n", value) for value in ("zz", "'z'", "z ", "z #z")),
    *(("a.b = on\n", "true"), ("a.b = 1MB\n", "1024kB"), ("a.b = ''\n", "0"), ("a.b = 0\n", "")),
    *((text, "z") for text in ("a.b = 'z'\na.b = 'x'\n", "a.b = 'x'\na.b = 'z'\n", "aa.b = 'z'\n")),
    *((text, "z") for text in ("#a.b = 'z'\n", "#a.b = 'z'\na.b = 'x'\n", "a.b = 'x' # 'z'\n")),
)


def _case(tree: Tree, values: Table, unset: Sequence[str] = (), placing: str | None = None) -> Case:
    case = {"files": tree, "set": values, "unset": list(unset)}
    return {**case, "placing": placing} if placing else case


def _change(
    old: str, new: str, context: Tree, form: str, names: tuple[str, str], placing: str | None
) -> Case:
    """A second setting has the same line, and must keep its value."""
    in_file, requested = names
    tree = files.in_context(context, in_file, form.format(in_file, old))
    if old != "'x'" and form != vocabulary.LINE_FORMS["plain"]:
        tree[MAIN] = f"{form.format('a.d', old)}\n{tree[MAIN]}"
    return _case(tree, {requested: new}, placing=placing)


_PLACINGS = (None, "mode-600", "mode-640", "mode-664", *files.LINK_PLACINGS, "absolute-path")
PRODUCT = Product(
    {
        "old": files.TOKENS,
        "new": classes.ONE_OF_EACH,
        "context": files.CONTEXTS,
        "form": files.FORMS,
        "names": [
            *((None, (name, name)) for name in (PLAIN_NAME, _STRING)),
            (classes.NAME_DIGIT, ("a1.b2", "a1.b2")),
            *((classes.NAME_CASE, names) for names in (("A.B", "a.b"), ("a.b", "A.B"))),
        ],
        "placing": [(files.PLACED.get(placing or ""), placing) for placing in _PLACINGS],
    },
    _change,
)


def _each_action(tree: Tree, name: str = PLAIN_NAME, placing: str | None = None) -> Iterator[Case]:
    """Change the setting, remove it, and add another."""
    yield _case(tree, {name: _NEW}, placing=placing)
    yield _case(tree, {}, [name], placing)
    yield _case(tree, {"a.e": _NEW}, placing=placing)


def _shapes() -> Iterator[Input]:
    for each, tree in files.shapes():
        change, removal, _ = _each_action(tree)
        yield from of_class(each, [change] if each == trees.COMMENT else [change, removal])


def _values() -> Iterator[Input]:
    """Each new value in place of an old one. Some go on a new line, or in place of a comment."""
    habits = classes.members_of((*classes.HABITS, classes.LENGTH))
    marks = ((classes.character(mark)[0], mark) for mark in "&|/@!~*?[(<+-:_")
    mixed = ((None, text) for text in itertools.islice(classes.mixed_texts(), 2))
    values = [*classes.essential_texts(), *habits, *marks, *mixed, (None, "x\0x")]
    yield from built(values, lambda value: _case(PLAIN_TREE, {PLAIN_NAME: value}))
    inner = [each for each in classes.essential_texts() if len(each[1]) == 3]
    for text, more in (("", inner), ("#a.b = 'x'\n", ())):
        for each, value in (*classes.ONE_OF_EACH, *more):
            yield from of_class(each, [_case({MAIN: text}, {PLAIN_NAME: value})])
    cases = (_case({MAIN: text}, {PLAIN_NAME: value}) for text, value in _NEARLY_DONE)
    yield from of_class(_LOOKS_DONE, cases)


def _mentions() -> Iterator[Case]:
    """Each comment that names the setting: once and twice, with no real line, and around one."""
    for template, name in itertools.product(vocabulary.MENTIONS, (PLAIN_NAME, _STRING)):
        comment = f"{template.format(name)}\n"
        for text in (comment, comment * 2, f"{comment}{name} = 'x'\n{comment}"):
            yield _case({MAIN: text}, {name: _NEW})


def _names() -> Iterator[Input]:
    for each, name in classes.members_of(classes.VALID_NAMES):
        tree = {MAIN: f"{name} = 'x'\n"}
        yield from of_class(each, (_case(tree, {name: _NEW}), _case(tree, {}, [name])))
    names = [
        (classes.NAME_CASE, "A.B"),
        (None, _STRING),
        *classes.members_of(classes.MALFORMED_NAMES),
    ]
    yield from built(names, lambda name: _case(PLAIN_TREE, {name: _NEW}))
    for text, name in _BUILT_IN:
        yield from map(Input, (_case({MAIN: text}, {name: "8MB"}), _case({MAIN: text}, {}, [name])))
    for name, values in vocabulary.EVERYDAY_VALUES.items():
        for old, new in zip(values, (*values[1:], values[0]), strict=True):
            tree = {MAIN: f"{name} = {vocabulary.bare(old)}\t# x\n"}
            yield Input(_case(tree, {name: new}), (EVERYDAY,))


def _several() -> Iterator[Case]:
    """Requests with several names. An edit that moves lines or bytes may spoil the next."""
    both = {MAIN: "a.b = 'x'\na.c = 'y'\n"}
    yield from (_case(both, {}), _case(both, {}, ["a.b", "a.c"]), _case(both, {}, ["A.B"]))
    yield from (_case(tree, {"a.b": _NEW, "a.c": _NEW}) for tree in (both, {MAIN: ""}))
    yield _case(both, {"a.c": _NEW}, ["a.b"])
    for entry in vocabulary.UNWRITABLE:  # a refusal must change nothing
        yield from (_case(both, table) for table in among_valid(*entry))
        yield _case(both, dict([entry]), [PLAIN_NAME])
    three = {MAIN: "a.b = 'xxxxxx'\na.c = 'y'\na.d = 'w'\n"}
    split = {MAIN: "a.b = 'x'\ninclude 'f'\n", "f": "a.c = 'y'\na.d = 'w'"}
    for tree in (three, split):
        for first, second in itertools.permutations(("a.b", "a.c", "a.d", "a.e"), 2):
            yield _case(tree, {first: "zz", second: f"{first} = z"})
            yield from (_case(tree, {first: _NEW}, [second]), _case(tree, {}, [first, second]))


def _bystanders() -> Iterator[Input]:
    """Awkward values, eight at a time, in settings that the request does not name."""
    groups = [(None, [vocabulary.bare(text) for _, text in classes.essential_texts()])]
    groups.append((None, [f"'{text}'" for _, text in files.escapes() if "\n" not in text]))
    for each, tokens in (
        *groups,
        *((c, [*map(vocabulary.bare, c.members)]) for c in classes.HABITS),
    ):
        for start in range(0, len(tokens), 8):
            lines = zip("cdefghij", tokens[start : start + 8], strict=False)
            text = "".join(f"a.{letter} = {token}\n" for letter, token in lines)
            yield from of_class(each, [_case({MAIN: PLAIN_TREE[MAIN] + text}, {PLAIN_NAME: _NEW})])
    text = "".join(f"a.c{number} = '{'x' * 60}'\n" for number in range(1100))
    yield Input(_case({MAIN: text + PLAIN_TREE[MAIN]}, {PLAIN_NAME: _NEW}), (classes.MANY,))


def _second_edits() -> Iterator[Case]:
    """A tool also meets what it left behind: its own block, include, comments or backup."""
    earlier = [{"set": {name: "w"}, "unset": []} for name in (PLAIN_NAME, "a.e", "a.f")]
    earlier.append({"set": {}, "unset": [PLAIN_NAME]})
    for tree, first in itertools.product((PLAIN_TREE, *files.plain_includes()), earlier):
        for case in (*_each_action(tree), _case(tree, {}, ["a.e"])):
            yield {**case, "earlier": first}


def _placed(*placings: str | None) -> list[Input]:
    return [
        each
        for placing, tree in itertools.product(placings, files.placed_trees())
        for each in of_class(files.PLACED.get(placing or ""), _each_action(tree, placing=placing))
    ]


class Edit(files.FileRole):
    name = "edit"
    examples = 25

    def assign(self, name: str, value: str) -> Case:
        old = getattr(self.catalog.find(name), "default", None) or "x"
        return _case({MAIN: f"{name} = {vocabulary.quoted(old)}\n"}, {name: value})

    def minimal_case(self) -> Case:
        return self.assign(PLAIN_NAME, _NEW)

    def sweep(self) -> Sweep:
        singles = [each for each in PRODUCT.singles() if _NEW in each.case["set"].values()]
        without_line = [(c, files.in_context(tree, PLAIN_NAME, "")) for c, tree in files.CONTEXTS]
        sweep = {
            "shapes": list(_shapes()),
            "values": list(_values()),
            "names": list(_names()),
            "actions": [
                Input(case, single.classes)
                for single in singles
                for name in single.case["set"]
                for case in _each_action(single.case["files"], name, single.case.get("placing"))
            ],
            "additions": built(without_line, lambda tree: _case(tree, {PLAIN_NAME: _NEW})),
            "mentions": of_class(trees.COMMENT, _mentions()),
            "several": of_class(SEVERAL, _several()),
            "placings": _placed(*_PLACINGS),
            "second edits": [*of_class(_SECOND_EDIT, _second_edits()), *self.second_requests()],
            "bystanders": list(_bystanders()),
            "pairs": [*PRODUCT.singles(), *PRODUCT.pairs()],
            "settings": self.survey_if_narrow(),
        }
        if files.can_change_owner():
            return sweep | {"owners": _placed("other-owner")}
        self.notes.append("whether an edit keeps a file's owner is judged only in a run as root")
        return sweep

    def second_requests(self) -> list[Input]:
        """Somebody else has rewritten the file since the last edit."""
        first = {"previous": _case({MAIN: "a.c = 'y'\n\na.b = 'yy'\n"}, {PLAIN_NAME: _NEW})}
        later = of_class(SECOND_REQUEST, ({**case, **first} for case in _each_action(PLAIN_TREE)))
        return [*super().second_requests(), *later]

    def strategy(self) -> st.SearchStrategy[Case]:
        texts = strategies.conf_files(version=self.major, allow_invalid=False)
        nested = strategies.include_trees(version=self.major, allow_invalid=False)
        either = texts.map(lambda text: {MAIN: text}) | nested.map(files.without_auto_file)
        return either.flatmap(self._edits_of)

    def _edits_of(self, tree: Tree) -> st.SearchStrategy[Case]:
        present = [line.name for line in trees.lines_of(tree) if guc.is_valid_name(line.name)]
        names = st.sampled_from([*present, PLAIN_NAME])
        pairs = names.flatmap(lambda name: st.tuples(st.just(name), self._values_of(name)))
        values = st.lists(pairs, max_size=2).map(dict)
        return st.builds(_case, st.just(tree), values, st.lists(names, max_size=1))

    def _values_of(self, name: str) -> st.SearchStrategy[str]:
        if not self.catalog.find(name):
            return strategies.text_values()
        return strategies.setting_values(name, version=self.major)

    def is_fair(self, case: Case) -> bool:
        values, unset = case["set"], case["unset"]
        return (
            super().is_fair(case)
            and not self.is_ambiguous([*values, *unset])
            and judging.is_utf8(*values, *values.values(), *unset)
            and not self.server.why_unwritable([(name, "") for name in unset])
            and not self._parse(case["files"]).problem
            and (case.get("placing") != "other-owner" or files.can_change_owner())
        )

    def look_ahead(self, answers: Sequence[tuple[Case, Reply]]) -> None:
        self.server.parse_ahead(reply["files"].get(MAIN, "") for _, reply in answers)

    def ask(self, case: Case) -> Reply:
        """The reply gains the files before and after the edit, and the attributes they lost."""
        tree, placing = case["files"], case.get("placing")
        with files.on_disk(tree, self.directory, placing):
            paths = {name: Path(self.directory, name) for name in tree if placing}
            if earlier := case.get("earlier"):
                self.request_for_files(set=earlier["set"], unset=earlier["unset"])
                tree = files.from_disk(self.directory)
            before = _attributes(paths, placing or "")
            reply = self.request_for_files(set=case["set"], unset=case["unset"])
            after, now = files.from_disk(self.directory), _attributes(paths, placing or "")
        judging.require_modest("\n".join(after.values()))
        losses = {key: state for key, state in now.items() if state != before.get(key, state)}
        return {**reply, "before": tree, "files": after, "losses": losses}

    def judge(self, case: Case, reply: Reply) -> Iterator[Defect]:
        if fault := self._fault_in_values(case, reply):
            yield fault
        for reason, (server, why) in _AFTER_LOSS.items():
            lost = reply["losses"].items()
            if left := [f"left {name} {state}" for (name, what), state in lost if what == reason]:
                yield Defect(Symptom.DAMAGED, ", ".join(left), server, reason, reason, why=why)

    def _fault_in_values(self, case: Case, reply: Reply) -> Defect | None:
        tree, pairs = reply["before"], list(case["set"].items())
        if MAIN not in tree or (before := self._parse(tree)).problem:
            return None  # the earlier edit broke the files, which other inputs show
        objection = self.server.why_unwritable(pairs)
        if "refused" in reply:
            if not objection and all(map(self.server.starts_anywhere, (before.entries, pairs))):
                return judging.refusal(reply, judging.summary(before))
            fault = self._difference(tree, reply["files"], before.values)
            if fault is None:
                return None
            did, why = f"refused it, but {fault.subject}", "A refused edit must change no setting."
            return fault._replace(subject=did, reason="half-done", why=why)
        removed = set(map(self.catalog.key, [*case["unset"], *case["set"]]))
        kept = {name: text for name, text in before.values.items() if name not in removed}
        fault = self._difference(tree, reply["files"], {**kept, **case["set"]})
        if fault and objection:
            return judging.acceptance(objection, fault.subject, fault.outcome)
        # With an invalid file or value, a tool that does not validate may do as it likes.
        if not fault or self.server.why_invalid(before.entries) or self.server.why_invalid(pairs):
            return None
        return judging.blame_quoting(fault, pairs, "\n".join(reply["files"].values()))

    def _parse(self, tree: Tree) -> Parse:
        main, others = trees.parts(tree)
        is_read_beyond = "include" in main.lower() or files.AUTO_FILE in others
        return self.server.parse(main, others if is_read_beyond else None)

    def _difference(self, before: Tree, after: Tree, wanted: Mapping[str, str]) -> Defect | None:
        if MAIN not in after:
            return Defect(Symptom.NO_START, f"removed {MAIN}", "will not start")
        changed = {path: text for path, text in after.items() if text != before.get(path)}
        left = ", ".join(f"{path} as {quoted(text)}" for path, text in changed.items())
        left = f"left {left}" if left else "changed no file"
        now = self._parse(after)
        if fault := judging.compare(wanted, now, left, self.server):
            return fault
        # The server checks an overridden line too, unless the later name has the same case.
        is_overridden = changed and len(now.entries) > len(now.values)
        if is_overridden and (objection := self.server.why_invalid(now.entries)):
            return Defect(Symptom.NO_START, left, objection.message)
        return None

    def simpler(self, case: Case) -> Iterator[Case]:
        tree, values, unset = case["files"], case["set"], case["unset"]
        yield _case(tree, values, unset)
        changes: list[Case] = [{"files": PLAIN_TREE}, {"set": dict.fromkeys(values, _NEW)}]
        changes += ({"set": {}}, {"unset": []}, *({"unset": [name]} for name in unset))
        yield from ({**case, **change} for change in changes)
        yield from ({**case, "files": each} for each in reduction.simpler_trees(tree, self.catalog))
        for name, new in reduction.renamings([*values, *unset], self.catalog):
            moved = {name: new, name.upper(): new.upper()}
            yield {
                **case,
                "files": reduction.renamed(tree, name, new),
                "set": {moved.get(each, each): text for each, text in values.items()},
                "unset": [moved.get(each, each) for each in unset],
            }
        for table in reduction.simpler_tables(values, self.catalog):
            if _NEW not in values.values() or set(table.values()) <= {_NEW}:
                yield {**case, "set": table}

    def classes_in(self, case: Case) -> set[InputClass]:
        present = files.assignments_in(case["files"])
        asked = [*case["set"].items(), *((name, _NEW) for name in case["unset"])]
        found = super().classes_in(case) | self.in_assignments([*present, *asked])
        is_new = not {fold(name) for name, _ in present}.issuperset(map(fold, case["set"]))
        actions = {_UNSET: case["unset"], _ADDITION: is_new, _SECOND_EDIT: "earlier" in case}
        return found | {each for each in actions if actions[each]}


def _attributes(paths: Mapping[str, Path], placing: str) -> dict[tuple[str, str], str]:
    """By file and attribute, the state of those that the placing is about."""
    found = {}
    for name, path in paths.items():
        if not path.exists():
            continue
        status = path.stat()
        if placing in files.LINK_PLACINGS:
            is_link = path.is_symlink()
            found[name, "link"] = "as a link" if is_link else "as a file in place of the link"
        if placing.startswith("mode-") or path.is_symlink():
            found[name, "mode"] = f"with mode {stat.S_IMODE(status.st_mode):04o}"
        if placing == "other-owner":
            found[name, "owner"] = f"with owner {status.st_uid} and group {status.st_gid}"
    return found
