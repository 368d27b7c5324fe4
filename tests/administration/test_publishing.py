"""The tests that run before a version goes live, the warnings on publishing, and `explain`."""

from tests.client import python_tool, unique
from tests.upstream import reply

DOUBLES = [{"arguments": {"n": 2}, "result": 4}]


def test_a_failing_test_keeps_a_version_from_going_live(server, admin):
    name = admin.tool("def f(n: int): return n * 2", tests=DOUBLES)
    broken = python_tool("def f(n: int): return n * 3", tests=DOUBLES)
    refused = admin.put(f"tools/{name}", broken)
    assert refused.paths == ["tests[0]"]
    assert "Expected 4, but got 6." in refused.error["message"]
    assert admin.post("apply", {"tools": [broken | {"name": name}]}).refusal == (422, "invalid_definition")
    admin.put(f"tools/{name}", broken, draft=True).expect(200)
    assert admin.post(f"tools/{name}/publish").paths == ["tests[0]"]
    assert admin.call(name, {"n": 1}).result == 2
    assert server.site.command("check_tools", name).stdout == f"{name}: 1 of 1 pass\nAll 1 tests pass.\n"


def test_a_rollback_does_not_run_the_saved_tests(default_server, api, upstream):
    spec = {"connection": api.connection("http", upstream.url), "path": "/"}
    name = api.define("http", spec, tests=[{"result": {"ok": 1}}]).expect(201)["name"]
    api.define("http", spec, name).expect(200)
    upstream.answers(reply(body="changed"))
    assert api.post(f"tools/{name}/publish", {"version": 1}).paths == ["tests[0]"]
    assert api.post(f"tools/{name}/rollback")["version"] == 1
    assert api.call(name, version=2).refusal == (404, "not_found")
    checked = default_server.site.command("check_tools", name)
    assert checked.returncode == 1
    assert 'but got "changed"' in checked.stdout


def test_a_writes_tests_never_reach_the_real_system(admin, upstream):
    pay = admin.payment_tool(upstream)
    upstream.answers(reply(body={"receipt": 7}))
    real = admin.call(pay, {"cents": 5})
    drafted = admin.post(f"calls/{real['call_id']}/test").expect(200)
    [test] = drafted["tests"]
    assert drafted["state"] == "draft"
    assert test["result"] == {"receipt": 7}
    assert len(test["replies"]) == 1
    admin.post(f"tools/{pay}/publish").expect(200)

    def refusal(**changes):
        return admin.put(f"tools/{pay}", admin.get(f"tools/{pay}").body | changes).error["message"]

    assert "None of the test's `replies`" in refusal(spec=drafted["spec"] | {"path": "/elsewhere"})
    assert "None of the test's `replies`" in refusal(tests=[{"arguments": {"cents": 5}}])
    steps = {"steps": [{"tool": pay, "arguments": {"cents": 1}}]}
    assert "for real" in admin.define("workflow", steps, effect="read", tests=[{}]).error["message"]
    admin.define("workflow", steps, tests=[{"result": 3, "replies": [{"to": pay, "result": 3}]}]).expect(201)
    assert len(upstream.requests) == 1


def test_a_failed_call_becomes_a_test_too(api):
    failed = api.run("def f(n: int): return 1 / n", {"n": 0})
    path = f"calls/{failed['call_id']}/test"
    assert api.post(path)["tests"] == [{"arguments": {"n": 0}, "error": "tool_error"}]
    assert api.caller(api.role("read_audit", scope="all")).post(path).status == 404


def test_tools_that_are_applied_together_are_tested_together(api):
    inner, outer = unique("inner"), unique("outer")
    flow = {
        "name": outer,
        "kind": "workflow",
        "description": "D.",
        "effect": "read",
        "spec": {"steps": [{"tool": inner}]},
    }
    api.post(
        "apply", {"tools": [flow | {"tests": [{"result": 1}]}, python_tool("def f(): return 1", name=inner)]}
    ).expect(200)
    assert api.call(outer).result == 1


def test_publishing_says_what_would_break(admin):
    name = admin.tool("def f(size: float, colour: str = '', note: str = ''): return 1")
    for arguments in ({"size": 1.5}, {"size": 1, "note": "n"}, {"size": 2, "note": "n"}):
        admin.call(name, arguments).expect(200)
    assert admin.save("def f(size: int, note: str): return 1", name)["warnings"] == [
        "The parameter note is now required.",
        "The parameter size no longer takes number: only integer.",
        "The parameter colour was removed.",
        "The new schema would refuse 1 of the last 3 successful calls.",
    ]
    assert admin.save("def f(size: float, note: str = '', more: int = 0): return 1", name)["warnings"] == []


def test_explain_and_dry_runs_count_nothing(admin):
    name = admin.tool("def f(n: int): pass", rate_limit="5/hour", quota="1/month", cache={"ttl_seconds": 9})
    app = admin.user_of(name)
    outsider = admin.caller()

    def explained(caller):
        report = admin.get(f"tools/{name}/explain", caller=caller.name)
        return report["allowed"], {check["check"]: check for check in report["checks"]}

    assert app.call(name, {"n": 1}, dry_run=True)["dry_run"]
    assert app.call(name, dry_run=True).paths == ["n"]
    allowed, checks = explained(app)
    assert allowed is True
    assert checks["rate_limit"]["remaining"] == 5
    assert checks["quota"]["remaining"] == 1
    assert "9 s" in checks["cache"]["message"]
    assert checks["approval"]["required"] is False
    app.call(name, {"n": 1}).expect(200)
    allowed, checks = explained(app)
    assert allowed is False
    assert checks["rate_limit"]["remaining"] == 4
    assert checks["quota"]["passes"] is False
    assert "none of the roles" in explained(outsider)[1]["role"]["message"]
    assert app.get(f"tools/{name}/explain", caller=outsider.name).refusal == (403, "forbidden")


def test_a_saved_call_does_not_depend_on_its_request_id(api, upstream):
    spec = {"connection": api.connection("http", upstream.url), "method": "POST", "path": "/"}
    parameters = {"type": "object", "properties": {"reference": {"type": "string"}}}
    name = api.define("http", spec, parameters=parameters, bind={"reference": "request_id"})["name"]
    api.post(f"calls/{api.call(name)['call_id']}/test").expect(200)
    assert api.post(f"tools/{name}/publish")["version"] == 2
