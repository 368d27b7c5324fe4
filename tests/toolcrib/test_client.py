"""`toolcrib.Client` and `AsyncClient`, against a real server. Each test runs with both."""

import asyncio
import contextlib
import dataclasses
import hashlib
import inspect
import io
import pickle
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest

import toolcrib
from tests.client import unique
from tests.client_project import run_in_project
from tests.docs.walkthrough import as_shown, blocks_in, read_page
from tests.lossy_proxy import LossyProxy
from tests.servers import free_port
from tests.upstream import hang_up, reply, reply_when_set
from tests.waiting import wait_for
from toolcrib.client import Attachment, ClientError, NoReply, Refused, attachments

pytestmark = pytest.mark.usefixtures("default_server")

SUM = {"a": 2, "b": 3}
PAYMENT = {"cents": 1}
COUNT = "def count(to: int):\n    yield from range(1, to + 1)"
SHOUT = "from toolcrib import File\ndef shout(note: File):\n    return File(note.data.upper(), 'loud.txt')"


class Awaited:
    """Lets a test use an AsyncClient as it uses a Client."""

    def __init__(self, client):
        self.client = client
        self.runner = asyncio.Runner()

    def __getattr__(self, name):
        return lambda *arguments, **options: self.runner.run(
            getattr(self.client, name)(*arguments, **options)
        )

    def __repr__(self):
        return repr(self.client)

    def stream(self, *arguments, **options):
        events = self.client.stream(*arguments, **options)
        run = self.runner.get_loop().run_until_complete
        try:
            while event := run(anext(events, None)):
                yield event
        finally:
            run(events.aclose())

    def close(self):
        self.aclose()
        self.runner.close()


@pytest.fixture(params=["blocking", "async"])
def connect(request, api):
    with contextlib.ExitStack() as stack:

        def new_client(url=api.url, key=api.key, **options):
            options = {"max_retry_wait": 0.01} | options
            if request.param == "blocking":
                return stack.enter_context(toolcrib.Client(url, key, **options))
            return stack.enter_context(contextlib.closing(Awaited(toolcrib.AsyncClient(url, key, **options))))

        yield new_client


@pytest.fixture
def proxy(api):
    with LossyProxy(api.url) as served:
        yield served


def stored_keys(server):
    return server.sql("SELECT count(*) FROM registry_idempotencykey")[0][0]


def deciding(api, tool, verb="approve"):
    """Decides the tool's next request for approval, on another thread."""

    def decide():
        def pending():
            return [each for each in api.rows("approvals", status="pending") if each["tool"] == tool]

        api.post(f"approvals/{wait_for(pending, 'the request')[0]['id']}/{verb}", {}).expect(200)

    threading.Thread(target=decide, daemon=True).start()


def test_both_clients_have_the_same_methods():
    def parameters(client):
        methods = {
            name: getattr(client, name) for name in dir(client) if name[0] != "_" and "close" not in name
        }
        return {name: inspect.signature(each).parameters for name, each in (methods | {"": client}).items()}

    assert parameters(toolcrib.Client) == parameters(toolcrib.AsyncClient)


def test_it_works_beside_modules_named_like_the_servers(api, tmp_path):
    assert run_in_project(sys.executable, tmp_path, api) == "5 7 own own own []\n"


def test_a_call_carries_its_options(api, connect):
    client = connect(f"{api.url}/api/v1/", f" {api.key}\n")
    answer = client.call(
        "add", '{"a": 2, "b": "3"}', user_id="Zoë", session_id="s", request_id="r-1", version=1
    )
    record = api.record(answer)
    assert answer.keys() == api.call("add", SUM).body.keys()
    assert answer["result"] == 5
    assert [record[name] for name in ("user_id", "session_id", "request_id")] == ["Zoë", "s", "r-1"]
    assert client.call("add", SUM, dry_run=True)["dry_run"] is True
    assert client.call("add", SUM, version=99)["ok"] is False
    assert client.call("add", {"a": 2})["error"]["code"] == "invalid_input"
    assert client.call("add?x#\ud800", SUM)["error"]["code"] == "unknown_tool"
    with pytest.raises(TypeError, match="dryrun is not an option"):
        client.call("add", SUM, dryrun=True)
    with pytest.raises(TypeError, match="dry_run is not an option"):
        client.run_code("1", dry_run=True)
    with pytest.raises(ValueError, match="idempotency_key must be"):
        client.call("add", SUM, idempotency_key="")


