"""Secrets stay out of records and approvals, whichever tool or version the caller had in mind."""

import json

import pytest

from tests.client import unique

SECRET = "hunter2-of-ada"
WRITE_ONLY = {"type": "string", "writeOnly": True}


def tool_taking(api, name=None, **properties):
    parameters = {"type": "object", "properties": properties, "additionalProperties": False}
    return api.tool("def f(**rest): return 1", name, parameters=parameters)


def workflow_calling(api, tool, arguments, name=None, **fields):
    spec = {"steps": [{"tool": tool, "arguments": arguments}]}
    return api.define("workflow", spec, name, **fields).expect(200, 201)["name"]


def assert_masked(api, answer):
    record = json.dumps(api.record(answer))
    assert "hunter2" not in record
    assert "[masked]" in record


@pytest.fixture
def sign_in(api):
    """A workflow that passes `pw` to a secret parameter."""
    return workflow_calling(api, tool_taking(api, pin=WRITE_ONLY), {"pin": "{{input.pw}}"}, unique("sign_in"))


@pytest.fixture
def once_secret(api, sign_in):
    """That workflow, with a second version in which `pw` is no secret."""
    return workflow_calling(api, tool_taking(api, note={}), {"note": "{{input.pw}}"}, sign_in)


def test_a_dry_run_is_masked_as_its_pinned_version_says(api, once_secret):
    assert_masked(api, api.call(once_secret, {"pw": SECRET}, version=1, dry_run=True).expect(200))


def test_an_approval_is_masked_as_its_pinned_version_says(api, once_secret):
    api.patch(f"tools/{once_secret}", {"requires_approval": True}).expect(200)
    answer = api.call(once_secret, {"pw": SECRET}, version=1)
    assert api.get(f"approvals/{answer.error['approval_id']}")["arguments"] == {"pw": "[masked]"}
    assert_masked(api, answer)


def test_a_refused_call_is_masked_as_the_version_that_it_meant_says(api, once_secret):
    body = json.dumps({"arguments": {"pw": SECRET}, "version": 1})
    assert_masked(api, api.caller().call(once_secret, {"pw": SECRET}, version=1).expect(404))
    assert_masked(api, api.post(f"tools/{once_secret}/invoke", content=body[:-1]).expect(400))
    api.post(f"tools/{once_secret}/withdraw", {"version": 1}).expect(200)
    assert_masked(api, api.call(once_secret, {"pw": SECRET}, version=1).expect(404))


def test_a_workflows_secret_is_masked_under_a_misspelt_name(api, sign_in):
    assert_masked(api, api.call(sign_in, {"pww": SECRET}).expect(422))


def test_a_secret_for_a_misspelt_workflow_is_masked(api, sign_in):
    assert_masked(api, api.call(sign_in + "x", {"pw": SECRET}).expect(404))


@pytest.mark.parametrize("typo", ["", "x"])
def test_a_secret_for_a_workflow_that_the_caller_lacks_is_masked(api, sign_in, typo):
    answer = api.caller().call(sign_in + typo, {"pw": SECRET}).expect(404)
    assert "Did you mean" not in answer.error["message"]
    assert_masked(api, answer)


def test_a_workflows_input_is_secret_if_a_secret_lies_inside_it(api):
    card = {"type": "object", "properties": {"number": WRITE_ONLY}}
    pay = tool_taking(api, card=card, items={"type": "array"})
    name = workflow_calling(api, pay, {"card": "{{input.card}}", "items": "{{input.items}}"})
    answer = api.call(name, {"card": {"number": SECRET}, "items": ["tea"]}, dry_run=True).expect(200)
    assert api.record(answer)["arguments"] == {"card": "[masked]", "items": ["tea"]}


def test_a_workflows_input_is_secret_when_it_is_named_in_brackets(api):
    parameters = {"type": "object", "properties": {"pw": {}}}
    takes = tool_taking(api, pin=WRITE_ONLY)
    name = workflow_calling(api, takes, {"pin": "{{input[pw]}}"}, parameters=parameters)
    assert_masked(api, api.call(name, {"pw": SECRET}, dry_run=True).expect(200))


def test_a_refused_workflow_keeps_no_values_for_a_tool_that_keeps_none(api):
    private = api.tool("def f(note): return 1", store_values=False)
    name = workflow_calling(api, private, {"note": "{{input.note}}"})
    assert api.record(api.caller().call(name, {"note": SECRET}).expect(404))["arguments"] is None


@pytest.mark.parametrize("value", ["no number", "5"], ids=["refused", "repaired"])
def test_the_keys_of_a_secret_object_are_masked(api, value):
    name = tool_taking(
        api, pins={"type": "object", "additionalProperties": {"type": "integer"}, "writeOnly": True}
    )
    assert_masked(api, api.call(name, {"pins": {SECRET: value}}))


def test_the_declared_names_in_a_secret_object_are_no_secrets(api):
    login = {"type": "object", "properties": {"user": {"type": "string"}}, "writeOnly": True}
    answer = api.call(tool_taking(api, login=login, user={}), {"login": {"user": 7}, "user": "ada"})
    assert api.record(answer)["arguments"] == {"login": "[masked]", "user": "ada"}
    assert api.record(answer)["error"] == answer.error


def test_a_secret_is_masked_where_another_argument_repeats_it(api):
    answer = api.call(tool_taking(api, pin=WRITE_ONLY, note={}), {"pin": SECRET, "note": f"Use {SECRET}."})
    assert api.record(answer)["arguments"] == {"pin": "[masked]", "note": "Use [masked]."}


def test_a_misspelt_secret_is_masked_where_the_schema_allows_any_name(api):
    parameters = {"type": "object", "properties": {"pin": WRITE_ONLY}}
    name = api.tool("def f(**rest): return 1", parameters=parameters)
    assert_masked(api, api.call(name, {"pni": SECRET}).expect(200))
    assert api.record(api.call(name, {"pin": SECRET, "note": "kept"}))["arguments"]["note"] == "kept"


def test_a_secret_is_masked_where_a_message_was_cut_in_it(api):
    code = """
        from toolcrib import ToolError
        def f(pin: Annotated[str, {"writeOnly": True}]): raise ToolError("refused", "-" * 489 + pin)
    """
    assert_masked(api, api.run(code, {"pin": SECRET}))


def test_a_secret_in_a_rejected_result_is_masked_in_what_the_tool_printed(api):
    code = "def f(): print('hunter' + '2'); return {'pin': 'hunter' + '2'}"
    answer = api.run(code, returns={"properties": {"pin": WRITE_ONLY}, "required": ["expires"]})
    assert answer.refusal == (424, "invalid_output")
    assert_masked(api, answer)


def test_a_secret_stays_masked_in_the_later_calls_of_an_agent_run(api, provider):
    issue = api.tool("def f(): return {'pin': 'hunter' + '2'}", returns={"properties": {"pin": WRITE_ONLY}})
    provider.says([(issue, {})], [(tool_taking(api, note={}), {"note": "hunter2"})], "Done.")
    run = api.post("agent/runs", {"connection": provider.connect(api), "input": "Go."}).expect(200)
    assert_masked(api, run["calls"][1])
