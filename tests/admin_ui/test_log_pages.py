"""The overview's figures, and the pages of the audit log."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect

from tests.browsing import PageClient, fill, sign_in, submit, words_of
from tests.client import python_tool, unique
from tests.servers import PASSWORD
from tests.waiting import wait_for

ONE = "def f(): return 1"


@pytest.fixture
def pages(in_process_server):
    return PageClient(in_process_server, "admin")


def count_at(pages, address):
    return int(re.search(r'id="count">([\d,]+)', pages.get(address).text)[1].replace(",", ""))


def figures_of(pages, path):
    return [
        (int(text), address)
        for text, address in pages.links(path)
        if "counted=" in address and text.isdecimal()
    ]


def test_every_figure_links_to_exactly_its_rows(own_site):
    server = own_site.serve("--no-examples")
    api, admin = server.admin, PageClient(server, "admin")
    team = api.role("read_audit")
    api.call("half").expect(404)  # This is before the tool exists.
    for _ in range(2):
        api.call("misspelt").expect(404)
    assert "Make your first call" not in admin.read("/")
    half = api.tool("def f(n: int = 0): return 2 // n", "half", cache={"ttl_seconds": 60}, owner=team)
    guarded = api.tool(ONE, requires_approval=True, owner=team)
    after = api.tool(ONE)
    for arguments in ({"n": 1}, {"n": 1}, {"n": 0}):
        api.call(half, arguments)
    api.call(half, {"n": "x"}, dry_run=True).expect(422)
    api.call(half, dry_run=True).expect(200)
    api.post(f"tools/{half}/test", {"arguments": {"n": 0}})
    api.call(guarded).expect(403)
    api.call(api.workflow(half, after)).expect(424)

    wait_for(
        lambda: [count for count, _ in figures_of(admin, "/")[:3]] == [10, 6, 1],
        "calls, errors and cache hits",
    )
    overview = admin.read("/")
    assert "misspelt2 callsno such tool" in overview
    failing = overview.partition("Failing tools")[2].partition("Slowest")[0]
    assert guarded not in failing
    assert after not in failing
    auditor = PageClient(server, api.caller(team, password=PASSWORD).name)
    for person, path in [(admin, "/"), (admin, "/tools"), (admin, "/tools/half?period=hour"), (auditor, "/")]:
        figures = figures_of(person, path)
        assert len(figures) >= 3
        assert [(count_at(person, address), address) for _, address in figures] == figures
    editor = PageClient(server, api.caller(api.role("edit_tools", scope="all"), password=PASSWORD).name)
    assert "3 calls named a tool that does not exist" in editor.read("/")
    assert figures_of(editor, "/") == []


def test_a_change_says_what_changed_from_what_to_what(api, pages):
    roles = [api.role() for _ in range(6)]
    tool = api.tool("def f():\n\treturn 1 \n", roles=roles)
    api.patch(f"tools/{tool}", {"roles": roles[1:], "rate_limit": "5/minute"})
    api.tool("def f():\n\treturn 2 \n", tool)
    listed = pages.read(f"/changes?subject={tool}")
    assert f"version 1; roles: removed {roles[0]}; rate_limit: none → 5/minute" in listed
    assert "version 2; published_version: 1 → 2; spec.code changed" in listed
    assert "def f():- return 1 + return 2" in pages.read(
        f"/changes/{api.rows('changes', subject=tool)[0]['id']}"
    )
    assert "\\t" not in pages.read(f"/tools/{tool}/versions")


def test_a_callers_changes_include_those_of_its_keys(api, pages):
    app = api.caller()
    api.delete(f"callers/{app.name}")
    assert f"create key {app.key.split('_')[1]}" in pages.read(f"/changes?subject={app.name}")


def test_what_was_not_stored_or_not_run_is_not_shown_as_null(api, pages):
    tool = api.tool("def f(a: int = 0): return a", store_values=False)
    call = pages.read(f"/calls/{api.call(tool)['call_id']}")
    assert "Arguments Not stored. ResultNot stored." in call
    assert "Not run" in pages.read(f"/calls/{api.call(api.tool(ONE), dry_run=True)['call_id']}")
    assert "null" not in pages.read(f"/calls?tool={tool}")


def test_an_auditor_is_told_why_a_tool_was_unknown_to_a_caller(in_process_server, api):
    team = api.role("read_audit")
    tool = api.tool(ONE, owner=team, roles=[team])
    outsider = api.caller(password=PASSWORD)
    path = f"/calls/{outsider.call(tool)['call_id']}"
    auditor = PageClient(in_process_server, api.caller(team, password=PASSWORD).name)
    assert f"The caller has none of the roles {team}." in auditor.read(path)
    assert "may not call" in auditor.read(dict(auditor.links(path))["Explain"])
    for own in (path, "/calls"):
        assert "exists" not in PageClient(in_process_server, outsider.name).read(own)


def test_a_part_of_a_name_in_any_case_finds_its_tools(api, pages):
    stem = unique("vat")
    for name in (stem, f"add_{stem}_"):
        api.call(api.tool(ONE, name))
    assert count_at(pages, f"/calls?tool={stem.upper()}") == 2
    assert count_at(pages, f"/calls?tool={stem}") == 1


def test_the_filters_that_are_shown_are_the_ones_applied(page, default_server, api):
    tool, other = api.tool(ONE), api.tool(ONE)
    api.call(api.workflow(tool, other))
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/calls?door=nested&known=yes&since=2020-01-01T09:30:15")
    expect(page.get_by_label("Since")).to_have_value("2020-01-01T18:30:15")  # The browser is in Tokyo.
    expect(page.get_by_label("Tool existed")).to_have_value("yes")
    fill(page, Tool=tool)
    expect(page.locator("#tool-values option").first).to_have_attribute("value", tool)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert [row["tool"] for row in csv.DictReader(download.value.path().open(encoding="utf-8-sig"))] == [tool]
    submit(page, "Filter")
    assert (
        page.url.partition("?")[2] == f"tool={tool}&door=nested&known=yes&since=2020-01-01T09%3A30%3A15.000Z"
    )


@pytest.mark.parametrize("label", ["007", "1e5", "1.10", "3-4", "123456789012", "TRUE"])
def test_a_spreadsheet_keeps_an_id_as_text(api, pages, label):
    tool = api.tool(ONE)
    for user in (label, "42"):
        api.call(tool, user_id=user)
    rows = csv.DictReader(io.StringIO(pages.get(f"/calls/export?tool={tool}").text))
    assert [row["user_id"] for row in rows] == [f"'{label}", "42"]


@pytest.mark.parametrize("log", ["calls", "changes"])
def test_an_export_without_rows_has_its_header(api, pages, log):
    api.call("add")
    [header] = pages.get(f"/{log}/export?until=2000-01-01").text.splitlines()
    assert header == pages.get(f"/{log}/export").text.splitlines()[0]


def test_a_finding_is_linked_and_warned_of(new_site):
    server = new_site.serve()
    admin = PageClient(server, "admin")
    call_id = server.admin.call("add", {"a": 1, "b": 2})["call_id"]
    assert "tampered" not in admin.read(f"/calls/{call_id}")
    new_site.sql(f"UPDATE registry_callrecord SET caller = 'someone' WHERE id = '{call_id}'")
    assert "tampered with" in admin.read(f"/calls/{call_id}")
    cut_off = admin.send_form("POST", "/verification", {"checkpoint": f"calls:1:{'a' * 32},changes:1:07be"})
    assert "That checkpoint is cut off" in words_of(cut_off)
    admin.send_form("POST", "/verification", {})
    wait_for(lambda: f"/calls/{call_id}" in dict(admin.links("/verification")).values(), "the finding")
    assert "the audit log has been tampered with" in admin.read("/")


def test_a_workflows_record_names_its_steps(api, pages):
    tool = api.tool(ONE)
    steps = [{"id": "first", "tool": tool}, {"id": "second", "tool": tool}]
    workflow = api.define("workflow", {"steps": steps, "sequential": True})["name"]
    page = pages.read(f"/calls/{api.call(workflow)['call_id']}")
    assert re.findall(rf"(first|second) {tool}", page) == ["first", "second"]


def test_the_page_of_a_running_call_follows_it(page, default_server, api):
    accepted = api.call_async(api.tool("import time\ndef f(): time.sleep(100)", timeout_seconds=200))
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/calls/{accepted['call_id']}")
    expect(page.get_by_role("button", name="Cancel this call")).to_be_visible()
    api.post(f"{accepted['url']}/cancel")
    expect(page.locator("h1 .badge")).to_have_text("cancelled")


def test_a_test_is_offered_only_once_and_only_where_it_can_pass(api, pages):
    tool = api.tool(ONE)
    api.call(api.workflow(api.tool("def f(): return 1 // 0"), tool))
    [skipped] = api.rows("calls", tool=tool)
    assert "Save as a test" not in pages.read(f"/calls/{skipped['id']}")
    assert api.post(f"calls/{skipped['id']}/test").refusal == (409, "conflict")
    call_id = api.call(tool)["call_id"]
    assert "Save as a test" in pages.read(f"/calls/{call_id}")
    assert [len(api.post(f"calls/{call_id}/test")["tests"]) for _ in range(2)] == [1, 1]
    assert "Save as a test" not in pages.read(f"/calls/{call_id}")


def test_the_list_of_drafts_has_one_that_came_from_the_archive(api, pages):
    tool = api.tool(ONE)
    api.delete(f"tools/{tool}")
    api.put(f"tools/{tool}", python_tool(ONE), draft="true")
    assert "Draft v1" in pages.read(f"/tools?state=draft&q={tool}")
    assert "Publish" in pages.read(f"/tools/{tool}/versions")


def test_no_filter_tells_a_hidden_tool_from_one_that_does_not_exist(in_process_server, api):
    team, stem = api.role(), unique("hidden")
    outsider = api.caller(password=PASSWORD)
    for name in (api.tool(ONE, stem, owner=team), unique("missing")):
        outsider.call(name).expect(404)
    own = PageClient(in_process_server, outsider.name)
    counts = {"known=yes": 0, "known=no": 2, f"owner={team}": 0, f"tool={stem.upper()}": 0, f"tool={stem}": 1}
    assert {query: count_at(own, f"/calls?{query}") for query in counts} == counts


def test_a_long_log_is_counted_in_full_only_on_request(api, pages, monkeypatch):
    monkeypatch.setattr("admin_ui.views.calls._MAX_COUNTED", 2)
    tool = api.tool(ONE)
    for _ in range(3):
        api.call(tool)
    path = f"/calls?tool={tool}"
    assert "More than 2 calls." in pages.read(path)
    assert count_at(pages, "/calls" + dict(pages.links(path))["Count them all."]) == 3
    assert 'id="count"' not in pages.get(f"{path}&live=1").text
