"""Making a rewritten conf live by a reload, where a reload is enough."""

import signal

from pytest_walshadow import guc
from pytest_walshadow.errors import ServerError
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import wait_until


class _Conf:
    def __init__(self, text: str, version: int) -> None:
        self._result = guc.evaluate(text, version=version)
        self.values = {
            guc.canonical_name(entry.name, version=version): entry.value
            for entry in self._result.entries
        }

    def effect(self, name: str) -> str | None:
        """What a value comes to, so that 1GB equals 1024MB; its text where only a host can say."""
        setting = self._result.setting(name)
        return self.values.get(name) if setting is None else setting

    def differences(self, other: "_Conf") -> list[str]:
        return sorted({name for name, _ in self.values.items() ^ other.values.items()})


def needs_restart(old_conf: str, new_conf: str, *, version: int) -> set[str]:
    """The settings that the server would mark pending_restart on reloading `new_conf`."""
    old, new = _Conf(old_conf, version), _Conf(new_conf, version)
    return {
        name
        for name in old.differences(new)
        if (setting := guc.catalog(version).find(name))
        and setting.context == "postmaster"
        # The server flags a removed line even if it held the default.
        and (name not in new.values or old.effect(name) != new.effect(name))
    }


def try_reload(cluster: Cluster, old_conf: str) -> bool:
    """Reload the conf now on disk. False means that only a restart can make it live."""
    new_conf = cluster.read("postgresql.conf")
    if needs_restart(old_conf, new_conf, version=cluster.major):
        return False
    changed = _Conf(old_conf, cluster.major).differences(_Conf(new_conf, cluster.major))
    logged = len(cluster.log_since_start())
    reload(cluster)
    if "not reloaded" in cluster.log_since_start()[logged:]:  # as when SSL files are missing
        return False
    with Session(cluster, control=True) as session:
        live = session.rows(
            "select name, reset_val, pending_restart, source = 'client' or context = 'postmaster'"
            " from pg_settings where lower(name) = any(%s)",
            [changed],
        )
    # A reload judges each line against the running values, and so may skip one that a start takes.
    return not any(
        is_pending or not ("." in name or is_hidden or value == _value_at_start(cluster, name))
        for name, value, is_pending, is_hidden in live
    )


def reload(cluster: Cluster) -> None:
    """Signal the postmaster, and wait until new sessions have the new values."""

    def load_time() -> object:
        with Session(cluster, control=True) as session:
            return session.value("select extract(epoch from pg_conf_load_time())")

    before = load_time()
    cluster.signal(signal.SIGHUP)
    wait_until(
        lambda: load_time() != before,
        timeout=cluster.timeout,
        what=f"{cluster.title} to reload its conf",
        diagnose=cluster.diagnosis,
    )


def _value_at_start(cluster: Cluster, name: str) -> str:
    args = ["-C", name, "-D", str(cluster.data_dir)]
    answer = cluster.runtime.run("postgres", args, timeout=cluster.timeout)
    if answer.status:
        raise ServerError(f"{cluster.title} refuses the new conf:\n{mask_passwords(answer.output)}")
    return answer.stdout.decode(errors="replace").removesuffix("\n")


def confirm_accepted(cluster: Cluster) -> None:
    """Sessions must still open, and no loaded module may have set its own value aside."""
    with Session(cluster, control=True) as session:
        refused = session.rows(
            "select name from pg_file_settings where error is not null and name like '%.%'"
        )
    if refused:
        names = ", ".join(name for (name,) in refused)
        raise ServerError(f"{cluster.title} refuses the value of {names}\n{cluster.diagnosis()}")
