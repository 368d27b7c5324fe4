"""Every guarantee holds at every door, that is, in every way to call a tool."""

import json
import subprocess
import sys

import pytest

from tests.client import unique

PROGRAM = """
import json, sys, toolcrib
for line in sys.stdin:
    name, arguments, caller, key = json.loads(line)
    print(json.dumps(toolcrib.call(name, arguments, caller=caller, idempotency_key=key)), flush=True)
"""


class Doors:
    """Has a method for each door, which calls the payment tool and returns the error, or None."""

    def __init__(self, admin, upstream, provider, program=None):
        self.admin = admin
        self.provider = provider
        self.program = program
        self.model = provider.connect(self.admin)
        self.role = self.admin.role("edit_tools", connections=[self.model])
        self.pay = self.admin.payment_tool(upstream, roles=[self.role], owner=self.role)
        connection = self.admin.get(f"tools/{self.pay}")["spec"]["connection"]
        self.admin.put(
            f"roles/{self.role}", {"permissions": ["edit_tools"], "connections": [self.model, connection]}
        )
        self.app = self.admin.caller(self.role)
        self.wrapper = None

    def post(self, path, body, key, **headers):
        return self.app.post(path, body, headers=headers | ({"Idempotency-Key": key} if key else {}))

    def rest(self, arguments, key):
        return self.post(f"tools/{self.pay}/invoke", {"arguments": arguments}, key).body.get("error")

    def stream(self, arguments, key):
        text = self.post(
            f"tools/{self.pay}/invoke", {"arguments": arguments}, key, Accept="text/event-stream"
        ).text
        return json.loads(text.rpartition("data: ")[2]).get("error")

    def mcp(self, arguments, key):
        params = {"name": self.pay, "arguments": arguments, "_meta": {"toolcrib/idempotency_key": key}}
        result = self.post(
            "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, None
        )["result"]
        return json.loads(result["content"][0]["text"]).get("error")

    def tool_calls(self, arguments, key):
        call = {
            "id": "c",
            "type": "function",
            "function": {"name": self.pay, "arguments": json.dumps(arguments)},
        }
        turn = {"provider": "openai-chat", "message": {"role": "assistant", "tool_calls": [call]}}
        return json.loads(self.post("tool-calls", turn, key)["messages"][-1]["content"]).get("error")

    def batch(self, arguments, key):
        return self.post("batch", {"calls": [{"tool": self.pay, "arguments": arguments}]}, key)["results"][
            0
        ].get("error")

    def agent(self, arguments, key):
        self.provider.says([(self.pay, arguments)], "Done.")
        run = self.post("agent/runs", {"connection": self.model, "input": f"Pay {arguments}."}, key).body
        return run.get("error") or run["calls"][0].get("error")

    def console(self, arguments, key):
        return self.post(f"tools/{self.pay}/test", {"arguments": arguments}, key).body.get("error")

    def python(self, arguments, key):
        print(json.dumps([self.pay, arguments, self.app.name, key]), file=self.program.stdin, flush=True)
        return json.loads(self.program.stdout.readline()).get("error")

    def workflow(self, arguments, key):
        return self.wrapped(
            "workflow",
            {"steps": [{"tool": self.pay, "arguments": {"cents": "{{input.cents}}"}}]},
            arguments,
            key,
        )

    def context_call(self, arguments, key):
        code = f"def f(cents, context: Context): return context.call('{self.pay}', {{'cents': cents}})"
        return self.wrapped("python", {"code": code, "tools": [self.pay]}, arguments, key)

    def wrapped(self, kind, spec, arguments, key):
        self.wrapper = self.wrapper or self.admin.define(kind, spec, roles=[self.role]).expect(201)["name"]
        return self.post(f"tools/{self.wrapper}/invoke", {"arguments": arguments}, key).body.get("error")


DOORS = (
    "rest",
    "stream",
    "mcp",
    "tool_calls",
    "batch",
    "agent",
    "console",
    pytest.param("python", marks=pytest.mark.slow),
    "workflow",
    "context_call",
)


def approval(doors, call, runs):
    doors.admin.patch(f"tools/{doors.pay}", {"requires_approval": True})
    asked = call({"cents": 5}, None)
    assert asked["code"] == "approval_required"
    assert runs == []
    [pending] = doors.app.rows("approvals", status="pending")
    assert pending["id"] in asked["message"]
    doors.admin.post(f"approvals/{pending['id']}/approve").expect(200)
    assert call({"cents": 5}, None) is None
    assert call({"cents": 5}, None)["code"] == "approval_required"
    assert len(runs) == 1


def rules(doors, call, runs):
    large = {"when": "arguments.cents > 100", "then": "require_approval"}
    huge = {"when": "arguments.cents > 1000", "then": "deny"}
    doors.admin.patch(f"tools/{doors.pay}", {"rules": [large, huge]}).expect(200)
    assert call({"cents": 5000}, None)["code"] == "denied_by_rule"
    assert call({"cents": 500}, None)["code"] == "approval_required"
    assert call({"cents": 5}, None) is None
    assert len(runs) == 1


def idempotency(doors, call, runs):
    key = unique("key")
    assert call({"cents": 5}, key) is None
    assert call({"cents": 5}, key) is None  # This one gets the stored reply.
    assert len(runs) == 1
    assert call({"cents": 6}, key)["code"] == "conflict"
    assert len(runs) == 1


def quota(doors, call, runs):
    doors.admin.patch(f"tools/{doors.pay}", {"quota": "1/month"})
    assert call({"cents": 5}, None) is None
    assert "You have used your 1 runs" in call({"cents": 6}, None)["message"]
    assert len(runs) == 1


def validation(doors, call, runs):
    assert "cents" in call({"cents": "many"}, None)["message"]
    assert runs == []
    assert [record["outcome"] for record in doors.admin.rows("calls", tool=doors.pay)] == ["invalid_input"]


def unstored_values(doors, call, runs):
    doors.admin.patch(f"tools/{doors.pay}", {"store_values": False})
    assert call({"cents": 5}, None) is None
    [record] = doors.admin.rows("calls", tool=doors.pay)
    assert record["outcome"] == "ok"
    assert record["arguments"] is None
    assert record["result"] is None
    assert record["exchanges"] == []


@pytest.fixture(scope="module")
def program_for():
    """Returns a running Python program that imports toolcrib, one for each server's installation."""
    started = {}

    def program_for(server):
        if server not in started:
            started[server] = subprocess.Popen(
                [sys.executable, "-c", PROGRAM],
                env=server.site.environment(),
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        return started[server]

    yield program_for
    for program in started.values():
        program.communicate(timeout=30)


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("guarantee", [approval, rules, idempotency, quota, validation, unstored_values])
def test_every_guarantee_at_every_door(request, admin, upstream, provider, program_for, door, guarantee):
    if door == "python":  # The program needs the settings of a real installation.
        server = request.getfixturevalue("server")
        doors = Doors(server.admin, upstream, provider, program_for(server))
    else:
        doors = Doors(admin, upstream, provider)
    guarantee(doors, getattr(doors, door), upstream.requests)
