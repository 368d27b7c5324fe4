"""What raises an alert, and who is told."""

import json

import pytest

from administration.access_alerts import TOOL_FIELDS
from administration.publishing.documents import POLICY_FIELDS
from executor.alerts import tool_health
from executor.audit import sealing
from registry.models import Tool, ToolHealth
from tests.client import in_parallel, python_tool, unique
from tests.mcp_servers import SdkServer, connect, import_tools
from tests.waiting import wait_for

DIVIDE = "def f(by: int): return 1 / by"
HEALTH = ("tool.failing", "tool.recovered")


def test_an_approval_is_announced_once_when_asked_and_when_decided(admin, hooks):
    tool = admin.tool("def f(to: str): pass", requires_approval=True)
    app = admin.user_of(tool)
    hook = hooks(admin, "approval.requested", "approval.decided")
    asked = in_parallel(4, lambda _: app.call(tool, {"to": "Zanzibar"}))[0].error
    [request] = hook.wait()
    assert request["type"] == "approval.requested"
    assert request["url"] == asked["approval_url"]
    assert request["data"]["caller"] == app.name
    admin.post(f"approvals/{asked['approval_id']}/deny", {"reason": "Too far."}).expect(200)
    decision = hook.wait(2)[1]
    assert decision["summary"] == f"A call to {tool} by {app.name} was denied by admin. The reason: Too far."
    assert decision["data"]["id"] == asked["approval_id"]
    assert len(hook.deliveries) == 2
    assert "Zanzibar" not in json.dumps(hook.messages)


def test_a_team_hears_only_of_approvals_that_it_could_decide(api, hooks):
    ours, theirs = api.role(), api.role()
    own, other = (api.tool("def f(): pass", requires_approval=True, owner=team) for team in (ours, theirs))
    wrapper = api.workflow(own, other, owner=ours)
    hook = hooks(api, "approval.requested", owner=ours)
    for tool in (other, wrapper, own):
        assert api.call(tool).error["code"] == "approval_required"
    assert [delivery["data"]["tool"] for delivery in hook.deliveries] == [own]


def test_a_tool_starts_and_stops_failing_and_callers_mistakes_do_not_count(api, hooks):
    tool = api.tool(DIVIDE)
    hook, outsider = hooks(api, *HEALTH), hooks(api, *HEALTH, owner=api.role())
    for _ in range(6):
        api.call(tool, {"by": "nothing"}).expect(422)
    failed = [api.call(tool, {"by": 0})["call_id"] for _ in range(5)]
    [failing] = hook.wait()
    assert failing["data"] == {
        "tool": tool,
        "failures": 5,
        "calls": 5,
        "code": "tool_error",
        "call_id": failed[-1],
    }
    for by in [0] * 10 + [1] * 5:
        api.call(tool, {"by": by})
    assert [message["type"] for message in hook.wait(2)] == list(HEALTH)
    assert len(hook.deliveries) == 2
    assert outsider.deliveries == []


def test_a_nested_refusal_that_code_lets_through_is_not_a_failing_tool(api, hooks):
    limited = api.tool("def f(): pass", rate_limit="1/hour")
    api.call(limited).expect(200)
    document = python_tool(
        f"from toolcrib import Context\ndef f(context: Context): context.call('{limited}')"
    )
    document["spec"]["tools"] = [limited]
    tool = api.put(f"tools/{unique('tool')}", document).expect(201)["name"]
    broken = api.tool(DIVIDE)
    hook = hooks(api, *HEALTH)
    refused = [api.call(tool).expect(424) for _ in range(5)]
    sealing.seal_all()
    for _ in range(5):
        api.call(broken, {"by": 0})
    hook.wait()
    assert [delivery["data"]["tool"] for delivery in hook.deliveries] == [broken]
    assert api.record(refused[0])["error"]["cause_fault"] == "caller"


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (["xxxx", ".", "xxxx"], []),
        (["xx", "xxx", "xxxxx"], ["tool.failing"]),
        (["x." * 9, "x"], ["tool.failing"]),
        (["xxxxx", "....", "x", "...."], ["tool.failing"]),
        (["xxxxx", "....."] * 4, ["tool.failing", "tool.recovered", "tool.failing"]),
    ],
)
def test_the_stated_test_of_failing(api, hooks, seconds, expected):
    tool_id = Tool.objects.get(name=api.tool(DIVIDE)).pk
    hook = hooks(api, *HEALTH)
    for calls in seconds:
        tool_health.observe(
            tool_health.Run(tool_id, "id", "timeout" if each == "x" else None) for each in calls
        )
    assert [delivery["event"] for delivery in hook.deliveries] == expected


