"""What can be said about the engine without importing its client, which is slow to load."""

import os
import socket
from urllib.parse import urlsplit

from pytest_walshadow.errors import UnavailableError

_DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")


def no_engine(address: str | None, reason: str) -> UnavailableError:
    return UnavailableError(
        f"no container engine answers at {address or _DEFAULT_ADDRESS} ({reason}); "
        "start Docker, or point DOCKER_HOST at an engine"
    )


def require_possible_engine() -> None:
    address = os.environ.get("DOCKER_HOST")
    contexts = os.path.join(os.environ.get("DOCKER_CONFIG") or "~/.docker", "contexts")
    settings = ["~/.testcontainers.properties", *([] if address else [contexts])]
    if any(os.path.exists(os.path.expanduser(path)) for path in settings):
        return  # they may name another address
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


def require_shared_loopback(published_port: int) -> None:
    """A CI job's container may have the engine's socket, but a loopback of its own.

    An engine keeps each port that it publishes bound, so a port that is free here is elsewhere.
    Only a container is tested: an engine in a virtual machine may forward its ports late.
    """
    if not any(map(os.path.exists, _CONTAINER_MARKS)):
        return
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", published_port))
        except OSError:
            return
    raise UnavailableError(
        "the tests run in a container that cannot reach the engine's loopback, where servers are "
        "published; start that container with --network=host, or use local servers "
        "(`walshadow-conf install`)"
    )
