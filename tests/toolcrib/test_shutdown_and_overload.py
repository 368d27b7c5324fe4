"""SIGTERM, and more work than a server can take."""

import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client import Api, in_parallel
from tests.load import Load
from tests.servers import children, is_listening, running_process_ids
from tests.upstream import reply_when_set
from tests.waiting import wait_for

SPIN = "def spin():\n    while True: pass"


@pytest.mark.parametrize("to_all", [False, True], ids=["as docker does", "as systemd does"])
def test_calls_are_drained_and_no_process_is_left(new_site, upstream, to_all):
    gate = threading.Event()
    upstream.answers(reply_when_set(gate, 7))
    server = new_site.serve("--workers", "2", drain_seconds=5)
    admin = server.admin
    pay = admin.payment_tool(upstream)
    spin = admin.tool(SPIN)
    accepted = admin.call_async(pay, {"cents": 1})
    with ThreadPoolExecutor() as threads:
        paying, spinning = threads.submit(admin.call, pay, {"cents": 2}), threads.submit(admin.call, spin)
        wait_for(lambda: len(upstream.requests) == 2 and server.sandbox_workers(), "the calls")
        with Load(admin) as load:
            descendants = server.descendants()
            for process in (server.process.pid, *(descendants if to_all else ())):
                os.kill(process, signal.SIGTERM)
            wait_for(lambda: not is_listening(server.port), "the port to close")
        gate.set()
    assert paying.result().result == 7
    assert spinning.result().refusal == (424, "unavailable")
    assert server.process.wait(60) == 0
    assert descendants & running_process_ids() == set()
    assert "Traceback" not in server.log
    assert "shut down" in spinning.result().error["message"]
    assert spinning.result()["call_id"] in server.log
    admin = new_site.serve().admin
    assert admin.wait_for_outcome(accepted)["result"] == 7
    assert load.outcomes == {"ok"}
    load.assert_all_recorded(admin)


@pytest.mark.parametrize("moment", ["migrating", "forking"])
def test_a_start_can_be_stopped(new_site, moment):
    server = new_site.start("serve", "--workers", "2")
    if moment == "migrating":
        wait_for((new_site.data / "toolcrib.sqlite3").exists, "the database")
    else:
        wait_for(lambda: len(children(server.process.pid)) == 2, "the server processes")
    descendants = server.descendants()
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(20) == 0
    assert "Traceback" not in server.log
    wait_for(lambda: not descendants & running_process_ids(), "every process to end")
    again = new_site.serve()
    key = re.findall(r"API key: +(\S+)", server.log + again.log)[-1]
    assert Api(again.url, key).call("add", {"a": 1, "b": 2}).result == 3


def test_nothing_outlives_a_killed_main_process(new_site):
    server = new_site.serve()
    server.admin.call("add", {"a": 1, "b": 1}).expect(200)
    descendants = server.descendants()
    server.process.kill()
    wait_for(lambda: not descendants & running_process_ids(), "every process to end")


def test_overload_is_refused_and_not_queued(new_site, upstream):
    gate = threading.Event()
    upstream.answers(reply_when_set(gate))
    admin = new_site.serve(threads=8).admin
    tools = [admin.payment_tool(upstream) for _ in range(2)]
    with ThreadPoolExecutor(8) as threads:
        taken = [threads.submit(admin.user_of(name).call, name, {"cents": 1}) for name in tools * 4]
        wait_for(lambda: len(upstream.requests) == 8, "every thread to be taken")
        refused = in_parallel(100, lambda _: admin.call("add", {"a": 1, "b": 1}))
        assert {(each.refusal, each.headers["Retry-After"]) for each in refused} == {
            ((503, "unavailable"), "1")
        }
        assert admin.get("/readyz").status == 200
        assert 'toolcrib_limit_refusals_total{limit="overload"} 100.0' in admin.get("/metrics").text
        gate.set()
    assert {each.result().status for each in taken} == {200}
    wait_for(
        lambda: sum(row["requests"] for row in admin.rows("overloads", caller="admin")) == 100, "the count"
    )
    for _ in range(20):  # These would be refused if a finished stream still counted as in progress.
        with admin.stream("add", {"a": 1, "b": 1}) as (_, events):
            assert list(events)[-1][1]["result"] == 2
        time.sleep(0.01)


def test_a_full_sandbox_is_refused(new_site):
    admin = new_site.serve(sandbox_workers=1).admin
    spinning = admin.call_async(admin.tool(SPIN))
    wait_for(lambda: 'toolcrib_sandbox_workers{state="busy"} 1.0' in admin.get("/metrics").text, "the worker")
    queued = admin.call_async("add", {"a": 1, "b": 1})
    refused = admin.call("add", {"a": 1, "b": 1})
    assert refused.refusal == (503, "unavailable")
    assert refused.headers["Retry-After"] == "1"
    admin.post(f"{spinning['url']}/cancel")
    assert admin.wait_for_outcome(queued)["result"] == 2


def test_a_clean_stop_leaves_one_whole_file(new_site):
    database = new_site.data / "toolcrib.sqlite3"
    server = new_site.serve("--workers", "2")
    answers = [server.admin.call("add", {"a": 1, "b": 2}) for _ in range(20)]
    server.stop()
    assert list(new_site.data.glob("*-wal")) == []
    copy = database.read_bytes()

    assert new_site.command("key", "create", "later").returncode == 0
    assert list(new_site.data.glob("*-wal")) == []
    database.write_bytes(copy)
    assert new_site.sql("PRAGMA integrity_check") == [("ok",)]
    assert new_site.sql("SELECT name FROM registry_caller") == [("admin",)]
    recorded = new_site.sql("SELECT id FROM registry_callrecord WHERE door = 'rest' ORDER BY sequence")
    assert recorded == [(answer["call_id"],) for answer in answers]
