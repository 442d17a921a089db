"""The machine that users subclass: its attributes, and a rule for each fault."""

from __future__ import annotations

import difflib
import itertools
import math
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any, ClassVar, Protocol, cast

from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from pytest_walshadow.errors import SetupError
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.stateful.topology import Topology

FAULTS = ("cut", "stall", "pause", "kill", "restart", "failover")

_MAX_STANDBYS = 8  # of 10 WAL senders and 10 slots, by default
_YOURS = ("standby_count", "conf", "faults", "step_timeout", "tcp", "settled")
_OURS = (*FAULTS, "heal", "primary", "standbys")
_MAX_FAULTS_ALONE = 3

# Hypothesis follows each example with about five near copies, unless it has discarded a draw. New
# examples find a fault three times as often, so each begins by discarding one.
_A_DISCARDED_DRAW = st.builds(itertools.count).flatmap(
    lambda tries: st.integers(0, 2**32).filter(lambda _: next(tries))
)


class Host(Protocol):
    """The test in which machines live."""

    is_searching: bool
    """Whether Hypothesis takes the steps. Otherwise the test does, as pasted from a report."""
    waits_after_rules: bool
    """Whether the standbys catch up after each of the user's steps, and not only before a fault."""
    has_settled: bool
    """Whether any example has got that far."""

    def open(self, machine: ClusterMachine) -> tuple[Node, ExitStack]:
        """A primary for the machine, and the stack that removes it."""

    def close(self, machine: ClusterMachine, error: BaseException | None) -> None:
        """Remove its nodes. After an error, the test's report describes them."""


hosts: list[Host] = []


