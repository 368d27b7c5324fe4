"""The page on which a person connects a client, and finds their own tools, approvals and calls."""

import json
import re

import pytest
from django.test import Client
from playwright.sync_api import expect

from admin_ui.client_settings import may_be_public
from registry.models import Caller
from tests.browsing import PageClient, check_accessibility, follow, press, sign_in
from tests.client import unique
from tests.servers import PASSWORD

CODE = "def f(): return 1"


def navigation_of(person):
    menu = re.search(r'<nav id="menu".*?</nav>', person.get("/me").text, re.DOTALL)[0]
    return set(re.findall(r'<a [^>]*href="([^"]*)"', menu))


def test_a_person_without_permissions_lands_there_and_is_offered_what_they_can_use(
    in_process_server, api, provider
):
    role = api.role()
    person = PageClient(in_process_server, api.caller(role, password=PASSWORD).name)
    assert person.get("/").headers["Location"] == "/me"
    assert navigation_of(person) == {"/me", "/tools", "/approvals", "/calls"}
    api.put(f"roles/{role}", {"connections": [provider.connect(api)]}).expect(200)
    assert "/playground" in navigation_of(person)
    api.put(f"roles/{role}", {"permissions": ["approve"]}).expect(200)
    assert person.get("/").status_code == 200
    assert navigation_of(person) >= {"/", "/me"}


@pytest.mark.parametrize(
    "pages", [["connections", "environments", "webhooks"], ["environments", "webhooks"], ["webhooks"]]
)
def test_pages_that_are_tabs_of_each_other_share_one_entry(in_process_server, api, pages):
    role = api.role(*(f"manage_{page}" for page in pages))
    person = PageClient(in_process_server, api.caller(role, password=PASSWORD).name)
    paths = [f"/{page}" for page in pages]
    assert navigation_of(person) & {"/connections", "/environments", "/webhooks"} == {paths[0]}
    tabs = re.search(r'<nav class="tabs".*?</nav>', person.get(paths[0]).text, re.DOTALL)[0]
    assert re.findall(r'href="([^"]*)"', tabs) == paths


def test_even_an_auditor_finds_only_their_own_things_there(in_process_server, api):
    role, other_role = api.role("approve", "read_audit", "edit_tools", scope="all"), api.role()
    own, foreign = (api.tool(CODE, roles=[each], requires_approval=True) for each in (role, other_role))
    person = api.caller(role, password=PASSWORD)
    asked = person.call(own)
    api.caller(other_role).call(foreign).expect(403)
    api.caller(role).call(own).expect(403)
    links = {address for _, address in PageClient(in_process_server, person.name).links("/me")}
    assert {link for link in links if link.startswith(("/tools/", "/calls/", "/approvals/"))} == {
        f"/tools/{own}",
        f"/calls/{asked['call_id']}",
        f"/approvals/{asked.error['approval_id']}",
    }


def test_a_toolset_is_offered_only_if_it_gives_a_tool(in_process_server, api):
    role, tag = api.role(), unique("tag")
    tagged, plain, foreign = (
        api.tool(CODE, roles=[role], tags=[tag]),
        api.tool(CODE, roles=[role]),
        api.tool(CODE),
    )
    by_tag, by_name, useless = (unique("toolset") for _ in range(3))
    for name, choice in (
        (by_tag, {"tags": [tag.upper()]}),
        (by_name, {"tools": [plain]}),
        (useless, {"tools": [foreign]}),
    ):
        api.put(f"toolsets/{name}", choice).expect(201)
    person = PageClient(in_process_server, api.caller(role, password=PASSWORD).name)
    links = person.links(f"/me?toolset={by_tag}")
    assert {text for text, address in links if address.startswith("?toolset=")} == {by_tag, by_name}
    assert [address for _, address in links if address.startswith("/tools/")] == [f"/tools/{tagged}"]
    assert f"codex mcp add toolcrib-{by_tag} --url {api.url}/mcp/{by_tag} " in person.read(
        f"/me?toolset={by_tag}"
    )
    assert person.get("/me?toolset=missing").status_code == 404


@pytest.mark.parametrize("password", [None, PASSWORD])
def test_only_a_person_with_a_password_is_offered_to_change_it(api, password):
    browser = Client(headers={"Host": "localhost"})
    browser.force_login(Caller.objects.get(name=api.caller(password=password).name))
    for path in ("/me", "/account"):
        assert ("Change password" in browser.get(path).text) == bool(password)


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ("https://tools.example.com", True),
        ("http://tools.example.com", False),
        ("https://localhost:8000", False),
        ("https://tools.corp.internal", False),
        ("https://10.0.0.5", False),
        ("https://[::1]", False),
    ],
)
def test_hosted_clients_need_a_public_https_address(site, expected):
    assert may_be_public(f"{site}/mcp") == expected


def test_a_person_copies_settings_and_searches_on_a_phone(page, default_server, api):
    role = api.role()
    names = sorted(api.tool(CODE, roles=[role], description=f"Counts to {number}x.") for number in range(11))
    page.set_viewport_size({"width": 375, "height": 700})
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    sign_in(page, default_server, api.caller(role, password=PASSWORD).name)
    press(page, "Cursor")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = json.loads(page.evaluate("navigator.clipboard.readText()"))
    assert copied == {"mcpServers": {"toolcrib": {"url": f"{default_server.url}/mcp"}}}
    press(page, "ChatGPT")
    expect(page.locator(".notice.warn:visible")).to_contain_text("needs a public https address")
    check_accessibility(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    follow(page, "Next")
    expect(page.locator("#own-tools .name")).to_have_text(names[10:])
    page.get_by_label("Search your tools").fill("7x")
    expect(page.locator("#own-tools .hint")).to_have_text(["Counts to 7x."])


def test_a_short_list_of_tools_has_no_filter_by_effect(in_process_server, api):
    role = api.role()
    person = PageClient(in_process_server, api.caller(role, password=PASSWORD).name)
    api.tool(CODE, roles=[role])
    assert "Any effect" not in person.get("/tools").text
    assert "Any effect" in person.get("/tools?effect=read").text
    for _ in range(8):
        api.tool(CODE, roles=[role])
    assert "Any effect" in person.get("/tools").text
