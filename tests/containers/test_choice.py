"""Which engine and image a run gets, and what it says when there is none."""

import contextlib
import os
import socket

import pytest

from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.majors import MAJORS, release
from pytest_walshadow.runtime.container import images, open_backend
from pytest_walshadow.runtime.container.discovery import require_local
from pytest_walshadow.runtime.container.images import built_image, choose_image
from pytest_walshadow.runtime.installs import installed
from pytest_walshadow.shadow.pair import start_source
from tests.containers.registry import registry_of_empty_images
from tests.containers.support import FLAGS, MAJOR, QUICK, containers_of
from tests.support import finish

VARIABLE = f"WALSHADOW_PG{MAJOR}_IMAGE"


@pytest.fixture
def dead_registry(monkeypatch):
    """The prefix of a registry that refuses every connection. Official images come from it."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        prefix = f"127.0.0.1:{unheard.getsockname()[1]}/"
        monkeypatch.setattr(images.testcontainers_config, "hub_image_name_prefix", prefix)
        monkeypatch.delenv(VARIABLE, raising=False)
        yield prefix


@pytest.fixture
def no_engine(project):
    project.env |= {"DOCKER_HOST": f"unix://{project.path}/engine.sock", "HOME": str(project.path)}


@pytest.mark.usefixtures("no_engine")
@pytest.mark.parametrize("reason", ["no such socket", "Connection refused"])
def test_no_engine_is_one_clear_error(project, reason):
    project.write("test_it.py", QUICK)
    with socket.socket(socket.AF_UNIX) as stale:
        if reason == "Connection refused":
            stale.bind(str(project.path / "engine.sock"))
        result = project.pytest(*FLAGS, "-Werror")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines([f"*no container engine answers at *{reason}); start Docker*"])
    result.stdout.no_fnmatch_line("*Traceback*")


@pytest.mark.usefixtures("no_engine")
def test_no_engine_costs_no_import(project):
    script = f"""
        import sys, pytest
        from pytest_walshadow.errors import UnavailableError
        from pytest_walshadow.runtime.container import open_backend

        with pytest.raises(UnavailableError):
            open_backend({MAJOR}, download=False)
        assert not {{"docker", "testcontainers"}} & set(sys.modules)
    """
    assert finish(project.start(project.write("script.py", script))).ret == 0


@pytest.mark.parametrize("address", [None, "unix:///a.sock", "tcp://localhost:1", "127.0.0.1:1"])
def test_an_engine_on_this_machine_will_do(address):
    assert require_local(address) is None


@pytest.mark.parametrize("address", ["tcp://far.invalid:1", "ssh://me@far.invalid", "far.invalid"])
def test_an_engine_elsewhere_is_refused_by_its_address(address):
    with pytest.raises(UnavailableError, match=r"is on far\.invalid"):
        require_local(address)


def test_the_official_image_is_pulled_and_then_found(engine, monkeypatch, capsys):
    monkeypatch.delenv(VARIABLE, raising=False)
    with registry_of_empty_images() as prefix:
        monkeypatch.setattr(images.testcontainers_config, "hub_image_name_prefix", prefix)
        official = prefix + release(MAJOR).image
        assert choose_image(engine, MAJOR, download=False).name == built_image(MAJOR)
        assert choose_image(engine, MAJOR, download=True).origin == official
    try:
        assert capsys.readouterr().err == f"walshadow: pulling {official}\n"
        # It was not asked for by name, so its fault is a reason to skip.
        with pytest.raises(UnavailableError, match=f"of {official}, .* does not start"):
            open_backend(MAJOR, download=False)
    finally:
        engine.docker.images.remove(official)


def test_a_release_candidates_tag_serves_until_the_majors_own_exists(engine, monkeypatch):
    prefix = f"walshadow-test-{os.urandom(6).hex()}/"
    monkeypatch.setattr(images.testcontainers_config, "hub_image_name_prefix", prefix)
    monkeypatch.delenv("WALSHADOW_PG19_IMAGE", raising=False)
    with contextlib.ExitStack() as stack:
        for name in (f"{prefix}postgres:19rc1", f"{prefix}postgres:19"):
            engine.find(built_image(19)).tag(name)
            stack.callback(engine.docker.images.remove, name)
            assert choose_image(engine, 19, download=False).name == name


def test_the_built_image_stands_in_for_one_that_cannot_be_pulled(engine, dead_registry):
    origin = choose_image(engine, MAJOR, download=True).origin
    assert origin == f"{built_image(MAJOR)}, in place of {dead_registry}{release(MAJOR).image}"


@pytest.mark.usefixtures("dead_registry")
def test_an_extension_needs_an_image_that_has_it(engine, open_postgres):
    chosen = choose_image(engine, MAJOR, download=False, extensions=["pgvector"])
    assert chosen.origin.endswith(f"pgvector/pgvector:pg{MAJOR}")
    with open_postgres(chosen.name) as factory, start_source(factory) as source:
        assert source.sql("create extension vector; select vector_dims('[3,4]'::vector)") == [(2,)]
    for major in MAJORS:
        if not engine.find(built_image(major)).labels[images.EXTENSIONS_LABEL]:
            with pytest.raises(UnavailableError, match=f"{built_image(major)} lacks pgvector; set"):
                choose_image(engine, major, download=False, extensions=["pgvector"])


@pytest.mark.usefixtures("engine", "dead_registry")
@pytest.mark.parametrize(
    ("download", "reason"), [(True, "connection refused"), (False, "downloads are off")]
)
def test_no_image_is_a_short_message_with_the_remedy(monkeypatch, download, reason):
    monkeypatch.setattr(images, "built_image", lambda major: f"walshadow-absent:{major}")
    with pytest.raises(UnavailableError, match=f"{reason}.*build-images.*{VARIABLE}") as raised:
        open_backend(MAJOR, download=download)
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("{registry}missing", "cannot be pulled"),
        ("{registry}Not A Name", "invalid reference format"),
        (built_image(MAJOR - 1), rf"is PostgreSQL {MAJOR - 1}\S+, not {MAJOR}"),
    ],
    ids=["missing", "malformed", "other-major"],
)
def test_a_wrong_image_is_an_error_and_no_skip(engine, dead_registry, monkeypatch, name, reason):
    monkeypatch.setenv(VARIABLE, name.format(registry=dead_registry))
    before = len(containers_of(engine))
    with pytest.raises(SetupError, match=f"{reason}.*point {VARIABLE} at") as raised:
        open_backend(MAJOR, download=True)
    assert not isinstance(raised.value, UnavailableError)
    assert len(containers_of(engine)) == before


def test_an_image_without_the_account(engine, derive_image, open_postgres):
    before = len(containers_of(engine))
    with (
        derive_image("sed -i /postgres/d /etc/passwd") as image,
        pytest.raises(SetupError, match=r"an account named postgres, does not start .*passwd"),
        open_postgres(image),
    ):
        pass
    assert len(containers_of(engine)) == before


@pytest.mark.usefixtures("engine")
def test_auto_uses_a_container_for_a_major_that_it_cannot_otherwise_get(project):
    absent = [major for major in MAJORS if not installed(major)]
    if not absent:
        pytest.skip("every major is installed on this machine")
    project.write("test_it.py", QUICK)
    env = {"WALSHADOW_CACHE_DIR": str(project.tmp), f"WALSHADOW_PG{absent[-1]}_BINDIR": ""}
    result = project.pytest(f"--walshadow-pg={absent[-1]}", "-Werror", env=env)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"walshadow REL_{absent[-1]}: *, container (*"])


def test_the_users_testcontainers_settings_stay(engine, open_postgres, monkeypatch):
    from testcontainers.core.container import Reaper

    address = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setitem(images.testcontainers_config.tc_properties, "tc.host", address)
    settings, ryuk = dict(vars(images.testcontainers_config)), Reaper._instance
    with open_postgres():
        assert "DOCKER_HOST" not in os.environ
        assert (vars(images.testcontainers_config), Reaper._instance) == (settings, ryuk)
