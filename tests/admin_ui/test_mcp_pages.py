"""From a client's pasted settings to an imported tool, and on to a change at the server, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from executor.core.config import config
from tests.browsing import check_accessibility, field, fill, follow, press, sign_in, submit
from tests.client import unique
from tests.mcp_servers import SdkServer, unruly, write_servers_file

PASTE = "Paste a client's settings"


@pytest.fixture
def form(in_process_server, page, tmp_path, monkeypatch):
    monkeypatch.setitem(vars(config), "mcp_servers", write_servers_file(tmp_path, {"own": unruly()}))
    sign_in(page, in_process_server)
    page.goto(f"{in_process_server.url}/connections?kind=mcp")
    return page


def test_from_pasted_settings_to_a_reviewed_change(api, form):
    page, name, role = form, unique("shop"), api.role()
    with SdkServer() as remote:
        remote.add("add", annotations={"readOnlyHint": True})
        remote.add("<i>other</i>", description="<img src=x onerror=alert(1)>")
        entry = {
            "url": f"{remote.url}?key=query-secret",
            "headers": {"Authorization": "Bearer header-secret"},
        }
        field(page, PASTE).fill(json.dumps({"mcpServers": {name: entry}}))
        field(page, "Allow private and loopback addresses").check()
        check_accessibility(page)
        submit(page, "Save connection")
        follow(page, "Import tools")
        fill(page, Name_prefix=f"{name}_", Roles_that_may_call=role)
        page.get_by_label("Believe the server").check()
        press(page, "Preview")
        field(page, f"{name}_i_other_i").uncheck()
        expect(page.locator("#tally")).to_have_text("1 of 2 chosen")
        check_accessibility(page)
        page.get_by_label("Publish at once").check()
        press(page, "Import")
        expect(page.locator("#tally")).to_have_text("1 imported")
        assert api.caller(role).call(f"{name}_add", {"a": 1}).result == "1"
        assert api.get(f"tools/{name}_add")["effect"] == "read"
        assert remote.requests[-1].headers["authorization"] == "Bearer header-secret"
        assert remote.requests[-1].query == "key=query-secret"

        remote.add("add", description="Adds, and more.", annotations={"readOnlyHint": True})
        remote.add("fresh")
        page.goto(f"{api.url}/connections/{name}")
        press(page, "Check for changes")
        press(page, "Mark as seen")
        expect(page.locator("#mcp-check")).not_to_contain_text("fresh")
        check_accessibility(page)
        follow(page, f"Compare the draft of {name}_add")
        submit(page, "Publish")
    assert api.get(f"tools/{name}_add")["description"] == "Adds, and more."


def test_what_each_form_of_settings_fills_in(form):
    page, outcome = form, form.locator("#mcp-settings-outcome")
    bridged = {
        "command": "npx",
        "args": ["-y", "mcp-remote@latest", "https://mcp.example.com/sse", "--header", "X-Key:${KEY}"],
        "env": {"KEY": "a:b"},
    }
    servers = {"bridged": bridged, "own": {"command": "rm"}, "foreign": {"command": "uvx"}}
    field(page, PASTE).fill(json.dumps({"servers": servers}))
    press(page, "bridged")
    expect(field(page, "Address")).to_have_value("https://mcp.example.com/sse")
    expect(field(page, "Secret headers")).to_have_value("X-Key: a:b")
    field(page, PASTE).fill('"foreign": {"command": "uvx"},')
    expect(outcome).to_contain_text("An operator must add it")
    field(page, PASTE).fill("{oops")
    expect(outcome).to_contain_text("not JSON")
    field(page, PASTE).fill(json.dumps({"mcpServers": {"own": servers["own"]}}))
    expect(page.get_by_label("Address", exact=True)).to_be_hidden()
    fill(page, Name=unique("own"))
    submit(page, "Save connection")
    expect(page.get_by_role("combobox", name="Server")).to_have_value("own")
