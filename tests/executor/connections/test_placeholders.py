"""Telling a query's code from its strings and comments."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from executor.connections import placeholders

PIECES = [*"'\"\\\n;), é", "E'", "$$", "$a$", "--", "/*", "*/", ":x", "::", " IN ("]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("SELECT :a, ':b', \":c\", `:d`, $$:e$$, $q$ $$ :f $q$, E'\\' :g', x::h, y[1:i] -- :j", ["a"]),
        ("SELECT /* :a /* :b */ :c */ :d", ["d"]),
        ("SELECT /* it's /* nested */ isn't it */ :a", ["a"]),
        ("SELECT /* SQLite does not /* nest */ :a /* :b */, :c", ["a", "c"]),
        ("SELECT :a /* :b", ["a"]),
        ("SELECT/**/:größe,'x':b", ["größe", "b"]),
    ],
)
def test_only_code_holds_parameters(query, names):
    assert placeholders.names_in(query) == names


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_is_read_without_loss(query):
    assert placeholders.rewrite(query, lambda use: f":{use.name}") == query
    assert query.startswith(placeholders.without_final_semicolon(query))
    listed = {item.name for found in placeholders.in_lists(query) for item in found.items if item.name}
    assert listed <= set(placeholders.names_in(query))
