"""The connection to PostgreSQL breaks around a commit, and each statement still takes effect once."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from executor.storage.postgres_transactions import lock_statement
from tests.browsing import PageClient
from tests.client import in_parallel, unique
from tests.postgres_proxy import AFTER_COMMIT, BEFORE_COMMIT, BEFORE_STATEMENT, FROZEN, PostgresProxy
from tests.servers import Site
from tests.waiting import wait_for

pytestmark = pytest.mark.slow

MOMENTS = [BEFORE_STATEMENT, BEFORE_COMMIT, AFTER_COMMIT]
PAYMENT = {"cents": 1}


@pytest.fixture(scope="module")
def proxy(postgres):
    with PostgresProxy(postgres) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres, proxy):
    """Its server goes through the proxy, and its SQL and commands do not."""
    site = Site(tmp_path_factory.mktemp("proxied"), database_url=postgres.migrated_database())
    site.serve("--no-examples", database_url=proxy.url_for(site.settings["database_url"]))
    yield site
    site.stop()


@pytest.fixture
def api(site):
    return site.servers[0].admin


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_quota_counts_a_run_once(api, proxy, upstream, moment):
    pay = api.payment_tool(upstream, quota="10/month")
    api.call(pay, PAYMENT).expect(200)
    proxy.cut("quota:", moment)
    assert api.call(pay, PAYMENT).expect(200).headers["X-Quota-Remaining"] == "8"
    assert proxy.cuts == 1
    assert api.call(pay, PAYMENT).headers["X-Quota-Remaining"] == "7"


@pytest.mark.parametrize("moment", MOMENTS)
def test_an_idempotency_key_does_not_find_its_own_claim(api, proxy, upstream, moment):
    pay = api.payment_tool(upstream)
    key = {"Idempotency-Key": unique("key")}
    proxy.cut("INSERT INTO registry_idempotencykey", moment)
    first = api.call(pay, PAYMENT, key).expect(200)
    assert proxy.cuts == 1
    assert api.call(pay, PAYMENT, key).body == first.body
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_long_call_is_started_once(api, proxy, upstream, moment):
    pay = api.payment_tool(upstream)
    proxy.cut("request = ''", moment)
    assert api.wait_for_outcome(api.call_async(pay, PAYMENT))["outcome"] == "ok"
    assert proxy.cuts == 1
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("moment", [BEFORE_STATEMENT, AFTER_COMMIT])
def test_a_call_is_recorded_once(api, proxy, upstream, moment):
    pay = api.payment_tool(upstream)
    api.call(pay, PAYMENT).expect(200)
    user = unique("user")
    proxy.cut(user, moment)
    api.call(pay, PAYMENT, user_id=user).expect(200)
    assert proxy.cuts == 1
    assert [record["outcome"] for record in api.rows("calls", user_id=user)] == ["ok"]


def test_a_server_that_freezes_before_its_commit_does_not_keep_its_locks(api, proxy, upstream):
    pay = api.payment_tool(upstream, quota="10/month")
    api.call(pay, PAYMENT).expect(200)
    proxy.cut("quota:", FROZEN)
    # This succeeds only once PostgreSQL has ended the first transaction, since the second needs the same row.
    assert api.call(pay, PAYMENT).expect(200).headers["X-Quota-Remaining"] == "8"


def test_a_server_that_freezes_while_it_queues_a_call_does_not_block_the_queue(api, proxy, upstream):
    pay = api.payment_tool(upstream)
    proxy.cut("INSERT INTO registry_longcall", FROZEN)
    assert api.wait_for_outcome(api.call_async(pay, PAYMENT))["outcome"] == "ok"
    assert proxy.marker is None, "The connection was never frozen."
    assert len(upstream.requests) == 1


def test_a_server_that_freezes_while_it_asks_for_approval_does_not_block_the_caller(api, proxy, upstream):
    pay = api.payment_tool(upstream, requires_approval=True)
    proxy.cut("pg_advisory_xact_lock", FROZEN)
    assert api.call(pay, PAYMENT).refusal == (503, "unavailable")
    assert api.call(pay, PAYMENT).refusal == (403, "approval_required")


def test_the_wait_for_a_lock_that_another_server_holds_is_limited(site, api, upstream):
    pay = api.payment_tool(upstream, requires_approval=True)
    asked = api.call(pay, PAYMENT).error["approval_id"]
    [(scope,)] = site.sql(f"SELECT scope FROM registry_approval WHERE id = '{asked}'")
    registration = {"redirect_uris": ["http://127.0.0.1:1/callback"]}
    with psycopg.connect(site.settings["database_url"]) as holder:
        holder.execute(lock_statement(f"approvals of {scope}"))
        holder.execute(lock_statement("unused OAuth clients"))
        assert api.call(pay, {"cents": 2}).refusal == (503, "unavailable")
        assert api.user_of(pay).call(pay, {"cents": 2}).refusal == (403, "approval_required")
        assert api.anonymous().post("/oauth/register", registration).status == 503
    assert api.call(pay, {"cents": 2}).refusal == (403, "approval_required")
    assert api.anonymous().post("/oauth/register", registration).status == 201


def test_a_rate_limit_never_counts_a_call_twice(api, proxy, upstream):
    pay = api.payment_tool(upstream, rate_limit="10/day")
    api.call(pay, PAYMENT).expect(200)
    proxy.cut(":day", AFTER_COMMIT)
    assert api.call(pay, PAYMENT).refusal == (503, "unavailable")
    assert api.call(pay, PAYMENT).headers["X-RateLimit-Remaining"] == "7"


def test_a_connection_that_was_dropped_while_idle_fails_no_call(site, api, upstream):
    pay = api.payment_tool(upstream, rate_limit="10/day", quota="10/month")
    api.call(pay, PAYMENT).expect(200)
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    process_ids = [pid for pid, _ in site.sql(f"SELECT pid, pg_terminate_backend(pid) {others}")]
    wait_for(lambda: not site.sql(f"SELECT 1 {others} AND pid = ANY(ARRAY{process_ids})"), "them to end")
    answer = api.call(pay, PAYMENT).expect(200)
    assert answer.headers["X-RateLimit-Remaining"] == "8"
    assert answer.headers["X-Quota-Remaining"] == "8"


@contextlib.contextmanager
def quotas_locked(site):
    """Holds up the server's writes, so that those that arrive meanwhile form one batch."""
    with psycopg.connect(site.settings["database_url"]) as holder:
        holder.execute("LOCK registry_ratewindow IN SHARE MODE")
        yield


