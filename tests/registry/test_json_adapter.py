"""The undocumented encoder of `json` that the adapter relies on. If this fails, Python has changed it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.json_adapter import compact

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@given(VALUES)
def test_it_writes_what_the_public_function_writes(value):
    assert compact(value) == json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def test_it_refuses_what_json_cannot_hold():
    cycle = []
    cycle.append(cycle)
    for value, error in [(float("nan"), ValueError), ({1}, TypeError), (cycle, RecursionError)]:
        with pytest.raises(error):
            compact(value)
