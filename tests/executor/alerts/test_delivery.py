"""How an alert reaches its receiver."""

import hmac
import json
import threading
from datetime import datetime, timedelta

import pytest
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.alerts import messages, outbox, sending, storms
from registry.models import WebhookDelivery
from tests.client import in_parallel, python_tool
from tests.upstream import hang_up, reply, reply_when_set
from tests.waiting import wait_for

STOPPED = "canary.stopped"


def raise_alerts(count=1):
    for number in range(count):
        outbox.raise_alert(outbox.Alert(STOPPED, f"Number {number}.", {"number": number}))


def make_due(hook):
    WebhookDelivery.objects.filter(webhook__name=hook.name, due_at__isnull=False).update(
        due_at=timezone.now()
    )
    outbox.work_to_do.set()


def seconds_until_next(delivery):
    return (datetime.fromisoformat(delivery["next_attempt_at"]) - timezone.now()).total_seconds()


def test_a_delivery_is_repeated_under_one_id_and_retry_after_is_kept_to(api, hooks):
    hook = hooks(api, STOPPED)
    hook.receiver.answers(reply(429, Retry_After=600), hang_up, reply(204))
    raise_alerts()
    assert seconds_until_next(hook.wait_for_attempts(1)) > 500
    make_due(hook)
    assert seconds_until_next(hook.wait_for_attempts(2)) <= sending.PAUSES[1]
    make_due(hook)
    delivery = hook.wait_for_attempts(3)
    assert delivery["status"] == "delivered"
    assert [attempt["error"] for attempt in delivery["attempts"]] == [
        "HTTP 429",
        "It broke off its reply.",
        None,
    ]
    assert {request.headers["webhook-id"] for request in hook.receiver.requests} == {delivery["id"]}
    assert len(hook.messages) == 3


@pytest.mark.parametrize(("status", "attempts"), [(500, 3), (307, 3), (410, 1)])
def test_a_delivery_fails_for_good_in_the_end(api, hooks, monkeypatch, status, attempts):
    monkeypatch.setattr(sending, "PAUSES", (0, 0))
    hook = hooks(api, STOPPED)
    hook.receiver.answers(reply(status, Location="/elsewhere"))
    raise_alerts()
    delivery = hook.wait_for_attempts(attempts)
    assert delivery["status"] == "failed"
    assert delivery["next_attempt_at"] is None
    assert [request.path for request in hook.receiver.requests] == ["/hook"] * attempts


def test_a_private_address_is_refused_unless_it_is_allowed(api, hooks):
    hook = hooks(api, STOPPED, allow_private=False)
    tested = api.post(f"{hook.path}/test").expect(200)
    assert tested["ok"] is False
    assert tested["status"] == "failed"
    assert "allow_private" in tested["attempts"][0]["error"]
    assert hook.receiver.requests == []


def test_a_slow_receiver_holds_up_no_call_and_no_other_receiver(api, hooks):
    tool = api.tool("def f(n: int): pass", requires_approval=True)
    slow, quick = hooks(api, "approval.requested"), hooks(api, "approval.requested")
    gate = threading.Event()
    slow.receiver.answers(reply_when_set(gate))
    for number in range(3):
        api.call(tool, {"n": number}).expect(403)
    quick.wait(3)
    assert [delivery["attempts"] for delivery in slow.deliveries] == [[]] * 3
    gate.set()
    slow.wait(3)


def test_a_storm_ends_in_one_summary(api, hooks):
    hook = hooks(api, STOPPED)
    raise_alerts(storms.MAX_SINGLE_ALERTS + 30)
    wait_for(lambda: [row["status"] for row in hook.deliveries].count("held") == 30, "the storm to be held")
    make_due(hook)
    summary = hook.wait(storms.MAX_SINGLE_ALERTS + 1)[-1]
    assert summary["type"] == "alerts.summarized"
    assert summary["data"]["count"] == 30
    assert summary["data"]["alerts"][-1] == {"number": 49}
    assert len(hook.deliveries) == storms.MAX_SINGLE_ALERTS + 1


def test_only_old_deliveries_that_have_ended_are_pruned(api, hooks):
    hook = hooks(api, STOPPED)
    hook.receiver.answers(reply(204), reply(503, Retry_After=600), reply(204))
    raise_alerts(2)
    waiting = hook.wait_for_attempts()
    WebhookDelivery.objects.filter(webhook__name=hook.name).update(
        created_at=timezone.now() - timedelta(days=15)
    )
    recent = api.post(f"{hook.path}/test")
    sending.prune()
    assert [delivery["id"] for delivery in hook.deliveries] == [waiting["id"], recent["id"]]


