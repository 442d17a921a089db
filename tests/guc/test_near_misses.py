import difflib

from hypothesis import example, given
from hypothesis import strategies as st

from pytest_walshadow.guc.text import close_matches

WORDS = st.text("ab_é", max_size=12)


@given(WORDS, st.lists(WORDS), st.sampled_from([0, 0.6, 0.7, 0.8, 0.82, 0.85]))
@example("aaaaaaabbb", ["aaaaaaa___"], 0.7)  # exactly at the cutoff
def test_the_quick_search_finds_what_difflib_does(word, known, cutoff):
    expected = difflib.get_close_matches(word, known, 3, cutoff)
    assert close_matches(word, known, 3, cutoff) == expected