def test_a_toolset_narrows_lists_calls_and_programs(api, connect):
    client, toolset = connect(), api.toolset("add")
    assert [tool["name"] for tool in client.list_tools(toolset=toolset)] == ["add"]
    assert client.call("add", SUM, toolset=toolset)["result"] == 5
    assert client.call("get_course", {"id": "PY-101"}, toolset=toolset)["error"]["code"] == "unknown_tool"
    assert client.call("add", SUM, toolset="")["error"]["code"] == "not_found"
    assert client.call("add", SUM, toolset=[])["error"]["code"] == "invalid_input"
    assert client.run_code("tools.add(a=1, b=1)", toolset=toolset)["result"] == 2
    assert client.run_code("tools.get_course(id='PY-101')", toolset=toolset)["ok"] is False


def test_an_admins_list_is_what_any_caller_gets(api, connect):
    name = api.tool("def mine(user: str, n: int):\n    return n", bind={"user": "user_id"})
    [as_caller] = [tool for tool in api.user_of(name).rows("tools") if tool["name"] == name]
    client = connect()
    assert as_caller in client.list_tools()
    assert client.list_tools("anthropic") == api.get("tools", provider="anthropic")["tools"]
    with pytest.raises(Refused, match="provider: Must be one of"):
        client.list_tools("nobody")


def test_a_list_follows_its_pages_on_the_same_server(api, connect, proxy):
    def two_at_a_time(handler, request):
        request.target = request.target.replace("limit=1000", "limit=2")
        request.headers.replace_header("Host", api.url.removeprefix("http://"))
        proxy.relay(handler, request)

    proxy.answers(two_at_a_time)
    tools = connect(proxy.url).list_tools()
    assert tools == connect().list_tools()
    assert len(proxy.requests) == (len(tools) + 1) // 2 > 1


def test_python_values_and_files_are_sent(api, connect, tmp_path):
    client, shout = connect(), api.tool(SHOUT)
    point = dataclasses.make_dataclass("Point", ["x"])(1)
    echo = api.tool("def echo(value: list):\n    return value")
    sent = [date(2030, 1, 31), Decimal("0.10"), {2, 1}, point, b"\xff"]
    assert client.call(echo, {"value": sent})["result"] == ["2030-01-31", "0.10", [1, 2], {"x": 1}, "/w=="]
    with pytest.raises(TypeError, match="Attachment"):
        client.call(echo, {"value": [tmp_path]})

    (tmp_path / "a.bin").write_bytes(b"\xffa")
    for file in (Attachment.from_path(tmp_path / "a.bin"), Attachment(b"\xffa"), toolcrib.File(b"\xffa")):
        answer = client.call(shout, {"note": file})
        assert attachments(answer) == [Attachment(b"\xffA", "loud.txt", "text/plain")]
        assert api.record(answer)["arguments"]["note"]["sha256"] == hashlib.sha256(b"\xffa").hexdigest()


@pytest.mark.parametrize("loss", ["drop_reply", "cut_reply", "bad_gateway"])
def test_a_write_whose_reply_is_lost_runs_once(api, connect, proxy, upstream, loss):
    pay = api.payment_tool(upstream)
    proxy.answers(getattr(proxy, loss), hang_up, proxy.relay)
    client = connect(proxy.url)
    assert client.call(pay, PAYMENT)["result"] == {"ok": 1}
    assert len(upstream.requests) == 1
    assert client.call(pay, PAYMENT)["ok"]
    assert len(upstream.requests) == 2


def test_a_write_behind_a_workflow_or_a_program_runs_once(api, connect, proxy, upstream):
    pay = api.payment_tool(upstream)
    flow = api.define("workflow", {"steps": [{"tool": pay, "arguments": PAYMENT}]}).expect(201)["name"]
    proxy.answers(proxy.drop_reply, proxy.relay, proxy.drop_reply, proxy.relay)
    client = connect(proxy.url)
    assert client.call(flow)["ok"]
    assert client.run_code(f"tools.{pay}(cents=1)")["ok"]
    assert len(upstream.requests) == 2


def test_a_repeat_waits_for_a_write_that_is_still_running(api, connect, proxy, upstream):
    pay, gate = api.payment_tool(upstream), threading.Event()
    upstream.answers(reply_when_set(gate, 7))

    def relay_then_finish(handler, request):
        proxy.relay(handler, request)
        gate.set()

    leave = proxy.hang_up_once(lambda: wait_for(lambda: upstream.requests, "the payment"))
    proxy.answers(leave, relay_then_finish)
    assert connect(proxy.url, retries=1).call(pay, PAYMENT)["result"] == 7
    assert len(upstream.requests) == 1
    assert api.rows("calls", tool=pay, outcome="in_progress")