def test_users_text_stays_text_in_slack(api, hooks):
    tool = api.tool("def f(): pass", requires_approval=True)
    hook = hooks(api, "approval.requested", format="slack", secret=None)
    asked = api.call(tool, user_id="<!channel> @here <https://evil.example|click> *now* &")
    [request] = wait_for(lambda: hook.receiver.requests, "the message")
    message = json.loads(request.body)
    text, link = (block["text"] for block in message["blocks"])
    assert text == {"type": "plain_text", "text": message["text"], "emoji": False}
    assert "&lt;!channel&gt; @\u200bhere &lt;https://evil.example|click&gt; *now* &amp;" in message["text"]
    assert message["mrkdwn"] is False
    assert link["text"] == f"<{asked.error['approval_url']}>"


@settings(max_examples=40)
@given(st.text("<>&@|\n a\0", max_size=40), st.integers(1, 300))
def test_no_summary_puts_markup_or_too_much_into_slack(text, times):
    delivery = WebhookDelivery(summary=text * times)
    shown = json.loads(messages.message_for(delivery, "slack", None).body)["text"]
    assert set(shown).isdisjoint("<>\n")
    assert len(shown) <= 3000


def test_two_servers_send_each_alert_once(production_server, hooks):
    site, api = production_server.site, production_server.admin
    apis = [api, api.at(site.servers[1] if len(site.servers) > 1 else site.serve())]
    guarded, broken = api.tool("def f(n: int): pass", requires_approval=True), api.tool("def f(): 1 / 0")
    spent = api.tool("def f(): pass", quota="0/day")
    hook = hooks(api, "approval.requested", "tool.failing", "quota.spent")
    in_parallel(
        24, lambda n: [apis[n % 2].call(*call) for call in ((guarded, {"n": n}), (broken,), (spent,))]
    )
    hook.wait(26)
    wait_for(lambda: {delivery["status"] for delivery in hook.deliveries} == {"delivered"}, "every delivery")
    events = sorted(message["type"] for message in hook.messages)
    assert events == ["approval.requested"] * 24 + ["quota.spent", "tool.failing"]


def test_deliveries_outlast_a_crash_and_a_new_secret_key(new_site, hooks, upstream):
    server = new_site.serve("--no-examples")
    hook = hooks(server.admin, "approval.requested", path="/hook?token=of-the-receiver")
    hook.receiver.answers(reply(503, Retry_After=600), reply(204))
    server.admin.put("tools/wire", python_tool("def wire(n: int): pass", requires_approval=True))
    asked = server.admin.call("wire", {"n": 1}).error["approval_id"]
    hook.wait_for_attempts()
    server.kill()
    assert new_site.command("rotate_secret").returncode == 0
    # This is how release 0.1.0 left a request that its approval webhook had not yet accepted.
    new_site.sql("UPDATE registry_approval SET announce_at = created_at")
    new_site.sql("UPDATE registry_webhookdelivery SET due_at = created_at")
    restarted = new_site.serve(approval_webhook_url=upstream.url, approval_webhook_secret="shh")
    hook.api = restarted.admin
    assert hook.wait(2)[1]["data"]["id"] == asked
    assert hook.receiver.requests[1].target == "/hook?token=of-the-receiver"
    assert "of-the-receiver" not in server.log

    [request] = wait_for(lambda: upstream.requests, "the announcement")
    moment, signature = (part.partition("=")[2] for part in request.headers["Toolcrib-Signature"].split(","))
    assert signature == hmac.digest(b"shh", f"{moment}.{request.body}".encode(), "sha256").hex()
    assert list(json.loads(request.body)) == ["type", "approval", "url"]
    assert json.loads(request.body)["approval"]["id"] == asked

    upstream.answers(reply(503, Retry_After=600))
    second = restarted.admin.call("wire", {"n": 2}).error["approval_id"]
    its_row = f"webhook_id IS NULL AND data LIKE '%{second}%'"
    select = f"SELECT id FROM registry_webhookdelivery WHERE {its_row} AND "
    wait_for(lambda: new_site.sql(select + "attempts LIKE '%503%'"), "the refused announcement")
    new_site.sql("UPDATE registry_approval SET state = 'denied'")
    new_site.sql(f"UPDATE registry_webhookdelivery SET due_at = created_at WHERE {its_row}")
    wait_for(lambda: new_site.sql(select + "status = 'cancelled'"), "the announcement to be given up")
    assert len(upstream.requests) == 2


def test_the_sender_polls_often_only_while_there_is_a_webhook(api, hooks):
    wait_for(lambda: sending.send_due_deliveries() or sending.polling_seconds() > 1, "the slow polling")
    hooks(api, "quota.spent")
    wait_for(lambda: sending.send_due_deliveries() or sending.polling_seconds() == 1, "the quick polling")
