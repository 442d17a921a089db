"""Running a machine as a test: Hypothesis's settings, and a failure that does not replay."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import final

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, reporting
from hypothesis.errors import Flaky, StopTest, UnsatisfiedAssumption
from hypothesis.stateful import run_state_machine_as_test

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError, WalshadowError
from pytest_walshadow.nodes import conf
from pytest_walshadow.nodes.node import Node, create_primary
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.stateful.machine import ClusterMachine, hosts, require_sound

Watch = Callable[[Node], AbstractContextManager[object]]
"""Closes a node at the end of a block, and has the test's report describe it if that fails."""

_STEPS = 10  # shrinking an example of Hypothesis's 50 takes ten times the failovers


@final
class MachineRunner:
    """The type of the `run_machine` fixture."""

    def __init__(self, host: MachineHost) -> None:
        self._host = host

    def __call__(
        self, machine: type[ClusterMachine], *, settings: hypothesis.settings | None = None
    ) -> None:
        """Search for steps that break the machine. `settings` replace those of its class."""
        __tracebackhide__ = True
        if not (isinstance(machine, type) and issubclass(machine, ClusterMachine)):
            raise SetupError(f"run_machine takes a subclass of ClusterMachine, not {machine!r}")
        if not isinstance(settings, hypothesis.settings | None):
            raise SetupError(f"settings must be a hypothesis.settings(...), not {settings!r}")
        self._host.search(machine, settings or machine.TestCase.settings)


class MachineHost:
    """Gives the machines of one test their nodes, and sees that none outlives it."""

    def __init__(self, clusters: ClusterFactory, watch: Watch) -> None:
        self.is_searching = self.waits_after_rules = self.has_settled = False
        self._clusters = clusters
        self._watch = watch
        self._open: dict[ClusterMachine, ExitStack] = {}
        self._has_missed_a_teardown = False
        self._steps: list[str] = []
        self._failure: tuple[BaseException, list[str]] | None = None

    def __enter__(self) -> MachineRunner:
        hosts.append(self)
        return MachineRunner(self)

    def __exit__(self, *_: object) -> None:
        hosts.remove(self)
        self._close_all()

    def _close_all(self) -> None:
        for machine in [*self._open]:
            self.close(machine, None)

    def open(self, machine: ClusterMachine) -> tuple[Node, ExitStack]:
        if self.is_searching and self._open:
            self._has_missed_a_teardown = True
            self._close_all()
        self._steps = []
        primary = create_primary(Node, self._clusters, machine.conf, name="node1", tcp=machine.tcp)
        stack = self._open[machine] = ExitStack()
        stack.enter_context(self._watch(primary))
        return primary, stack

    def close(self, machine: ClusterMachine, error: BaseException | None) -> None:
        stack = self._open.pop(machine, ExitStack())
        if error and not isinstance(error, UnsatisfiedAssumption | StopTest):
            self._failure = error, [*self._steps]
            stack.__exit__(type(error), error, error.__traceback__)
        stack.close()

    def search(self, machine: type[ClusterMachine], settings: hypothesis.settings) -> None:
        __tracebackhide__ = True
        require_sound(machine)
        self._require_valid_conf(machine)
        unrepeatable = self._search(machine, settings, waits_after_rules=False)
        if unrepeatable and machine.standby_count:
            # A race with replication cannot be shrunk, but a fault may make the same lag for sure.
            unrepeatable = self._search(machine, settings, waits_after_rules=True) or unrepeatable
        if unrepeatable:
            raise unrepeatable
        if self._has_missed_a_teardown:
            raise SetupError(
                f"{machine.__name__}.teardown must call super().teardown(), which calls settled()"
            )
        if not self.has_settled:
            raise SetupError(
                f"{machine.__name__} never got past its initializers; raise stateful_step_count"
            )

    def _search(
        self,
        machine: type[ClusterMachine],
        settings: hypothesis.settings,
        *,
        waits_after_rules: bool,
    ) -> Flaky | None:
        """Raise a failure that replays, and return one that does not."""
        __tracebackhide__ = True
        forward = reporting.current_reporter()

        def record(line: object) -> None:
            self._steps += _users_lines([str(line)])
            if settings.verbosity > Verbosity.normal:
                forward(line)

        self.is_searching, self._has_missed_a_teardown, self._failure = True, False, None
        self.waits_after_rules, self.has_settled = waits_after_rules, False
        try:
            with reporting.with_reporter(record):
                run_state_machine_as_test(machine, settings=_adapted(settings))
        except Flaky as error:
            cause, steps = self._failure or (error, self._steps)
            steps = [line for line in steps if not line.startswith("state.teardown")]
            unrepeatable = Flaky(
                f"{machine.__name__} does not replay: the same steps had another outcome. A rule "
                "may race with replication (call catch_up() before it reads a standby), or depend "
                "on time, chance or an earlier example. These steps "
                f"{'failed' if self._failure else 'were the last'}:\n"
                + "\n".join([*steps, "state.teardown()"])
            )
            unrepeatable.__cause__ = _tidied(cause)
            return unrepeatable
        except BaseException as error:
            raise _tidied(error) from error.__cause__
        finally:
            self.is_searching = False
            self._has_missed_a_teardown |= bool(self._open)
            self._close_all()
        return None

    def _require_valid_conf(self, machine: type[ClusterMachine]) -> None:
        major = self._clusters.major
        try:
            text = conf.changed("", conf.checked(machine.conf, major), major)
        except WalshadowError as error:
            raise SetupError(f"{machine.__name__}.conf: {error}") from None
        for problem in guc.evaluate(text, version=major).errors:
            name = problem.name or ""
            if guc.catalog(major).find(name) or not self._clusters.knows_setting(name):
                advice = "; ".join(filter(None, (problem.message, problem.hint)))
                raise SetupError(f"{machine.__name__}.conf: {advice}")


def _adapted(given: hypothesis.settings) -> hypothesis.settings:
    """Settings do not tell which were chosen, so Hypothesis's default number of steps is not."""
    is_default = given.stateful_step_count == given.get_profile("default").stateful_step_count
    return hypothesis.settings(
        given,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        stateful_step_count=1 + (_STEPS if is_default else given.stateful_step_count),  # and _vary
        phases=[phase for phase in given.phases if phase != Phase.explain],
        report_multiple_bugs=False,  # a report has the logs of one example
        verbosity=Verbosity.debug,  # only then does it name the steps of a run that will not replay
    )


def _users_lines(lines: list[str]) -> list[str]:
    shown = (line for line in lines if not line.startswith("state._vary("))
    return ["state.catch_up()" if line == "state._catch_up()" else line for line in shown]


def _tidied(error: BaseException) -> BaseException:
    """Without our own step, and the frames that Hypothesis leaves in at our verbosity."""
    if notes := vars(error).get("__notes__"):
        notes[:] = _users_lines(notes)
    theirs = os.path.dirname(hypothesis.__file__), __file__
    entry = error.__traceback__
    while entry and entry.tb_next and entry.tb_frame.f_code.co_filename.startswith(theirs):
        entry = entry.tb_next
    return error.with_traceback(entry)
