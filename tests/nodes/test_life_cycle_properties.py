import re

import pytest
from hypothesis import HealthCheck, given, settings

from pytest_walshadow import guc, materialize
from pytest_walshadow.conformance.test_life_cycle import VALUES, LifeCycle, changes
from pytest_walshadow.guc.reload import evaluate_reload
from pytest_walshadow.nodes.server import cluster_of
from tests.nodes.support import any_major

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

# These would flood the log, or delay or end the sessions that read the answer.
DISRUPTIVE = re.compile(
    r"^(debug_|trace_|log_.*_stats$|ssl$|db_user_namespace$)"
    r"|_auth_delay$|(statement|session|transaction)_timeout$"
)


def needs_restart(old, new, version):
    confs = (guc.evaluate(text, version=version) for text in (old, new))
    return set(evaluate_reload(*confs).pending_restart)


def pending_after_reload(shadow, text):
    """What the server itself says must wait for a restart."""
    cluster = cluster_of(shadow)
    cluster.runtime.write(cluster.data_dir, {"postgresql.conf": text.encode()})
    shadow.reload()
    pending = shadow.sql("select lower(name) from pg_settings where pending_restart")
    # A line that the command line overrides is pending for ever.
    return {name for (name,) in pending} - set(cluster.endpoint.server_options)


@pytest.mark.shadow(policy="postgres")
def test_the_restart_prediction_matches_pending_restart(shadow, shadow_version):
    @settings(SEEDED, max_examples=12)
    @given(before=changes, after=changes)
    def check(before, after):
        shadow.adopt(dict.fromkeys(VALUES))
        shadow.adopt(before)
        shadow.restart()
        old, new = shadow.conf, materialize(shadow.settings.merged(after), shadow.layout)
        predicted = needs_restart(old, new, shadow_version)
        assert predicted == pending_after_reload(shadow, new)

    check()


def test_the_prediction_holds_for_every_number_and_switch(shadow, shadow_version):
    """One reload that moves them all, so that any change of context in a server is noticed."""
    old = shadow.conf
    taken = {entry.name for entry in guc.evaluate(old, version=shadow_version).entries}
    taken -= set(shadow.settings)
    rows = shadow.sql(
        "select lower(name), case when vartype = 'bool' then (not reset_val::bool)::text"
        " else (reset_val::bigint + case when reset_val = max_val then -16 else 16 end)::text end"
        " from pg_settings where vartype in ('bool', 'integer') and context <> 'internal'"
    )
    moved = {
        name: value for name, value in rows if name not in taken and not DISRUPTIVE.search(name)
    }
    result = guc.evaluate(guc.render(moved), version=shadow_version)
    refused = {problem.name for problem in result.problems if problem.severity == "error"}
    moved = {name: moved[name] for name in moved.keys() - refused - result.undecided}
    new = "".join(line for line in old.splitlines(True) if line.split(" ")[0] not in moved)
    new += guc.render(moved)
    predicted = needs_restart(old, new, shadow_version)
    assert len(moved) > 150
    assert "shared_buffers" in predicted
    assert predicted == pending_after_reload(shadow, new)


@any_major
def test_a_history_with_every_step(shadow_factory, guc_oracle):
    """A default run of the shipped machine is too short to be sure of meeting each."""
    state = LifeCycle(shadow_factory, guc_oracle)
    steps = [
        (state.apply, {"sort_mem": "1.5MB", "app.note": "'\n# \\"}),
        (state.alter_system, ("work_mem", "3MB")),
        (state.adopt, {"SHARED_BUFFERS": "32768kB", "Work_Mem": None}),
        (state.reload,),
        (state.apply_an_invalid_table, {"work_mem": "9MB"}, {"fsync": "off"}),
        (state.raise_the_floor, "max_wal_senders"),
        (state.alter_system, ("shared_buffers", "48MB")),
        (state.restart, True),
        (state.write, True),
    ]
    with state.stack:
        for step, *arguments in steps:
            step(*arguments)
            state.the_server_shows_what_was_meant()
            state.each_setting_stands_once()
    assert [state.running["shared_buffers"], state.running["work_mem"]] == ["32MB", "4MB"]
