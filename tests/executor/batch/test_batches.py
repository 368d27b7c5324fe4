"""Batches and workflows: steps that refer to the results of other steps."""

import time

from tests.upstream import reply

ECHO = "def f(value=None): return value"


def batch(api, *calls, **options):
    return api.post(
        "batch",
        {"calls": [dict(zip(("id", "tool", "arguments"), call, strict=False)) for call in calls], **options},
    )


def outcomes(answer):
    return {
        each["id"]: each["result"] if each["ok"] else each["error"]["code"]
        for each in answer.expect(200)["results"]
    }


def test_references_keep_types_and_results_are_never_expanded(admin):
    echo = admin.tool(ECHO)
    returns_a_reference = admin.tool("def f(): return {'rows': [{'n': 7}], 'text': '{{steps.a.result}}'}")
    answer = batch(
        admin,
        (
            "c",
            echo,
            {
                "value": [
                    "{{steps.b.result}}",
                    "n={{steps.a.result.rows[0].n}} {{ steps.a.result.text }} {{name}}",
                ]
            },
        ),
        ("b", "add", {"a": "{{steps.a.result.rows.0.n}}", "b": 1}),
        ("a", returns_a_reference),
    )
    assert list(outcomes(answer)) == ["c", "b", "a"]
    assert outcomes(answer)["c"] == [8, "n=7 {{steps.a.result}} {{name}}"]


def test_a_bad_graph_is_refused_before_anything_runs(api):
    echo = api.tool(ECHO)
    first = ("first", echo)
    for calls, options, words in [
        (
            [("a", echo, {"value": "{{steps.b.result}}"}), ("b", echo, {"value": "{{steps.a.result}}"})],
            {},
            "cycle",
        ),
        ([("a", echo, {"value": "{{steps.z.result}}"})], {}, "unknown step"),
        ([("a", echo, {"value": "{{steps.first.rows}}"})], {}, "must have the form"),
        ([first], {}, "Another step"),
        ([("a", echo, {"value": "{{steps.b.result}}"}), ("b", echo)], {"sequential": True}, "runs after"),
    ]:
        assert words in batch(api, first, *calls, **options).expect(422).error["message"]
    assert batch(api, *[(str(n), echo) for n in range(129)]).refusal == (413, "too_large")
    assert api.rows("calls", tool=echo) == []


def test_which_steps_run_after_a_failure(api):
    echo = api.tool(ECHO)
    calls = [("bad", "add"), ("child", echo, {"value": "{{steps.bad.result}}"}), ("free", echo, {"value": 1})]
    calls += [("lost", echo, {"value": "{{steps.free.result.x}}"}), ("odd", echo, {"value": "\ud83d"})]
    assert list(outcomes(batch(api, *calls)).values()) == [
        "invalid_input",
        "skipped",
        1,
        "invalid_input",
        "invalid_input",
    ]
    stopped = batch(api, *calls, sequential=True, on_failure="stop")
    assert list(outcomes(stopped).values()) == ["invalid_input", *["skipped"] * 4]


def test_independent_steps_overlap(api, upstream):
    def when_all_are_here(request):
        while len(upstream.requests) < 5:
            time.sleep(0.01)
        return 1

    upstream.answers(reply(body=when_all_are_here))
    name = api.define(
        "http", {"connection": api.connection("http", upstream.url), "path": "/"}, timeout_seconds=10
    )["name"]
    assert list(outcomes(batch(api, *[(str(n), name) for n in range(5)])).values()) == [1] * 5


def test_each_step_is_authorized_limited_and_recorded(admin):
    echo = admin.tool(ECHO, rate_limit="2/hour")
    user = admin.user_of(echo)
    found = outcomes(batch(user, ("a", echo), ("b", "add"), ("c", echo), ("d", echo), sequential=True))
    assert list(found.values()) == [None, "unknown_tool", None, "rate_limited"]
    assert len(user.rows("calls", door="batch")) == 4


def test_a_workflow_is_a_versioned_tool_whose_steps_run_as_the_caller(admin):
    steps = [
        {"id": "found", "tool": "search_courses", "arguments": {"query": "{{input.topic}}"}},
        {"id": "first", "tool": "get_course", "arguments": {"id": "{{steps.found.result.rows.0.id}}"}},
    ]
    saved = admin.define(
        "workflow", {"steps": steps, "output": {"weeks": "{{steps.first.result.weeks}}"}}
    ).expect(201)
    name = saved["name"]
    answer = admin.call(saved["name"], {"topic": "foundations"})
    assert saved["parameters"]["required"] == ["topic"]
    assert answer.result == {"weeks": 6}
    assert {row["tool"] for row in admin.rows("calls", parent_id=answer["call_id"])} == {
        "search_courses",
        "get_course",
    }

    assert "step first" in admin.call(name, {"topic": "knitting"}).error["message"]
    refused = admin.user_of(name, "search_courses").call(name, {"topic": "foundations"})
    assert refused.status == 424
    assert "No tool named 'get_course'" in refused.error["message"]

    admin.define("workflow", {"steps": steps}, name).expect(200)
    assert admin.call(name, {"topic": "foundations"}).result["id"] == "PY-101"
    assert admin.call(name, {"topic": "foundations"}, version=1).result == {"weeks": 6}


def test_a_workflow_is_checked_when_saved(api):
    steps = [{"id": "a", "tool": "missing", "arguments": {"x": "{{steps.a.result}}", "y": "{{input.y}}"}}]
    refused = api.define(
        "workflow", {"steps": steps, "output": "{{steps.b.result}}"}, parameters={"type": "object"}
    )
    assert set(refused.paths) == {"spec.steps", "spec.output", "parameters.properties", "spec"}


def test_an_optional_input_is_left_out_and_a_loop_of_workflows_ends(api):
    target = api.tool("def f(n: int = 5): return n")
    spec = {"steps": [{"tool": target, "arguments": {"n": "{{input.n}}"}}]}
    name = api.define("workflow", spec, parameters={"type": "object", "properties": {"n": {}}})["name"]
    assert api.call(name).result == 5
    assert api.call(name, {"n": 1}).result == 1
    api.define("workflow", {"steps": [{"tool": name}]}, name).expect(200)
    assert api.call(name).refusal == (424, "resource_limit")


def test_a_secret_stays_masked_on_its_way_through_steps(api):
    takes = api.tool("def f(pin: Annotated[str, {'writeOnly': True}]): return 1")
    issues = api.tool(
        "def f(): return {'pin': 'hunter' + '2'}", returns={"properties": {"pin": {"writeOnly": True}}}
    )
    echo = api.tool("def f(text: str): return len(text)")
    flow = api.define("workflow", {"steps": [{"tool": takes, "arguments": {"pin": "{{input.the pin}}"}}]})[
        "name"
    ]
    passed_on = [{"tool": issues}, {"tool": echo, "arguments": {"text": "{{steps.0.result.pin}}"}}]
    answers = [
        api.call(flow, {"the pin": "hunter2"}).expect(200),
        api.post("batch", {"calls": passed_on})["results"][1],
    ]
    assert [api.record(answer)["arguments"] for answer in answers] == [
        {"the pin": "[masked]"},
        {"text": "[masked]"},
    ]
