import pytest

SHADOWD = "target/debug/shadowd"


@pytest.mark.shadow({"work_mem": "8MB"}, materializer=f"{SHADOWD} subject")
def test_a_shadow_starts_from_our_conf(shadow):
    assert (shadow.show("work_mem"), shadow.show("shared_buffers")) == ("8MB", "64MB")


def test_the_daemon_keeps_a_shadow(shadow_source, daemon_factory, database_factory):
    if "PATH" not in shadow_source.env:
        pytest.skip("shadowd runs PostgreSQL's programs, and those are inside the container")
    with (
        daemon_factory(
            [SHADOWD, "run", "ch-config.toml"],
            env=shadow_source.env,
            files={"ch-config.toml": '[shadow]\nwork_mem = "8MB"\n'},
            ready="ready to accept read-only connections",
            as_server=True,
        ) as shadowd,
        database_factory.attach(f"host={shadowd.directory} user=postgres") as shadow,
    ):
        shadow.sql("alter system set work_mem = '1MB'")
        shadowd.restart()
        shadow_source.sql("create table t as select 1 as n")
        shadow.poll_query_until("select n from t", 1)
        assert shadow.show("work_mem") == "8MB"
