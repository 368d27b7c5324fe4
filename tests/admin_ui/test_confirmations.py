"""The browser asks before a change breaks something."""

import json

import pytest
from playwright.sync_api import expect

from tests.browsing import (
    PageClient,
    check_accessibility,
    field,
    hidden_fields,
    press,
    sign_in,
    submit,
    words_of,
)
from tests.client import python_tool, unique
from tests.servers import PASSWORD

# Django refuses to start that server once Playwright's event loop is running, so it is started first.
pytestmark = pytest.mark.usefixtures("in_process_server")


@pytest.fixture
def tool(api):
    """Its second version added a parameter, and a workflow calls it."""
    name = api.tool("def f(): return 1")
    api.tool("def f(a: int = 0): return 2", name)
    api.workflow(name)
    return name


@pytest.mark.parametrize(
    ("path", "button", "confirmation", "result"),
    [
        ("/tools/{}/policy", "Archive this tool", "Archive anyway", None),
        ("/tools?q={}", "Disable", "Disable anyway", None),
        ("/tools/{}/policy", "Save policy", "Save anyway", None),
        ("/tools/{}/versions", "Roll back to this", "Roll back anyway", 1),
    ],
)
def test_nothing_breaks_until_it_is_confirmed(
    page, default_server, api, tool, path, button, confirmation, result
):
    sign_in(page, default_server)
    page.goto(default_server.url + path.format(tool))
    if button == "Disable":
        field(page, f"Choose {tool}").check()
    if button == "Save policy":
        field(page, "Enabled").uncheck()
    submit(page, button)
    expect(page.get_by_role("alert")).to_contain_text("It is called by tool_")
    check_accessibility(page)
    assert api.call(tool).result == 2
    submit(page, confirmation)
    # The call above was news, so the question may be put once more.
    if page.locator(".question").count():
        expect(page.get_by_role("alert")).to_contain_text("called in the last 7 days by admin")
        submit(page, confirmation)
    assert api.call(tool).body.get("result") == result


def test_applying_definitions_asks_and_a_preview_only_warns(page, default_server, api, tool):
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/definitions")
    page.locator("#text").fill(json.dumps(python_tool("def f(): return 3", name=tool), indent="\t"))
    expect(page.locator(".numbered > div")).to_have_text("1 2 3 4 5 6 7")
    press(page, "Preview")
    expect(page.locator("#applied .notes")).to_contain_text("The parameter a was removed.")
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("The parameter a was removed.")
    assert api.call(tool).result == 2
    press(page, "Apply anyway")
    expect(page.locator("#applied")).to_contain_text("1 change made")
    assert api.call(tool).result == 3


def test_a_question_can_be_answered_only_by_the_one_who_was_asked(in_process_server, api, tool):
    path = f"/tools/{tool}/archive"
    question = PageClient(in_process_server, "admin").send_form("POST", path, {})
    other = PageClient(
        in_process_server, api.caller(api.role("edit_tools", scope="all"), password=PASSWORD).name
    )
    answer = other.send_form("POST", path, {"sealed_form": hidden_fields(question)["sealed_form"]})
    assert "this question was not put to you" in words_of(answer)
    assert api.call(tool).status == 200


def test_definitions_echo_no_secret_and_ask_for_no_variable(in_process_server):
    admin = PageClient(in_process_server, "admin")
    text = "connections: [{name: shop, kind: http, url: 'https://api.example', secret_headers: {X: '%s'}}]"
    assert "hunter2" not in admin.send_form("POST", "/definitions", {"text": text % "hunter2"}).text
    refused = words_of(admin.send_form("POST", "/definitions", {"text": text % "${KEY}"}))
    assert "Type the secret in place of ${KEY}." in refused


def openapi_file(*required):
    parameters = [
        {"name": name, "in": "query", "required": True, "schema": {"type": "string"}} for name in required
    ]
    document = {
        "openapi": "3.1.0",
        "paths": {"/bins": {"get": {"operationId": "bins", "parameters": parameters}}},
    }
    return {"name": "api.json", "mimeType": "application/json", "buffer": json.dumps(document).encode()}


def test_importing_again_asks_and_leaves_a_drafts_edits_out(page, default_server, api, tmp_path):
    connection, prefix = api.connection("http", "https://api.example"), unique("again") + "_"
    tool = f"{prefix}bins"

    def import_with_command(*required):
        (tmp_path / "api.json").write_bytes(openapi_file(*required)["buffer"])
        options = ["--connection", connection, "--prefix", prefix, "--publish"]
        return default_server.site.command("import_openapi", str(tmp_path / "api.json"), *options).stderr

    import_with_command()
    api.put(f"tools/{tool}", api.get(f"tools/{tool}").body | {"retries": 7}, draft="true").expect(200)
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/import")
    page.get_by_label("Document").set_input_files(openapi_file("site"))
    page.get_by_label("Connection").select_option(connection)
    page.get_by_label("Name prefix").fill(prefix)
    press(page, "Preview")
    page.get_by_label("Publish at once").check()
    press(page, "Import")
    expect(page.locator("tbody")).to_contain_text("The parameter site is now required.")
    expect(page.locator("tbody")).to_contain_text("Version 2, a draft, is set aside.")
    check_accessibility(page)
    assert api.get(f"tools/{tool}")["version"] == 1
    field(page, f"Publish {tool} anyway").check()
    press(page, "Publish anyway")
    expect(page.locator("tbody .badge").first).to_have_text("updated")
    assert api.get(f"tools/{tool}")["version"] == 3
    assert api.get(f"tools/{tool}")["retries"] == 0
    assert f"warning: {tool}: The parameter row is now required." in import_with_command("site", "row")


@pytest.mark.parametrize(
    ("question", "form"),
    [
        ("/tools/add/archive", "/tools/add/policy"),
        ("/tools/add/versions/change?page=2", "/tools/add/versions?page=2"),
        ("/switch-tools?q=add", "/tools?q=add"),
    ],
)
def test_signing_in_again_at_a_question_leads_back_to_its_form(in_process_server, question, form):
    person = PageClient(in_process_server)
    person.headers["Referer"] = in_process_server.url + question
    sign_in_page = person.send_form("POST", question, {"confirmed": "1"}).headers["Location"]
    person.follow_redirects = True
    answer = person.send_form("POST", sign_in_page, {"username": "admin", "password": PASSWORD})
    assert answer.url == in_process_server.url + form
    assert "Nothing was done" in words_of(answer)
