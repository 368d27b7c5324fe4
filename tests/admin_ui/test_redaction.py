"""The redaction form on a tool's Policy tab."""

from playwright.sync_api import expect

from tests.browsing import check_accessibility, field, press, sign_in, submit


def test_a_policy_is_tried_corrected_and_saved(page, default_server, api):
    name, role = api.tool("def f(): return {'phone': '555', 'note': 'ann@example.com'}"), api.role()
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/tools/{name}/policy")
    page.get_by_text("Redact results").click()
    field(page, "Email addresses").check()
    field(page, "Paths").fill("phone\n\n")
    page.get_by_role("group", name="Exempt roles").get_by_label(role, exact=True).check()
    field(page, "A sample result").fill('{"phone": "555", "note": "<b> ann@example.com"}')
    press(page, "Try on the sample")
    expect(page.locator("#redacted-sample")).to_contain_text('"note": "<b> [redacted]"')
    expect(page.locator("#redacted-sample")).not_to_contain_text("555")
    check_accessibility(page)
    assert api.get(f"tools/{name}")["redact"] is None

    field(page, "Regular expressions").fill("(?=a)b")
    submit(page, "Save redaction")
    expect(page.locator(".mistake")).to_contain_text("cannot be matched in linear time")
    field(page, "Regular expressions").fill("a{2,3}")
    submit(page, "Save redaction")
    saved = {"paths": ["phone"], "patterns": ["email", "a{2,3}"], "except_roles": [role]}
    assert api.get(f"tools/{name}")["redact"] == saved
    submit(page, "Save policy")
    assert api.call(name).result == {"phone": "[redacted]", "note": "[redacted]"}
