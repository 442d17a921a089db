"""Put one input to the model, and to a primary and real servers if there are any.

Most runs check a conf and no more, so the rest is imported only when it is needed.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.inputs import Input
from pytest_walshadow.check.report import not_checked

if TYPE_CHECKING:
    from pytest_walshadow.check.live import LiveServers


class Judge(NamedTuple):
    policy: str
    allow_unknown: bool
    primary: Input | None
    live: "LiveServers | None"

    def problems(self, source: Input, majors: Sequence[int]) -> dict[int, list[guc.Problem]]:
        try:
            if source.kind == "toml":
                from pytest_walshadow.check.shadow import shadow_problems

                found = shadow_problems(source, majors, self)
            else:
                found = {major: self._conf_problems(source, major) for major in majors}
            if primary := self.primary:
                from pytest_walshadow.check.floor import primary_problems

                for major in majors:
                    found[major] += map(primary.claim, primary_problems(primary.evaluate(major)))
        except guc.LimitError as limit:  # the same on every major, and slow to find again
            return {major: [source.claim(limit.problem)] for major in majors}
        return found

    def _conf_problems(self, source: Input, major: int) -> list[guc.Problem]:
        result = source.evaluate(major)
        problems = [*map(self._tolerate, result.problems), *_undecided(result)]
        if self.primary:
            from pytest_walshadow.check.floor import floor_problems

            problems += floor_problems(result, self.primary.evaluate(major))
        if self.live:
            problems = self.live.confirm(source, major, problems)
        return list(map(source.claim, problems))

    def _tolerate(self, problem: guc.Problem) -> guc.Problem:
        if self.allow_unknown and problem.code == "unknown-setting":
            reason = "PostgreSQL has no such setting, but a fork may"
            return not_checked(problem.file, problem.line, problem.name, reason, problem.text)
        return problem


def _undecided(result: guc.Result) -> Iterator[guc.Problem]:
    for name, reason in result.reasons.items():
        entry = result.entry(name) or guc.Entry(name, "")
        yield not_checked(entry.file, entry.line, entry.name, reason, entry.text)
