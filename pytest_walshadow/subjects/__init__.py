"""Write a Python subject: an object with one or more of these roles' methods."""

from pytest_walshadow.subjects.protocol import (
    Checker,
    Editor,
    Materializer,
    Reader,
    Refused,
    Unsupported,
    Writer,
)

__all__ = ["Checker", "Editor", "Materializer", "Reader", "Refused", "Unsupported", "Writer"]
