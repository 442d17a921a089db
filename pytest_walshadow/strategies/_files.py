"""Whole conf files."""

from collections.abc import Sequence

from hypothesis import strategies as st

from pytest_walshadow.strategies._choices import IS_FLAWED, cached, varied
from pytest_walshadow.strategies._lines import doubtful_lines, sound_lines
from pytest_walshadow.strategies._majors import starts

# What separates lines, and what follows the last.
ENDINGS = st.sampled_from(
    [("\n", "\n"), ("\n", ""), ("\r\n", "\r\n"), ("\n", "\n"), ("\n", ""), ("\n", "\n")]
)


@cached
def conf_files(
    *, version: int | None = None, allow_invalid: bool = True, allow_non_utf8: bool = True
) -> st.SearchStrategy[str]:
    """The text of a postgresql.conf that includes no other file.

    It has comments, duplicates, old and custom names in any case, bare, quoted and escaped values,
    CRLF, or no final newline. An invalid file has one flaw, so that no error hides another.
    Write it with `encode("utf-8", "surrogateescape")`. Examples shrink towards the empty file.
    """
    lines = st.lists(sound_lines(version, allow_non_utf8), max_size=12)
    if allow_invalid:
        return varied(_files(lines, doubtful_lines(version)))
    return varied(_files(lines, None).filter(lambda text: starts(text, version)))


@st.composite
def _files(
    draw: st.DrawFn, sound: st.SearchStrategy[list[str]], flaws: st.SearchStrategy[str] | None
) -> str:
    lines = draw(sound)
    if flaws is not None and draw(IS_FLAWED):
        insert(draw, lines, draw(flaws))
    return as_text(lines, draw(ENDINGS))


def insert(draw: st.DrawFn, lines: list[str], line: str) -> None:
    # A range that does not depend on the lines lets the shrinker delete any of them.
    lines.insert(draw(_POSITIONS) % (len(lines) + 1), line)


_POSITIONS = st.integers(0, 11)


def as_text(lines: Sequence[str], ending: tuple[str, str]) -> str:
    between, last = ending
    return between.join(lines) + last if lines else ""
