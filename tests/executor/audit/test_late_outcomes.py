"""The log ends up showing what the caller was told, even if something else was recorded first."""

import contextlib
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from django.db import OperationalError

from administration.audit import pruning
from executor.audit import leases, records, sealing
from executor.audit.logs import CALLS
from executor.audit.verifying import verify
from executor.storage.group_commit import read, write
from registry.identity import COMMAND_LINE
from tests.browsing import PageClient
from tests.client import unique
from tests.servers import children, frozen
from tests.upstream import reply, reply_when_set
from tests.waiting import wait_for

PAYMENT = {"cents": 1}


def findings():
    sealing.seal_all()
    return verify(None, lambda count: None).findings


def abandon(api, tool):
    """Ends the lease of the tool's running call, as a pause of its process would. Returns the call's id."""
    [record] = api.rows("calls", tool=tool)
    leases.release(record["id"])
    write("UPDATE registry_longcall SET held_until = 0 WHERE id = ?", record["id"])

    def is_abandoned():
        write(
            f"UPDATE {CALLS.table} SET abandoned_after = 0 WHERE id = ? AND outcome = 'running'", record["id"]
        )
        leases.mark_abandoned_calls()
        return api.get(f"calls/{record['id']}")["outcome"] == "outcome_unknown"

    wait_for(is_abandoned, "the call to be given up")
    return record["id"]


@contextlib.contextmanager
def held_call(api, upstream, tool, headers=None):
    """Yields the future answer of a call, which runs until the block ends."""
    gate = threading.Event()
    upstream.answers(reply_when_set(gate, 7))
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(api.call, tool, PAYMENT, headers)
        wait_for(lambda: upstream.requests, "the payment")
        try:
            yield answer
        finally:
            gate.set()


@pytest.fixture
def late_call(api, upstream):
    """The id of a call that succeeded after its record was sealed as `outcome_unknown`. The table `early` has that."""
    pay = api.payment_tool(upstream)
    with held_call(api, upstream, pay) as answer:
        call_id = abandon(api, pay)
        sealing.seal_all()
        write(f"CREATE TABLE early AS SELECT * FROM {CALLS.table} WHERE id = '{call_id}'")
    assert answer.result().result == 7
    yield call_id
    write("DROP TABLE early")


def test_a_late_outcome_supersedes_a_sealed_record(api, in_process_server, late_call):
    record = api.get(f"calls/{late_call}").body
    assert record["outcome"] == "ok"
    assert record["result"] == 7
    assert record["earlier_outcomes"] == ["outcome_unknown"]
    assert api.rows("calls", tool=record["tool"]) == [record]
    assert findings() == []
    assert (
        "Recorded as outcome_unknown"
        in PageClient(in_process_server, "admin").get(f"/calls/{late_call}").text
    )


def test_a_superseded_record_leaves_the_charts(late_call):
    sealing.seal_all()
    totals = "SELECT sum(calls), sum(errors) FROM registry_tally WHERE span = 86400 AND subject = ?"
    [(tool_id,)] = read("SELECT subject_id FROM early")
    wait_for(lambda: read(totals, tool_id) == [(1, 0)], "the tally", 10)


@pytest.mark.parametrize(
    "statements",
    [
        pytest.param(["DELETE FROM {calls} WHERE id = '{id}'"], id="removed"),
        pytest.param(["UPDATE {calls} SET result = '8' WHERE id = '{id}'"], id="altered"),
        pytest.param(["UPDATE {calls} SET superseded = NULL WHERE id = '{id}'"], id="history hidden"),
        pytest.param(
            ["DELETE FROM {calls} WHERE id = '{id}'", "INSERT INTO {calls} SELECT * FROM early"], id="undone"
        ),
    ],
)
def test_tampering_with_a_late_outcome_is_found(late_call, statements):
    assert findings() == []
    write(f"CREATE TABLE late AS SELECT * FROM {CALLS.table} WHERE id = '{late_call}'")
    try:
        for statement in statements:
            write(statement.format(calls=CALLS.table, id=late_call))
        [finding] = findings()
        assert late_call in finding
    finally:
        write(f"DELETE FROM {CALLS.table} WHERE id = ?", late_call)
        write(f"INSERT INTO {CALLS.table} SELECT * FROM late")
        write("DROP TABLE late")


