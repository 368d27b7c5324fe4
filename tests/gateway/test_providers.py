"""Tool lists and tool calls in each model provider's format."""

import json
import subprocess
import sys
import time

import pytest

from tests.client import unique
from tests.provider import APIS, KEY
from tests.provider_replies import turn_in
from tests.provider_rules import check_tools
from tests.servers import ROOT
from tests.upstream import reply

ANY = "def f(**rest): return rest"


def exported(api, name, provider, **query):
    """Returns the tool's declaration, its schema and the warnings, after the mock provider has accepted it."""
    answer = api.user_of(name).get("tools", provider=provider, **query).expect(200)
    [tool] = answer["tools"]
    check_tools(provider, [tool])
    [tool] = tool.get("function_declarations", [tool])
    tool = tool.get("function", tool)
    schema = tool.get("parameters") or tool.get("input_schema") or tool["parameters_json_schema"]
    return tool, schema, answer["warnings"]


def chat(api, *calls, **options):
    listed = [{"id": f"c{n}", "type": "function", "function": call} for n, call in enumerate(calls)]
    body = {"provider": "openai-chat", "message": {"role": "assistant", "tool_calls": listed}}
    messages = api.post("tool-calls", body, **options).expect(200)["messages"]
    assert [message["tool_call_id"] for message in messages] == [call["id"] for call in listed]
    return [message["content"] for message in messages]


@pytest.mark.parametrize("provider_name", [*APIS, "gemini"])
def test_awkward_schemas_are_accepted_and_lose_no_parameter(api, provider_name):
    card = api.tool('def card(title: str, type: str, default: int = 0, properties: str = ""): return title')
    _, schema, warnings = exported(api, card, provider_name)
    assert list(schema["properties"]) == ["title", "type", "default", "properties"]
    assert schema["required"] == ["title", "type"]
    assert warnings == []

    grid = api.tool("def grid(rows: list, cells: list[list[int]]): return len(rows)")
    assert exported(api, grid, provider_name)[1]["properties"]["cells"]["items"]["items"] == {
        "type": "integer"
    }
    bare = api.tool(ANY, parameters={"type": "object", "properties": {"v": {"type": "array"}, "w": True}})
    assert exported(api, bare, provider_name)[1]["properties"]["v"]["items"] == {}

    crate = {"type": "object", "properties": {"inner": {"type": "array", "items": {"$ref": "#/$defs/Crate"}}}}
    properties = {"crate": {"$ref": "#/$defs/Crate"}, "twin": {"$ref": "#/properties/crate"}}
    nested = api.tool(ANY, parameters={"type": "object", "properties": properties, "$defs": {"Crate": crate}})
    assert exported(api, nested, provider_name)[1]["$defs"] == {"Crate": crate}


def test_a_root_combinator_is_left_out_but_enforced_and_its_author_is_warned(api):
    either = [
        {"required": ["a"], "properties": {"a": {"type": "integer"}}},
        {"required": ["b"], "properties": {"b": {}}},
    ]
    saved = api.save(ANY, parameters={"type": "object", "anyOf": either})
    assert "anyOf" in saved["warnings"][0]
    for provider_name in [*APIS, "gemini"]:
        _, schema, warnings = exported(api, saved["name"], provider_name)
        assert list(schema["properties"]) == ["a", "b"]
        assert len(warnings) == 1
    assert "invalid_input" in chat(api, {"name": saved["name"], "arguments": "{}"})[0]


def test_an_illegal_parameter_gets_an_alias_that_leads_back(api):
    name = api.tool(ANY, parameters={"type": "object", "properties": {"page[size]": {"type": "integer"}}})
    [alias] = exported(api, name, "anthropic")[1]["properties"]
    turn = turn_in("anthropic", [(name, {alias: 5})])
    [message] = api.post("tool-calls", {"provider": "anthropic", "message": turn})["messages"]
    assert message["content"][0]["content"] == '{"page[size]":5}'


def test_a_parameter_under_both_its_name_and_its_alias_is_refused(api):
    name = api.tool(ANY, parameters={"type": "object", "properties": {"page[size]": {"type": "integer"}}})
    turn = turn_in("anthropic", [(name, {"page[size]": 5, "page_size": 6})])
    [message] = api.post("tool-calls", {"provider": "anthropic", "message": turn})["messages"]
    assert "Given more than once, as page[size] and page_size" in message["content"][0]["content"]


