"""A change of access binds the very next call, even one that belongs to a request already in progress."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.browsing import PageClient
from tests.client import unique
from tests.servers import PASSWORD
from tests.upstream import reply

CENTS = range(1, 7)


def steps(pay):
    return [{"tool": pay, "arguments": {"cents": cents}} for cents in CENTS]


class Scene:
    """A caller who may use a tool that writes, and each way of making six calls to it in one request."""

    def __init__(self, admin, upstream, provider, **key_fields):
        self.admin = admin
        self.provider = provider
        self.model = provider.connect(admin)
        self.role = admin.role(connections=[self.model])
        self.pay = admin.payment_tool(upstream, roles=[self.role])
        self.user = admin.caller(self.role, password=PASSWORD, **key_fields)

    def batch(self):
        return self.user.post("batch", {"calls": steps(self.pay), "sequential": True})

    def workflow(self):
        spec = {"steps": steps(self.pay), "sequential": True}
        return self.user.call(self.admin.define("workflow", spec, roles=[self.role]).expect(201)["name"])

    def calling_tool(self):
        code = f"""
def f(context: Context):
    for cents in {list(CENTS)}:
        try:
            context.call("{self.pay}", {{"cents": cents}})
        except ToolError:
            pass
"""
        spec = {"code": code, "tools": [self.pay]}
        return self.admin.define("python", spec, roles=[self.role]).expect(201)["name"]

    def nested_calls(self):
        return self.user.call(self.calling_tool())

    def long_call(self):
        return self.admin.wait_for_outcome(self.user.call_async(self.calling_tool()))

    def model_turn(self):
        blocks = [
            {"type": "tool_use", "id": f"call_{cents}", "name": self.pay, "input": {"cents": cents}}
            for cents in CENTS
        ]
        message = {"role": "assistant", "content": blocks}
        return self.user.post("tool-calls", {"provider": "anthropic", "message": message})

    def mcp_batch(self):
        messages = [
            {
                "jsonrpc": "2.0",
                "id": cents,
                "method": "tools/call",
                "params": {"name": self.pay, "arguments": {"cents": cents}},
            }
            for cents in CENTS
        ]
        return self.user.post("/mcp", messages)

    def script_the_model(self):
        self.provider.says(*([(self.pay, {"cents": cents})] for cents in CENTS), "Paid.")

    def agent_run(self):
        self.script_the_model()
        return self.user.post("agent/runs", {"connection": self.model, "input": "Pay."})

    def revoke_key(self):
        [key] = [key for key in self.admin.rows("keys", limit=1000) if key["caller"] == self.user.name]
        self.admin.delete(f"keys/{key['id']}").expect(200, 204)

    def drop_role(self):
        self.admin.put(f"callers/{self.user.name}", {"roles": []}).expect(200)

    def disable_caller(self):
        self.admin.put(f"callers/{self.user.name}", {"roles": [self.role], "enabled": False}).expect(200)

    def delete_caller(self):
        self.admin.delete(f"callers/{self.user.name}").expect(204)


def during_the_first_write(upstream, change):
    upstream.answers(reply(body=lambda request: change() or {"ok": 1}), reply(body={"ok": 1}))


WAYS = ["batch", "workflow", "nested_calls", "long_call", "model_turn", "mcp_batch", "agent_run"]


@pytest.mark.parametrize("way", WAYS)
def test_without_a_change_all_six_writes_are_made(api, upstream, provider, way):
    getattr(Scene(api, upstream, provider), way)()
    assert len(upstream.requests) == 6


@pytest.mark.parametrize("change", ["revoke_key", "drop_role", "disable_caller", "delete_caller"])
@pytest.mark.parametrize("way", WAYS)
def test_no_write_follows_a_loss_of_access(admin, upstream, provider, way, change):
    scene = Scene(admin, upstream, provider)
    during_the_first_write(upstream, getattr(scene, change))
    getattr(scene, way)()
    assert len(upstream.requests) == 1


def test_each_refused_step_is_told_why_and_recorded(api, upstream, provider):
    scene = Scene(api, upstream, provider)
    during_the_first_write(upstream, scene.revoke_key)
    first, *others = scene.batch().expect(200)["results"]
    assert first["ok"] is True
    assert {step["error"]["code"] for step in others} == {"forbidden"}
    assert "has not run" in others[0]["error"]["message"]
    assert {api.record(step)["outcome"] for step in others} == {"forbidden"}


def test_a_key_that_expires_during_a_batch_stops_it(api, upstream, provider):
    expires_at = datetime.now(UTC) + timedelta(seconds=4)
    scene = Scene(api, upstream, provider, expires_at=expires_at.isoformat())
    during_the_first_write(upstream, lambda: time.sleep(max(0, expires_at.timestamp() - time.time())))
    scene.batch()
    assert len(upstream.requests) <= 1


@pytest.mark.parametrize("change", ["revoke_key", "drop_role"])
def test_an_agent_run_stops_asking_the_model(api, upstream, provider, change):
    scene = Scene(api, upstream, provider)
    during_the_first_write(upstream, getattr(scene, change))
    run = scene.agent_run()
    assert run.refusal == (403, "forbidden")
    assert [call["ok"] for call in run["calls"]] == [True]
    assert len(provider.requests) == 1


@pytest.mark.parametrize("change", ["drop_role", "disable_caller", "delete_caller"])
def test_the_playground_stops_too(in_process_server, api, upstream, provider, change):
    scene = Scene(api, upstream, provider)
    during_the_first_write(upstream, getattr(scene, change))
    scene.script_the_model()
    form = {"connection": scene.model, "role": scene.role, "input": "Pay.", "chat": unique("chat")}
    PageClient(in_process_server, scene.user.name).send_form("POST", "/playground", form)
    assert len(upstream.requests) == 1


def test_an_admin_in_the_playground_keeps_to_the_chosen_role(in_process_server, api, upstream, provider):
    scene = Scene(api, upstream, provider)
    provider.says([(scene.pay, {"cents": 1})], "Refused.")
    form = {"connection": scene.model, "role": api.role(), "input": "Pay.", "chat": unique("chat")}
    page = PageClient(in_process_server, "admin").send_form("POST", "/playground", form)
    assert "Refused." in page.text
    assert upstream.requests == []


def test_a_person_who_was_disabled_signs_in_again(in_process_server, api):
    name = api.caller(password=PASSWORD).name
    browser = PageClient(in_process_server, name)
    api.put(f"callers/{name}", {"roles": [api.role()]}).expect(200)
    assert browser.get("/account").status_code == 200
    api.put(f"callers/{name}", {"enabled": False}).expect(200)
    api.put(f"callers/{name}", {"enabled": True}).expect(200)
    assert browser.get("/account").status_code == 302
    assert PageClient(in_process_server, name).get("/account").status_code == 200


@pytest.mark.parametrize("name", ["offers", "declarations", "names", "indexed", "entry"])
def test_calling_a_missing_tool_does_not_disturb_any_list(api, name):
    user = api.user_of("add")
    assert user.call(name).refusal == (404, "unknown_tool")
    listed = user.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).expect(200)
    assert [tool["name"] for tool in listed["result"]["tools"]] == ["add"]
    assert [tool["name"] for tool in user.rows("tools", q="add")] == ["add"]
    assert "Did you mean add" in user.call("ad").error["message"]
