"""What a tool's rules see of a call, and what they decide."""

import json
import sqlite3
import sys

import pytest

from executor.background import runner
from executor.rules import conditions
from tests.client import python_tool, unique
from tests.docs.test_docs import examples
from tests.executor.rules.policies import ASKED, DENIED, ask, deny
from tests.mcp_servers import NUMBERS, SdkServer, connect, text, tool_on

LARGE = ask("arguments.cents > 100", message="It is over 100.")


def test_a_small_call_runs_a_large_one_waits_and_a_denial_beats_that(admin, upstream):
    pay = admin.payment_tool(upstream, rules=[LARGE, deny("arguments.cents > 1000", message="Too much.")])
    app = admin.user_of(pay)
    assert "rules" not in admin.record(app.call(pay, {"cents": 100}).expect(200))

    denied = app.call(pay, {"cents": "5000"})
    assert denied.refusal == DENIED
    assert denied.error["message"] == "Too much."
    assert denied.error["retry"] is False
    assert admin.record(denied)["rules"] == [
        {"number": 2, "when": "arguments.cents > 1000", "then": "deny", "message": "Too much."}
    ]
    assert "arguments.cents" not in denied.text + str(app.record(denied))

    asked = app.call(pay, {"cents": 101})
    path = f"approvals/{asked.error['approval_id']}"
    assert asked.refusal == ASKED
    assert admin.get(path)["rules"] == [LARGE | {"number": 1}]
    assert "arguments.cents" not in app.get(path).text
    admin.approve(asked)
    assert len(upstream.requests) == 1
    assert admin.record(app.call(pay, {"cents": 101}).expect(200))["rules"][0]["number"] == 1
    assert app.call(pay, {"cents": 101}).refusal == ASKED
    assert len(upstream.requests) == 2


@pytest.fixture
def order(api):
    code = """
        from dataclasses import dataclass
        @dataclass
        class Line:
            sku: str
            count: int = 7
        def f(amount: float = 500, note: str | None = None, lines: list[Line] = [], n: int = 0, who: str = ""):
            return 1
    """
    return api.tool(code, bind={"who": "caller"})


def test_a_rule_sees_the_arguments_as_they_will_run(api, order):
    cases = [
        ("arguments.amount > 100", {}, {"amount": 100}),
        ("arguments.amount > 100", {"amount": "100.5"}, {"amount": 99.5}),
        ("arguments.amount * 1.5 == 3.0", {"amount": 2}, {"amount": 3}),
        ("arguments.n > 4.5", {"n": 5.0}, {"n": 4}),
        ("arguments.n == 9007199254740993", {"n": 2**53 + 1}, {"n": 2**53}),
        ("arguments.n > 100", {"n": 2**63}, {"n": -(2**63)}),
        ("arguments.who == caller && arguments.n == 1", {"n": 1}, {}),
        ('has(arguments.note) && arguments.note.lowerAscii().contains("é")', {"note": "Aé"}, {"note": None}),
        ("arguments.note == null", {}, {"note": ""}),
        ("arguments.lines.exists(l, l.count == 7)", {"lines": [{"sku": "a"}]}, {"lines": []}),
        (
            'user_id == null && size(roles) == 0 && now.getFullYear("Asia/Tokyo") > 2000 && arguments.n == 1',
            {"n": 1},
            {},
        ),
    ]
    for when, denied, allowed in cases:
        api.patch(f"tools/{order}", {"rules": [deny(when)]}).expect(200)
        assert api.call(order, denied).error["message"].endswith("denies this call. Do not repeat it."), when
        assert api.call(order, allowed).status == 200, when


def test_the_default_of_the_code_beats_that_of_a_written_schema(api):
    for written in ({"type": "integer"}, {"type": "integer", "default": 1}):
        parameters = {"type": "object", "properties": {"n": written}}
        name = api.tool(
            "def f(n: int = 500): return n", parameters=parameters, rules=[deny("arguments.n > 9")]
        )
        assert api.call(name).refusal == DENIED


