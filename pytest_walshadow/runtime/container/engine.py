"""The container engine, found and logged in to as testcontainers does it."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.models.images import Image
from testcontainers.core.docker_client import DockerClient, get_docker_host

from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime.container.discovery import no_engine, require_local
from pytest_walshadow.runtime.waits import poll

# The errors of requests, on which the client is built, are OSErrors.
ENGINE_ERRORS = (DockerException, OSError)

_GREETING_TIMEOUT = 10
_CALL_TIMEOUT = 120
_PULL_TIMEOUT = 900.0
_REMOVAL_TIMEOUT = 30.0
_MAX_REASON_LENGTH = 160


class Engine:
    def __init__(self) -> None:
        address = exported = os.environ.get("DOCKER_HOST")
        try:
            require_local(address := get_docker_host())
            self.docker: docker.DockerClient = DockerClient(timeout=_GREETING_TIMEOUT).client
        except (*ENGINE_ERRORS, ValueError) as error:
            raise no_engine(address, reason_of(error)) from None
        finally:  # testcontainers exports the address that it found
            os.environ.pop("DOCKER_HOST", None)
            if exported is not None:
                os.environ["DOCKER_HOST"] = exported
        self.docker.api.timeout = _CALL_TIMEOUT

    def find(self, image: str) -> Image | None:
        with explained(f"cannot look for the image {image}"), contextlib.suppress(NotFound):
            return self.docker.images.get(image)
        return None

    def obtain(self, image: str, download: bool) -> Image:
        """The image, pulled if it is not here."""
        if found := self.find(image):
            return found
        if not download:
            raise SetupError(f"the image {image} is not here, and downloads are off")
        failures: list[str] = []

        def follow() -> None:
            try:
                events = self.docker.api.pull(image, stream=True, decode=True)
                print(f"walshadow: pulling {image}", file=sys.stderr, flush=True)
                failures.extend(_shorten(event["error"]) for event in events if "error" in event)
            except Exception as error:  # a broken stream raises urllib3's own
                failures.append(reason_of(error))

        # The client sets no time limit on a pull.
        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        thread.join(_PULL_TIMEOUT)
        if found := self.find(image):
            return found
        reason = failures[0] if failures else f"it did not arrive within {_PULL_TIMEOUT:g} s"
        raise SetupError(f"the image {image} cannot be pulled ({reason})")

    def remove(self, container: str) -> None:
        """Remove a container with its volumes, or wait for the engine to finish doing so."""

        def is_gone() -> bool:
            try:
                self.docker.api.remove_container(container, v=True, force=True)
            except APIError as error:
                return isinstance(error, NotFound)
            return True

        with explained(f"cannot remove the container {container}"):
            if not poll(is_gone, _REMOVAL_TIMEOUT):
                raise TimeoutError(f"it is still there after {_REMOVAL_TIMEOUT:g} s")

    def close(self) -> None:
        self.docker.close()


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise SetupError(f"{failure}: {reason_of(error)}") from None


def reason_of(error: BaseException) -> str:
    """The engine's or the system's own words, from under the client's layers of wrapping."""
    while not isinstance(error, APIError) and (cause := error.__cause__ or error.__context__):
        error = cause
    words = getattr(error, "explanation", None) or getattr(error, "strerror", None) or error
    return _shorten(str(words))


def _shorten(reason: str) -> str:
    """The engine's messages are chains of clauses that end in the cause."""
    clauses = " ".join(reason.split()).split(": ")
    while len(clauses) > 1 and len(": ".join(clauses)) > _MAX_REASON_LENGTH:
        del clauses[0]
    return ": ".join(clauses)
