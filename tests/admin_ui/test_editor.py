"""The editor and its console, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.browsing import expect_status, field, fill, follow, press, set_arguments, sign_in, submit
from tests.client import unique


@pytest.fixture
def editor(page, default_server):
    sign_in(page, default_server)
    return lambda path="new-tool": page.goto(f"{default_server.url}/{path}")


def test_mistakes_are_marked_on_their_line_while_typing(page, editor):
    editor()
    fill(page, Code="def f():\n    x = 1\n    import os\n")
    expect(page.locator(".cm-lintRange-error")).to_have_text("import os")
    fill(page, Code='def f(city: str):\n    """Weather."""')
    expect(page.locator(".cm-lintRange-error, .mistake")).to_have_count(0)
    expect(page.locator("#check-result")).to_contain_text('"city"')
    expect(page.get_by_label("Advice")).to_contain_text("city")
    field(page, "Provider").select_option("anthropic")
    expect(page.locator("#check-result")).to_contain_text("input_schema")
    expect(field(page, "Provider")).to_contain_text("openai-chat strict")

    editor("new-tool?kind=sql")
    field(page, "Connection").select_option("catalog")
    fill(page, Query="SELECT id\nFROM courses\nWHERE WHERE")
    expect(page.locator(".mistake")).to_contain_text("syntax error")
    expect(page.locator(".tok-keyword").first).to_have_text("SELECT")


def test_a_query_that_cannot_be_checked_gets_a_warning(page, editor, default_server, tmp_path):
    missing = default_server.admin.connection("sql", f"sqlite:///{tmp_path}/missing.db")
    editor("new-tool?kind=sql")
    field(page, "Connection").select_option(missing)
    expect(page.get_by_label("Warnings")).to_contain_text("cannot be reached")


def test_work_survives_a_refusal_and_a_reload(page, editor):
    editor()
    code = "\ndef f():\n    import os\n"
    fill(page, Name="add", Code=code, Rate_limit_per_caller="lots")
    submit(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("already a tool named add")
    fill(page, Name=unique("tool"))
    submit(page, "Publish")
    expect(page.locator(".mistake")).to_contain_text(["Line 3: os cannot be imported", "60/minute"])
    page.reload()
    expect(page.locator("#restored")).to_be_visible()
    expect(page.locator("[name='spec.code']")).to_have_value(code)
    submit(page, "Discard")
    expect(field(page, "Code")).to_contain_text("def greet")


def test_an_edit_warns_before_it_overwrites_another(page, editor, api):
    name = api.tool("def f(): return 1")
    editor(f"tools/{name}/edit")
    api.tool("def f(): return 2", name)
    fill(page, Code="def f(): return 3")
    expect(page.locator("#check-result")).to_contain_text("Someone has saved")
    page.reload()
    submit(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("has changed since")
    expect(page.locator("del")).to_contain_text("return 2")
    assert api.call(name).result == 2
    submit(page, "Publish")
    assert api.call(name).result == 3


def test_opening_and_publishing_changes_nothing(page, editor, api):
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
    editor(f"tools/{before['name']}/edit")
    submit(page, "Publish")
    expect_status(page, "Published version 1.")
    follow(page, "Policy")
    submit(page, "Save policy")
    assert api.get(f"tools/{before['name']}")["revision"] == before["revision"]


def test_the_parameter_builder_keeps_every_schema_keyword(page, editor, api):
    odd = {"type": ["integer", "null"], "maximum": 2**70 + 1, "x-note": {"2": "b", "1": "a"}}
    schema = {"type": "object", "properties": {"n": odd, "old": {"$ref": "#/$defs/t"}}, "$defs": {"t": {}}}
    name = api.tool("def f(**values): return values", parameters=schema | {"required": ["old"]})
    editor(f"tools/{name}/edit")
    page.get_by_role("group", name="n", exact=True).get_by_label("What it means").fill("数量")
    page.get_by_role("group", name="old", exact=True).get_by_label("Parameter name").fill("new")
    press(page, "Schema")
    press(page, "Builder")
    press(page, "Add a parameter")
    page.keyboard.type("extra")
    submit(page, "Save draft")
    saved = api.rows(f"tools/{name}/versions")[0]["parameters"]
    properties = {
        "n": odd | {"description": "数量"},
        "new": {"$ref": "#/$defs/t"},
        "extra": {"type": "string"},
    }
    assert json.dumps(saved) == json.dumps(schema | {"properties": properties, "required": ["new"]})


def test_the_console(page, editor):
    editor()
    outcome = page.locator("#outcome")
    fill(page, Code="def serial(n: int):\n    print('counting')\n    return (n + 2) // (n > 0)")
    page.locator("#argument-form").get_by_label("n", exact=True).fill("1152921504606846977")
    page.keyboard.press("Control+Enter")
    expect(outcome.locator(".result")).to_have_text("1152921504606846979")
    expect(outcome).to_contain_text("counting")
    set_arguments(page, '{"n": 0}')
    field(page, "Effect").select_option("write")
    press(page, "Run")
    press(page, "Run it for real")
    expect(outcome).to_contain_text("line 3, in serial")
    press(page, "Go to line 3")
    expect(field(page, "Code")).to_be_focused()


def test_a_call_is_rerun_in_the_console(page, editor, api):
    editor(f"calls/{api.call('add', {'a': 40, 'b': 7})['call_id']}")
    follow(page, "Rerun in the console")
    press(page, "Run")
    expect(page.locator("#outcome .result")).to_have_text("47")


def test_a_rerun_asks_for_the_secret_and_can_send_empty_text(page, editor, api):
    schema = {"type": "object", "properties": {"token": {"type": "string", "writeOnly": True}}}
    name = api.tool("def f(token='left out'): return len(token)", parameters=schema)
    editor(f"tools/{name}/edit?call={api.call(name, {'token': 'hunter2'})['call_id']}")
    expect(page.locator("#console")).to_contain_text("The record does not hold token")
    token = page.locator("#argument-form").get_by_label("token")
    expect(token).to_have_value("")
    token.fill('""')
    press(page, "Run")
    expect(page.locator("#outcome .result")).to_have_text("0")


def test_going_back_publishes_what_is_shown(page, editor, api):
    name = api.tool("def f(): return 'first'")
    editor(f"tools/{name}/edit")
    fill(page, Code="def f(): return 'mine'")
    submit(page, "Publish")
    api.tool("def f(): return 'theirs'", name)
    page.go_back()
    expect(field(page, "Code")).to_contain_text("theirs")
    submit(page, "Publish")
    assert api.call(name).result == "theirs"


def test_each_tab_keeps_its_own_work(page, editor):
    editor()
    fill(page, Name="first_tab")
    other = page.context.new_page()
    other.goto(page.url)
    fill(other, Name=unique("second"))
    submit(other, "Publish")
    page.reload()
    expect(field(page, "Name")).to_have_value("first_tab")


def test_publishing_warns_before_it_restores_an_archived_tool(page, editor, api):
    name = api.tool("def f(): return 1")
    editor(f"tools/{name}/edit")
    api.delete(f"tools/{name}").expect(204)
    submit(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("has been archived")
    assert api.call(name).status == 404


def test_a_confirmation_covers_only_what_was_shown(page, editor, api):
    name = api.tool("def f(a: int, b: int): return 1")
    editor(f"tools/{name}/edit")
    fill(page, Code="def f(a: int): return 2")
    submit(page, "Publish")
    fill(page, Code="def f(z: int): return 3")
    submit(page, "Publish anyway")
    expect(page.get_by_role("alert")).to_contain_text("parameter z")
    submit(page, "Publish anyway")
    assert api.call(name, {"z": 1}).result == 3


def test_untouched_fields_keep_what_their_text_cannot_show(page, editor, api):
    steps = [{"id": "a", "tool": "add", "arguments": {"a": 1, "b": 2}}]
    schema = {"type": "object", "properties": {"never": {"enum": []}}, "required": ["never"]}
    name = api.define(
        "workflow", {"steps": steps, "output": None}, description="One\r\ntwo", parameters=schema
    )["name"]
    editor(f"tools/{name}/edit")
    submit(page, "Publish")
    expect_status(page, "Published version 1.")


def test_a_tool_is_rewritten_as_another_kind(page, editor, api):
    name = api.tool("def f(): return 1", description="One.")
    editor(f"tools/{name}/edit")
    page.get_by_text("Rewrite it as another kind").click()
    follow(page, "SQL")
    field(page, "Connection").select_option("catalog")
    fill(page, Query="SELECT 2 AS n")
    submit(page, "Publish")
    assert api.call(name).result["rows"] == [{"n": 2}]


def test_a_stale_form_warns_before_it_undoes_a_change(page, editor, api):
    name = api.caller().name
    editor(f"callers/{name}")
    api.put(f"callers/{name}", {"enabled": False}).expect(200)
    submit(page, "Save caller")
    expect(page.get_by_role("alert")).to_contain_text("enabled false")
    assert not api.get(f"callers/{name}")["enabled"]
    submit(page, "Save caller")
    assert api.get(f"callers/{name}")["enabled"]


def test_a_long_call_is_cancelled_from_its_page(page, editor, api):
    accepted = api.call_async(api.tool("def f():\n    while True: pass"))
    editor(f"calls/{accepted['call_id']}")
    submit(page, "Cancel this call")
    assert api.wait_for_outcome(accepted)["outcome"] == "cancelled"
