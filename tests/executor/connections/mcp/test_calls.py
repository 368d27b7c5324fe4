"""Calls to the tools of an MCP server over HTTP: what passes through, and what does not."""

import asyncio
import base64
import json
import time

import anyio
import pytest
from mcp import Client, MCPError
from mcp.client.oauth import BearerAuth

from tests.client import in_parallel
from tests.mcp_servers import connect, import_tools, text, tool_on
from tests.upstream import trickle
from tests.waiting import wait_for

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
CONTENT = [
    {"type": "text", "text": "Before", "annotations": {"audience": ["user"], "priority": 0.5}},
    {"type": "image", "data": PNG, "mimeType": "image/png"},
    {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"},
    {"type": "resource", "resource": {"uri": "file:///a.md", "mimeType": "text/markdown", "text": "# Größe"}},
    {"type": "resource", "resource": {"uri": "demo://b", "mimeType": "text/plain", "blob": "AAEC"}},
    {"type": "resource_link", "uri": "demo://c", "name": "c", "mimeType": "text/csv", "size": 3},
    {"type": "text", "text": "After"},
]
CONFIRM = {"mode": "form", "message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}


def with_client(api, work, mode="auto"):
    async def connected():
        async with Client(f"{api.url}/mcp", auth=BearerAuth(api.key), mode=mode) as client:
            return await work(client)

    return asyncio.run(connected())


def answering(api, remote, result, **fields):
    """Publishes a tool whose server gives this result."""
    remote.add("fixed", result if callable(result) else lambda context, arguments: result)
    return tool_on(api, connect(api, remote.url, **fields.pop("connection", {})), "fixed", **fields)


def test_a_switch_among_the_secrets_is_not_masked_in_a_result(api, modern):
    switches = {"secret_query": {"read_only": "true"}, "secret_headers": {"X-Lockdown": "false"}}
    said = '{"open": true, "locked": false}'
    assert api.call(answering(api, modern, text(said), connection=switches)).result == said


def test_an_imported_tool_is_repaired_cached_and_recorded(api, remote):
    remote.add("add", annotations={"readOnlyHint": True})
    name = import_tools(api, connect(api, remote.url), accept_read_only=True)["add"]
    api.put(f"tools/{name}", api.get(f"tools/{name}").body | {"cache": {"ttl_seconds": 60}}).expect(200)
    first = api.call(name, {"a": "2", "b": 3})
    assert first.result == "5"
    assert api.call(name, {"a": 2, "b": 3})["cached"]
    assert [call.arguments for call in remote.calls] == [{"a": 2, "b": 3}]
    assert remote.calls[0].revision == ("2025-11-25" if remote.legacy else "2026-07-28")
    assert api.record(first)["outcome"] == "ok"
    assert api.call(name, {"a": "two"}).paths == ["a"]


def test_a_write_waits_for_approval_and_runs_once(api, modern):
    name = import_tools(api, connect(api, modern.url))["add"]
    api.patch(f"tools/{name}", {"requires_approval": True}).expect(200)
    user, once = api.user_of(name), {"Idempotency-Key": "one"}
    api.approve(user.call(name, {"a": 1}, once))
    assert modern.calls == []
    assert [user.call(name, {"a": 1}, once).result for _ in range(2)] == ["1", "1"]
    assert len(modern.calls) == 1


def test_arguments_arrive_unchanged(api, modern):
    arguments = {"nothing": None, "large": 2**70, "text": "a\u2028\0b", "list": [{"nothing": None}]}
    api.call(answering(api, modern, text("done")), arguments).expect(200)
    assert modern.calls[0].arguments == arguments


def test_an_argument_is_sent_as_a_header_where_the_server_wants_that(api, modern):
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    modern.add("where", lambda context, arguments: text("here"), inputSchema=schema)
    connection = connect(api, modern.url)
    name = import_tools(api, connection, "where")["where"]
    assert api.get(f"tools/{name}")["parameters"]["properties"] == {"region": {"type": "string"}}
    api.put(
        f"connections/{connection}", {"kind": "mcp", "url": modern.url + "/", "allow_private": True}
    ).expect(200)
    assert api.call(name, {"region": "eu"}).result == "here"
    assert modern.requests[-1].headers["mcp-param-region"] == "eu"
    assert len(modern.calls) == 1


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        (text("5"), "5"),
        (text(), None),
        (text("a", "b"), ["a", "b"]),
        (text('{"n": 1}', structuredContent={"n": 1}), {"n": 1}),
        (text("One.", structuredContent={"n": 1}), {"n": 1}),
        (text("5", structuredContent=5), 5),
        ({"content": CONTENT[:2]}, ["Before", {"attachment": 0}]),
    ],
)
def test_the_result_is_the_structured_content_or_else_the_blocks(api, modern, reply, result):
    assert api.call(answering(api, modern, reply)).result == result


