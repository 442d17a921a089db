"""These tests use the images of versions/build-images, and never ask a public registry."""

import contextlib
import os
import secrets

import pytest

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.runtime.container.engine import Engine
from pytest_walshadow.runtime.container.images import built_image
from pytest_walshadow.runtime.pool import ServerPool
from tests.containers.support import MAJOR


def cannot_run(reason):
    if os.environ.get("WALSHADOW_REQUIRE_CONTAINERS") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def engine():
    """The engine, with an image for every major."""
    try:
        found = Engine()
    except UnavailableError as error:
        cannot_run(str(error))
    with contextlib.closing(found):
        if missing := [name for name in map(built_image, MAJORS) if not found.find(name)]:
            cannot_run(f"the engine lacks {', '.join(missing)}; run versions/build-images")
        yield found


@pytest.fixture
def project(project):
    project.env["WALSHADOW_NO_DOWNLOAD"] = "1"
    return project


@pytest.fixture(scope="session")
def open_postgres(engine):
    """`with open_postgres(image) as postgres`, in a container of its own."""

    @contextlib.contextmanager
    def opened(image=None):
        with ServerPool("container", download=False) as pool:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv(f"WALSHADOW_PG{MAJOR}_IMAGE", image or built_image(MAJOR))
                postgres = pool.get(MAJOR)
            yield postgres

    return opened


@pytest.fixture(scope="session")
def contained(open_postgres):
    with open_postgres() as postgres:
        yield postgres


@pytest.fixture(scope="session")
def derive_image(engine):
    """`with derive_image(script, *changes) as name`: ours, after a script and Dockerfile lines."""

    @contextlib.contextmanager
    def derived(script, *changes):
        tag = secrets.token_hex(6)
        container = engine.docker.containers.run(
            built_image(MAJOR), ["sh", "-ec", script], network_mode="none", detach=True
        )
        try:
            assert container.wait(timeout=60)["StatusCode"] == 0, container.logs()
            container.commit("walshadow-test", tag, changes=list(changes))
        finally:
            engine.remove(container.id)
        try:
            yield f"walshadow-test:{tag}"
        finally:
            engine.docker.images.remove(f"walshadow-test:{tag}")

    return derived