@pytest.mark.parametrize("provider_name", APIS)
def test_strict_mode_never_narrows_a_tool(api, provider_name):
    label = api.tool("def label(extra: dict, n: int = 1): return extra")
    tool, _, warnings = exported(api, label, provider_name, strict="true")
    assert not tool.get("strict")
    assert "free-form" in warnings[0]

    brew = api.tool("def brew(size: Literal['s', 'l'] = 's', shots: int = 2): return [size, shots]")
    tool, _, warnings = exported(api, brew, provider_name, strict="true")
    assert tool["strict"] is True
    assert warnings == []
    assert chat(api, {"name": brew, "arguments": '{"size": null, "shots": null}'}) == ['["s",2]']


def test_a_nullable_choice_becomes_any_of_for_anthropics_strict_mode(api):
    name = api.tool("def f(side: Annotated[Literal['p', 'q'] | None, 'Which one.'] = None): return side")
    tool, schema, _ = exported(api, name, "anthropic", strict="true")
    assert tool["strict"] is True
    assert schema["properties"]["side"]["anyOf"] == [{"type": "string", "enum": ["p", "q"]}, {"type": "null"}]
    assert schema["properties"]["side"]["description"] == "Which one."


@pytest.mark.parametrize(
    ("parameter", "stays_strict"),
    [
        (
            {
                "type": "array",
                "items": {"type": ["string", "number", "boolean"], "enum": ["a", 1, 1.5, True]},
            },
            True,
        ),
        ({"type": ["string", "null"], "const": "a"}, True),
        ({"type": "string", "pattern": r"\bcat\b"}, True),
        ({"type": "string", "pattern": "^.{1,5000}$", "maxLength": 5000}, True),
        ({"enum": [[1, 2], {"a": 1}]}, False),
        ({"type": "string", "anyOf": [{"const": "a"}, {"const": "b"}]}, False),
    ],
)
def test_anthropics_strict_mode_gets_only_what_it_compiles(api, parameter, stays_strict):
    name = api.tool(ANY, parameters={"type": "object", "properties": {"v": parameter}})
    assert exported(api, name, "anthropic", strict="true")[0].get("strict", False) is stays_strict


def test_an_optional_choice_can_be_left_out_in_openais_strict_mode(api):
    parameter = {"type": ["string", "null"], "enum": ["a"]}
    name = api.tool(ANY, parameters={"type": "object", "properties": {"v": parameter}})
    schema = exported(api, name, "openai-chat", strict="true")[1]
    assert schema["properties"]["v"] == {"type": ["string", "null"], "enum": ["a", None]}


def test_a_list_is_cut_to_what_the_provider_takes(api):
    role = api.role()
    tools = [
        {"name": unique("many"), "kind": "sql", "description": "Count.", "roles": [role]}
        | {"spec": {"connection": "catalog", "query": "SELECT 1"}}
        for _ in range(130)
    ]
    api.post("apply", {"tools": tools}).expect(200)
    answer = api.caller(role).get("tools", provider="openai-chat")
    assert len(check_tools("openai-chat", answer["tools"])) == 128
    assert "2 are left out" in answer["warnings"][0]
    assert api.get("tools", provider="cohere").paths == ["provider"]


def test_arguments_as_models_send_them(api):
    ping, shelf = api.tool('def ping(): return "pong"'), api.tool("def shelf(code: str): return code")
    empties = [{"name": ping, "arguments": text} for text in ("", " ", "null", None)]
    assert chat(api, *empties, {"name": ping}) == ["pong"] * 5
    texts = [json.dumps(json.dumps({"code": "K4"})), '```json\n{"code":"K4"}\n```', "", "[1]", '{"code":"K']
    answers = chat(api, *({"name": shelf, "arguments": text} for text in texts))
    errors = [json.loads(text)["error"] for text in answers[2:]]
    assert answers[:2] == ["K4", "K4"]
    assert "code" in errors[0]["message"]
    assert "object" in errors[1]["message"]
    assert errors[2]["code"] == "bad_json"