def test_a_read_stores_no_key_unless_it_has_a_session_or_is_given_one(default_server, connect, proxy):
    proxy.answers(proxy.drop_reply, proxy.relay)
    client, before, key = connect(proxy.url), stored_keys(default_server), unique("key")
    assert client.call("add", SUM)["result"] == 5
    assert stored_keys(default_server) == before
    assert client.call("add", SUM, session_id="may be changed")["ok"]
    assert stored_keys(default_server) == before + 1
    assert client.call("add", SUM, idempotency_key=key) == client.call("add", SUM, idempotency_key=key)


def test_when_every_reply_is_lost_the_error_has_the_key_to_go_on_with(api, connect, proxy, upstream):
    pay = api.payment_tool(upstream)
    proxy.answers(proxy.drop_reply)
    with pytest.raises(NoReply, match="may have run") as raised:
        connect(proxy.url, retries=2).call(pay, PAYMENT)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.may_have_run
    assert len(proxy.requests) == 3
    assert connect().call(pay, PAYMENT, idempotency_key=error.idempotency_key)["ok"]
    assert len(upstream.requests) == 1


def test_a_refused_repeat_is_not_taken_for_the_outcome(api, connect, proxy, upstream):
    pay = api.payment_tool(upstream, rate_limit="1/hour")
    proxy.answers(proxy.drop_reply, proxy.relay)
    client = connect(proxy.url)
    with pytest.raises(NoReply, match=r"rate_limited.*may have run"):
        client.call(pay, PAYMENT)
    assert client.call(pay, PAYMENT)["error"]["code"] == "rate_limited"
    assert len(proxy.requests) == 3


def test_only_an_error_that_may_pass_is_retried(api, connect, upstream):
    client = connect(retries=2)
    for retry, attempts in ((True, 3), (False, 1)):
        name = api.tool(f"def fail():\n    raise ToolError('busy', 'Busy.', retry={retry})", retries=0)
        assert client.call(name)["error"]["code"] == "busy"
        assert len(api.rows("calls", tool=name)) == attempts
    upstream.answers(hang_up)
    assert client.call(api.payment_tool(upstream), PAYMENT)["error"]["code"] == "outcome_unknown"
    assert len(upstream.requests) == 1


def test_retry_after_is_kept_to(api, proxy, monkeypatch):
    pauses = []
    monkeypatch.setattr("toolcrib.client.blocking.time", type("Clock", (), {"sleep": pauses.append}))
    proxy.answers(reply(503, b"Busy", Retry_After=7), proxy.relay)
    with toolcrib.Client(proxy.url, api.key) as client:
        assert client.call("add", SUM)["result"] == 5
    assert pauses == [7]


def test_a_stream_ends_with_the_reply(api, connect, proxy):
    client, count = connect(), api.tool(COUNT)
    *chunks, last = client.stream(count, {"to": 2})
    assert [(event.type, event.data) for event in chunks] == [("chunk", 1), ("chunk", 2)]
    assert last.type == "complete"
    assert last.data["result"] == [1, 2]
    [refusal] = client.stream(count)
    assert refusal.type == "complete"
    assert refusal.data["error"]["code"] == "invalid_input"
    large = api.tool("def large():\n    yield 'x' * 1_500_000")
    assert len(next(client.stream(large)).data) == 1_500_000

    proxy.answers(proxy.drop_reply, proxy.cut_reply)
    events = connect(proxy.url).stream(count, {"to": 1})
    assert next(events).data == 1
    with pytest.raises(NoReply, match="broke off"):
        next(events)


def test_leaving_a_stream_stops_the_tool(api, connect):
    name = api.tool("import time\ndef ticks():\n    while True:\n        yield 1\n        time.sleep(0.01)")
    with contextlib.closing(connect().stream(name)) as events:
        assert next(events).data == 1
    assert wait_for(lambda: api.rows("calls", tool=name), "the record")[0]["outcome"] == "cancelled"


def test_a_long_call_whose_acceptance_is_lost_is_queued_once(api, connect, proxy, upstream):
    pay, gate = api.payment_tool(upstream), threading.Event()
    upstream.answers(reply_when_set(gate, 7))
    proxy.answers(proxy.drop_reply, proxy.relay)
    client = connect(proxy.url)
    started = client.start(pay, PAYMENT)
    assert client.poll(started) is None
    with pytest.raises(TimeoutError):
        client.wait(started, 0.05)
    gate.set()
    assert client.wait(started["call_id"])["result"] == 7
    assert client.cancel(started) is False
    assert len(upstream.requests) == 1
    assert started.keys() == api.call_async("add", SUM).body.keys()


