"""A tool that misbehaves gets a clear error, and other calls go on."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.waiting import wait_for

SLEEP = "import time\ndef nap(seconds: float): time.sleep(seconds); return 'awake'"


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("while True: pass", "timeout", "within 1 s"),
        ("return sum(range(10 ** 12))", "timeout", "within 1 s"),
        (
            "while True:\n        try:\n            while True: pass\n        except BaseException: pass",
            "timeout",
            "1 s",
        ),
        ("return len('x' * 10 ** 9)", "resource_limit", "256 MiB"),
        ("hoard = []\n    while True: hoard.append('x' * 10 ** 7 + '!')", "resource_limit", "256 MiB"),
        ("while True: print('x' * 1000)", "resource_limit", "printed more than"),
        ("return run()", "resource_limit", "recursed too deeply"),
    ],
)
def test_runaway_tools(default_server, api, body, code, words):
    name = api.tool(f"def run():\n    {body}", timeout_seconds=1 if code == "timeout" else 30)
    with ThreadPoolExecutor() as threads:
        runaway = threads.submit(api.call, name)
        while not runaway.done():
            assert api.call("add", {"a": 1, "b": 2}).result == 3
    answer = runaway.result()
    assert answer.refusal == (424, code)
    assert answer.error["retry"] == (code == "timeout")
    assert words in answer.error["message"]
    assert [record["outcome"] for record in api.rows("calls", tool=name)] == [code]
    assert api.call("add", {"a": 1, "b": 2}).result == 3


def test_a_deadline_kills_the_worker_and_keeps_its_prints(default_server, api):
    name = api.tool("def spin():\n    print('began')\n    return sum(range(10 ** 12))", timeout_seconds=1)
    before = default_server.sandbox_workers()
    record = api.record(api.call(name))
    assert record["outcome"] == "timeout"
    assert record["output"] == "began\n"
    assert default_server.sandbox_workers() <= before


def test_a_write_that_times_out_may_have_happened(api):
    answer = api.run(SLEEP, {"seconds": 60}, timeout_seconds=0.3, effect="write")
    assert answer.refusal == (424, "outcome_unknown")
    assert answer.error["retry"] is False
    assert "may have happened" in answer.error["message"]


def test_a_killed_worker(new_site):
    server = new_site.serve("--no-examples")
    api = server.admin
    name = api.tool(SLEEP)
    api.call(name, {"seconds": 0})
    [idle] = server.sandbox_workers()
    os.kill(idle, signal.SIGKILL)
    wait_for(lambda: api.call(name, {"seconds": 0}).status == 200, "a new worker")

    other = api.tool(SLEEP)
    before = server.sandbox_workers()
    with ThreadPoolExecutor() as threads:
        pending = threads.submit(api.call, other, {"seconds": 60})
        [busy] = wait_for(lambda: server.sandbox_workers() - before, "the worker")
        assert api.call(name, {"seconds": 0.3}).result == "awake"
        os.kill(busy, signal.SIGKILL)
    assert pending.result().refusal == (424, "unavailable")
    assert pending.result().error["retry"] is True
    assert api.call(other, {"seconds": 0}).result == "awake"

    [template] = server.templates()
    os.kill(template, signal.SIGKILL)
    wait_for(lambda: not server.sandbox_workers(), "the workers to follow their template")
    assert api.run("def f(): return 1").result == 1


def test_workers_are_reused_only_for_one_caller_and_user_and_are_bounded(new_site):
    server = new_site.serve("--no-examples", sandbox_workers=2)
    api = server.admin
    name = api.tool(SLEEP)
    counts = []
    for user in "aabacdefgh":
        assert api.call(name, {"seconds": 0}, user_id=user).result == "awake"
        counts.append(len(server.sandbox_workers()))
    assert counts == [1, 1, 2, 2, 3, 4, 5, 6, 6, 6]
    with ThreadPoolExecutor(10) as threads:
        results = list(threads.map(lambda _: api.call(name, {"seconds": 0.02}).result, range(10)))
    assert results == ["awake"] * 10
    assert len(server.sandbox_workers()) == 6


def test_users_who_call_once_do_not_push_out_one_who_calls_often(new_site):
    server = new_site.serve("--no-examples")
    name = server.admin.tool(SLEEP)
    for _ in range(2):
        server.admin.call(name, {"seconds": 0}, user_id="regular").expect(200)
    [regular] = server.sandbox_workers()
    for user in range(30):
        server.admin.call(name, {"seconds": 0}, user_id=str(user)).expect(200)
    assert len(server.sandbox_workers()) == 1 + 8
    assert regular in server.sandbox_workers()


def test_surplus_idle_workers_are_stopped(new_site):
    server = new_site.serve()
    for user in sorted([*range(20)] * 2):
        assert server.admin.call("add", {"a": user, "b": 1}, user_id=str(user)).result == user + 1
    wait_for(lambda: len(server.sandbox_workers()) == 16, "the others to be stopped")


def test_idle_workers_are_bounded_by_memory(new_site):
    server = new_site.serve("--no-examples", idle_workers_mb=20)
    api = server.admin
    small = api.tool(SLEEP)
    for _ in range(5):
        api.call(small, {"seconds": 0}, user_id="regular").expect(200)
    [regular] = server.sandbox_workers()
    for user in sorted([*range(15)] * 2):
        api.call(small, {"seconds": 0}, user_id=str(user)).expect(200)
    assert len(server.sandbox_workers()) <= 10
    assert regular in server.sandbox_workers()

    before = server.sandbox_workers()
    large = api.tool("HOARD = 'x' * 50_000_000\ndef f(): return len(HOARD)")
    assert api.call(large).result == 50_000_000
    wait_for(lambda: server.sandbox_workers() <= before, "the large worker to be stopped")
    assert regular in server.sandbox_workers()


@pytest.mark.parametrize("step", ["pass", "print(sum(range(100_000)))"])
def test_a_busy_tool_may_use_any_core(new_site, step):
    cores = os.sched_getaffinity(0)
    server = new_site.serve("--no-examples", "--workers", str(len(cores)))
    name = server.admin.tool(f"def f(spin: bool):\n    while spin: {step}", timeout_seconds=3)

    def a_worker_has(wanted):
        return any(len(os.sched_getaffinity(worker)) == wanted for worker in server.sandbox_workers())

    wait_for(
        lambda: [server.admin.call(name, {"spin": False}) for _ in range(5)] and a_worker_has(1),
        "quick calls",
    )
    with ThreadPoolExecutor() as threads:
        threads.submit(server.admin.call, name, {"spin": True})
        wait_for(lambda: a_worker_has(len(cores)), "it to be let go")
