"""The pages around the editor, in Chromium."""

import json
import subprocess

from playwright.sync_api import expect

from tests.administration.test_openapi_import import warehouse
from tests.browsing import check_accessibility, expect_status, field, fill, follow, press, sign_in, submit
from tests.client import unique
from tests.provider_replies import Stopped
from tests.servers import PASSWORD
from tests.waiting import wait_for


def test_an_empty_install_leads_to_a_first_call_and_then_charts_it(page, own_site):
    server = own_site.serve("--no-examples")
    sign_in(page, server)
    expect(page.locator("main")).to_contain_text("Landlock")
    check_accessibility(page)
    follow(page, "New tool")
    fill(page, Name="greet")
    page.get_by_label("Cache for").fill("60")
    submit(page, "Publish")
    follow(page, "Overview")
    command = page.locator("[data-pane=curl]").inner_text()
    environment = {"TOOLCRIB_API_KEY": server.admin.key}
    for _ in range(3):
        assert (
            json.loads(subprocess.check_output(command, shell=True, env=environment))["result"]
            == "Hello, text."
        )
    server.admin.call("greet").expect(422)

    def figures():
        page.reload()
        return [text.split()[0] for text in page.locator(".figure").all_inner_texts()]

    wait_for(lambda: figures()[:2] == ["4", "1"], "the calls to be counted")
    expect(page.locator(".chart canvas")).to_have_count(4)
    expect(page.locator("section", has_text="Failing tools")).to_contain_text("1 of 4")


def test_search_filters_and_switching_many_tools(page, server, admin):
    stem, tag = unique("bulk"), unique("标签")
    names = [admin.tool("def f(): pass", f"{stem}x{n}", tags=[tag] if n > 0 else []) for n in range(3)]
    sign_in(page, server)
    follow(page, "Tools")
    page.wait_for_load_state("networkidle")
    page.keyboard.press("/")
    page.keyboard.type(f"{stem}x")
    expect(page.locator("td.name")).to_have_text(names)
    field(page, "Tag").select_option(tag)
    expect(page.locator("td.name")).to_have_text(names[1:])
    field(page, "All tools on this page").check()
    submit(page, "Disable")
    expect_status(page, "Disabled 2 tools.")
    assert [admin.call(name).status for name in names] == [200, 404, 404]
    field(page, "State").select_option("live")
    expect(page.locator("tbody")).to_have_text("No tool matches.")


def test_a_search_after_the_sign_in_has_expired_asks_for_a_new_one(page, default_server):
    sign_in(page, default_server)
    follow(page, "Tools")
    page.wait_for_load_state("networkidle")
    page.context.clear_cookies()
    page.get_by_role("searchbox").fill("add")
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()


def test_a_search_that_a_proxy_refuses_leaves_the_list(page, default_server):
    sign_in(page, default_server)
    follow(page, "Tools")
    page.wait_for_load_state("networkidle")
    page.route("**/tools?*", lambda route: route.fulfill(status=429, body="<h1>Slow down</h1>"), times=1)
    page.get_by_role("searchbox").fill("add")
    expect(page.get_by_role("alert")).to_have_text("The request failed with HTTP status 429.")
    page.get_by_role("searchbox").fill("nothing like it")
    expect(page.locator("tbody")).to_have_text("No tool matches.")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_grant_in_the_access_matrix_shows_on_the_explain_page(page, default_server, api):
    role = api.put(f"roles/{unique('a')}", {})["name"]
    name = api.tool("def f(): return 1")
    app = api.caller(role)
    sign_in(page, default_server)
    for verdict, status in (("may", 200), ("may not", 404)):
        page.goto(f"{default_server.url}/matrix?q={name}")
        field(page, f"{role} may call {name}").click()
        expect(page.get_by_role("status")).to_contain_text(name)
        assert app.call(name).status == status
        follow(page, "Explain")
        fill(page, Tool=name, Caller=app.name)
        submit(page, "Explain")
        expect(page.locator("h2")).to_have_text(f"{app.name} {verdict} call {name} now")


def test_the_live_tail(page, default_server, api):
    name = api.tool("def f(): return 1")
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/calls?tool={name}")
    follow(page, "Live tail")
    for count in (1, 2):
        api.call(name)
        expect(page.locator("tbody a")).to_have_count(count)
    expect(page.locator("tbody time").first).not_to_contain_text("UTC")


