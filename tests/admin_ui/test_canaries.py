"""A canary in the browser."""

from playwright.sync_api import expect

from tests.administration.test_canaries import NEW, OLD, draft, failed_canary, states, with_canary
from tests.browsing import PageClient, check_accessibility, field, sign_in, submit


def test_a_draft_becomes_a_canary_that_is_widened_and_completed(page, default_server, api):
    name = api.tool(OLD)
    draft(api, name, NEW)
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/tools/{name}/edit")
    submit(page, "Canary…")
    submit(page, "Publish as a canary")
    expect(page.locator("#canary")).to_contain_text("Version 2 runs for 10% of callers and users.")
    field(page, "Percentage of callers and users").fill("60")
    submit(page, "Change percentage")
    expect(page.locator("h1")).to_contain_text("Canary v2, 60%")
    check_accessibility(page)
    submit(page, "Complete for everyone")
    assert states(api, name) == {1: "superseded", 2: "published"}


def test_stopping_twice_does_not_roll_the_published_version_back(in_process_server, api):
    name = with_canary(api)
    client = PageClient(in_process_server, "admin")
    assert "Canary v2, 50%" in client.read("/tools?state=canary")
    for status in (302, 409):
        stopped = client.send_form("POST", f"/tools/{name}/versions/change", {"action": "stop", "version": 2})
        assert stopped.status_code == status
    assert states(api, name) == {1: "published", 2: "withdrawn"}


def test_the_pages_say_why_a_canary_was_rolled_back(in_process_server, api, upstream):
    name, _ = failed_canary(api, upstream)
    reason = api.get(f"tools/{name}/canary")["reason"]
    client = PageClient(in_process_server, "admin")
    assert reason in client.read(f"/tools/{name}")
    assert reason in client.read("/changes")
