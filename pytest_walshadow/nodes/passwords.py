"""Giving a node from a backup a password of its own, so that no older URL opens it."""

from pytest_walshadow.nodes.sessions import SUPERUSER, Session
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.identity import new_password, secret_of

_SINGLE_USER = (
    *("--single", "--exit_on_error=on", "--default_transaction_read_only=off"),
    *("--synchronous_commit=local", "template1"),
)


def _statement(password: str) -> str:
    return f"alter role {SUPERUSER} password '{secret_of(password)}'"


def try_renew_stopped(cluster: Cluster) -> bool:
    """Before the server first listens. If this fails, its start will say why."""
    password = new_password()
    done = cluster.runtime.run(
        "postgres",
        _SINGLE_USER,
        timeout=cluster.timeout,
        cwd=cluster.data_dir,
        input=_statement(password).encode(),
        env={"PGDATA": str(cluster.data_dir)},
    )
    if done.status == 0:
        cluster.use_password(password)
    return done.status == 0


def look_up(cluster: Cluster, session: Session) -> None:
    """Learn which password replay has left, which a trusted login does not tell."""
    secret = session.value("select rolpassword from pg_authid where rolname = current_user")
    for password in cluster.other_passwords():
        if secret_of(password) == secret:
            cluster.use_password(password)


def renew(cluster: Cluster) -> None:
    password = new_password()
    with Session(cluster, control=True) as session:
        session.rows(_statement(password))
    cluster.use_password(password)
