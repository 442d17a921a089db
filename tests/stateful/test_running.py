"""What `run_machine` refuses, and what it reports."""

import itertools

import pytest
from hypothesis import Phase, settings
from hypothesis.errors import Flaky
from hypothesis.stateful import initialize, rule

from pytest_walshadow import SetupError
from pytest_walshadow.stateful import ClusterMachine
from tests.nodes.support import any_major


class Idle(ClusterMachine):
    standby_count = 0

    @rule()
    def wait(self):
        pass


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"faults": {"restrat"}}, "faults has 'restrat'; choose from cut"),
        ({"faults": "kill"}, "faults is a set"),
        ({"faults": {"failover"}}, "needs a standby_count above 0"),
        ({"fault": {"kill"}}, "fault is nothing to the machine; write faults"),
        ({"settle": lambda self: None}, "write settled"),
        ({"standbys": 2}, "standbys hides the machine's own"),
        ({"restart": lambda self: None}, "restart hides the machine's own"),
        ({"standby_count": "2"}, "standby_count is a number"),
        ({"step_timeout": 0}, "step_timeout is a number"),
        ({"conf": {"work_mem": "4gb"}}, "conf: work_mem"),
        ({"conf": {"wrok_mem": "4MB"}}, "conf: .*wrok_mem"),
        ({"conf": {"port": 1}}, "conf: port cannot be set"),
    ],
)
@any_major
def test_a_bad_attribute_is_refused_by_name(run_machine, attributes, words):
    def begin(self):
        raise AssertionError("an example has begun")

    with pytest.raises(SetupError, match=words):
        run_machine(type("Bad", (Idle,), attributes | {"__init__": begin}))


def test_a_machine_needs_the_fixture():
    with pytest.raises(SetupError, match="needs a test that takes `run_machine`"):
        Idle()


@any_major
def test_a_teardown_that_would_skip_settled_is_refused(run_machine):
    class Forgetful(Idle):
        def teardown(self):
            pass

    with pytest.raises(SetupError, match=r"must call super\(\).teardown"):
        run_machine(Forgetful, settings=settings(max_examples=1))


@any_major
def test_a_settled_that_checks_nothing_is_refused(run_machine):
    state = type("Unchecked", (Idle,), {"settled": lambda self: False})()
    with pytest.raises(SetupError, match=r"Unchecked\.settled returned"):
        state.teardown()


@any_major
def test_the_settings_of_the_class_hold_and_each_example_has_new_nodes(run_machine):
    seen = []

    @settings(max_examples=3, database=None)
    class Counting(Idle):
        steps = 0

        @initialize()
        def first(self):
            self.primary.sql("create table t ()")

        @initialize()
        def second(self):
            self.is_ready = True

        @rule()
        def wait(self):
            self.steps += 1

        def settled(self):
            seen.append((self.is_ready, self.steps))

    run_machine(Counting)
    assert 1 <= len(seen) <= 3
    assert max(seen) == (True, 8)


@any_major
def test_a_run_that_never_gets_past_its_initializers_does_not_pass(run_machine):
    steps = {name: initialize()(lambda self: None) for name in ("first", "second")}
    with pytest.raises(SetupError, match="never got past its initializers"):
        run_machine(
            type("Short", (Idle,), steps),
            settings=settings(max_examples=1, stateful_step_count=1, database=None),
        )


@any_major
def test_a_race_leads_to_steps_that_replay(run_machine):
    races = itertools.count()

    @settings(database=None, stateful_step_count=1, phases=[Phase.generate])
    class Racing(Idle):
        standby_count = 1
        has_waited = False

        def catch_up(self):
            self.has_waited = True

        @rule()
        def wait(self):
            assert not self.has_waited, "always"
            assert next(races), "once"

    with pytest.raises(AssertionError, match="always") as raised:
        run_machine(Racing)
    steps = [line for line in raised.value.__notes__ if line.startswith("state.")]
    assert steps == ["state.catch_up()", "state.wait()", "state.teardown()"]


@any_major
def test_a_race_that_no_fault_repeats_still_fails(run_machine):
    races = itertools.count()

    @settings(database=None, stateful_step_count=1)
    class Racing(Idle):
        standby_count = 1

        @rule()
        def wait(self):
            assert next(races)

    with pytest.raises(Flaky, match="Racing does not replay"):
        run_machine(Racing, settings=settings(Racing.TestCase.settings, max_examples=2))


@any_major
def test_reports(project, shadow_version):
    project.write(
        "test_it.py",
        """
        import itertools
        import pytest
        from hypothesis import settings
        from hypothesis.stateful import rule
        from pytest_walshadow.stateful import ClusterMachine

        RUNS = itertools.count()

        @settings(database=None, stateful_step_count=1)
        class Once(ClusterMachine):
            standby_count = 0

            @rule()
            def roll(self):
                if not next(RUNS):
                    pytest.fail("which raises no Exception")

            def settled(self):
                pass

        @settings(database=None, stateful_step_count=1)
        class Always(ClusterMachine):
            standby_count = 0

            @rule()
            def roll(self):
                self.primary.sql("table absent")

            def settled(self):
                raise SystemExit("this would mask the failure")

        def test_once(run_machine):
            run_machine(Once)

        def test_always(run_machine):
            run_machine(Always)
        """,
    )
    result = project.pytest(f"--walshadow-pg={shadow_version}")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        [
            "*Flaky: Once does not replay*These steps failed:",
            "E *state = Once()",
            "E *state.roll()",
            "E *state.teardown()",
            "node1: primary, *",
            "E *state = Always()",
            "E *state.roll()",
            "E *state.teardown()",
            "node1: primary, *",
            'node1 | * relation "absent" does not exist*',
        ]
    )
    result.stdout.no_fnmatch_line("*site-packages/hypothesis/stateful.py*")
    assert not project.workspaces()