def test_every_call_is_answered_in_order_whatever_fails(api):
    sign = api.tool('def f(): return {"t": "größe 倉庫", "n": 2 ** 60 + 3}')
    crash = api.tool("def f(): return 1 / 0")
    calls = [
        {"name": crash},
        {"name": "ad"},
        {"name": sign},
        {"name": sign, "arguments": '{"x": "\ud83d"}'},
        {},
    ]
    answers = chat(api, *calls, headers={"X-Request-ID": "one-turn"})
    assert answers.pop(2) == '{"t":"größe 倉庫","n":1152921504606846979}'
    codes = [json.loads(text)["error"]["code"] for text in answers]
    assert codes == ["tool_error", "unknown_tool", "invalid_input", "unknown_tool"]
    assert len(api.rows("calls", request_id="one-turn", door="tool-calls")) == 5
    assert "too_large" in chat(api, *[{"name": sign}] * 129)[-1]


def test_each_providers_own_shapes(api):
    def answer(provider_name, message):
        return api.post("tool-calls", {"provider": provider_name, "message": message})

    calls = [("add", {"a": 1, "b": 2}), ("add", {})]
    good, bad = answer("openai-responses", turn_in("openai-responses", calls))["messages"]
    assert good["type"] == "function_call_output"
    assert good["output"] == "3"
    assert "invalid_input" in bad["output"]
    [message] = answer("anthropic", turn_in("anthropic", calls))["messages"]
    assert message["role"] == "user"
    assert [block["is_error"] for block in message["content"]] == [False, True]
    [message] = answer(
        "anthropic", turn_in("anthropic", calls) | {"stop_reason": "schema_enforcement_failed"}
    )["messages"]
    assert all("Not run" in block["content"] for block in message["content"])
    for spelling in ("function_call", "functionCall"):
        parts = [{"text": "Hm."}, *({spelling: {"name": name, "args": args}} for name, args in calls)]
        [message] = answer("gemini", {"candidates": [{"content": {"parts": parts}}]})["messages"]
        good, bad = (part["function_response"]["response"] for part in message["parts"])
        assert good == {"output": 3}
        assert bad["error"]["code"] == "invalid_input"
    for provider_name in APIS:
        assert answer(provider_name, turn_in(provider_name, "No calls."))["messages"] == []
        assert answer(provider_name, 7).paths == ["message"]
    assert answer("openai-chat", turn_in("anthropic", calls)).paths == ["message"]


def test_reads_overlap_and_writes_keep_their_order(api, upstream):
    connection = api.connection("http", upstream.url)
    order = []

    def note(request):
        if request.method == "GET":  # Answers only once both reads are here.
            while len(upstream.requests) < 2:
                time.sleep(0.01)
        else:
            time.sleep(0.2 if request.path == "/first" else 0)
        order.append(request.path)

    upstream.answers(reply(body=note))
    read, write = (
        api.define("http", {"connection": connection, "method": m, "path": "/{x}"}, timeout_seconds=10)[
            "name"
        ]
        for m in ("GET", "POST")
    )
    steps = [(read, "r"), (read, "r"), (write, "first"), (write, "second"), (read, "last")]
    assert chat(api, *({"name": name, "arguments": {"x": x}} for name, x in steps)) == ["null"] * 5
    assert order == ["/r", "/r", "/first", "/second", "/last"]


@pytest.mark.parametrize("app", ["openai_chat", "openai_responses", "anthropic_messages", "gemini"])
@pytest.mark.slow
def test_the_example_apps(api, provider, app):
    provider.says([("get_course", {"id": "PY-101"})], lambda request: f"I found {request.results[0]}")
    environment = {"TOOLCRIB_URL": api.url, "TOOLCRIB_API_KEY": api.user_of("get_course").key, "MODEL": "m"}
    environment |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url}
    environment |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    environment |= {"GOOGLE_GEMINI_BASE_URL": provider.url, "GEMINI_API_KEY": KEY}
    said = subprocess.check_output(
        [sys.executable, ROOT / f"examples/apps/{app}.py", "What is PY-101?"], env=environment, text=True
    )
    assert "Python Foundations" in said
