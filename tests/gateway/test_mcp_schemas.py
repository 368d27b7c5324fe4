"""The schemas that MCP clients get, tried with the official TypeScript SDK, which compiles them."""

import json
import subprocess

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.mcp.schemas import input_schema, output_schema
from tests.servers import ROOT, find_program
from tests.upstream import reply

CLIENT = ROOT / "tests/typescript_client"
REVISIONS = {"v1": "2025-11-25", "v2-legacy": "2025-11-25", "v2": "2026-07-28"}
TEXT = {"type": "string"}

# Each is the schema of one property of a result, with a value that it accepts.
AWKWARD = [
    (TEXT | {"pattern": r"^\d{3}\-\d{4}$"}, "555-0100"),
    (TEXT | {"pattern": "(?i)^abc$"}, "ABC"),
    (TEXT | {"pattern": r"^(?P<letters>\p{Greek}+)$"}, "αβ"),
    (TEXT | {"id": "urn:code"}, "x"),
    ({"nullable": True}, None),
    ({"type": ["string", "null"], "nullable": False}, None),
    ({"type": "integer", "format": "int32"}, 2**40),
    ({"type": "number", "multipleOf": 0.01}, 0.07),
    ({"type": "integer", "exclusiveMinimum": 2**53}, 2**53 + 1),
    ({"type": "array", "uniqueItems": True}, [2**53, 2**53 + 1]),
    ({"type": "array", "prefixItems": [TEXT], "items": False}, ["x"]),
    ({"patternProperties": {r"^\-": TEXT}, "additionalProperties": False}, {"-a": "x"}),
    ({"oneOf": [TEXT | {"pattern": "^a"}, TEXT | {"pattern": "^b"}]}, "a"),
    ({"type": "object", "properties": {"constructor": TEXT, "toString": TEXT}}, {}),
    ({"$id": "urn:twice", "$defs": {"n": {"type": "integer"}}, "$ref": "#/$defs/n"}, 1),
    ({"anyOf": [{"enum": []}, TEXT]}, "x"),
    ({"$async": True, "type": "string"}, "x"),
]


@pytest.fixture(params=REVISIONS)
def typescript(request, default_server):
    """Lists the tools of a key and makes calls, with each major version of the SDK and each handshake."""
    node = find_program("node")
    if not (CLIENT / "node_modules").exists():
        pytest.skip("The TypeScript SDK is not installed. `make test` installs it.")

    def run(api, *calls):
        command = [node, "client.js", request.param, f"{api.url}/mcp", api.key, json.dumps(calls)]
        done = subprocess.run(command, cwd=CLIENT, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        printed = json.loads(done.stdout)
        assert printed["revision"] == REVISIONS[request.param]
        return {tool["name"]: tool for tool in printed["tools"]}, printed["results"]

    return run


def object_of(**properties):
    return {"type": "object", "properties": properties}


def test_awkward_keywords_cost_neither_the_list_nor_a_correct_result(api, typescript):
    returns = object_of(**{f"p{index}": schema for index, (schema, _) in enumerate(AWKWARD)})
    result = {f"p{index}": value for index, (_, value) in enumerate(AWKWARD)}
    name = api.tool(f"def f(): return {result!r}", returns=returns)
    tools, [called] = typescript(api.user_of(name), {"name": name})
    assert tools[name]["outputSchema"]["properties"]["p0"] == TEXT
    assert called.get("isError") is False, called
    assert json.loads(called["content"][0]["text"]) == result


def test_a_slow_call_and_a_refused_one_are_read(api, typescript):
    name = api.tool("def f(n: int):\n  while True: pass", timeout_seconds=1.5)
    _, [slow, refused] = typescript(api.user_of(name), {"name": name, "arguments": {"n": 1}}, {"name": name})
    assert "timeout" in slow["content"][0]["text"]
    assert "n: Required" in refused["content"][0]["text"]


def test_a_schema_that_providers_refuse_is_adapted_and_still_enforced(api, upstream, typescript):
    upstream.answers(reply(body={}))
    parameters = object_of(**{"page[size]": {"type": "integer"}, "after": TEXT})
    parameters["anyOf"] = [{"required": ["page[size]"]}, {"required": ["after"]}]
    spec = {"connection": api.connection("http", upstream.url), "method": "GET", "path": "/"}
    name = api.define("http", spec, parameters=parameters).expect(201)["name"]
    calls = [{"name": name, "arguments": each} for each in ({"page_size": 5}, {"page[size]": 6}, {})]
    tools, results = typescript(api.user_of(name), *calls)
    assert tools[name]["inputSchema"]["properties"].keys() == {"page_size", "after"}
    assert "anyOf" not in tools[name]["inputSchema"]
    assert [result["isError"] for result in results] == [False, False, True]
    assert [request.query for request in upstream.requests] == [[("page[size]", "5")], [("page[size]", "6")]]


def test_conditions_at_the_root_are_kept_only_for_the_revision_that_requires_them():
    parameters = object_of(a=TEXT) | {"allOf": [{"required": ["a"]}]}
    assert input_schema(parameters, "2026-07-28") == parameters
    assert input_schema(parameters, "2025-11-25") == object_of(a=TEXT) | {"required": ["a"]}


def test_an_ordinary_output_schema_is_unchanged():
    row = object_of(id={"type": "integer", "minimum": 1}, next={"$ref": "#/$defs/Row"}) | {"required": ["id"]}
    returns = object_of(rows={"type": "array", "items": {"$ref": "#/$defs/Row"}}) | {"$defs": {"Row": row}}
    assert output_schema(returns) == returns


NAMES = st.sampled_from(["a", "b"])
VALUES = st.recursive(
    st.sampled_from([None, 0, 1, "a", "b"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner),
    max_leaves=3,
)


def schemas_around(inner):
    several, named = st.lists(inner, min_size=1, max_size=2), st.dictionaries(NAMES, inner)
    keywords = dict.fromkeys(
        ["not", "if", "then", "items", "additionalProperties", "unevaluatedItems"], inner
    )
    keywords |= dict.fromkeys(["oneOf", "anyOf", "allOf", "prefixItems"], several)
    keywords |= dict.fromkeys(["properties", "patternProperties"], named)
    pairs = st.one_of(st.tuples(st.just(keyword), value) for keyword, value in keywords.items())
    return st.lists(pairs, max_size=3).map(dict)


LEAVES = st.sampled_from([True, False, TEXT, {"pattern": "a"}, {"exclusiveMinimum": 0}, {"required": ["a"]}])


@given(schemas_around(st.recursive(LEAVES, schemas_around, max_leaves=4)), st.lists(VALUES, min_size=5))
def test_an_output_schema_accepts_whatever_the_original_does(schema, values):
    original, offered = map(jsonschema.Draft202012Validator, (schema, output_schema(schema)))
    assert [value for value in values if original.is_valid(value) and not offered.is_valid(value)] == []
