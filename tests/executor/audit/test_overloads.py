"""Refusals for overload are counted by caller."""

import contextlib
import re

from django.db import OperationalError

from executor.audit import overloads
from executor.core.config import config
from executor.limits import concurrency
from tests.browsing import PageClient
from tests.client import Api, unique
from tests.openid_provider import AUDIENCE, new_signing_key
from tests.waiting import wait_for


@contextlib.contextmanager
def every_thread_taken():
    concurrency.requests_in_progress.extend([None] * config.threads)
    try:
        yield
    finally:
        del concurrency.requests_in_progress[: config.threads]


def total(api, caller, field="requests"):
    return sum(row[field] for row in api.rows("overloads") if row["caller"] == caller)


def test_requests_that_are_turned_away_unread_are_counted_by_caller(api, in_process_server):
    busy, quiet = api.caller(), api.caller()
    strangers_before = total(api, None)
    with every_thread_taken():
        for client in (busy, busy, busy, quiet, api.anonymous(), Api(api.url, "a wrong key")):
            assert client.call("add").refusal == (503, "unavailable")
    overloads.store_overload_counts()
    assert total(api, busy.name) == 3
    assert total(api, quiet.name) == 1
    assert total(api, None) == strangers_before + 2
    assert {row["caller"] for row in quiet.rows("overloads")} == {quiet.name}
    page = PageClient(in_process_server, "admin").get(f"/overloads?caller={busy.name}").text
    assert re.findall(r'<td class="number">(\d+)', page) == ["3", "0"]


def test_a_verified_token_of_the_provider_is_counted_for_its_caller(api, openid_provider, monkeypatch):
    monkeypatch.setitem(vars(config), "oidc_issuer", openid_provider.url)
    monkeypatch.setitem(vars(config), "oidc_audience", AUDIENCE)
    name = unique("service")
    service = Api(api.url, openid_provider.signed_token(name))
    service.get("tools").expect(200)
    with every_thread_taken():
        service.get("tools").expect(503)
        Api(api.url, openid_provider.signed_token(name, key=new_signing_key())).get("tools").expect(503)
    overloads.store_overload_counts()
    assert total(api, name) == 1


def test_calls_that_find_the_queue_full_are_counted_by_caller(api, monkeypatch):
    name = api.tool("def f(): pass")
    app = api.user_of(name)
    monkeypatch.setitem(vars(config), "max_queued_calls", 0)
    refused = app.call_async(name).expect(503)
    wait_for(lambda: total(api, app.name, "calls") == 1, "the count")
    assert total(api, app.name) == 0
    assert api.record(refused)["outcome"] == "unavailable"


def test_counts_wait_out_an_outage_in_bounded_memory(api, monkeypatch):
    def fail(*_):
        raise OperationalError("The database is down.")

    app = api.caller()
    strangers_before = total(api, None)
    with monkeypatch.context() as patch:
        patch.setattr(overloads, "write", fail)
        overloads.count_request(app.key)
        for number in range(6000):
            overloads.count_request(f"made up {number}")
        with contextlib.suppress(OperationalError):
            overloads.store_overload_counts()
        assert len(overloads._requests) < 5010
    overloads.store_overload_counts()
    assert total(api, app.name) == 1
    assert total(api, None) == strangers_before + 6000