def test_a_superseded_record_does_not_block_pruning(api, late_call):
    pruning.prune(COMMAND_LINE, datetime.now(UTC))
    assert api.get(f"calls/{late_call}").status == 404
    assert findings() == []


def test_a_record_that_the_chain_knew_as_running_may_be_superseded(api, upstream, monkeypatch):
    pay = api.payment_tool(upstream)
    with monkeypatch.context() as patch, held_call(api, upstream, pay):
        sealing.seal_all()
        patch.setattr(sealing, "LOGS", ())  # Nothing is sealed until the call has ended.
        call_id = abandon(api, pay)
    assert api.get(f"calls/{call_id}")["outcome"] == "ok"
    assert findings() == []
    assert sealing.STILL_RUNNING not in sealing.latest_seal(CALLS).waiting_positions().values()


def test_a_long_call_and_its_idempotency_key_give_the_late_reply(api, upstream):
    pay = api.payment_tool(upstream)
    key = {"Idempotency-Key": unique("key")}
    gate = threading.Event()
    upstream.answers(reply_when_set(gate, 7))
    accepted = api.call_async(pay, PAYMENT, key).expect(202)
    wait_for(lambda: upstream.requests, "the payment")
    abandon(api, pay)
    assert api.get(accepted["url"])["reply"]["error"]["code"] == "outcome_unknown"
    gate.set()
    wait_for(lambda: api.get(accepted["url"])["outcome"] == "ok", "the late outcome", 10)
    assert api.get(accepted["url"])["reply"]["result"] == 7
    wait_for(lambda: api.call(pay, PAYMENT, key).status == 200, "the stored reply", 10)
    assert len(upstream.requests) == 1


def test_a_long_call_keeps_its_result_if_its_record_is_delayed(api, upstream, monkeypatch):
    def fail(state):
        raise OperationalError("The connection broke.")

    pay = api.payment_tool(upstream)
    upstream.answers(reply(body=7))
    monkeypatch.setattr(records, "record", fail)
    ended = api.wait_for_outcome(api.call_async(pay, PAYMENT))
    assert ended["outcome"] == "ok"
    assert ended["reply"]["result"] == 7


def test_a_call_whose_id_is_taken_is_not_acknowledged(api, upstream, monkeypatch):
    pay = api.payment_tool(upstream)
    taken = uuid.uuid4().hex[:18]
    with monkeypatch.context() as patch:
        patch.setattr("executor.call.ids._next_noise", lambda: taken)
        patch.setattr("executor.call.ids.time.time_ns", lambda: 2**60)
        first = api.call(pay, PAYMENT).expect(200)
        assert api.call(pay, {"cents": 2}).refusal == (503, "unavailable")
    assert len(upstream.requests) == 1
    assert api.record(first)["arguments"] == PAYMENT


def test_a_server_that_was_frozen_during_a_write_records_its_end(new_site, postgres, upstream):
    new_site.settings["database_url"] = postgres.migrated_database()
    paused = new_site.serve("--no-examples")
    api = new_site.serve().admin
    pay = api.payment_tool(upstream)
    key = {"Idempotency-Key": "once"}
    with held_call(paused.admin, upstream, pay, key) as answer, frozen(*children(paused.process.pid)):
        new_site.sql(
            f"UPDATE {CALLS.table} SET abandoned_after = 0"
        )  # This saves waiting for the lease to end.
        wait_for(lambda: api.rows("calls", outcome="outcome_unknown"), "the call to be given up")
        wait_for(
            lambda: new_site.sql("SELECT 1 FROM registry_seal WHERE log = 'calls' AND entries <> ''"),
            "the seal",
        )
    assert answer.result().result == 7
    assert api.record(answer.result())["outcome"] == "ok"
    assert api.call(pay, PAYMENT, key).result == 7
    assert new_site.command("audit", "verify").returncode == 0