def test_the_playground_has_only_the_chosen_roles_tools(page, default_server, api, provider):
    role = api.role()
    connection = provider.connect(api)
    name = api.tool("def f(): return 'مرحبا'", roles=[role])
    provider.says([(name, {}), ("add", {"a": 1, "b": 1})], "Done.")
    sign_in(page, default_server)
    follow(page, "Playground")
    page.get_by_label("Model").select_option(connection)
    page.get_by_label("As the role").select_option(role)
    fill(page, Message="Say hello.")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text("Done.")
    expect(page.locator(".step summary .badge")).to_have_text(["ok", "unknown_tool"])
    assert "add" not in provider.requests[0].tools
    check_accessibility(page)
    record = api.get(page.get_by_role("link", name="Its record").first.get_attribute("href")[1:])
    assert record["caller"] == "admin"
    assert record["door"] == "playground"
    assert record["result"] == "مرحبا"


def test_the_playground_says_when_there_is_no_answer(page, default_server, api, provider):
    connection = provider.connect(api)
    provider.says(
        [("add", {"a": 40, "b": 2})], '<tool_call>{"name": "add"}', Stopped("I cannot.", "content_filter")
    )
    sign_in(page, default_server)
    follow(page, "Playground")
    page.get_by_label("Model").select_option(connection)
    fill(page, Message="Add 40 and 2.")
    page.keyboard.press("Enter")
    expect(page.locator(".no-answer")).to_contain_text("The model gave no answer.")
    expect(page.locator(".step").get_by_text("42", exact=True)).to_be_visible()
    fill(page, Message="Do something forbidden.")
    page.keyboard.press("Enter")
    expect(page.locator(".no-answer").last).to_have_text("The model or its provider refused: I cannot.")
    check_accessibility(page)


def test_definitions_are_previewed_and_never_read_the_servers_environment(page, default_server, api):
    name = unique("pasted")
    sign_in(page, default_server)
    follow(page, "Definitions")
    text = page.locator("#text")
    text.fill(json.dumps({"name": name, "kind": "python", "spec": {"code": "def f(): return 7"}}))
    press(page, "Preview")
    expect(page.locator("#applied h2")).to_have_text("1 change would be made")
    assert api.call(name).status == 404
    press(page, "Apply")
    expect(page.locator("#applied h2")).to_have_text("1 change made")
    assert api.call(name).result == 7
    connection = {
        "name": name,
        "kind": "http",
        "url": "https://api.example",
        "secret_headers": {"X": "${PATH}"},
    }
    text.fill(json.dumps({"connections": [connection]}))
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("PATH")
    assert api.get(f"connections/{name}").status == 404


def test_dark_pages_are_legible(page, default_server):
    sign_in(page, default_server)
    press(page, "Light or dark")
    for path in ("tools/add/edit", "calls", "callers", "keys", "connections", "tools/add/policy"):
        page.goto(f"{default_server.url}/{path}")
        expect(page.locator("body")).to_have_css("background-color", "rgb(16, 17, 20)")
        check_accessibility(page)


def test_pages_follow_permissions(page, default_server, api):
    role = api.role("edit_tools")
    editor = api.caller(role, password=PASSWORD)
    other_call = api.call("add", {"a": 1, "b": 1})
    sign_in(page, default_server, editor.name)
    follow(page, "Tools")
    follow(page, "New tool")
    expect(page.get_by_label("Rate limit per caller")).to_be_disabled()
    fill(page, Name=(name := unique("greet")))
    press(page, "Publish")
    expect(page.get_by_role("status")).to_have_text("Published version 1.")
    assert api.get(f"tools/{name}")["owner"] == role
    expect(page.get_by_role("link", name="Connections")).to_have_count(0)
    for path in (
        "/keys",
        "/roles",
        "/callers",
        "/changes",
        "/tools/add/edit",
        f"/calls/{other_call['call_id']}",
    ):
        assert page.goto(default_server.url + path).status in (403, 404), path

    api.put(f"callers/{editor.name}", {"enabled": False})
    page.goto(default_server.url)
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()


