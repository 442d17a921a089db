"""What a real server and a materializer's declared rules, together, expect of a [shadow] table."""

import contextlib
import itertools
import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from hypothesis import strategies as st

from pytest_walshadow.conform import spec
from pytest_walshadow.conform.cached_oracle import CachedOracle, settings_of_every_minor
from pytest_walshadow.conform.roles import layouts
from pytest_walshadow.conform.roles.materialize import may_be_refused
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.settings import Layout
from pytest_walshadow.strategies import spellings
from pytest_walshadow.subjects import Refused, Subject, Unsupported

Table = Mapping[str, Any]

PLAIN_LAYOUT = Layout(socket_dir="/socket", segment_dir="/segments")

_CUSTOM_NAME = "app.note"
_NARROW = 12  # settings at most


class _Listed(list[str]):
    def __repr__(self) -> str:
        return f"<{len(self)} listed spellings>"


class Expectations:
    """For one materializer on one major. This package's model of the server has no say."""

    def __init__(self, subject: Subject, oracle: Oracle) -> None:
        self.subject, self.oracle, self.version = subject, oracle, oracle.version
        self._server = CachedOracle(oracle)
        self._catalog = self._server.catalog
        self._rules = spec.Rules(self._server, subject.rules)
        self._answers: dict[str, bool] = {}
        self._settings = {
            name: setting
            for name, setting in settings_of_every_minor(self.version).items()
            if not self._rules.owns(name)
        }

    def __repr__(self) -> str:
        return f"<Expectations of {self.subject.name} on PostgreSQL {self.version}>"

    # The verdict on a table

    def why_invalid(self, table: Table, layout: Layout) -> str | None:
        """Why the subject must refuse the table, if it must."""
        objection = self._rules.objection_to_form(table)
        if objection and objection.reason == "duplicate" and self.subject.rules:
            return None  # under rules of its own, it may keep one of the two
        objection = objection or self._rules.objection_to_values(table, layout.to_json()["floor"])
        return f"PostgreSQL {objection.message}" if objection else None

    def may_refuse(self, table: Table, layout: Layout) -> bool:
        """Whether it is invalid, the host decides, or the strict policy or a path forbids it."""
        objection = self._rules.objection_to_form(table)
        return bool(objection) or may_be_refused(table, layout.to_json(), self._server)

    # What the conf holds

    def key(self, name: str) -> str:
        """The one name that all spellings of a setting share, by case or by an old name."""
        return self._catalog.key(name)

    def meant(self, table: Table) -> dict[str, list[Any]]:
        """The table's value for each setting; several, if it has several keys for one."""
        values: dict[str, list[Any]] = {}
        for name, value in spec.leaves(table):
            values.setdefault(self.key(name), []).append(value)
        return values

    def means(self, name: str, text: str, values: Sequence[Any]) -> bool:
        """Whether the server takes `text` for one of these values, however it is spelled."""
        with contextlib.suppress(ValueError):  # languages differ on the text of a float
            if any(isinstance(value, float) and float(text) == value for value in values):
                return True
        return any(self._server.same_meaning(name, spec.as_text(value), text) for value in values)

    def required(self, layout: Layout) -> set[str]:
        """The settings of every conf: the defaults, and those that follow from the layout."""
        declared = self._rules.defaults
        defaults = ["shared_buffers", *spec.DEFAULTS] if declared is None else self.meant(declared)
        return {*defaults, *layouts.derived(layout.to_json())}

    # What the subject claims

    def plain_value(self, name: str) -> str:
        """A valid value, so that only the name can be a reason to refuse."""
        return spec.harmless_value(name, self.version)

    def answers_for(self, name: str) -> bool:
        """Whether it gives a verdict on this name, and not `unsupported`."""
        if name not in self._answers:
            self._answers[name] = self._is_answered(name)
        return self._answers[name]

    def still_answers(self) -> bool:
        """False if it has given up: what it once answered is now `unsupported`."""
        return self._is_answered(self._first_supported)

    @cached_property
    def own_names(self) -> st.SearchStrategy[str]:
        """Names that it writes by itself, owns or checks, in any case."""
        declared = [*(self._rules.owned or ()), *(self._rules.validates or ())]
        names = [name.replace("*", "x") for name in declared]
        names = [self._first_supported, *names, *sorted(self.required(PLAIN_LAYOUT))]
        cases = st.sampled_from([str.lower, str.upper, str.title])
        return st.builds(lambda name, case: case(name), st.sampled_from(names), cases)

    @cached_property
    def text_settings(self) -> st.SearchStrategy[str]:
        """Settings that it answers for and that take text; failing that, any that it does."""
        strings = [name for name, setting in self._settings.items() if setting.type == "string"]
        free = [_CUSTOM_NAME, "log_line_prefix"]
        return self._supported(free, strings) | self._supported(strings)

    @cached_property
    def checked_settings(self) -> st.SearchStrategy[str]:
        """All the settings that a narrow subject validates; of a broad one's, those with a unit."""
        with_unit = [name for name in self._checked if self._settings[name].unit]
        return self._supported(self._checked if self._is_narrow else with_unit, self._checked)

    def several(self, texts: st.SearchStrategy[str]) -> st.SearchStrategy[list[str]]:
        """One for a broad subject, and a dozen or so for a narrow one, which is tested harder."""
        if not self._is_narrow:
            return texts.map(lambda text: [text])
        return st.builds(operator.add, st.lists(texts, min_size=1, unique=True), st.lists(texts))

    def every_spelling(self, name: str) -> st.SearchStrategy[list[str]]:
        """For a narrow subject, one example that leaves no class of value to luck."""
        if not self._is_narrow or name not in self._settings:
            return st.nothing()
        listed = spellings.values_of(self._settings[name], in_full=True)
        return st.just(_Listed(dict.fromkeys(text for _, text in listed)))

    @cached_property
    def _is_narrow(self) -> bool:
        supported = filter(self.answers_for, self._checked)
        return not next(itertools.islice(supported, _NARROW, None), None)

    @cached_property
    def _checked(self) -> list[str]:
        checked = [name for name in self._settings if self._rules.checks(name)]
        return checked or [*self._settings]

    @cached_property
    def _first_supported(self) -> str:
        name = next(filter(self.answers_for, [_CUSTOM_NAME, *self._settings]), None)
        assert name, f"{self.subject.name} answers unsupported for every setting: nothing is judged"
        return name

    def _supported(self, *choices: Sequence[str]) -> st.SearchStrategy[str]:
        """From the first of `choices` in which it answers for some name."""
        for names in (*choices, [*self._settings]):
            if any(map(self.answers_for, names)):
                return st.sampled_from(names).filter(self.answers_for)
        return st.just(self._first_supported)

    def _is_answered(self, name: str) -> bool:
        """A tool may leave a bare number unsupported, as a default is, so a unit is tried too."""
        setting, value = self._catalog.find(name), self.plain_value(name)
        unit = setting.unit.lstrip("8") if setting and setting.unit else ""
        for text in dict.fromkeys([value, value + unit]):
            with contextlib.suppress(Unsupported):
                with contextlib.suppress(Refused):
                    self.subject.materialize({name: text}, PLAIN_LAYOUT, version=self.version)
                return True
        return False