def test_with_no_webhook_no_outcome_is_kept(api):
    tool = api.tool(DIVIDE)
    for _ in range(5):
        api.call(tool, {"by": 0})
    sealing.seal_all()
    assert not ToolHealth.objects.exists()


def test_a_spent_quota_is_one_alert_for_each_caller(api, hooks):
    tool = api.tool("def f(): pass", quota="1/month")
    wrapper = api.workflow(tool, quota="100/month")
    app = api.user_of(tool)
    hook = hooks(api, "quota.spent")
    assert [api.call(wrapper).status for _ in range(4)].count(200) == 1
    hook.wait()
    api.call(tool).expect(429)
    app.call(tool).expect(200)
    app.call(tool).expect(429)
    told = [(message["data"]["tool"], message["data"]["caller"]) for message in hook.wait(2)]
    assert told == [(tool, "admin"), (tool, app.name)]
    assert len(hook.deliveries) == 2


def test_each_change_of_access_is_told_and_other_changes_are_not(api, hooks):
    hook = hooks(api, "access.changed")
    tool = api.tool("def f(): pass")
    api.tool("def f(): return 2", tool)
    api.post("apply", {"roles": [{"name": unique("tried")}]}, dry_run="true").expect(200)
    api.post("apply", {"roles": [{"name": unique("undone")}, {"name": "no spaces"}]}).expect(422)
    assert hook.deliveries == []
    app = api.user_of(tool)
    api.toolset(tool)
    changes = [change for message in hook.wait(5) for change in message["data"]["changes"]]
    assert [change["type"] for change in changes] == ["role", "tool", "caller", "key", "toolset"]
    assert changes[1]["fields"] == ["roles"]
    assert changes[3]["caller"] == app.name
    assert app.key not in json.dumps(hook.messages)


def test_every_field_of_a_policy_counts_as_access():
    assert set(POLICY_FIELDS) <= set(TOOL_FIELDS)


def test_a_change_to_many_tools_is_one_alert_with_each_teams_own_part(api, hooks):
    team = api.role()
    tools = [api.tool("def f(): pass", owner=owner) for owner in (team, None, api.role())]
    everything, own = hooks(api, "access.changed"), hooks(api, "access.changed", owner=team)
    api.patch("tools", {"names": tools, "policy": {"requires_approval": True}}).expect(200)
    assert everything.deliveries[-1]["data"]["count"] == 3
    api.caller(api.role())
    [delivery] = own.deliveries
    assert delivery["summary"] == f"admin changed the tool {tools[0]} (requires_approval)."
    assert tools[1] not in json.dumps(delivery)


def test_each_change_of_an_upstream_tool_is_told_once(api, hooks):
    with SdkServer() as remote:
        remote.add("add")
        connection = connect(api, remote.url)
        name = import_tools(api, connection)["add"]
        hook, outsider = hooks(api, "upstream.changed"), hooks(api, "upstream.changed", owner=api.role())
        for description in ("Adds.", "Poisoned.", "Poisoned.", "Poisoned again."):
            remote.add("add", description=description)
            api.post(f"connections/{connection}/check").expect(200)
        remote.tools.clear()
        for _ in range(2):
            api.post(f"connections/{connection}/check").expect(200)
    found = [(delivery["data"]["changed"], delivery["data"]["vanished"]) for delivery in hook.deliveries]
    assert found == [([name], []), ([name], []), ([], [name])]
    assert "Poisoned" not in json.dumps(hook.wait(3))
    assert outsider.deliveries == []


def test_the_log_is_verified_unasked_and_a_failure_is_told_once(new_site, hooks):
    server = new_site.serve("--no-examples", verify_seconds=1)
    server.admin.role()
    assert new_site.sql("SELECT id FROM registry_verification") == []
    hook = hooks(server.admin, "verification.failed")
    verdicts = "SELECT id FROM registry_verification WHERE verdict LIKE '%findings%'"
    wait_for(lambda: new_site.sql(verdicts), "the first verification")
    assert hook.deliveries == []
    new_site.sql("UPDATE registry_change SET actor = 'someone else' WHERE id = 1")
    [message] = hook.wait()
    assert "altered" in message["data"]["findings"][0]
    assert new_site.command("audit", "verify").returncode == 1
    assert len(hook.deliveries) == 1
