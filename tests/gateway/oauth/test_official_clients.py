"""The official SDKs, from a bare address, through sign-in and consent in Chromium, to a recorded call."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.browsing import PageClient, check_accessibility, fill, press, submit
from tests.client import unique
from tests.oauth_client import OAuthClient
from tests.servers import PASSWORD, ROOT, find_program
from tests.upstream import reply

TYPESCRIPT = ROOT / "tests/typescript_client"
NEWEST, OLDER = "2026-07-28", "2025-11-25"


@pytest.fixture
def start_client():
    """Starts an SDK's client, which prints the address to sign in at, and later its result."""
    started = []

    def start(sdk, *arguments):
        if sdk == "Python SDK":
            program = [sys.executable, "-m", "tests.python_client"]
        elif (TYPESCRIPT / "node_modules").exists():
            program = [find_program("node"), TYPESCRIPT / "sign_in.js"]
        else:
            pytest.skip("The TypeScript SDK is not installed. `make test` installs it.")
        started.append(subprocess.Popen([*program, *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def allow_and_read_result(page, client, name):
    expect(page.locator("main")).to_contain_text(name)
    expect(page.locator("main")).to_contain_text("A program on this computer")
    submit(page, "Allow")
    return json.loads(client.communicate(timeout=60)[0])


@pytest.mark.parametrize(
    ("sdk", "mode", "path", "revision"),
    [
        ("Python SDK", "auto", "/mcp", NEWEST),
        ("Python SDK", "legacy", "/mcp/{toolset}?mode=search", OLDER),
        ("TypeScript SDK", "v2", "/mcp/{toolset}?mode=search", NEWEST),
        ("TypeScript SDK", "v2-legacy", "/mcp/{toolset}", OLDER),
        ("TypeScript SDK", "v1", "/mcp", OLDER),
    ],
)
def test_a_client_goes_from_a_bare_address_to_a_recorded_call(
    sso_server, openid_provider, page, start_client, sdk, mode, path, revision
):
    api, group = sso_server.admin, unique("group")
    tool = api.tool("def f(n: int): return n + 1", roles=[api.role(groups=[group])])
    toolset = api.put(f"toolsets/{unique('set')}", {"tools": [tool]}).expect(201)["name"]
    person = openid_provider.person(groups=[group])
    client = start_client(sdk, mode, api.url + path.format(toolset=toolset), tool)

    page.goto(client.stdout.readline())
    openid_provider.sign_in_with_browser(page, person)
    expect(page.locator("main")).to_contain_text(tool)
    printed = allow_and_read_result(page, client, sdk)

    record = api.get(f"calls/{printed['result']['_meta']['toolcrib/call_id']}")
    assert printed["revision"] == revision
    assert printed["result"]["content"][0]["text"] == "21"
    assert record["caller"] == person
    assert record["client"] == sdk


def test_a_password_is_enough_on_a_server_without_settings(default_server, api, page, start_client):
    client = start_client("TypeScript SDK", "v2", f"{api.url}/mcp", api.tool("def f(n: int): return n + 1"))
    page.goto(client.stdout.readline())
    fill(page, Name="admin", Password=PASSWORD)
    submit(page, "Sign in")
    check_accessibility(page)
    assert allow_and_read_result(page, client, "TypeScript SDK")["result"]["content"][0]["text"] == "21"

    page.goto(f"{api.url}/callers/admin")
    check_accessibility(page)
    page.goto(f"{api.url}/me")
    press(page, "Disconnect TypeScript SDK")
    expect(page.get_by_role("status")).to_have_text("Disconnected TypeScript SDK.")
    assert api.rows("oauth-grants", caller="admin") == []


def test_a_web_page_gets_the_answer_from_its_popup(sso_server, openid_provider, page, upstream):
    callback = f"{upstream.url}/callback"
    upstream.answers(reply(200, {}))
    client = OAuthClient(PageClient(sso_server), redirect_uris=[callback])
    page.goto(upstream.url)
    with page.expect_popup() as opened:
        page.evaluate("url => void open(url)", client.url + client.consent_address(redirect_uri=callback))
    popup = opened.value
    openid_provider.sign_in_with_browser(popup, openid_provider.person())
    submit(popup, "Allow")
    assert popup.url.startswith(f"{callback}?code=")
    assert popup.evaluate("opener?.location.origin") == upstream.url
    assert sso_server.admin.get("/api/docs").headers["Cross-Origin-Opener-Policy"] == "same-origin"
