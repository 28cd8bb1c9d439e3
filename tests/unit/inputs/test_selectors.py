"""Label selectors mean to lastcall what they mean to the API server."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastcall.label_selectors import parse_selector


@pytest.mark.parametrize(
    ("text", "column"), [("", 1), ("a=b,", 5), ("a=b c", 5), ("a in b", 6), ("a=é", 3), ("!a=b", 3)]
)
def test_a_mistake_is_given_with_its_column(text, column):
    with pytest.raises(ValueError, match=f"at column {column}$"):
        parse_selector(text)


@given(st.text("ab=!(), in/.-é\n"))
def test_any_text_is_a_selector_or_an_error_with_a_column(text):
    try:
        outcome = parse_selector(text).text
    except ValueError as error:
        outcome = str(error)
    assert outcome == text.strip() or "at column" in outcome