def test_a_rule_that_cannot_be_evaluated_refuses_and_quotes_nothing(api):
    name = api.tool("def f(x = None, y = None): return 1")
    secret = "hunter2-secret"
    cases = [
        ("arguments.x > 1", {"x": secret}, "another type"),
        ("arguments.x", {"x": secret}, "neither true nor false"),
        ("arguments.y[arguments.x] == 1", {"x": secret, "y": {}}, "does not have"),
        ("int(arguments.x) > 1", {"x": secret}, "expected form"),
        ('arguments.x != "a"', {"x": f"a\0{secret}"}, "NUL"),
        ("arguments.x > 1", {"x": 10**30}, "64 bits"),
        ('user_id.startsWith("a")', {}, "null"),
        ("arguments.y.contains(arguments.x)", {"x": "a" * 60_000, "y": "a" * 60_000}, "to search"),
        ("arguments.x.exists(a, a < 0)", {"x": [1] * 10_000}, "10,000 steps"),
        ("arguments.x.exists(a, arguments.y.contains(a))", {"x": ["b"] * 999, "y": "a" * 99_999}, "too long"),
    ]
    for when, arguments, reason in cases:
        api.patch(f"tools/{name}", {"rules": [ask("true"), ask(when)]}).expect(200)
        refused = api.call(name, arguments)
        assert refused.refusal == DENIED, when
        assert f"Rule 2 of {name} could not be evaluated" in refused.error["message"]
        assert reason in refused.error["message"]
        assert secret not in refused.text + str(api.record(refused)["rules"])
    assert api.call(name, {"x": ["b"] * 999, "y": "a"}).refusal == ASKED


def test_rules_come_before_the_cache_and_after_a_replay(api):
    name = api.tool("def f(): return 1", cache={"ttl_seconds": 60, "scope": "shared"})
    key = {"Idempotency-Key": unique("key")}
    first = api.call(name, headers=key).expect(200)
    assert api.call(name)["cached"] is True
    api.patch(f"tools/{name}", {"rules": [deny("true")]}).expect(200)
    assert api.call(name).refusal == DENIED
    assert api.call(name, headers=key)["call_id"] == first["call_id"]


def test_a_pinned_version_without_the_argument_is_refused(api):
    name = api.tool("def f(sum: int = 0): return sum")
    api.tool("def f(amount: int | None = None): return 0", name, rules=[deny("has(arguments.amount)")])
    refused = api.call(name, {"sum": 5}, version=1)
    assert refused.refusal == DENIED
    assert "has no arguments.amount" in refused.error["message"]


def test_an_approval_does_not_cover_a_rule_that_its_approver_did_not_see(api, upstream):
    pay = api.payment_tool(upstream, rules=[LARGE])
    app = api.user_of(pay)
    api.approve(app.call(pay, {"cents": 500}))
    api.patch(f"tools/{pay}", {"rules": [LARGE, ask("arguments.cents > 200")]}).expect(200)
    asked = app.call(pay, {"cents": 500})
    assert [rule["number"] for rule in asked.error["rules"]] == [1, 2]
    api.patch(f"tools/{pay}", {"rules": [LARGE]}).expect(200)
    assert api.post(f"approvals/{asked.error['approval_id']}/approve").refusal == (409, "conflict")


@pytest.mark.parametrize("kind", ["workflow", "python"])
def test_a_step_asks_for_itself_under_an_approved_parent(api, upstream, kind):
    pay = api.payment_tool(upstream, rules=[LARGE, deny("arguments.cents > 1000")])
    spec = {"steps": [{"tool": pay, "arguments": {"cents": "{{input.cents}}"}}]}
    if kind == "python":
        code = f"from toolcrib import Context\ndef f(cents: int, c: Context): return c.call('{pay}', {{'cents': cents}})"
        spec = {"code": code, "tools": [pay]}
    parent = api.define(kind, spec, requires_approval=True, effect="write", retries=2).expect(201)["name"]
    app = api.user_of(pay, parent)
    key = {"Idempotency-Key": unique("key")}
    api.approve(app.call(parent, {"cents": 500}, key))
    asked = app.call(parent, {"cents": 500}, key)
    assert asked.refusal == ASKED
    assert api.get(f"approvals/{asked.error['approval_id']}")["tool"] == pay
    assert len(api.record(asked)["attempts"]) == 1
    assert upstream.requests == []
    api.approve(asked)
    app.call(parent, {"cents": 500}, key).expect(200)
    api.approve(app.call(parent, {"cents": 5000}))
    assert app.call(parent, {"cents": 5000}).refusal == DENIED
    assert len(upstream.requests) == 1


def test_a_workflow_that_has_written_is_not_invited_to_run_again(api, upstream):
    pay = api.payment_tool(upstream, rules=[LARGE])
    steps = [{"tool": pay, "arguments": {"cents": cents}} for cents in (5, 500)]
    flow = api.define("workflow", {"steps": steps, "sequential": True}).expect(201)["name"]
    app = api.user_of(pay, flow)
    stopped = app.call(flow)
    assert stopped.refusal == (424, "tool_error")
    assert stopped.error["retry"] is False
    api.approve(stopped)
    app.call(pay, {"cents": 500}).expect(200)
    assert len(upstream.requests) == 2


