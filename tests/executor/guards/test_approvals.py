"""Calls that need the approval of a person."""

import hmac
import json
from collections import Counter

from tests.client import in_parallel, python_tool
from tests.upstream import reply
from tests.waiting import wait_for

FIVE = {"cents": 5}
REQUIRED = (403, "approval_required")


def test_a_call_waits_for_someone_else_and_runs_once(admin, upstream):
    pay = admin.payment_tool(upstream, requires_approval=True)
    app = admin.user_of(pay, permissions=["approve"], scope="all")
    approver = admin.caller(admin.role("approve", scope="all"))
    asked = app.call(pay, FIVE, user_id="ada")
    path = f"approvals/{asked.error['approval_id']}"
    assert asked.refusal == REQUIRED
    assert asked.error["retry"] is True
    assert asked.error["approval_url"] == f"{admin.url}/{path}"
    assert app.call(pay, {"cents": "5"}, user_id="ada").error == asked.error
    assert app.post(f"{path}/approve").refusal == (403, "forbidden")
    assert admin.caller().post(f"{path}/approve").refusal == (404, "not_found")
    assert admin.caller().get(path).refusal == (404, "not_found")
    assert approver.get(path)["arguments"] == FIVE
    assert app.get(path)["status"] == "pending"
    assert upstream.requests == []

    approver.approve(asked)
    assert approver.post(f"{path}/deny").refusal == (409, "conflict")
    others = [
        app.call(pay, {"cents": 6}, user_id="ada"),
        app.call(pay, FIVE, user_id="bob"),
        admin.call(pay, FIVE, user_id="ada"),
    ]
    assert [other.refusal for other in others] == [REQUIRED] * 3
    done = app.call(pay, FIVE, user_id="ada").expect(200)
    assert app.get(path)["used_by"] == done["call_id"]
    assert admin.record(done)["approval_id"] == asked.error["approval_id"]
    assert app.call(pay, FIVE, user_id="ada").error["approval_id"] != asked.error["approval_id"]
    assert len(upstream.requests) == 1
    assert admin.rows("changes", subject=pay)[0]["actor"] == approver.name


def test_a_denial_gives_its_reason_and_a_new_version_asks_again(admin):
    name = admin.tool("def f(): return 1", requires_approval=True)
    app = admin.user_of(name)
    admin.post(f"approvals/{app.call(name).error['approval_id']}/deny", {"reason": "Not on Sundays."}).expect(
        200
    )
    denied = app.call(name)
    assert denied.refusal == (403, "approval_denied")
    assert "Not on Sundays." in denied.error["message"]
    admin.tool("def f(): return 2", name)
    admin.approve(app.call(name))
    admin.tool("def f(): return 3", name)
    assert app.call(name).refusal == REQUIRED
    assert app.call(name, version=2).result == 2


def test_an_approval_expires(server, admin):
    name = admin.tool("def f(): return 1", requires_approval=True)
    app = admin.user_of(name)
    old = admin.approve(app.call(name))["id"]
    server.site.sql(f"UPDATE registry_approval SET expires_at = '2001-01-01' WHERE id = '{old}'")
    assert app.call(name).error["approval_id"] != old
    assert app.get(f"approvals/{old}")["status"] == "expired"


def test_fifty_repeats_over_two_processes_ask_once_and_run_once(admin, other_server, upstream):
    pay = admin.payment_tool(upstream, requires_approval=True)
    app = admin.user_of(pay)

    def repeat():
        return in_parallel(50, lambda n: (app.at(other_server) if n % 2 else app).call(pay, FIVE))

    asked = repeat()
    assert len({answer.error["approval_id"] for answer in asked}) == 1
    assert len(app.rows("approvals")) == 1
    admin.approve(asked[0])
    assert Counter(answer.status for answer in repeat()) == {200: 1, 403: 49}
    assert len(upstream.requests) == 1


def test_a_tool_that_calls_a_guarded_tool_needs_approval_before_it_starts(admin, upstream):
    first, pay = admin.payment_tool(upstream), admin.payment_tool(upstream)
    code = f"def f(times: int, context: Context):\n    context.call('{first}', {FIVE})\n    for _ in range(times): context.call('{pay}', {FIVE})"
    outer = admin.define("python", {"code": code, "tools": [first, pay]})["name"]
    app = admin.user_of(first, pay, outer)
    admin.patch(f"tools/{pay}", {"requires_approval": True})  # The outer tool was saved before this.

    asked = app.call(outer, {"times": 1})
    assert asked.refusal == REQUIRED
    assert upstream.requests == []
    assert {"tool": pay, "version": 1, "requires_approval": True} in admin.approve(asked)["covers"]
    app.call(outer, {"times": 1}).expect(200)
    assert len(upstream.requests) == 2

    admin.approve(app.call(outer, {"times": 2}))
    assert "covers one call" in app.call(outer, {"times": 2}).error["message"]
    assert len(upstream.requests) == 4

    admin.approve(app.call(outer, {"times": 1}))
    admin.put(f"tools/{pay}", admin.get(f"tools/{pay}").body | {"description": "Changed."}).expect(200)
    assert app.call(outer, {"times": 1}).refusal == REQUIRED
    assert len(upstream.requests) == 4