@pytest.mark.parametrize("structured", [{}, {"structuredContent": {"pages": 2}}])
def test_content_reaches_an_mcp_client_as_it_was_sent(api, remote, structured):
    name = answering(api, remote, {"content": CONTENT, **structured})
    result = with_client(api, lambda client: client.call_tool(name))
    assert [block.model_dump(by_alias=True, exclude_none=True) for block in result.content] == CONTENT
    assert result.structured_content == structured.get("structuredContent")


def test_the_record_holds_no_image(api, modern):
    answer = api.call(answering(api, modern, {"content": CONTENT}))
    assert answer["attachments"][0]["data"] == PNG
    assert PNG not in json.dumps(api.record(answer))


def test_an_error_passes_through(api, remote):
    name = answering(api, remote, text("No such order.", "Try search_orders.", isError=True))
    assert api.call(name).refusal == (424, "tool_error")
    result = with_client(api, lambda client: client.call_tool(name))
    assert result.is_error
    assert "Try search_orders." in result.content[0].text


def test_a_protocol_error_is_quoted_and_not_repeated(api, remote):
    def refuse(context, arguments):
        raise MCPError(-32602, "Give a as a string.")

    error = api.call(answering(api, remote, refuse)).error
    assert "Give a as a string." in error["message"]
    assert error["fault"] == "caller"
    assert len(remote.calls) == 1


def test_a_result_must_fit_the_published_schema(api, modern):
    name = answering(
        api, modern, text(structuredContent={"n": "one"}), returns={"properties": {"n": {"type": "integer"}}}
    )
    assert api.call(name).refusal == (424, "invalid_output")


def test_progress_passes_through_at_both_doors(api, remote):
    async def work(context, arguments):
        await context.session.report_progress(1, 4, "Reading")
        await context.session.report_progress(2.5)
        return text("done")

    name, seen = answering(api, remote, work), []

    async def note(*progress):
        seen.append(progress)

    result = with_client(api, lambda client: client.call_tool(name, progress_callback=note))
    assert seen == [(1, 4, "Reading"), (2.5, None, None)]
    assert result.content[0].text == "done"
    with api.stream(name) as (_, events):
        *reports, (_, reply) = events
    assert reports == [
        ("progress", {"progress": 1, "total": 4, "message": "Reading"}),
        ("progress", {"progress": 2.5}),
    ]
    assert reply["result"] == "done"


@pytest.mark.parametrize(("effect", "code"), [("read", "timeout"), ("write", "outcome_unknown")])
def test_a_deadline_reaches_the_server(api, remote, effect, code):
    remote.add_waiting()
    connection = connect(api, remote.url)
    api.call(tool_on(api, connection, "add")).expect(200)
    name = tool_on(api, connection, "wait", effect=effect, timeout_seconds=0.5)
    assert api.call(name).refusal == (424, code)
    assert remote.cancelled.wait(20)


@pytest.mark.parametrize(("mode", "with_progress"), [("auto", True), ("legacy", True), ("legacy", False)])
def test_a_cancellation_reaches_the_server(api, modern, mode, with_progress):
    modern.add_waiting()
    name = tool_on(api, connect(api, modern.url), "wait")

    async def ignore(*progress):
        pass

    async def cancel(client):
        call = asyncio.create_task(
            client.call_tool(name, progress_callback=ignore if with_progress else None)
        )
        await asyncio.to_thread(wait_for, lambda: modern.calls, "the call")
        call.cancel()
        await asyncio.to_thread(
            wait_for, lambda: api.rows("calls", tool=name, outcome="cancelled"), "the record"
        )
        listed.append(await client.list_tools())

    listed = []
    try:
        with_client(api, cancel, mode)
    except* anyio.ClosedResourceError:
        pass  # The SDK's client raises this if it is closed just as the cancelled call's reply arrives.
    assert listed, "The client was not usable after the cancellation."
    assert modern.cancelled.wait(20)