def test_each_call_of_a_program_meets_the_rules(api):
    name = api.tool("def f(n: int): return n", rules=[deny("arguments.n > 1", message="No.")])
    stopped = api.post("code", {"code": f"tools.{name}(n=1)\ntools.{name}(n=2)"})
    assert stopped.refusal == DENIED
    assert [call["ok"] for call in stopped["calls"]] == [True, False]


def test_a_tool_may_raise_the_same_code_itself(api):
    raised = api.run("from toolcrib import ToolError\ndef f(): raise ToolError('denied_by_rule', 'Mine.')")
    assert raised.refusal == (424, "denied_by_rule")
    assert raised.error["fault"] == "tool"


def test_a_dry_run_and_explain_name_the_rule(api, upstream):
    rules = [LARGE, deny('arguments.cents > 1000 && caller != "admin"', message="Too much.")]
    pay = api.payment_tool(upstream, rules=rules)
    app = api.user_of(pay)
    assert "rules" not in app.call(pay, {"cents": 5}, dry_run=True).body
    assert app.call(pay, {"cents": 500}, dry_run=True)["rules"] == [
        {"number": 1, "then": "require_approval", "message": "It is over 100."}
    ]
    assert api.call(pay, {"cents": 500}, dry_run=True)["rules"][0]["when"] == LARGE["when"]
    assert app.call(pay, {"cents": 5000}, dry_run=True).error["rules"][0]["number"] == 2
    assert app.rows("approvals") == []

    def explained(reader, **query):
        report = reader.get(f"tools/{pay}/explain", **query).expect(200)
        return report["allowed"], [each["message"] for each in report["checks"] if each["check"] == "rule"]

    assert explained(app, arguments='{"cents": 5000}') == (
        False,
        ["Rule 1 asks for approval. It is over 100.", "Rule 2 denies the call. Too much."],
    )
    assert explained(api)[1] == [
        "Rule 1 (arguments.cents > 100) may ask for approval, depending on arguments. It is over 100.",
        f"Rule 2 ({rules[1]['when']}) does not apply.",
    ]
    assert app.get(f"tools/{pay}/explain", arguments="{}").refusal == (422, "invalid_input")


def test_saved_tests_meet_the_rules_and_do_nothing_that_needs_approval(api, upstream):
    tests = [{"arguments": {"n": 1}, "result": 1}, {"arguments": {"n": 2}, "error": "denied_by_rule"}]
    document = python_tool("def f(n: int): return n", tests=tests)
    assert api.put(f"tools/{unique('tool')}", document).status == 422
    api.put(f"tools/{unique('tool')}", document | {"rules": [deny("arguments.n > 1")]}).expect(201)

    spec = {"connection": api.connection("http", upstream.url), "path": "/read"}
    refused = api.define("http", spec, tests=[{}], rules=[ask("true")])
    assert "replies" in refused.error["message"]
    assert upstream.requests == []


def test_the_example_in_the_manual(api):
    policy = json.loads(examples("docs/rules.md", "json")[0])
    name = api.tool("def f(amount: float, tenant: str): return amount", **policy)
    user = unique("user")
    assert api.call(name, {"amount": 5, "tenant": user}, user_id=user).result == 5
    assert api.call(name, {"amount": 5000, "tenant": user}, user_id=user).refusal == ASKED
    assert api.call(name, {"amount": 5000, "tenant": "other"}, user_id=user).refusal == DENIED


def test_a_rule_that_is_added_while_a_long_call_waits_applies_to_it(api, monkeypatch):
    claim = runner.claim
    monkeypatch.setattr(runner, "claim", lambda call_id: None)  # A call now waits until the test starts it.
    for added, outcome in ((deny("true"), "denied_by_rule"), (ask("true"), "approval_required")):
        name = api.tool("def f(cents: int): return cents", rules=[LARGE])
        app = api.user_of(name)
        api.approve(app.call_async(name, {"cents": 500}))
        accepted = app.call_async(name, {"cents": 500}).expect(202)
        api.patch(f"tools/{name}", {"rules": [LARGE, added]}).expect(200)
        runner.finish(*claim(accepted["call_id"]))
        assert api.record(accepted)["outcome"] == outcome


def test_a_long_call_keeps_its_approval_and_names_the_rule(default_server, api):
    name = api.tool("def f(cents: int): return cents", rules=[LARGE])
    app = api.user_of(name)
    api.approve(app.call_async(name, {"cents": 500}))
    record = app.wait_for_outcome(app.call_async(name, {"cents": 500}))
    assert record["outcome"] == "ok"
    assert record["rules"][0]["number"] == 1


