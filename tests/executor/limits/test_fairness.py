"""Threads, sandbox workers and the queue are shared among callers, so that one cannot shut another out."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from executor.core.deadline import Deadline
from executor.limits.fair_slots import FairSlots
from tests.client import in_parallel
from tests.upstream import reply_when_set
from tests.waiting import wait_for

ADD = ("add", {"a": 2, "b": 3})


@pytest.fixture
def gate(upstream):
    """Every request to the upstream waits until this is set."""
    event = threading.Event()
    upstream.answers(reply_when_set(event, {"ok": 1}))
    yield event
    event.set()


def waiting_python_tool(admin, upstream):
    """A tool that holds its sandbox worker until the upstream answers."""
    connection = admin.connection("http", upstream.url)
    code = f"def f(context: Context): return context.http('{connection}', 'GET', '/')"
    spec = {"code": code, "connections": [connection]}
    return admin.define("python", spec, effect="read").expect(201)["name"]


def batch_of(tool, count, arguments=None):
    return {"calls": [{"tool": tool, "arguments": arguments}] * count}


def test_one_caller_cannot_take_every_sandbox_worker(new_site, upstream, gate):
    admin = new_site.serve(sandbox_workers=16).admin
    tools = [waiting_python_tool(admin, upstream) for _ in range(2)]
    greedy, other = admin.user_of(*tools), admin.user_of("add")
    with ThreadPoolExecutor() as threads:
        batches = [threads.submit(greedy.post, "batch", batch_of(tool, 8)) for tool in tools]
        wait_for(lambda: len(upstream.requests) >= 14, "the caller's share to be taken")
        assert [other.call(*ADD).status for _ in range(3)] == [200] * 3
        gate.set()
    assert [batch.result().status for batch in batches] == [200] * 2


@pytest.mark.parametrize("way", ["calls", "agent runs"])
def test_one_caller_cannot_take_every_thread(new_site, upstream, gate, way):
    admin = new_site.serve(threads=16).admin
    tools = [admin.payment_tool(upstream) for _ in range(4)]
    fields = {"provider": "openai-chat", "model": "slow", "allow_private": True}
    models = [admin.connection("llm", upstream.url, **fields) for _ in range(4)]
    greedy, other = admin.user_of(*tools, connections=models), admin.user_of("add")

    def request(number):
        if way == "calls":
            return greedy.call(tools[number % 4], {"cents": 1})
        return greedy.post("agent/runs", {"connection": models[number % 4], "input": "Wait."})

    with ThreadPoolExecutor(16) as threads:
        sent = [threads.submit(request, number) for number in range(16)]
        wait_for(lambda: len(upstream.requests) + sum(one.done() for one in sent) == 16, "all to arrive")
        assert len(upstream.requests) == 14
        assert other.call(*ADD).status == 200
        gate.set()


def test_a_call_that_was_let_in_is_not_refused_a_thread_later(new_site, upstream, gate):
    admin = new_site.serve(threads=8).admin
    pay = admin.payment_tool(upstream)
    step = {"tool": pay, "arguments": {"cents": 1}}
    workflow = admin.define("workflow", {"steps": [step]}).expect(201)["name"]
    with ThreadPoolExecutor(6) as threads:
        sent = [threads.submit(admin.call, workflow) for _ in range(6)]
        wait_for(lambda: len(upstream.requests) + sum(one.done() for one in sent) == 6, "all to arrive")
        long_call = admin.call_async(workflow)
        wait_for(lambda: admin.record(long_call)["state"] != "queued", "the long call to start")
        gate.set()
    assert [one.result().status for one in sent] == [200] * 6
    assert admin.wait_for_outcome(long_call)["outcome"] == "ok"


@pytest.mark.parametrize("runner", ["server", "celery"])
def test_one_callers_long_calls_do_not_hold_up_anothers(request, upstream, gate, runner):
    site = request.getfixturevalue("cluster" if runner == "celery" else "new_site")
    site.settings["long_call_threads"] = 4
    admin = site.serve().admin
    if runner == "celery":
        site.worker()
    pay = admin.payment_tool(upstream)
    greedy, other = admin.user_of(pay), admin.user_of("add")
    queued = [greedy.call_async(pay, {"cents": cents}) for cents in range(12)]
    wait_for(lambda: len(upstream.requests) >= 3, "the first to start")
    assert other.wait_for_outcome(other.call_async(*ADD))["result"] == 5
    assert len(upstream.requests) == 3
    gate.set()
    assert {greedy.wait_for_outcome(accepted)["outcome"] for accepted in queued} == {"ok"}
    assert len(upstream.requests) == 12


def test_two_callers_cannot_fill_the_queue(new_site, own_redis):
    admin = new_site.serve(max_queued_calls=32, broker_url=own_redis.url).admin
    accepted = []
    for _ in range(3):
        user = admin.user_of("add")
        accepted.append([user.call_async(*ADD).status for _ in range(26)].count(202))
    assert accepted == [24, 6, 2]


@pytest.mark.parametrize("through", ["workflow", "python"])
def test_nested_calls_keep_within_the_bound_on_processes(new_site, upstream, gate, through):
    server = new_site.serve(sandbox_workers=4)
    admin = server.admin
    leaf = waiting_python_tool(admin, upstream)
    name = admin.define("workflow", {"steps": [{"tool": leaf}] * 8}).expect(201)["name"]
    if through == "python":
        spec = {"code": f"def f(context: Context): return context.call('{name}')", "tools": [name]}
        name = admin.define("python", spec).expect(201)["name"]

    def is_saturated():
        return (
            len(upstream.requests) == 24 or "toolcrib_sandbox_waiting 0.0" not in admin.get("/metrics").text
        )

    with ThreadPoolExecutor() as threads:
        batch = threads.submit(admin.post, "batch", batch_of(name, 3))
        wait_for(lambda: upstream.requests and is_saturated(), "the pool to fill")
        alive = len(server.sandbox_workers())
        gate.set()
    assert alive <= 3 * 4
    if through == "workflow":  # Its steps hold nothing while they wait, so they wait for as long as it takes.
        assert [result["ok"] for result in batch.result()["results"]] == [True] * 3


def take_all(slots, caller, tool):
    return sum(slots.try_acquire(caller, tool) for _ in range(slots.capacity))


def test_a_slow_tool_leaves_room_for_its_callers_other_tools_and_for_its_other_callers():
    slots = FairSlots(64)
    assert take_all(slots, "app", "slow") == 48
    assert slots.try_acquire("other app", "slow")
    assert take_all(slots, "app", "quick") > 0
    assert slots.try_acquire("third app", "quick")


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xyz"), st.booleans()), max_size=200))
def test_slots_are_never_exceeded_and_a_newcomer_gets_any_that_is_free(moves):
    slots, held = FairSlots(16), []
    for caller, tool, acquires in moves:
        if acquires and slots.try_acquire(caller, tool):
            held.append((caller, tool))
        elif not acquires and (caller, tool) in held:
            held.remove((caller, tool))
            slots.release(caller, tool)
        assert slots.used == len(held)
        assert slots.used <= 16
    assert slots.try_acquire("newcomer", "unused") == (len(held) < 16)


def test_every_waiter_gets_a_slot_in_the_end():
    slots, peaks = FairSlots(4), []

    def work(number):
        slots.acquire(f"caller {number % 3}", "tool", Deadline(60))
        peaks.append(slots.used)
        slots.release(f"caller {number % 3}", "tool")

    in_parallel(100, work)
    assert len(peaks) == 100
    assert max(peaks) <= 4
    assert slots.used == 0


def test_a_waiter_that_gives_up_holds_nothing():
    slots = FairSlots(1)
    assert slots.try_acquire("first", "tool")
    with pytest.raises(TimeoutError):
        slots.acquire("second", "tool", Deadline(0.01))
    slots.release("first", "tool")
    assert slots.used == 0
    assert slots.waiting == 0
