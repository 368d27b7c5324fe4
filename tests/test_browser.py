"""The UI, in Chromium."""

import json

from playwright.sync_api import expect

from tests.browsing import fill, follow, press, sign_in
from tests.client import Api, unique
from tests.servers import PASSWORD
from tests.test_openapi_import import warehouse

MARKUP = '<img src=x onerror="document.title=1"></textarea><b>bold</b>'


def test_write_call_edit_and_audit_a_tool(page, server, other_server):
    role, app, name = unique("shop"), unique("till"), unique("price")
    sign_in(page, server)
    follow(page, "Roles")
    fill(page, Name=role)
    press(page, "Save role")
    follow(page, "Callers")
    fill(page, Name=app)
    page.get_by_label(role, exact=True).check()
    press(page, "Save caller")
    follow(page, "Keys")
    page.get_by_label("Caller").select_option(app)
    press(page, "Create key")
    key = page.locator("#new-key").inner_text()

    follow(page, "Tools")
    follow(page, "New tool")
    code = 'def price(count: int) -> int:\n    """Price an order."""\n    print("pricing")\n    return count * 10\n'
    fill(page, Name=name, Code=code, Arguments='{"count": 2}', Rate_limit_per_caller="50/hour")
    page.get_by_label("Cache for").fill("600")
    page.get_by_label(role, exact=True).check()
    press(page, "Run")
    expect(page.locator("#outcome .result")).to_have_text("20")
    expect(page.locator("#outcome")).to_contain_text("pricing")
    press(page, "Publish")
    expect(page.get_by_role("status")).to_have_text("Published version 1.")

    clients = [Api(process.url, key) for process in (server, other_server)]
    answers = [client.call(name, {"count": 3}) for client in clients * 2]
    assert [answer.result for answer in answers] == [30] * 4
    assert (answers[-1]["cached"], answers[-1].headers["X-RateLimit-Remaining"]) == (True, "46")

    fill(page, Code=code.replace("10", "11"))
    press(page, "Save draft")
    expect(page.get_by_role("status")).to_have_text("Saved version 2 as a draft.")
    answers.append(clients[1].call(name, {"count": 3}))
    assert answers[-1].result == 30
    press(page, "Publish")
    expect(page.get_by_role("status")).to_have_text("Published version 2.")
    answers += [client.call(name, {"count": 3}) for client in clients]
    assert [answer.result for answer in answers[-2:]] == [33, 33]
    answers.append(clients[0].call(name, {"count": "many"}))

    follow(page, "Audit log")
    fill(page, Tool=name, Caller=app, Since="2020-01-01T00:00")
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(len(answers))
    assert "since=2019-12-31T15" in page.url  # The browser is in Tokyo.
    for answer in answers:
        expect(page.locator(f'a[href="/calls/{answer["call_id"]}"]')).to_be_visible()
    fill(page, Outcome="invalid_input")
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody a").click()
    expect(page.locator("main")).to_contain_text('count: Must be an integer, not the string "many".')

    page.goto(f"{server.url}/tools/{name}/versions")
    press(page, "Roll back to this")
    expect(page.get_by_role("status")).to_have_text("Rolled back to version 1.")
    assert [client.call(name, {"count": 3}).result for client in clients] == [30, 30]