def test_a_sql_tool_and_a_workflow_run_with_the_default_that_a_rule_saw(api, tmp_path):
    sqlite3.connect(tmp_path / "empty.db").execute("CREATE TABLE t (id)").connection.close()
    query = {"connection": api.connection("sql", f"sqlite:///{tmp_path}/empty.db"), "query": "SELECT :n AS n"}
    echo = api.tool("def f(n: int = 500): return {'rows': [{'n': n}]}")
    steps = {"steps": [{"tool": echo, "arguments": {"n": "{{input.n}}"}}]}
    for written, default in (({"$ref": "#/$defs/n"}, 5), ({"$ref": "#/$defs/n", "default": 50}, 50)):
        parameters = {
            "type": "object",
            "properties": {"n": written},
            "$defs": {"n": {"type": "integer", "default": 5}},
        }
        for kind, spec in (("sql", query), ("workflow", steps)):
            rules = [deny(f"!has(arguments.n) || arguments.n != {default}")]
            name = api.define(kind, spec, parameters=parameters, rules=rules).expect(201)["name"]
            assert api.call(name).result["rows"] == [{"n": default}]
            assert api.call(name, {"n": "500"}).refusal == DENIED


def test_a_denied_call_never_reaches_an_mcp_server(api):
    received = []
    with SdkServer() as remote:
        remote.add("add", lambda context, arguments: received.append(arguments) or text("done"))
        rules = [deny("has(arguments.a) && arguments.a > 9")]
        name = tool_on(api, connect(api, remote.url), "add", parameters=NUMBERS, rules=rules)
        assert api.call(name, {"a": "10", "b": 1}).refusal == DENIED
        api.call(name, {"a": 9, "b": 1}).expect(200)
    assert received == [{"a": 9, "b": 1}]


def test_has_on_an_argument_hides_no_null_of_the_same_name_inside_another(api):
    rule = deny("has(arguments.owner) || 'owner' in arguments.changes")
    name = api.tool("def f(changes: dict, owner: str | None = None): return 1", rules=[rule])
    assert api.call(name, {"changes": {"owner": None}}).refusal == DENIED
    assert api.call(name, {"changes": {}, "owner": None}).status == 200


def test_a_pattern_in_a_loop_is_bounded_by_its_size(api):
    rule = deny(r'!arguments.to.all(a, a.matches("^\\w{1,64}@\\w{1,200}$"))')
    name = api.tool("def f(to: list[str]): return 1", rules=[rule])
    assert api.call(name, {"to": ["a@b"] * 50}).status == 200
    for recipients in (["a@b"] * 5000, ["a" * 500_000]):
        assert "patterns would take too long" in api.call(name, {"to": recipients}).error["message"]
    refused = api.patch(f"tools/{name}", {"rules": [deny(r'caller.matches("^\\pL{1,64}$")')]})
    assert "too large to be matched quickly" in refused.error["message"]


def test_a_dry_run_meets_the_rules_of_steps_whose_arguments_are_known(api):
    pay = api.tool("def f(cents: int): return cents", rules=[LARGE, deny("arguments.cents > 1000")])
    steps = [
        {"id": "a", "tool": pay, "arguments": {"cents": "{{input.cents}}"}},
        {"tool": pay, "arguments": {"cents": "{{steps.a.result}}"}},
    ]
    inner = api.define("workflow", {"steps": steps}).expect(201)["name"]
    outer = api.define("workflow", {"steps": [{"tool": inner, "arguments": {"cents": "{{input.cents}}"}}]})
    app = api.user_of(pay, inner, outer["name"])
    for name in (inner, outer["name"]):
        assert "rules" not in app.call(name, {"cents": 5}, dry_run=True).expect(200).body
        assert app.call(name, {"cents": 500}, dry_run=True)["rules"] == [
            {"number": 1, "then": "require_approval", "message": "It is over 100.", "tool": pay}
        ]
        for dry_run in (True, False):
            denied = app.call(name, {"cents": 5000}, dry_run=dry_run)
            assert denied.refusal == DENIED
            assert denied.error["rules"] == [{"number": 2, "then": "deny", "message": ""}]


def test_without_the_libraries_a_policy_is_refused_and_a_stored_rule_denies(api, monkeypatch):
    name = api.tool("def f(): return 1", rules=[deny("false")])
    for module in ("cel_expr_python", "re2"):
        monkeypatch.setitem(sys.modules, module, None)
    conditions._environment.cache_clear()
    conditions.compile_condition.cache_clear()
    assert "cel-expr-python is not installed" in api.call(name).error["message"]
    for policy, package in (
        ({"rules": [deny("true")]}, "cel-expr-python"),
        ({"redact": {"patterns": [unique("x")]}}, "google-re2"),
    ):
        assert f"{package}, which is not installed" in api.patch(f"tools/{name}", policy).error["message"]
    api.patch(f"tools/{name}", {"rules": [], "redact": {"patterns": ["email"]}}).expect(200)
    assert api.call(name).result == 1
