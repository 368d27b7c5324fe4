"""The pages of toolsets, and the choice of one in other forms."""

import json
import math

from playwright.sync_api import expect

from tests.browsing import PageClient, check_accessibility, field, fill, follow, sign_in, submit
from tests.client import Api, unique
from tests.gateway.test_mcp import rpc
from tests.servers import PASSWORD


def test_a_toolset_is_made_previewed_and_given_a_key(page, default_server, api):
    name = unique("toolset")
    user = api.user_of("add")
    sign_in(page, default_server)
    follow(page, "Access")
    follow(page, "Toolsets")
    follow(page, "New toolset")
    fill(page, Name=name, Find_tools_to_add="search_cour")
    field(page, "Tools, one on each line").fill("add")
    field(page, "search_courses").check()
    submit(page, "Save toolset")
    assert api.get(f"toolsets/{name}")["tools"] == ["add", "search_courses"]
    expect(page.locator("#address")).to_have_text(f"{default_server.url}/mcp/{name}")
    fill(page, Caller=user.name)
    submit(page, "Show")
    expect(page.locator("#preview")).to_contain_text("1 tool, about")
    check_accessibility(page)
    follow(page, "search_courses")
    expect(page.get_by_text(f"The toolset {name} has this tool, by its name.")).to_be_visible()

    page.goto(f"{default_server.url}/keys")
    page.get_by_role("combobox", name="Caller", exact=True).select_option("admin")
    page.get_by_role("combobox", name="Tied to the toolset").select_option(name)
    submit(page, "Create key")
    assert len(Api(api.url, page.locator("#new-key").inner_text()).rows("tools")) == 2


def test_the_size_is_a_quarter_of_the_bytes_that_a_client_gets(in_process_server, api):
    name = api.toolset("add")
    [tool] = rpc(api, "tools/list", path=f"/mcp/{name}")["result"]["tools"]
    text = json.dumps(
        {key: tool[key] for key in ("name", "description", "inputSchema")}, separators=(",", ":")
    )
    words = PageClient(in_process_server, "admin").read(f"/toolsets/{name}")
    assert f"1 tool, about {math.ceil(len(text) / 4)} tokens." in words


def test_a_preview_shows_nothing_of_another_team(in_process_server, api):
    team = api.role("edit_tools")
    ours, theirs = api.tool("def f(): pass", owner=team, tags=[team]), api.tool("def f(): pass", tags=[team])
    path = f"/toolsets/{api.toolset(tags=[team], owner=team)}?caller=admin"
    words = PageClient(in_process_server, api.caller(team, password=PASSWORD).name).read(path)
    assert ours in words
    assert theirs not in words
    words = PageClient(in_process_server, api.caller(password=PASSWORD).name).read(path)
    assert "Only those who manage this toolset" in words
    assert ours not in words


def test_the_playground_offers_only_the_chosen_toolset(in_process_server, api, provider):
    form = {"chat": unique("chat"), "connection": provider.connect(api), "input": "Hi."}
    provider.says("Hello.")
    PageClient(in_process_server, "admin").send_form(
        "POST", "/playground", form | {"toolset": api.toolset("add")}
    )
    assert list(provider.requests[0].tools) == ["add"]