def test_a_long_call_is_cancelled_refused_or_unknown(api, connect):
    client = connect()
    started = client.start(api.tool("import time\ndef slow():\n    time.sleep(20)"))
    assert client.cancel(started) is True
    assert client.wait(started)["error"]["code"] == "cancelled"
    assert client.wait(client.start("add"))["error"]["code"] == "invalid_input"
    with pytest.raises(Refused, match="not_found"):
        client.poll("nothing")
    with pytest.raises(ClientError, match="no reply to fetch"):
        client.wait(client.call("add", SUM)["call_id"])


def test_waiting_for_an_approval(api, connect, upstream):
    pay = api.payment_tool(upstream, requires_approval=True)
    client, key = connect(key=api.user_of(pay).key), unique("key")
    first = client.call(pay, PAYMENT, idempotency_key=key)
    assert len(api.rows("calls", tool=pay)) == 1
    assert client.call(pay, PAYMENT, wait_for_approval=0.06)["error"] == first["error"]
    assert upstream.requests == []
    api.post(f"approvals/{first['error']['approval_id']}/approve").expect(200)
    assert client.call(pay, PAYMENT, idempotency_key=key)["ok"]

    deciding(api, pay)
    assert client.wait(client.start(pay, PAYMENT, wait_for_approval=30))["ok"]
    deciding(api, pay, "deny")
    assert client.call(pay, PAYMENT, wait_for_approval=30)["error"]["code"] == "approval_denied"
    assert len(upstream.requests) == 2


@pytest.mark.parametrize(
    "policy",
    [
        {"requires_approval": True},
        {"rules": [{"when": "true", "then": "require_approval", "message": "Ask."}]},
    ],
)
def test_an_approved_read_whose_reply_is_lost_needs_no_second_approval(api, connect, proxy, policy):
    name = api.tool("def secret():\n    return 7", **policy)
    user = api.user_of(name)
    api.approve(user.call(name))
    proxy.answers(proxy.drop_reply, proxy.relay)
    assert connect(proxy.url, user.key).call(name)["result"] == 7


def test_a_program_that_has_written_is_not_sent_again_after_an_approval(api, connect, proxy, upstream):
    pay, guarded = api.payment_tool(upstream), api.payment_tool(upstream, requires_approval=True)
    answer = connect(proxy.url).run_code(
        f"tools.{pay}(cents=1)\ntools.{guarded}(cents=2)", wait_for_approval=1
    )
    assert answer["error"]["code"] == "approval_required"
    assert len(proxy.requests) == 1
    assert len(upstream.requests) == 1


def test_the_key_is_in_no_repr_or_error(api, connect, upstream):
    def echo_as_status_line(handler, request):
        handler.wfile.write(f"{request.headers['Authorization']}\r\n\r\n".encode())

    upstream.answers(
        echo_as_status_line, reply(302, lambda request: dict(request.headers), Location="/moved")
    )
    attempts = [
        (NoReply, "RemoteProtocolError", lambda: connect(upstream.url, retries=0).call("add")),
        (NoReply, "HTTP 302", lambda: connect(upstream.url).call("add")),
        (Refused, "unauthenticated", lambda: connect(key=api.key + "x").list_tools()),
        (ValueError, "url must be", lambda: connect(api.key, api.url)),
        (ValueError, "key is empty, or", lambda: connect(key=f"{api.key}\nx")),
    ]
    for kind, message, attempt in attempts:
        with pytest.raises(kind, match=message) as raised:
            attempt()
        assert api.key not in repr(
            [raised.value, vars(raised.value), traceback.format_exception(raised.value)]
        )
    assert len(upstream.requests) == 2
    assert api.key not in repr(connect())


def test_a_call_that_was_never_sent_says_so(connect):
    with pytest.raises(NoReply, match="ConnectError") as raised:
        connect(f"http://127.0.0.1:{free_port()}").call("add", SUM)
    assert not raised.value.may_have_run


def test_threads_share_a_client(api):
    with toolcrib.Client(api.url, api.key) as client, ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda n: client.call("add", {"a": n, "b": 0})["result"], range(24))
        assert list(results) == list(range(24))


def test_the_examples_of_the_docs(api):
    refund = api.tool("def refund(cents: int):\n    return cents", "refund", requires_approval=True)
    key = api.user_of("add", api.tool(COUNT, "count"), api.tool(SHOUT, "shout"), refund).key
    deciding(api, refund)
    with toolcrib.Client(api.url, key) as client:
        for block in blocks_in(read_page("docs/python-client.md").partition("\n## ")[2]):
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(block.text, {"toolcrib": toolcrib, "client": client, "url": api.url, "key": key})
            assert as_shown(output.getvalue(), block.shown_output) == block.shown_output
