"""With `materializer=`, the daemon is the judge of its table."""

import pytest

from pytest_walshadow import Layout, ServerError, SettingsError, load_settings, materialize
from pytest_walshadow.subjects import Refused
from tests.nodes.support import any_major


class Daemon:
    """It passes its table through, and refuses only `port`."""

    def materialize(self, shadow, layout, *, version):
        self.seen = shadow
        if "port" in shadow:
            raise Refused("port is mine")
        base = materialize(load_settings(version=version, memory_limit=1), Layout.from_json(layout))
        kept = [line for line in base.splitlines() if line.split(" ")[0] not in shadow]
        return "\n".join([*kept, *(f"{name} = '{value}'" for name, value in shadow.items()), ""])


@any_major
def test_it_gets_what_our_rules_would_refuse(shadow_factory, tmp_path):
    daemon, config = Daemon(), tmp_path / "ch-config.toml"
    config.write_text('[shadow]\nsort_mem = "2MB"\nfsync = false\n')
    table = {"recovery_min_apply_delay": "1ms", "Work_Mem": 8192, "a": {"b": True}}
    with shadow_factory(table, config=config, materializer=daemon) as shadow:
        sent = {"fsync": "off", "recovery_min_apply_delay": "1ms", "Work_Mem": 8192, "a.b": True}
        assert daemon.seen == shadow.settings == sent
        assert [shadow.show("recovery_min_apply_delay"), shadow.show("work_mem")] == ["1ms", "8MB"]

        assert shadow.apply({"work_mem": None, "full_page_writes": False}) == "reload"
        assert [shadow.show("full_page_writes"), shadow.show("work_mem")] == ["off", "4MB"]
        before = dict(shadow.settings)
        for change in (shadow.apply, shadow.adopt):
            with pytest.raises(SettingsError, match="Daemon refuses: port is mine"):
                change({"port": 1})
        with pytest.raises(ServerError, match="work_mme"):
            shadow.apply({"work_mme": "8MB"})
        assert shadow.settings == before
        shadow.restart()
        assert shadow.standby().show("full_page_writes") == "off"


@any_major
def test_a_typo_reaches_the_server(shadow_factory):
    making = shadow_factory({"work_mme": "8MB"}, materializer=Daemon())
    with pytest.raises(ServerError, match="unrecognized"), making:
        pass