def test_mistakes_are_shown_and_the_work_is_kept(page, default_server, api):
    sign_in(page, default_server)
    follow(page, "New tool")
    code = "\ndef f():\n    import os\n"
    fill(page, Name="add", Code=code, Rate_limit_per_caller="lots")
    press(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("already a tool named add")
    fill(page, Name=unique("tool"))
    press(page, "Publish")
    expect(page.locator(".mistake")).to_contain_text(["Line 3: os cannot be imported", "60/minute"])
    expect(page.get_by_label("Code", exact=True)).to_have_value(code)


def test_an_edit_does_not_overwrite_another_unawares(page, default_server, api):
    name = api.tool("def f(): return 1")
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/tools/{name}")
    api.tool("def f(): return 2", name)
    fill(page, Code="def f(): return 3")
    press(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("has changed since")
    assert api.call(name).result == 2


def test_opening_and_publishing_changes_nothing(page, default_server, api):
    role = api.role()
    fields = {
        "description": "\nTwo\nlines",
        "cache": {"ttl_seconds": 5, "scope": "shared"},
        "timeout_seconds": 2.5,
    }
    fields |= {
        "tests": [{"arguments": {"n": 2**70}}],
        "returns": {},
        "strict_arguments": True,
        "effect": "read",
    }
    fields |= {"tags": ["a, b"], "roles": [role], "owner": role, "role_rate_limits": {role: "1/day"}}
    before = api.save("def f(n: int): return n", **fields)
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/tools/{before['name']}")
    press(page, "Publish")
    expect(page.get_by_role("status")).to_have_text("Published version 1.")
    assert api.get(f"tools/{before['name']}")["revision"] == before["revision"]


def test_the_console(page, default_server):
    sign_in(page, default_server)
    follow(page, "New tool")
    outcome = page.locator("#outcome")
    fill(
        page,
        Code="def serial(n: int):\n    return (n + 2) // (n > 0)",
        Arguments='{"n": 1152921504606846977}',
    )
    page.keyboard.press("Control+Enter")
    expect(outcome.locator(".result")).to_have_text("1152921504606846979")
    fill(page, Arguments='{"n": 0}')
    page.get_by_label("Effect").select_option("write")
    press(page, "Run")
    press(page, "Run it for real")
    expect(outcome).to_contain_text("line 2, in serial")


def test_users_text_stays_text(page, server, admin):
    name = admin.tool(f"def f(t: str):\n    {MARKUP!r}\n    print(t)\n    return t", tags=[MARKUP])
    calls = [admin.call(name, {"t": MARKUP + "\0"}, user_id=MARKUP), admin.call(name, {MARKUP: "\ud83d"})]
    calls.append(admin.call("%3Cb%3Ebold%00"))
    sign_in(page, server)
    paths = [f"/?q={name}", f"/tools/{name}", f"/tools/{name}/versions", "/calls", f"/changes?subject={name}"]
    for path in paths + [f"/calls/{call['call_id']}" for call in calls]:
        assert page.goto(server.url + path).status == 200
        assert "<b>bold" in page.locator("main").text_content(), path
        expect(page.locator("main img, main b")).to_have_count(0)


def test_pages_follow_permissions(page, default_server, api):
    role = api.role("edit_tools")
    editor = api.caller(role, password=PASSWORD)
    other_call = api.call("add", {"a": 1, "b": 1})
    sign_in(page, default_server, editor.name)
    follow(page, "New tool")
    expect(page.get_by_label("Rate limit per caller")).to_be_disabled()
    fill(page, Name=(name := unique("greet")))
    press(page, "Publish")
    expect(page.get_by_role("status")).to_have_text("Published version 1.")
    assert api.get(f"tools/{name}")["owner"] == role
    expect(page.get_by_role("link", name="Keys")).to_have_count(0)
    for path in ("/keys", "/roles", "/callers", "/changes", "/tools/add", f"/calls/{other_call['call_id']}"):
        assert page.goto(default_server.url + path).status in (403, 404), path

    api.put(f"callers/{editor.name}", {"enabled": False})
    page.goto(default_server.url)
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()


def test_signing_in_and_passwords(page, new_site):
    server = new_site.serve("--no-examples")
    reset = new_site.command("password").stdout.strip()
    sign_in(page, server, password=reset)
    follow(page, "admin")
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


def test_status_and_api_reference(page, server):
    sign_in(page, server)
    follow(page, "Status")
    expect(page.locator("main")).to_contain_text("Landlock")
    follow(page, "API reference")
    expect(page.get_by_text("Call a tool.", exact=True)).to_be_visible()


def test_connections_and_http_and_sql_tools(page, default_server, api, upstream):
    link, http_tool, sql_tool = unique("shop"), unique("item"), unique("courses")
    sign_in(page, default_server)
    follow(page, "Connections")
    fill(page, Name=link, Address=upstream.url, Secret_headers="X-Key: hunter2-key")
    page.get_by_label("Allow private").check()
    press(page, "Save connection")
    press(page, "Test as saved")
    expect(page.get_by_role("status")).to_have_text("It answered HTTP 200.")
    assert "hunter2" not in page.content()
    fill(page, Address=f"{upstream.url}/v2")
    press(page, "Save connection")
    expect(page.get_by_role("alert")).to_contain_text("enter this secret again")

    for kind, name, connection, result in (
        ("HTTP", http_tool, link, '"ok": 1'),
        ("SQL", sql_tool, "catalog", "PY-101"),
    ):
        page.goto(f"{default_server.url}/new-tool")
        follow(page, kind)
        fill(page, Name=name, Description="Look it up.")
        page.get_by_label("Connection", exact=True).select_option(connection)
        press(page, "Run")
        expect(page.locator("#outcome .result")).to_contain_text(result)
        for _ in range(2):
            with page.expect_navigation():
                press(page, "Publish")
            expect(page.get_by_role("status")).to_have_text("Published version 1.")
    assert api.call(http_tool, {"id": 7}).status == api.call(sql_tool, {"level": "advanced"}).status == 200
    assert (upstream.requests[-1].path, upstream.requests[-1].headers["X-Key"]) == ("/items/7", "hunter2-key")


def test_importing_openapi(page, default_server, api, upstream):
    link, prefix = api.connection("http", upstream.url), unique("w") + "_"
    sign_in(page, default_server)
    follow(page, "Import OpenAPI")
    file = {"name": "api.json", "mimeType": "application/json", "buffer": json.dumps(warehouse()).encode()}
    page.get_by_label("Document").set_input_files(file)
    page.get_by_label("Connection").select_option(link)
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
