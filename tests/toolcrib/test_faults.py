"""Redis, PostgreSQL, a process or the disk fails while calls are being made."""

import contextlib
import errno
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browsing import sign_in
from tests.client import in_parallel
from tests.load import ADD, Load
from tests.servers import Postgres, children, find_program, frozen, running_process_ids
from tests.upstream import reply_when_set
from tests.waiting import wait_for

AS_A_BROWSER = {"Accept": "text/html", "Cookie": f"toolcrib_session={'a' * 32}"}


@pytest.fixture
def own_postgres(new_site):
    server = Postgres()
    new_site.settings["database_url"] = server.new_database()
    yield server
    new_site.stop()
    server.remove()


@pytest.mark.parametrize("fault", ["stopped", "frozen"])
def test_calls_go_on_while_redis_is_down(new_site, own_redis, fault):
    server = new_site.serve(redis_url=own_redis.url)
    admin = server.admin
    code = "import random\ndef f(): return random.random()"
    cached = admin.tool(code, cache={"ttl_seconds": 600}, rate_limit="1000000/hour")
    limited = admin.tool(code, rate_limit="10/hour")
    with Load(admin, (cached, {})) as load:
        with frozen(own_redis.process.pid) if fault == "frozen" else contextlib.nullcontext(own_redis.stop()):
            wait_for(lambda: "Redis failed" in server.log, "the warning")
            # These would take minutes if each call waited for Redis to time out.
            load.wait_for_streak(200, 300)
            assert [a.status for a in in_parallel(30, lambda _: admin.call(limited))].count(200) == 10
            assert admin.call(cached).result != admin.call(cached).result
            wait_for(lambda: not admin.get("/readyz").expect(200)["checks"]["redis"], "the check")
        if fault == "stopped":
            own_redis.start()
        wait_for(lambda: admin.call(cached)["cached"], "the cache")
    assert load.outcomes == {"ok"}
    assert load.transport_errors == []
    assert server.log.count("Redis failed") == 1
    load.assert_all_recorded(admin)


def test_calls_are_refused_while_postgres_restarts_and_then_resume(own_postgres, new_site, upstream):
    server = new_site.serve("--workers", "2")
    admin = server.admin
    gate = threading.Event()
    pay, slow = admin.payment_tool(upstream), admin.payment_tool(upstream)
    upstream.answers(reply_when_set(gate, 7), reply_when_set(gate, 7))
    accepted = admin.call_async(slow, {"cents": 1})
    wait_for(lambda: upstream.requests, "the payment")
    with Load(admin) as load:
        own_postgres.stop()
        gate.set()
        load.wait_for_streak(503)
        refused = admin.call(pay, {"cents": 1})
        assert refused.refusal == (503, "unavailable")
        assert refused.error["retry"] is True
        assert len(upstream.requests) == 1
        assert admin.get("roles").refusal == (503, "unavailable")
        page = admin.get("/tools", headers=AS_A_BROWSER).expect(503)
        assert "<h1>" in page.text
        assert "database" in page.text
        assert page.headers["Retry-After"] == "1"
        assert admin.get("/healthz").status == 200
        assert admin.get("/readyz").expect(503)["checks"]["database"] is False
        own_postgres.start()
        load.wait_for_streak(200)
    wait_for(lambda: admin.get("/readyz").status == 200, "readiness")
    assert {answer.status for answer in in_parallel(16, lambda _: admin.get("roles"))} == {200}
    assert admin.wait_for_outcome(accepted)["reply"]["result"] == 7
    assert load.outcomes == {"ok", "unavailable"}
    assert load.transport_errors == []
    assert "Traceback" not in server.log
    load.assert_all_recorded(admin)
    assert new_site.command("audit", "verify").returncode == 0


