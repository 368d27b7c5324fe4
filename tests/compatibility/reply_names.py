"""Lists the status, headers and fields of real replies, which the OpenAPI document describes only in part."""

import json

from tests.provider import APIS, turn_in

PUBLIC_HEADERS = (
    "x-request",
    "x-ratelimit",
    "x-quota",
    "idempotent",
    "retry-after",
    "location",
    "preference",
    "etag",
    "www-authenticate",
)
# What these fields hold is the user's JSON, or a copy of something that is listed elsewhere.
OPAQUE_FIELDS = {
    "parameters",
    "inputSchema",
    "outputSchema",
    "input_schema",
    "arguments",
    "tests",
    "before",
    "after",
}
MCP_WITH_HANDSHAKE = ("2025-03-26", "2025-06-18", "2025-11-25")
MCP_STATELESS = "2026-07-28"
DOUBLE = 'def double(n: int) -> int:\n    """Double a number."""\n    return 2 * n'
COUNT = 'def count():\n    """Count to one."""\n    yield 1'


def field_paths(value, path=""):
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            if name not in OPAQUE_FIELDS:
                yield from field_paths(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from field_paths(inner, f"{path}[]")


def reply_names(admin):
    """The server must be new, since this adds the tools that it calls."""
    admin.tool(DOUBLE, "double", cache={"ttl_seconds": 3600})
    admin.tool(DOUBLE, "limited", rate_limit="1/day", quota="9/month")
    admin.tool(DOUBLE, "guarded", requires_approval=True)
    admin.tool(COUNT, "count")
    for scenario in (calls, model_calls, mcp_calls, management):
        for label, answer in scenario(admin):
            yield from answer_names(f"observed {label}", answer)


def answer_names(subject, answer):
    yield f"{subject}: status {answer.status}"
    if answer.status >= 400:
        yield f"{subject}: code {answer.error['code']}"
    for header in answer.headers:
        if header.startswith(PUBLIC_HEADERS):
            yield f"{subject}: header {header}"
    if answer.headers["Content-Type"].startswith("text/event-stream"):
        for event in answer.text.split("\n\n"):
            parts = dict(line.split(": ", 1) for line in event.splitlines() if line[:1].isalpha())
            if parts:
                for path in field_paths(json.loads(parts["data"])):
                    yield f"{subject}: event {parts['event']} {path}"
    else:
        for path in field_paths(answer.body):
            yield f"{subject}: {path}"


def calls(admin):
    called = admin.call("double", {"n": "1"})
    yield "call", called
    yield "call, its record", admin.get(f"calls/{called['call_id']}")
    yield "call, cached", admin.call("double", {"n": 1})
    yield "call, dry run", admin.call("double", {"n": "1"}, dry_run=True)
    yield "call, bad arguments", admin.call("double", {})
    yield "call, unknown tool", admin.call("missing")
    yield "call, no key", admin.anonymous().call("double")
    yield "call, limited", admin.call("limited", {"n": 1})
    yield "call, past its limit", admin.call("limited", {"n": 1})
    yield "call, needs approval", admin.call("guarded", {"n": 1})
    yield "call, streamed", admin.call("count", headers={"Accept": "text/event-stream"})
    key = {"Idempotency-Key": "once"}
    admin.call("double", {"n": 2}, key).expect(200)
    yield "call, replayed", admin.call("double", {"n": 2}, key)
    yield "call, key reused", admin.call("double", {"n": 3}, key)
    accepted = admin.call_async("double", {"n": 4})
    yield "long call", accepted
    admin.wait_for_outcome(accepted)
    yield "long call, ended", admin.get(accepted["url"])
    steps = [{"tool": "double", "arguments": {"n": 1}}, {"tool": "double"}]
    yield "batch", admin.post("batch", {"calls": steps})


def model_calls(admin):
    for provider in (*APIS, "gemini"):
        yield f"tools for {provider}", admin.get("tools", provider=provider)
    for provider in APIS:
        turn = turn_in(provider, [("double", {"n": 1}), ("double", {})])
        yield f"turn of {provider}", admin.post("tool-calls", {"provider": provider, "message": turn})


def mcp_request(admin, revision, method, params, path="/mcp"):
    headers = {"MCP-Protocol-Version": revision, "Accept": "application/json, text/event-stream"}
    if revision == MCP_STATELESS:
        headers |= {"Mcp-Method": method, "Mcp-Name": params.get("name", "")}
        meta = {
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = params | {"_meta": params.get("_meta", {}) | meta}
    return admin.post(path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers)


def mcp_calls(admin):
    tool_calls = {
        "call": {"name": "double", "arguments": {"n": 1}},
        "bad arguments": {"name": "double"},
        "unknown tool": {"name": "missing"},
        "progress": {"name": "count", "_meta": {"progressToken": 1}},
    }
    for revision in (*MCP_WITH_HANDSHAKE, MCP_STATELESS):
        opening = "server/discover" if revision == MCP_STATELESS else "initialize"
        yield (
            f"mcp {revision} {opening}",
            mcp_request(admin, revision, opening, {"protocolVersion": revision}),
        )
        yield f"mcp {revision} list", mcp_request(admin, revision, "tools/list", {})
        for label, params in tool_calls.items():
            yield f"mcp {revision} {label}", mcp_request(admin, revision, "tools/call", params)
    search = {"name": "search_tools", "arguments": {"query": "double"}}
    yield "mcp search_tools", mcp_request(admin, MCP_STATELESS, "tools/call", search, "/mcp?mode=search")
    call = {"name": "call_tool", "arguments": tool_calls["call"]}
    yield "mcp call_tool", mcp_request(admin, MCP_STATELESS, "tools/call", call, "/mcp?mode=search")


def management(admin):
    yield "new role", admin.put("roles/staff", {"permissions": ["read_audit"]})
    yield "new key", admin.post("keys", {"caller": "admin"})
    yield "refused tool", admin.save("def broken(:", "broken")
    yield "test run", admin.post("tools/double/test", {"arguments": {"n": 1}})
    yield "saved tests", admin.post("tools/add/test", {})
    yield "connection test", admin.post("connections/catalog/test")
    yield "apply", admin.post("apply", {"roles": [{"name": "guests"}]}, dry_run="true")
    for path in ("tools", "tools/double", "tools/double/versions", "tools/limited/explain", "export"):
        yield f"GET {path}", admin.get(path)
    for path in (
        "approvals",
        "calls",
        "callers",
        "changes",
        "connections",
        "keys",
        "roles",
        "/healthz",
        "/readyz",
    ):
        yield f"GET {path}", admin.get(path)
