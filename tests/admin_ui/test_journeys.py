"""An author, an approver and an auditor, each from start to end in Chromium."""

import csv
import json
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.browsing import check_accessibility, expect_status, field, fill, follow, press, sign_in, submit
from tests.client import Api, unique
from tests.servers import PASSWORD
from tests.upstream import reply

DOUBLE = 'def double(n: int) -> int:\n    """Double a number."""\n    return n * 2\n'
STEP = '[{"id": "sum", "tool": "add", "arguments": {"a": "{{input.n}}", "b": %s}}]'
# For each kind: the label of its main field, working text, the result for n = 21, and text that fails when it runs.
KINDS = {
    "Python": ("Code", DOUBLE, 42, DOUBLE.replace("* 2", "// 0")),
    "SQL": (
        "Query",
        "SELECT :n * 2 AS twice",
        {"rows": [{"twice": 42}], "truncated": False},
        "SELECT json(:n || '{')",
    ),
    "HTTP": ("Path", "/double/{n}", 42, "/gone/{n}"),
    "Workflow": ("Steps", STEP % '"{{input.n}}"', 42, STEP % '"x"'),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_author_writes_tests_publishes_breaks_and_rolls_back(page, default_server, api, upstream, kind):
    label, good, result, broken = KINDS[kind]
    upstream.answers(
        lambda handler, request: reply(404 if "gone" in request.path else 200, 42)(handler, request)
    )
    name = unique("twice")
    outcome = page.locator("#outcome")
    connection = {"SQL": "catalog", "HTTP": api.connection("http", upstream.url)}.get(kind)
    sign_in(page, default_server)
    follow(page, "Tools")
    check_accessibility(page)
    follow(page, "New tool")
    follow(page, kind)
    if connection:
        field(page, "Connection").select_option(connection)
    fill(page, Name=name, Description="Double a number.", **{label: good})
    page.locator("#argument-form").get_by_label("n", exact=True).fill("21")
    page.keyboard.press("Control+Enter")
    expect(outcome.locator(".result")).to_contain_text("42")
    press(page, "Save as a test")
    press(page, "Run tests")
    expect(outcome.locator(".badge")).to_have_text("passed")
    check_accessibility(page)
    submit(page, "Publish")
    expect_status(page, "Published version 1.")
    assert api.call(name, {"n": 21}).result == result

    fill(page, **{label: broken})
    submit(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("tests")
    assert api.call(name, {"n": 21}).result == result
    fill(page, Saved_tests="")
    submit(page, "Publish")
    expect(page.get_by_role("status")).to_contain_text("Published version")
    assert api.call(name, {"n": 21}).status == 424

    follow(page, "Versions")
    expect(page.locator("ins").first).to_be_visible()
    check_accessibility(page)
    submit(page, "Roll back to this")
    expect_status(page, "Rolled back to version 1.")
    assert api.call(name, {"n": 21}).result == result
    follow(page, "Summary")
    expect(page.locator(".graph a")).to_have_count(int(kind == "Workflow"))
    expect(page.locator("tbody tr").first).to_contain_text("ok")
    check_accessibility(page)


def test_an_admin_gives_an_app_access_and_every_process_sees_it(page, server, other_server):
    role, app, name = unique("shop"), unique("till"), unique("double")
    sign_in(page, server)
    follow(page, "Access")
    follow(page, "Roles")
    fill(page, Name=role)
    submit(page, "Save role")
    follow(page, "Users and apps")
    fill(page, Name=app)
    field(page, role).check()
    submit(page, "Save caller")
    follow(page, "Keys")
    page.get_by_label("Caller").select_option(app)
    submit(page, "Create key")
    clients = [Api(process.url, page.locator("#new-key").inner_text()) for process in (server, other_server)]

    page.goto(f"{server.url}/new-tool")
    fill(page, Name=name, Code=DOUBLE, Rate_limit_per_caller="50/hour")
    page.get_by_label("Cache for").fill("600")
    field(page, role).check()
    submit(page, "Publish")
    answers = [client.call(name, {"n": 3}) for client in clients * 2]
    assert [answer.result for answer in answers] == [6] * 4
    assert answers[-1]["cached"] is True
    assert answers[-1].headers["X-RateLimit-Remaining"] == "46"

    fill(page, Code=DOUBLE.replace("2", "3"))
    submit(page, "Save draft")
    expect_status(page, "Saved version 2 as a draft.")
    assert clients[1].call(name, {"n": 3}).result == 6
    submit(page, "Publish")
    assert [client.call(name, {"n": 3}).result for client in clients] == [9, 9]

    follow(page, "Policy")
    submit(page, "Clear cache")
    assert clients[1].call(name, {"n": 3})["cached"] is False
    field(page, role).uncheck()
    submit(page, "Save policy")
    assert [client.call(name, {"n": 3}).status for client in clients] == [404, 404]


def test_an_approver_decides_on_a_phone(page, default_server, api, upstream):
    team = api.role("approve")
    name = api.payment_tool(upstream, requires_approval=True, owner=team)
    app = api.user_of(name)
    approver = api.caller(team, password=PASSWORD)
    page.set_viewport_size({"width": 375, "height": 667})
    sign_in(page, default_server, approver.name)
    for cents, decision in ((900, "Deny"), (5, "Approve")):
        assert app.call(name, {"cents": cents}).refusal == (403, "approval_required")
        press(page, "Menu")
        page.get_by_role("link", name="Approvals").click()
        expect(page.locator(".item")).to_have_count(1)
        check_accessibility(page)
        page.locator(".item").click()
        expect(page.locator("pre").first).to_contain_text(f'"cents": {cents}')
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        check_accessibility(page)
        fill(page, Reason="I looked.")
        submit(page, decision)
    assert "I looked." in app.call(name, {"cents": 900}).error["message"]
    assert app.call(name, {"cents": 5}).status == 200
    assert [json.loads(request.body) for request in upstream.requests] == [{"cents": 5}]


def test_an_auditor_finds_why_a_call_failed_yesterday(page, own_site):
    server = own_site.serve()
    api = server.admin
    api.tool("def share(n: int):\n    return 100 // n", "share")
    steps = [{"id": "each", "tool": "share", "arguments": {"n": "{{input.n}}"}}]
    api.define("workflow", {"steps": steps}, "split_bill").expect(201)
    failed, *_ = (
        api.call("split_bill", {"n": n}, user_id=user) for n, user in ((0, "=ann"), (4, "bo"), (0, "cy"))
    )
    yesterday = (datetime.now(UTC) - timedelta(days=1)).replace(tzinfo=None)
    zone = "+00" if "database_url" in own_site.settings else ""
    own_site.sql(f"UPDATE registry_callrecord SET started_at = '{yesterday}{zone}' WHERE user_id != 'cy'")

    sign_in(page, server, api.caller(api.role("read_audit", scope="all"), password=PASSWORD).name)
    check_accessibility(page)
    follow(page, "Audit log")
    fill(page, Tool="split_bill", Outcome="error")
    page.get_by_label("Period").select_option("yesterday")
    submit(page, "Filter")
    assert "T15%3A00%3A00" in page.url  # Midnight in Tokyo, where the browser is.
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody time")).to_have_text(f"{yesterday + timedelta(hours=9):%Y-%m-%d %H:%M:%S}")
    check_accessibility(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    [row] = csv.DictReader(download.value.path().open(encoding="utf-8-sig"))
    assert row["id"] == failed["call_id"]
    assert row["user_id"] == "'=ann"

    page.locator("tbody a").click()
    expect(page.locator(".waterfall li")).to_have_count(2)
    check_accessibility(page)
    follow(page, "share")
    expect(page.locator("main")).to_contain_text("line 2, in share")
    expect(page.locator("main")).to_contain_text("ZeroDivisionError")

    follow(page, "Audit log")
    follow(page, "Changes")
    page.locator("summary", has_text="split_bill").first.click()
    expect(page.locator(".diff .added").first).to_be_visible()
    check_accessibility(page)
    follow(page, "Verification")
    submit(page, "Verify now")
    expect(page.locator("#verdict")).to_contain_text("tampered with")  # This test changed the times.