def call_in_one_batch(site, api, names):
    def all_have_arrived():
        return f"toolcrib_requests_in_progress {len(names)}.0" in api.get("/metrics").text

    with ThreadPoolExecutor(1) as thread:
        with quotas_locked(site):
            answers = thread.submit(in_parallel, len(names), lambda index: api.call(names[index], PAYMENT))
            wait_for(all_have_arrived, "the calls")
        return answers.result()


def test_a_statement_that_is_refused_fails_no_other_in_its_batch(site, api, upstream):
    pay = api.payment_tool(upstream, quota="100/month")
    doomed = api.payment_tool(upstream, quota="100/month")
    for name in (pay, doomed):
        api.call(name, PAYMENT).expect(200)
    [(tool_id,)] = site.sql(f"SELECT id FROM registry_tool WHERE name = '{doomed}'")
    site.sql(f"ALTER TABLE registry_ratewindow ADD CHECK (used < 2 OR key NOT LIKE 'quota:{tool_id}:%')")
    answers = call_in_one_batch(site, api, [pay] * 4 + [doomed] + [pay] * 4)
    assert [answer.status for answer in answers] == [200] * 4 + [503] + [200] * 4
    assert api.call(pay, PAYMENT).headers["X-Quota-Remaining"] == "90"


def test_the_log_ends_up_showing_what_a_caller_was_told_in_an_outage(site, api, proxy):
    name = api.tool("def f(): return 'a rare ' + 'result'")
    api.call("no_such_tool").expect(404)  # This opens the connection for records.
    proxy.cut("a rare result", AFTER_COMMIT, stay_down=True)
    answer = api.call(name)
    proxy.is_down = False
    assert answer.refusal == (503, "unavailable")
    outcome = f"SELECT outcome FROM registry_callrecord WHERE id = '{answer['call_id']}'"
    wait_for(lambda: site.sql(outcome) == [("unavailable",)], "the record", 20)
    assert site.command("audit", "verify").returncode == 0


def test_a_page_says_that_the_database_is_down_without_waiting_for_the_pool(site, proxy):
    server = site.servers[0]
    with contextlib.closing(PageClient(server, "admin")) as browser:
        server.skip_log_so_far()
        proxy.is_down = True
        try:
            page = browser.get("/tools", headers={"Accept": "text/html"})
        finally:
            proxy.is_down = False
    assert page.status_code == 503
    assert "cannot use its database" in page.text
    logged = wait_for(lambda: [e for e in server.events if "database failed" in e["message"]], "the log")
    # The pool reports only that its time is up, and never why.
    assert "connection failed" in logged[0]["message"]
