"""Each primary has a password of its own, which its standbys share."""

import subprocess

import psycopg
import pytest

NO_TRUST = "local all,replication all scram-sha-256\nhost all,replication all all scram-sha-256\n"


def password(node):
    return node.env["PGPASSWORD"]


def opens(node, secret):
    try:
        psycopg.connect(node.url(password=secret)).close()
    except psycopg.OperationalError as error:
        if "password authentication failed" not in str(error):
            raise
        return False
    return True


@pytest.mark.shadow(tcp=True, archive=True)
def test_only_standbys_share_a_password(shadow, node_factory):
    source = shadow.source
    backup = source.backup()
    source.sql("create role later")  # replay puts back the page that holds the password
    late_standby = source.standby()
    with (
        node_factory(tcp=True) as new,
        node_factory(tcp=True, backup=backup) as copy,
        node_factory(tcp=True, backup=backup, restore_from=source) as restored,
    ):
        families = [[source, shadow, late_standby], [new], [copy, copy.standby()], [restored]]
        for family in families:
            for node in family:
                assert opens(node, password(family[0]))
                assert not any(opens(node, password(f[0])) for f in families if f is not family)


@pytest.mark.shadow(tcp=True, archive=True)
def test_a_paused_restore_takes_its_own_password_when_promoted(shadow_source, node_factory):
    backup = shadow_source.backup()
    shadow_source.sql("select pg_create_restore_point('p')")
    target = {"recovery_target_name": "p"}
    with node_factory(target, tcp=True, backup=backup, restore_from=shadow_source) as restored:
        restored.promote()
        assert opens(restored, password(restored))
        assert not opens(restored, password(shadow_source))


def test_a_new_cluster_has_sound_checksums(node_factory):
    with node_factory(start=False) as node:
        assert "Bad checksums:  0" in node.run("pg_checksums", "--check").stdout


def test_a_node_that_trusts_nobody_is_still_reached(shadow_source):
    shadow_source.write_file("pg_hba.conf", NO_TRUST)
    shadow_source.reload()
    standby = shadow_source.standby(via=shadow_source.link())
    shadow_source.run("psql", "-c", "create table t as select 1")
    standby.catch_up()
    assert standby.sql("table t") == [(1,)]


@pytest.mark.parametrize("tcp", [False, True])
def test_env_aims_a_program_at_the_node(node_factory, tcp):
    with node_factory({"cluster_name": "aimed at"}, tcp=tcp) as node:
        if "PATH" not in node.env:
            pytest.skip("a container's programs are not on this machine")
        script = 'psql -XAtc "show cluster_name"; psql "$DATABASE_URL" -XAtc "select 1"; psql -V'
        said = subprocess.check_output(script, shell=True, env=node.env, text=True, timeout=60)
        assert said.startswith(f"aimed at\n1\npsql (PostgreSQL) {node.version}")
