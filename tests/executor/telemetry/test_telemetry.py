"""Logs, metrics and traces."""

import os
import signal

from prometheus_client.parser import text_string_to_metric_families

from tests.client import in_parallel
from tests.servers import children
from tests.waiting import wait_for

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "shop=1"}
NEW_CONNECTION = {"Connection": "close"}  # This spreads the calls over the processes.


def total(api, name, **labels):
    families = text_string_to_metric_families(api.get("/metrics", headers=NEW_CONNECTION).expect(200).text)
    samples = [each for family in families for each in family.samples if each.name == f"toolcrib_{name}"]
    return sum(each.value for each in samples if labels.items() <= each.labels.items())


def test_each_call_is_a_line_of_json(default_server, api):
    name = api.tool("def f(word): print(word); raise ValueError(word)")
    answer = api.call(name, {"word": "private"}, {"X-Request-ID": "r-7"} | TRACED, user_id='李 "x"')
    [line] = wait_for(
        lambda: [e for e in default_server.events if e.get("call_id") == answer["call_id"]], "the line"
    )
    expected = {
        "request_id": "r-7",
        "tool": name,
        "caller": "admin",
        "user": '李 "x"',
        "outcome": "tool_error",
    }
    assert (
        expected | {"trace_id": TRACE, "duration_ms": api.record(answer)["duration_ms"]}
    ).items() <= line.items()
    assert "private" not in str(line)


def test_warnings_are_json_and_calls_can_be_left_out(new_site):
    server = new_site.serve(log_calls=0)
    server.admin.call("add")
    server.admin.anonymous().get("/metrics").expect(401)
    server.stop()
    assert [(each["level"], each["message"][:11]) for each in server.events] == [("warning", "Turned away")]


def test_metrics_are_right_across_processes(new_site, own_redis):
    server = new_site.serve("--workers", "2", "--no-examples", redis_url=own_redis.url, metrics_tools=3)
    admin = server.admin
    assert admin.caller(admin.role("read_audit")).get("/metrics").refusal == (403, "forbidden")
    scraper = admin.caller(admin.role("read_audit", scope="all"))
    name = admin.tool("def f(): return 1", cache={"ttl_seconds": 600}, rate_limit="50/hour")
    admin.call(name)
    in_parallel(59, lambda _: admin.call(name, headers=NEW_CONNECTION))
    assert [
        total(scraper, "calls_total", tool=name, outcome=o, door="rest") for o in ("ok", "rate_limited")
    ] == [50, 10]
    assert [total(scraper, "cache_lookups_total", result=result) for result in ("hit", "miss")] == [49, 1]
    assert total(scraper, "limit_refusals_total", limit="rate") == 10
    wait_for(lambda: total(scraper, "sandbox_workers", state="idle") == 1, "the reading")

    code = "from toolcrib import ToolError\ndef f(code): raise ToolError(code, 'No.')"
    for number in range(6):
        failing = admin.tool(code)
        in_parallel(4, lambda n, tool=failing: admin.call(tool, {"code": f"code_{n}"}, NEW_CONNECTION))
        admin.call(f"invented_{number}")
    assert [total(scraper, "calls_total", tool=tool) for tool in ("(other)", "(unknown)")] == [16, 6]
    assert total(scraper, "calls_total", outcome="tool_error") == 24

    victim = children(server.process.pid)[0]
    os.kill(victim, signal.SIGKILL)
    wait_for(lambda: len({*children(server.process.pid)} - {victim}) == 2, "its successor")
    assert total(scraper, "call_duration_seconds_count") == 90


def test_a_trace_is_passed_on_without_an_exporter(api, upstream):
    pay = api.payment_tool(upstream)
    api.post("batch", {"calls": [{"tool": pay, "arguments": {"cents": 1}}]}, headers=TRACED)
    api.call(pay, {"cents": 1}, {"traceparent": "00-nonsense", "tracestate": "shop=1"}).expect(200)
    api.call(pay, {"cents": 1})
    sent = [{name: request.headers[name] for name in TRACED} for request in upstream.requests]
    assert sent == [TRACED, dict.fromkeys(TRACED), dict.fromkeys(TRACED)]


def test_spans_continue_the_callers_trace(new_site, spans, upstream, provider):
    server = new_site.serve()
    admin = server.admin
    pay = admin.payment_tool(upstream)
    steps = [{"id": "a", "tool": pay, "arguments": {"cents": 987654321}}]
    steps.append({"id": "b", "tool": "get_course", "arguments": {"id": "PY-999"}})
    admin.define("workflow", {"steps": steps, "sequential": True}, "flow").expect(201)
    provider.says([("flow", {})], "Done.")
    run = {"connection": provider.connect(admin, "anthropic"), "input": "private"}
    admin.post("agent/runs", run, headers=TRACED).expect(200)
    admin.wait_for_outcome(admin.call_async("add", {"a": 1, "b": 1}, TRACED))
    server.stop()  # Stopping sends the remaining spans.

    ours = {span.span_id.hex(): span for span in spans if span.trace_id.hex() == TRACE}

    def path(span_id):
        return () if span_id == PARENT else (*path(ours[span_id].parent_span_id.hex()), ours[span_id].name)

    flow = ("invoke_agent", "execute_tool flow")
    assert {path(span_id) for span_id in ours} >= {
        (*flow, f"execute_tool {pay}", "POST"),
        (*flow, "execute_tool get_course", "query catalog"),
        ("accept add", "execute_tool add"),
    }
    assert [path(each)[2:] for each in ours if len(path(each)) == 3 and path(each)[1][:4] == "chat"] == [
        ("POST",)
    ] * 2
    assert path(upstream.requests[0].headers["traceparent"].split("-")[2]) == (
        *flow,
        f"execute_tool {pay}",
        "POST",
    )
    assert {span.name for span in ours.values() if span.status.code == 2} == {
        flow[1],
        "execute_tool get_course",
    }
    attributes = [attribute for span in ours.values() for attribute in span.attributes]
    # The scripted model read 6 of each turn's 10 tokens from its cache.
    assert [each.value.int_value for each in attributes if each.key == "gen_ai.usage.input_tokens"] == [
        10,
        10,
    ]
    assert [secret for secret in ("private", "PY-999", "987654321") if secret in str(spans)] == []


def test_a_server_with_a_rotated_key_is_not_ready(new_site):
    admin = new_site.serve().admin
    assert new_site.command("rotate_secret").returncode == 0
    assert "secret_key" in wait_for(lambda: admin.get("/readyz").body.get("error"), "the check")["message"]
