"""The back end that runs servers in a container."""

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.servers.backend import Backend


def open_backend(major: int, *, download: bool) -> Backend:
    raise UnavailableError("the container back end is not built yet")