def test_an_open_page_says_what_is_down(own_postgres, new_site, browser):
    server = new_site.serve()
    with browser.new_context() as context:
        listing, matrix = context.new_page(), context.new_page()
        sign_in(listing, server)
        server.admin.put("roles/clerks", {}).expect(200, 201)
        listing.goto(f"{server.url}/tools")
        matrix.goto(f"{server.url}/matrix?q=add")
        search = listing.get_by_role("searchbox")
        rows = listing.locator("#found")
        box = matrix.locator("[data-tool=add] [value=clerks]")
        before = rows.text_content()
        own_postgres.stop()
        try:
            search.fill("nothing")
            box.click()
            for page in (listing, matrix):
                expect(page.get_by_role("alert")).to_have_text(
                    "Toolcrib cannot use its database just now. Try again shortly."
                )
        finally:
            own_postgres.start()
        assert rows.text_content() == before
        assert not box.is_checked()
        wait_for(lambda: server.admin.get("roles").status == 200, "the database")
        search.fill("add")
        expect(listing.get_by_role("alert")).to_be_hidden()
        server.stop()
        search.fill("ad")
        expect(listing.get_by_role("alert")).to_have_text("The server cannot be reached.")


def test_a_faulty_query_is_logged_with_its_traceback(own_site):
    server = own_site.serve()
    own_site.sql("ALTER TABLE django_session RENAME TO elsewhere")
    server.admin.get("/tools", headers=AS_A_BROWSER).expect(503)
    logged = wait_for(lambda: [e for e in server.events if "database failed" in e["message"]], "the log")
    assert "django_session" in logged[0]["traceback"]


def test_calls_are_refused_while_postgres_hangs_and_then_resume(own_postgres, new_site):
    admin = new_site.serve().admin
    postmaster = int((own_postgres.folder / "data/postmaster.pid").read_text().split()[0])
    with Load(admin) as load:
        admin.get("roles").expect(200)
        with frozen(postmaster), frozen(*children(postmaster)):
            # A page uses Django's connection pool first, while a call uses connections of its own.
            assert admin.get("/tools", headers=AS_A_BROWSER).status == 503
            wait_for(lambda: admin.get("/readyz").status == 503, "the check")
            load.wait_for_streak(503, 1)
        load.wait_for_streak(200)
    load.assert_all_recorded(admin)


def test_a_killed_server_process_is_replaced(own_site):
    server = own_site.serve("--workers", "2")
    with Load(server.admin) as load:
        victim = children(server.process.pid)[0]
        orphans = {*children(victim), *(each for template in children(victim) for each in children(template))}
        os.kill(victim, signal.SIGKILL)
        wait_for(lambda: len({*children(server.process.pid)} - {victim}) == 2, "its successor")
        load.wait_for_streak(200)
    wait_for(lambda: not orphans & running_process_ids(), "its sandbox to end")
    assert load.outcomes == {"ok"}
    load.assert_all_recorded(server.admin)
    assert own_site.command("audit", "verify").returncode == 0


def test_a_killed_sandbox_template_is_replaced(new_site):
    server = new_site.serve()
    with Load(server.admin) as load:
        for _ in range(3):
            workers = server.sandbox_workers()
            os.kill(*server.templates(), signal.SIGKILL)
            load.wait_for_streak(200)
            wait_for(lambda lost=workers: not lost & running_process_ids(), "its workers to end")
    assert load.outcomes <= {"ok", "unavailable"}
    assert load.transport_errors == []
    load.assert_all_recorded(server.admin)


def test_calls_are_refused_while_the_disk_is_full(new_site, upstream):
    new_site.data.mkdir()
    mount = f'mount -t tmpfs -o size=24m tmpfs "{new_site.data}" && exec "$@"'
    small_disk = [find_program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*small_disk, "true"]).returncode:
        pytest.skip("This system lets no test mount a small disk of its own.")
    new_site.launcher = small_disk + new_site.launcher
    server = new_site.serve()
    admin = server.admin
    filler = Path(f"/proc/{server.process.pid}/root{new_site.data}/filler")
    pay = admin.payment_tool(upstream)
    with Load(admin, ADD) as load:
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            filler.write_bytes(bytes(24 * 2**20))
        load.wait_for_streak(503)
        assert admin.call(pay, {"cents": 1}).refusal == (503, "unavailable")
        assert upstream.requests == []
        assert admin.call_async(pay, {"cents": 1}).refusal == (503, "unavailable")
        assert admin.put("roles/r", {}).refusal == (503, "unavailable")
        assert admin.get("/readyz").status == 503
        filler.unlink()
        load.wait_for_streak(200)
    wait_for(lambda: admin.get("/readyz").status == 200, "readiness")
    assert load.outcomes == {"ok", "unavailable"}
    assert load.transport_errors == []
    assert upstream.requests == []
    load.assert_all_recorded(admin)
