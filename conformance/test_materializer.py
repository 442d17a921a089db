"""What the built-in materializer promises beyond the `materialize` role."""

from collections.abc import Iterator

import pytest
from hypothesis import given

from pytest_walshadow import strategies
from pytest_walshadow.conform import spec
from pytest_walshadow.conform.cached_oracle import conf as plain_conf
from pytest_walshadow.conform.roles import layouts
from pytest_walshadow.conform.roles.materialize import OVERRIDES
from pytest_walshadow.conformance.sizes import asks_a_server
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.settings import Layout, SettingsError, load_settings, materialize

_GB = 2**30


def _layout(overrides: layouts.Overrides) -> Layout:
    return Layout.from_json(layouts.expanded(overrides))


def _matrix(version: int) -> Iterator[tuple[spec.Table, Layout, str]]:
    for table in ({}, OVERRIDES):
        settings = load_settings(table, version=version, memory_limit=_GB)
        for layout in map(_layout, layouts.shapes()):
            yield table, layout, materialize(settings, layout)


def test_server_accepts_each_name_once_and_in_order(guc_oracle: Oracle) -> None:
    for table, layout, conf in _matrix(guc_oracle.version):
        answer = guc_oracle.evaluate(conf)
        assert answer.ok, conf
        tuned = sorted({"shared_buffers", *spec.DEFAULTS, *table})
        assert [entry.name for entry in answer.entries] == [
            *tuned,
            *layouts.derived(layout.to_json()),
        ]


@pytest.mark.parametrize("policy", ["strict", "postgres"])
def test_every_other_name_written_is_refused(guc_oracle: Oracle, policy: str) -> None:
    written: dict[str, str] = {}
    for table, _, conf in _matrix(guc_oracle.version):
        tuned = {"shared_buffers", *spec.DEFAULTS, *table}
        written |= {n: text for n, text in guc_oracle.read(conf).values.items() if n not in tuned}
    assert written.keys() > set(spec.FLOOR)
    for name, value in written.items():
        with pytest.raises(SettingsError, match=name):
            load_settings({name: value}, version=guc_oracle.version, policy=policy)


def test_default_buffers_are_an_eighth_of_memory_within_bounds(guc_oracle: Oracle) -> None:
    sizes = {_GB: "256MB", 3 * _GB: "384MB", 3 * _GB + 15 * 2**20: "385MB", 100 * _GB: "8GB"}
    for limit, size in sizes.items():
        conf = materialize(load_settings(version=guc_oracle.version, memory_limit=limit))
        written = guc_oracle.read(conf).values["shared_buffers"]
        answer = guc_oracle.evaluate(plain_conf([("effective_cache_size", written)]))
        assert answer.show("effective_cache_size") == size  # the same unit, and no memory needed


@asks_a_server(0.15)
@given(layout=strategies.layouts(allow_invalid=False))
def test_a_path_that_can_work_is_not_refused(guc_oracle: Oracle, layout: Layout) -> None:
    assert guc_oracle.read(materialize(load_settings(version=guc_oracle.version), layout)).ok


@pytest.mark.parametrize(
    ("field", "path"),
    [("library_dir", "/a:b"), ("segment_dir", "/a\0b"), ("socket_dir", "/" + "a" * 107)],
    ids=["colon", "NUL", "too long"],
)
def test_a_path_that_cannot_work_is_refused_by_name(
    shadow_version: int, field: str, path: str
) -> None:
    layout = _layout({"bridge": True, field: path})
    with pytest.raises(SettingsError, match=field):
        materialize(load_settings(version=shadow_version), layout)