def test_signing_in_and_passwords(page, new_site):
    server = new_site.serve("--no-examples")
    reset = new_site.command("password").stdout.strip()
    sign_in(page, server, password=reset)
    follow(page, "admin")
    follow(page, "Change password")
    fill(page, Current_password=reset, New_password="a new long password")
    press(page, "Change password")
    expect(page.get_by_role("status")).to_have_text("Your password has been changed.")
    assert page.request.post(f"{server.url}/keys", form={"caller": "admin"}).status == 403  # No CSRF token.
    assert page.request.get(f"{server.url}/api/v1/calls").status == 401  # A session is not a key.
    press(page, "Sign out")
    for _ in range(25):
        sign_in(page, server, password=reset)
        if "Too many tries" in page.get_by_role("alert").inner_text():
            return
    raise AssertionError("Guessing was never slowed.")


def test_the_api_reference(page, default_server):
    sign_in(page, default_server)
    follow(page, "API reference")
    expect(page.get_by_text("Call a tool.", exact=True)).to_be_visible()


def test_a_connection_is_saved_and_tested(page, default_server, upstream):
    connection = unique("shop")
    sign_in(page, default_server)
    follow(page, "Connections")
    fill(page, Name=connection, Address=upstream.url, Secret_headers="X-Key: hunter2-key")
    page.get_by_label("Allow private").check()
    press(page, "Save connection")
    press(page, "Test as saved")
    expect(page.get_by_role("status")).to_have_text("It answered HTTP 200.")
    assert "hunter2" not in page.content()
    fill(page, Address=f"{upstream.url}/v2")
    press(page, "Save connection")
    expect(page.get_by_role("alert")).to_contain_text("enter this secret again")


def test_importing_openapi(page, default_server, api, upstream):
    connection = api.connection("http", upstream.url)
    prefix = unique("w") + "_"
    sign_in(page, default_server)
    follow(page, "Tools")
    follow(page, "Import")
    file = {"name": "api.json", "mimeType": "application/json", "buffer": json.dumps(warehouse()).encode()}
    page.get_by_label("Document").set_input_files(file)
    page.get_by_label("Connection").select_option(connection)
    fill(page, Name_prefix=prefix)
    press(page, "Preview")
    expect(page.locator("#operations")).to_contain_text("Its body is multipart")
    page.get_by_label("All operations").uncheck()
    page.get_by_label(f"{prefix}search").check()
    press(page, "Import")
    follow(page, f"{prefix}search")
    press(page, "Publish")
    expect(page.get_by_role("status")).to_have_text("Published version 1.")
    assert [tool["name"] for tool in api.rows("tools", q=prefix, managed="true")] == [f"{prefix}search"]


def test_searching_a_large_openapi_document(page, default_server, api, upstream):
    connection = api.connection("http", upstream.url)
    prefix = unique("w") + "_"
    document = warehouse() | {"info": {"description": "x" * 5_000_000}}
    document["paths"] |= {
        f"/aisles/{number}": {"get": {"tags": [f"row{number % 100}x"]}} for number in range(300)
    }
    sign_in(page, default_server)
    follow(page, "Tools")
    follow(page, "Import")
    page.get_by_label("Connection").select_option(connection)
    fill(page, Name_prefix=prefix)

    def preview(text):
        file = {"name": "api.json", "mimeType": "application/json", "buffer": text.encode()}
        page.get_by_label("Document").set_input_files(file)
        press(page, "Preview")

    preview("{}")
    expect(page.get_by_role("alert")).to_contain_text("is not an OpenAPI 3")
    preview(json.dumps(document))
    expect(page.locator("#tally")).to_have_text("308 of 308 chosen, 3 skipped")
    page.get_by_label("All operations").uncheck()
    page.get_by_label("Search operations").fill("post /CRATES")
    page.locator("tbody tr:visible summary").click()
    expect(page.locator("tbody tr:visible")).to_contain_text('"exclusiveMinimum": 0')
    page.get_by_label("Search operations").fill("row7x")
    page.get_by_label("All operations").check()
    expect(page.locator("#tally")).to_contain_text("3 of 308 chosen")
    press(page, "Import")
    expect(page.locator("#tally")).to_have_text("3 imported")
    names = {tool["name"] for tool in api.rows("tools", q=prefix, managed="true")}
    assert names == {f"{prefix}get_aisles_{number}" for number in (7, 107, 207)}
