"""Seeded property tests of what parses input, through the API."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from administration.publishing.documents import tool_schema
from tests.client import python_tool

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)
TYPED = st.fixed_dictionaries(
    {"n": st.integers(), "flag": st.booleans(), "text": st.text()},
    optional={
        "rows": st.lists(st.dictionaries(st.sampled_from(["", "0", "007", "a.b"]), st.integers()), max_size=3)
    },
)


@pytest.fixture(scope="module")
def api(in_process_server):
    api = in_process_server.admin
    api.tool("def f(value): return value", "carry")
    api.tool("def echo(value): return value", "echo_anything")
    code = "def echo(n: int, flag: bool, text: str, rows: list[dict[str, int]] = []): return [n, flag, text, rows]"
    api.tool(code, "echo_typed")
    return api


@given(value=JSON)
def test_any_json_value_reaches_the_tool_and_the_record_unchanged(api, value):
    answer = api.call("echo_anything", {"value": value})
    assert json.dumps(answer.result) == json.dumps(value)
    assert json.dumps(api.record(answer)["result"]) == json.dumps(value)


@given(
    arguments=TYPED,
    as_text=st.sets(st.sampled_from(["n", "flag", "rows", "cells"])),
    wrappings=st.integers(0, 2),
    fenced=st.booleans(),
)
def test_repair_recovers_exactly_what_was_meant(api, arguments, as_text, wrappings, fenced):
    sent = dict(arguments)
    if "cells" in as_text and "rows" in sent:
        sent["rows"] = [{key: str(cell) for key, cell in row.items()} for row in sent["rows"]]
    sent = {name: json.dumps(value) if name in as_text else value for name, value in sent.items()}
    for _ in range(wrappings):
        sent = f"```json\n{json.dumps(sent)}\n```" if fenced else json.dumps(sent)
    expected = [arguments["n"], arguments["flag"], arguments["text"], arguments.get("rows", [])]
    assert api.call("echo_typed", sent).result == expected


ENVELOPES = st.dictionaries(
    st.sampled_from(["arguments", "user_id", "session_id", "version", "dry_run", "x"]), JSON
)


@given(body=st.binary(max_size=40) | ENVELOPES.map(lambda body: json.dumps(body).encode()))
def test_any_body_gets_a_clear_answer_and_one_record(api, body):
    answer = api.post("tools/echo_typed/invoke", content=body)
    assert answer.status in (400, 404, 422), answer.text
    assert api.record(answer)["outcome"] == answer.error["code"]


@given(fields=st.dictionaries(st.sampled_from(list(tool_schema()["properties"])), JSON, max_size=3))
def test_any_definition_is_saved_and_callable_or_refused_by_field(api, fields):
    answer = api.put("tools/fuzzed", python_tool("def f(): return 1") | fields)
    if answer.status == 422:
        assert answer.error["details"]
    else:
        answer.expect(200, 201)
        assert api.call("fuzzed").status < 500


@given(value=JSON, noise=st.text("{}[]. steps.input0a", max_size=20))
def test_a_reference_carries_any_value_and_any_template_gets_an_answer(api, value, noise):
    calls = [{"id": "a", "tool": "carry", "arguments": {"value": value}}]
    calls.append({"tool": "carry", "arguments": {"value": "{{steps.a.result}}"}})
    first, second = api.post("batch", {"calls": calls})["results"]
    assert first["result"] == value
    assert second["result"] == value
    calls[1]["arguments"]["value"] = "{{steps.a.result" + noise + "}}"
    answer = api.post("batch", {"calls": calls}).expect(200, 422)
    assert '"internal"' not in answer.text
