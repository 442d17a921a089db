import pytest

from pytest_walshadow import ServerError, SettingsError
from pytest_walshadow.nodes.server import cluster_of
from tests.nodes.support import any_major
from tests.support import eventually


@pytest.mark.shadow({"app.kept": "yes"})
def test_apply_reloads_or_restarts_and_says_which(shadow):
    pid = shadow.pid
    assert shadow.apply({"work_mem": "9MB", "shared_buffers": "262144kB"}) == "reload"
    assert (shadow.pid, shadow.show("work_mem")) == (pid, "9MB")
    assert shadow.apply({"shared_buffers": "32MB", "work_mem": None}) == "restart"
    assert shadow.pid != pid
    shown = [shadow.show(name) for name in ("shared_buffers", "work_mem", "app.kept")]
    assert shown == ["32MB", "4MB", "yes"]
    assert shadow.settings["shared_buffers"] == "32MB"
    shadow.stop()
    assert shadow.apply({"work_mem": "7MB"}) == "restart"
    assert shadow.show("work_mem") == "7MB"


@pytest.mark.shadow({"log_statement_stats": True})
def test_values_that_a_reload_skips_are_made_live_by_a_restart(shadow):
    assert shadow.apply({"log_statement_stats": False, "log_parser_stats": True}) == "restart"
    assert shadow.show("log_parser_stats") == "on"


REFUSED = [
    ({"work_mem": "4gb"}, SettingsError, "4GB"),
    ({"lc_time": "no_SUCH", "work_mem": "9MB"}, ServerError, "no_SUCH"),
    ({"ssl": True, "work_mem": "9MB"}, ServerError, "server.crt"),
    ({"session_preload_libraries": "absent", "work_mem": "9MB"}, ServerError, "absent"),
    ({"unix_socket_group": "no such group", "work_mem": "9MB"}, ServerError, "no such group"),
    (
        {"session_preload_libraries": "auto_explain", "auto_explain.log_analyze": "perhaps"},
        ServerError,
        "auto_explain.log_analyze",
    ),
]


@pytest.mark.shadow({"work_mem": "5MB"})
def test_a_failed_apply_leaves_the_previous_conf_running(shadow):
    conf = shadow.conf
    for settings, error, cause in REFUSED:
        with pytest.raises(error, match=cause):
            shadow.apply(settings)
        assert (shadow.conf, shadow.show("work_mem")) == (conf, "5MB")
    shadow.restart()
    assert shadow.conf == conf


@pytest.mark.shadow({"work_mem": "5MB"})
@any_major
def test_alter_system_lasts_until_the_conf_is_rewritten(shadow):
    for rewrite in (shadow.restart, lambda: shadow.apply({"app.x": 1})):
        shadow.sql("alter system set work_mem = '6MB'")
        shadow.sql("select pg_reload_conf()")
        eventually(lambda: shadow.show("work_mem") == "6MB")
        rewrite()
        assert shadow.show("work_mem") == "5MB"


@pytest.mark.shadow({"shared_buffers": "32MB"})
@any_major
def test_an_adopted_shadow_keeps_its_values_until_it_restarts(shadow):
    pid, conf = shadow.pid, shadow.conf
    shadow.adopt({"shared_buffers": "48MB", "work_mem": "9MB"})
    shadow.start()
    assert (shadow.pid, shadow.conf, shadow.show("shared_buffers")) == (pid, conf, "32MB")
    shadow.restart()
    assert (shadow.show("shared_buffers"), shadow.show("work_mem")) == ("48MB", "9MB")
    shadow.stop()
    with pytest.raises(ServerError, match="none to adopt"):
        shadow.adopt()


@any_major
def test_a_shadow_that_someone_else_started_is_adopted(shadow, postgres):
    shadow.stop()
    options = {**cluster_of(shadow).endpoint.server_options, "work_mem": "11MB"}
    args = ["start", "-D", str(shadow.data_dir), "-l", str(shadow.data_dir / "by-hand.log")]
    args += ["-o", " ".join(f"'--{name}={value}'" for name, value in options.items())]
    assert postgres.runtime.run("pg_ctl", args, timeout=60).status == 0
    shadow.start()
    assert shadow.show("work_mem") == "11MB"
    shadow.restart()
    assert shadow.show("work_mem") == "4MB"