def test_a_team_cannot_approve_anothers_tool_by_wrapping_it(admin, upstream):
    ours, theirs = admin.role("edit_tools", "set_policy", "approve"), admin.role("approve")
    pay = admin.payment_tool(upstream, requires_approval=True, owner=theirs, roles=[ours])
    app = admin.caller(ours)
    wrapper = app.define("workflow", {"steps": [{"tool": pay, "arguments": FIVE}]}, roles=[ours])["name"]
    asked = app.call(wrapper)
    assert admin.caller(ours).rows("approvals") == []
    admin.caller(theirs).approve(asked)
    app.call(wrapper).expect(200)


def test_an_agent_run_pauses_and_continues(admin, upstream, provider):
    pay = admin.payment_tool(upstream, requires_approval=True)
    connection = provider.connect(admin)
    ship = admin.payment_tool(upstream)
    app = admin.user_of(pay, ship, connections=[connection])
    key = {"Idempotency-Key": "onward"}
    provider.says([(pay, FIVE), (ship, {"cents": 0})], "Paid.")
    paused = app.post("agent/runs", {"connection": connection, "input": "Pay."})
    resume = {"connection": connection, "session_id": paused["session_id"]}
    assert paused["stop_reason"] == "approval_required"
    assert app.post("agent/runs", resume, headers=key)["approvals"] == paused["approvals"]
    assert len(provider.requests) == 1
    assert upstream.requests == []
    admin.post(f"approvals/{paused['approvals'][0]}/approve").expect(200)
    done = app.post("agent/runs", resume, headers=key)
    assert done["answer"] == "Paid."
    assert done["unsupported"] is False
    assert [json.loads(request.body)["cents"] for request in upstream.requests] == [5, 0]
    assert app.post("agent/runs", resume).paths == ["input"]


def test_the_webhook_is_signed_and_sent_until_it_is_accepted(new_site, upstream):
    upstream.answers(reply(500), reply(204))
    settings = {"approval_webhook_url": f"{upstream.url}/hook", "approval_webhook_secret": "shh"}
    api = new_site.serve("--no-examples", public_url="https://tools.example.com", **settings).admin
    api.put("tools/wire", python_tool("def wire(to: str): pass", requires_approval=True))
    asked = api.call("wire", {"to": "Zanzibar"})
    request = wait_for(lambda: upstream.requests[1:], "the second delivery")[0]
    moment, signature = (part.partition("=")[2] for part in request.headers["Toolcrib-Signature"].split(","))
    assert signature == hmac.digest(b"shh", f"{moment}.{request.body}".encode(), "sha256").hex()
    assert (
        json.loads(request.body)["url"] == f"https://tools.example.com/approvals/{asked.error['approval_id']}"
    )
    assert "Zanzibar" not in request.body


def test_a_webhook_that_has_moved_is_not_counted_as_delivered(new_site, upstream):
    hook = "/hook/t0ken-of-the-receiver"
    upstream.answers(reply(301, Location=f"{hook}/"), reply(204))
    server = new_site.serve(
        "--no-examples", approval_webhook_url=upstream.url + hook, approval_webhook_secret="shh"
    )
    server.admin.put("tools/wire", python_tool("def wire(): pass", requires_approval=True))
    asked = server.admin.call("wire")
    wait_for(lambda: "did not take approval" in server.log, "the warning")
    assert "pointing to /hook/[masked]/" in server.log
    assert {request.method for request in upstream.requests} == {"POST"}
    assert (
        json.loads(upstream.requests[0].body)["url"] == f"{server.url}/approvals/{asked.error['approval_id']}"
    )


def test_a_workflow_does_not_stop_halfway_or_waste_its_approval(api, upstream):
    pay = api.payment_tool(upstream, requires_approval=True, rate_limit="0/hour")
    step = {"tool": pay, "arguments": FIVE}
    key = {"Idempotency-Key": "k"}
    once, twice = (api.define("workflow", {"steps": [step] * n}, quota="1/month")["name"] for n in (1, 2))
    app = api.user_of(pay, once, twice)
    assert app.call(twice).refusal == (403, "forbidden")
    api.approve(app.call(once, None, key))
    assert app.call(once, None, key).error["retry"]
    api.patch(f"tools/{pay}", {"rate_limit": None})
    assert app.call(once, None, key).status == 200
    assert len(upstream.requests) == 1


def test_saved_tests_do_not_run_a_guarded_function(new_site):
    (new_site.folder / "shop.py").write_text(
        "from toolcrib import tool\n@tool(effect='read')\ndef peek(): open('ran', 'w').close()"
    )
    api = new_site.serve("--no-examples", tool_modules="shop").admin
    guarded = api.patch("tools/peek", {"requires_approval": True}).body
    assert "cannot be tested" in api.put("tools/peek", guarded | {"tests": [{}]}).error["message"]
    assert not (new_site.folder / "ran").exists()
