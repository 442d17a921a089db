"""What can be said about the engine without importing its client, which is slow to load."""

import os
from urllib.parse import urlsplit

from pytest_walshadow.errors import UnavailableError

_DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def no_engine(address: str | None, reason: str) -> UnavailableError:
    return UnavailableError(
        f"no container engine answers at {address or _DEFAULT_ADDRESS} ({reason}); "
        "start Docker, or point DOCKER_HOST at an engine"
    )


def require_possible_engine() -> None:
    address = os.environ.get("DOCKER_HOST")
    if _has_file("~/.testcontainers.properties") or (not address and _has_docker_contexts()):
        return  # either may name another address
    scheme, _, path = (address or _DEFAULT_ADDRESS).partition("://")
    if scheme == "unix" and path and not os.path.exists(os.path.join("/", path)):
        raise no_engine(address, "there is no such socket")


def require_local(address: str | None) -> None:
    """Ports are published on the engine's loopback, which only its own machine reaches."""
    parts = urlsplit(address if address and "://" in address else f"tcp://{address or ''}")
    if not parts.scheme.endswith("unix") and parts.hostname not in (None, *_LOOPBACK):
        raise UnavailableError(
            f"the container engine is on {parts.hostname}, and servers are published on its "
            "loopback only; run the tests on that machine, or point DOCKER_HOST at a local engine"
        )


def _has_docker_contexts() -> bool:
    return _has_file(os.path.join(os.environ.get("DOCKER_CONFIG") or "~/.docker", "contexts"))


def _has_file(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))
