"""The rule editor on a tool's Policy tab, and the pages that name a deciding rule."""

from playwright.sync_api import expect

from tests.browsing import PageClient, check_accessibility, field, press, sign_in, submit
from tests.executor.rules.policies import ASKED, ask


def test_a_rule_is_drafted_from_an_example_tried_mended_and_saved(page, default_server, api):
    name = api.tool("def f(amount: float, customer_id: str | None = None): return 1")
    calls = [api.call(name, {"amount": amount}) for amount in (5, 500, 5000)]
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/tools/{name}/policy")
    for number, button in enumerate(("A large amount", "Another user's customer_id", "Add a rule"), 1):
        press(page, button)
        expect(field(page, "When")).to_have_count(number)
    field(page, "When").last.fill("arguments.amout > 1000")
    page.get_by_label("Then").last.select_option("deny")
    for send in (lambda: press(page, "Try on recent calls"), lambda: submit(page, "Save rules")):
        send()
        expect(page.locator(".rule .mistake")).to_contain_text("Did you mean amount?")
    field(page, "When").last.fill("arguments.amount > 1000")
    press(page, "Remove rule 2")
    expect(field(page, "When")).to_have_count(2)
    press(page, "Try on recent calls")
    expect(page.locator("#replay")).to_contain_text("Would have denied 1 of the last 3 calls")
    expect(page.locator("#replay a").first).to_have_attribute("href", f"/calls/{calls[2]['call_id']}")
    check_accessibility(page)
    assert api.get(f"tools/{name}")["rules"] == []
    submit(page, "Save rules")
    assert api.get(f"tools/{name}")["rules"] == [
        ask("arguments.amount > 100", message="amount is over 100."),
        {"when": "arguments.amount > 1000", "then": "deny"},
    ]


def test_the_record_the_approval_and_explain_show_the_rule_as_text(default_server, api):
    name = api.tool("def f(n: int): return 1", rules=[ask("arguments.n > 1", message="<b>Large</b>")])
    app = api.user_of(name)
    asked = app.call(name, {"n": 2})
    assert asked.refusal == ASKED
    pages = PageClient(default_server, "admin")
    explain = f'/explain?tool={name}&caller={app.name}&arguments={{"n":2}}'
    for path in (f"/calls/{asked['call_id']}", f"/approvals/{asked.error['approval_id']}", explain):
        words = pages.read(path)
        assert "arguments.n > 1" in words, path
        assert "<b>Large</b>" in words, path