def _fault(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a rule that is drawn only with a node on which it is legal."""
    nodes = st.runner().flatmap(lambda machine: st.sampled_from([*machine._targets(name)]))
    return lambda method: precondition(lambda self: self._targets(name))(rule(node=nodes)(method))


class ClusterMachine(RuleBasedStateMachine):
    """A primary and its standbys, new for each example, which suffer the `faults` that you allow.

    Add rules for your application, and give the class to the `run_machine` fixture.
    """

    standby_count: ClassVar[int] = 1
    conf: ClassVar[Mapping[str, object]] = {}
    """Settings for every node."""
    faults: ClassVar[Collection[str]] = ()
    """Any of `cut`, `stall`, `pause`, `kill`, `restart` and `failover`."""
    step_timeout: ClassVar[float] = 1.0
    """The seconds after which a statement raises `WaitTimeout`."""
    tcp: ClassVar[bool] = False
    """Whether the nodes also listen on a loopback port."""

    def __init__(self) -> None:
        super().__init__()
        require_sound(type(self))
        if not hosts:
            raise SetupError(f"{type(self).__name__} needs a test that takes `run_machine`")
        self.__host = hosts[-1]
        self.__steps_taken = -1 if self.__host.is_searching else 0  # -1 until it is initialized
        self.__faults_taken = 0
        self.__was_fault = False
        self.__outer_error = sys.exc_info()[1]
        has_links = not {"cut", "stall"}.isdisjoint(self.faults)
        self.__topology = Topology(*self.__host.open(self), has_links=has_links)
        try:
            for number in range(2, self.standby_count + 2):
                self.__topology.add_standby(f"node{number}", self.conf)
        except BaseException as error:
            self.__host.close(self, error)
            raise
        self.__topology.limit_statements(self.step_timeout)

    @property
    def primary(self) -> Node:
        """The current primary. It runs at the end of every step."""
        return self.__topology.primary

    @property
    def standbys(self) -> list[Node]:
        """The other nodes. After a failover, the old primary has the new one's place."""
        return [*self.__topology.standbys]

    def catch_up(self) -> None:
        """Wait for every standby that is reachable and not paused."""
        self.__topology.catch_up()

    def settled(self) -> None:
        """Say here what must hold once every fault is healed, and every node has caught up."""

    def teardown(self) -> None:
        """Heal everything, call `settled` unless a step has failed, and remove the nodes."""
        error = sys.exc_info()[1]
        error = None if error is self.__outer_error else error
        try:
            if error is None and self.__steps_taken >= 0:
                for standby in [*self.__topology.faults]:
                    self.__topology.heal(standby)
                self.__topology.catch_up()  # a subclass may have a `catch_up` of its own
                if (result := cast(Callable[[], object], self.settled)()) is not None:
                    raise SetupError(
                        f"{type(self).__name__}.settled returned {result!r}, which checks nothing; "
                        "assert in it, and do not make it async"
                    )
                self.__host.has_settled = True
                self._count_only_if(self.__faults_taken > 0 or not self.faults)
        except BaseException as raised:
            error = raised
            raise
        finally:
            self.__host.close(self, error)

    @initialize(draw=_A_DISCARDED_DRAW)
    def _vary(self, draw: int) -> None:
        """Reports leave this step out."""

    def _end_step(self) -> bool:
        """Count a step, and say whether to catch up after it."""
        self.__steps_taken += 1
        was_fault, self.__was_fault = self.__was_fault, False
        return self.__host.waits_after_rules and not was_fault

    @precondition(lambda self: self._end_step())
    @invariant()
    def _catch_up(self) -> None:
        """Hypothesis tries invariants by name, after the last initializer and each later step."""
        self.catch_up()

    def _count_only_if(self, is_telling: bool) -> None:
        """Hypothesis turns rules off at random. Such an example must not use up `max_examples`."""
        if self.__host.is_searching:
            assume(is_telling)

    def _count_fault(self) -> None:
        has_only_faults = self.__steps_taken == self.__faults_taken >= _MAX_FAULTS_ALONE
        self._count_only_if(not has_only_faults or len(self.rules) == len(FAULTS) + 1)
        self.__faults_taken += 1
        self.__was_fault = True

    def _targets(self, step: str) -> dict[str, Node]:
        topology = self.__topology
        if step == "heal":
            nodes = [*topology.faults]
        elif step not in self.faults:
            nodes = []
        elif step in ("kill", "restart"):
            nodes = [topology.primary, *topology.standbys]
        else:
            nodes = [standby for standby in topology.standbys if standby not in topology.faults]
        return {node.name: node for node in nodes}

    def _target(self, step: str, name: str) -> Node:
        if name not in (legal := self._targets(step)):
            raise SetupError(
                f"{type(self).__name__} cannot {step} {name!r} here, but only: "
                f"{', '.join(legal) or 'no node'}; check its faults, and the steps before this one"
            )
        self._count_fault()
        return legal[name]

    @_fault("cut")
    def cut(self, node: str) -> None:
        """Reset a standby's connection, and refuse new ones."""
        self.__topology.begin("cut", self._target("cut", node))

    @_fault("stall")
    def stall(self, node: str) -> None:
        """Deliver nothing to or from a standby, and tell neither side."""
        self.__topology.begin("stall", self._target("stall", node))

    @_fault("pause")
    def pause(self, node: str) -> None:
        """Pause a standby's replay. It still receives WAL."""
        self.__topology.begin("pause", self._target("pause", node))

    @_fault("heal")
    def heal(self, node: str) -> None:
        """End a standby's cut, stall or pause, and wait until it has caught up."""
        self.__topology.heal(self._target("heal", node))

    @_fault("kill")
    def kill(self, node: str) -> None:
        """Crash a node, and start it again."""
        self.__topology.start_again(self._target("kill", node), is_killed=True)

    @_fault("restart")
    def restart(self, node: str) -> None:
        """Stop a node cleanly, and start it again."""
        self.__topology.start_again(self._target("restart", node), is_killed=False)

    @precondition(lambda self: "failover" in self.faults)
    @rule()
    def failover(self) -> None:
        """Crash the primary, and promote the standby that has received the most.

        Every other node follows it, rewound if need be, and with its fault healed.
        """
        self._count_fault()
        self.__topology.fail_over()


def require_sound(machine: type[ClusterMachine]) -> None:
    """Refuse what would leave a fault or a check out, and so pass in silence."""

    def refuse(name: str, remedy: str) -> SetupError:
        return SetupError(f"{machine.__name__}.{name} {remedy}")

    bases = [base for base in machine.__mro__ if base not in ClusterMachine.__mro__]
    given: dict[str, Any] = {name: value for base in bases for name, value in vars(base).items()}
    for name, value in given.items():
        if name in _OURS:
            raise refuse(name, "hides the machine's own; rename it")
        is_step = callable(value) and getattr(value, "__wrapped__", None)
        for meant in difflib.get_close_matches(name, {*_YOURS} - {*given}, n=1, cutoff=0.8):
            if not is_step and callable(value) == (meant == "settled"):
                raise refuse(name, f"is nothing to the machine; write {meant}, or define both")
    count, faults, timeout = machine.standby_count, machine.faults, machine.step_timeout
    if type(count) is not int or not 0 <= count <= _MAX_STANDBYS:
        raise refuse("standby_count", f"is a number from 0 to {_MAX_STANDBYS}, not {count!r}")
    if not isinstance(faults, set | frozenset | list | tuple):
        raise refuse("faults", f'is a set, like {{"cut", "failover"}}, not {faults!r}')
    for fault in faults:
        if fault not in FAULTS:
            raise refuse("faults", f"has {fault!r}; choose from {', '.join(FAULTS)}")
        if not count and fault not in ("kill", "restart"):
            raise refuse("faults", f"has {fault!r}, which needs a standby_count above 0")
    if type(timeout) not in (int, float) or not 0 < timeout < math.inf:
        raise refuse("step_timeout", f"is a number of seconds above 0, not {timeout!r}")
    if not isinstance(machine.conf, Mapping):
        raise refuse("conf", f'maps names to values, like {{"work_mem": "8MB"}}: {machine.conf!r}')
    if not isinstance(machine.tcp, bool):
        raise refuse("tcp", f"is True or False, not {machine.tcp!r}")
