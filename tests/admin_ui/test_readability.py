"""Snippets that work, messages that a person can act on, suggestions, and the list of keys."""

import html
import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from admin_ui.example_arguments import example_for
from registry.definitions import Definition
from tests.browsing import PageClient, field, fill, sign_in, submit
from tests.client import unique
from tests.servers import PASSWORD

ONE = "def f(): return 1"


def snippet_of(pages, tool):
    return html.unescape(
        re.search(r'data-pane="curl"[^>]*>(.*?)</pre>', pages.get(f"/tools/{tool}").text, re.DOTALL)[1]
    )


@pytest.mark.parametrize("tool", ["add", "convert_time", "summarize_numbers", "get_course", "search_courses"])
def test_the_snippet_of_each_example_works(in_process_server, api, tool):
    command = snippet_of(PageClient(in_process_server, "admin"), tool)
    printed = subprocess.run(
        command, shell=True, env={"TOOLCRIB_API_KEY": api.key}, capture_output=True
    ).stdout
    assert json.loads(printed)["ok"] is True


def example_of(schema, **fields):
    parameters = {"type": "object", "properties": {"p": schema}, "required": ["p"]}
    return example_for(Definition("", parameters, "read", **fields), may_read_tests=True)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"type": "number", "minimum": 5}, "minItems": 2},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "integer", "maximum": -3},
        {"type": "string", "minLength": 8},
        {"type": "string", "maxLength": 2},
        {"anyOf": [{"type": "string", "format": "email"}, {"type": "null"}]},
        {"type": "object", "properties": {"id": {"type": "string", "format": "uuid"}}, "required": ["id"]},
    ],
)
def test_an_example_is_found_that_the_schema_accepts(schema):
    assert example_of(schema).to_replace == []


def test_an_example_that_cannot_pass_says_so():
    assert example_of({"type": "string", "pattern": "^[0-9]+$"}).to_replace == ["p"]


def test_an_example_holds_no_secret_of_a_saved_test():
    example = example_of({"type": "string", "writeOnly": True}, tests=[{"arguments": {"p": "hunter2"}}])
    assert example.arguments == {"p": "text"}


def test_a_refused_publish_names_and_marks_the_test(page, default_server, api):
    tests = [{"arguments": {"n": 1}, "result": 1}, {"arguments": {"n": 2}, "result": 2}]
    tool = api.tool("def f(n: int): return n", tests=tests)
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/tools/{tool}/edit")
    fill(page, Code="def f(n: int): return 1")
    submit(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was published.")
    expect(page.get_by_role("alert")).to_contain_text('The test with the arguments {"n":2} fails.')
    page.locator("[data-path=tests]").scroll_into_view_if_needed()
    expect(page.locator("[data-path=tests] .cm-lint-marker-error")).to_have_count(1)


def test_a_wrong_rate_is_explained_in_words(api):
    message = api.patch(f"tools/{api.tool(ONE)}", {"rate_limit": "5/min"}).error["message"]
    assert message.startswith("rate_limit: Must be a number of calls, a slash, and one of second, minute")


def test_a_starters_description_does_not_go_live_with_another_query(page, default_server):
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/new-tool?kind=sql")
    fill(page, Name=unique("counted"), Query="SELECT count(*) FROM courses")
    submit(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("This still describes the example.")


def test_fields_suggest_names(page, default_server, api):
    tool = api.tool(ONE, unique("suggested"))
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/new-tool")
    fill(page, Tools_that_it_may_call=f"add, {tool.upper()}")
    expect(page.locator("#tool-names option").first).to_have_attribute("value", f"add, {tool}")
    page.goto(f"{default_server.url}/new-tool?kind=workflow")
    fill(page, Steps='[{"tool": "')
    page.keyboard.type(tool[:-1])
    expect(page.get_by_role("option", name=tool)).to_be_visible()


@pytest.mark.parametrize(
    "path", ["/explain", "/calls", "/changes", "/overloads", "/roles", "/tools/add/policy"]
)
def test_every_field_that_takes_a_name_has_suggestions(in_process_server, path):
    text = PageClient(in_process_server, "admin").get(path).text
    fields = re.findall(r'<input[^>]* name="(?:tool|caller|actor|subject|connections)"[^>]*>', text)
    lists = [re.search(r'list="([\w-]+)"', each)[1] for each in fields if 'type="hidden"' not in each]
    assert lists
    assert [name for name in lists if not re.search(rf'<datalist[^>]* id="{name}"[^>]*><option', text)] == []


def test_keys_can_be_found_and_revoked_whatever_their_callers_name(page, default_server, api):
    caller = unique("x" * 110)
    api.put(f"callers/{caller}", {"enabled": False}).expect(201)
    key = api.post("keys", {"caller": caller})["id"]
    page.set_viewport_size({"width": 375, "height": 700})
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/keys")
    field(page, "Search keys").fill(caller[-20:].upper())
    field(page, "State").select_option("caller disabled")
    submit(page, "Filter")
    expect(page.locator("tbody tr")).to_contain_text([key])
    expect(page.locator("tbody .badge")).to_have_text("Caller disabled")
    assert (
        page.get_by_role("button", name="Revoke").evaluate("button => button.getBoundingClientRect().right")
        < 375
    )
    page.get_by_role("link", name=caller).click()
    submit(page, "Revoke")
    expect(page.locator("tbody tr", has_text=key)).to_contain_text("Revoked")


@pytest.mark.parametrize(
    ("permission", "offered"),
    [("edit_tools", {"tool", "role"}), ("read_audit", {"tool", "caller"}), ("approve", set())],
)
def test_a_team_is_offered_only_the_names_that_it_may_see(in_process_server, api, permission, offered):
    team, customers = api.role(permission), api.role()
    names = {
        "tool": api.tool(ONE, owner=team, roles=[customers]),
        "caller": api.caller(customers).name,
        "role": customers,
        "other tool": api.tool(ONE),
        "other caller": api.caller().name,
        "other connection": api.connection("http", "https://api.example"),
    }
    person = PageClient(in_process_server, api.caller(team, password=PASSWORD).name)

    def is_offered(name):
        return name in person.get(f"/suggestions?of=tool-caller-role-connection&q={name}").json()["names"]

    assert {sort for sort, name in names.items() if is_offered(name)} == offered


def test_the_tabs_of_access_fit_on_a_phone(page, default_server):
    page.set_viewport_size({"width": 320, "height": 700})
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/keys")
    expect(page.get_by_role("link", name="Explain")).to_be_in_viewport(ratio=1)


def test_the_form_for_a_database_shows_how_to_name_a_sqlite_file(in_process_server):
    assert "sqlite:////absolute/file" in PageClient(in_process_server, "admin").read("/connections?kind=sql")


def test_a_role_whose_permissions_cover_nothing_is_marked(in_process_server, api):
    role = unique("0idle")  # It is on the first page of the list.
    api.put(f"roles/{role}", {"permissions": ["approve"]}).expect(201)
    pages = PageClient(in_process_server, "admin")
    assert f"{role}approveown owns nothing" in pages.read("/roles")
    api.tool(ONE, owner=role)
    assert f"{role}approveown owns nothing" not in pages.read("/roles")