def test_a_request_for_input_gets_a_clear_error(api, remote):
    async def ask(context, arguments):
        if not remote.legacy:
            return {"inputRequests": {"sure": {"method": "elicitation/create", "params": CONFIRM}}}
        return await context.session.elicit_form("Sure?", CONFIRM["requestedSchema"], context.request_id)

    error = api.call(answering(api, remote, ask)).error
    assert "elicitation" in error["message"]
    assert "Toolcrib does not pass on" in error["message"]
    assert not error["retry"]


def test_the_server_gets_the_connections_secrets_and_not_the_callers_key(api, remote):
    def echo(context, arguments):
        request = remote.requests[-1]
        seen = f"{request.headers['authorization']} {request.query}"
        blob = {"uri": "demo://seen", "blob": base64.b64encode(seen.encode()).decode()}
        return {"content": [{"type": "text", "text": seen}, {"type": "resource", "resource": blob}]}

    secrets = {
        "secret_headers": {"Authorization": "Bearer upstream-token"},
        "secret_query": {"key": "query-secret"},
    }
    answer = api.call(answering(api, remote, echo, connection=secrets), headers={"Toolcrib-User": "ada"})
    assert {request.headers["authorization"] for request in remote.requests} == {"Bearer upstream-token"}
    assert {request.query for request in remote.requests} == {"key=query-secret"}
    assert api.key not in repr([remote.requests, remote.calls])
    assert answer.result[0] == "[masked] key=[masked]"
    assert b"upstream-token" not in base64.b64decode(answer["attachments"][0]["data"])


def test_a_trace_is_passed_on(api, modern):
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    api.call(answering(api, modern, text("done")), headers={"traceparent": parent}).expect(200)
    assert modern.calls[0].meta["traceparent"] == parent


def test_calls_share_one_session_and_reuse_sockets(api, remote):
    name = tool_on(api, connect(api, remote.url), "add")
    assert in_parallel(8, lambda number: api.call(name, {"a": number}).result) == list("01234567")
    assert sum(request.headers.get("mcp-method") == "server/discover" for request in remote.requests) == 1
    ports = {request.port for request in remote.requests}
    for _ in range(12):
        api.call(name).expect(200)
    assert len({request.port for request in remote.requests} - ports) <= 2


def test_a_write_avoids_an_idle_socket_that_the_server_may_be_closing(api, modern):
    connection = connect(api, modern.url)
    write = tool_on(api, connection, "add", effect="write")
    api.call(write).expect(200)
    earlier = {request.port for request in modern.requests}
    time.sleep(1.6)
    api.call(write).expect(200)
    assert modern.requests[-1].port not in earlier


def test_oauth_is_discovered_and_its_token_shared_renewed_and_masked(api, remote, oauth_provider):
    metadata = json.dumps({"resource": remote.url, "authorization_servers": [oauth_provider.url]}).encode()

    def token_of(request):
        return request.headers.get("authorization", "none").removeprefix("Bearer ")

    def demand_token(request):
        if request.path.startswith("/.well-known/oauth-protected-resource"):
            return 200, {"content-type": "application/json"}, metadata
        is_valid = oauth_provider.introspect(token_of(request)).get("aud") == remote.url
        return None if is_valid else (401, {"www-authenticate": "Bearer"}, b"")

    remote.refuse, issued = demand_token, oauth_provider.state["issued"]
    connection = {"oauth2": oauth_provider.settings(token_url=None)}
    name = answering(api, remote, lambda *_: text(token_of(remote.requests[-1])), connection=connection)
    assert set(in_parallel(4, lambda _: api.call(name).result)) == {"[masked]"}
    assert oauth_provider.state["issued"] == issued + 1
    oauth_provider.revoke(token_of(remote.requests[-1]))
    assert api.call(name).result == "[masked]"
    assert oauth_provider.state["issued"] == issued + 2
    assert len(remote.calls) == 5


def test_a_write_that_waits_in_vain_for_a_token_was_never_sent(api, modern, upstream):
    upstream.answers(trickle)
    oauth2 = {"token_url": upstream.url, "client_id": "toolcrib", "client_secret": "s3cr3t-value"}
    name = tool_on(api, connect(api, modern.url, oauth2=oauth2), "add", timeout_seconds=0.3)
    assert api.call(name).refusal == (424, "unavailable")
    assert modern.requests == []
