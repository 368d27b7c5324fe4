"""Each page opens with an example, which works and prints what the page shows."""

import dataclasses
import json

import pytest

from tests.docs.walkthrough import Terminal, as_shown, blocks_in, read_page
from tests.mcp_servers import stdio_servers
from tests.provider import KEY as PROVIDER_KEY
from tests.servers import ROOT, create_migrated_data_folder
from tests.upstream import reply

pytestmark = pytest.mark.slow

NEED_ONLY_A_SERVER = [
    "access",
    "api",
    "attachments",
    "audit",
    "browser",
    "chains",
    "code-mode",
    "connections",
    "environments",
    "git",
    "long-calls",
    "mcp",
    "mcp-oauth",
    "models",
    "mysql",
    "observability",
    "personal-accounts",
    "python-client",
    "safeguards",
    "sandbox",
    "sql-tools",
    "sql-writes",
    "tools",
    "toolsets",
    "upstream-oauth",
]
START_THEIR_OWN_SERVER = ["deployment", "function-tools", "limits", "settings"]
HAVE_THEIR_OWN_TEST = [
    "webhooks",
    "agent",
    "canaries",
    "http-tools",
    "mcp-servers",
    "openapi",
    "python-tools",
    "redaction",
    "rules",
    "sign-in",
    "support-agent",
    "tutorial",
]
# The benchmarks take too long for a test, and the other pages have no example for a user to run.
NOT_RUN = ["architecture", "contributing", "glossary", "guarantees", "performance"]


def opening_of(page):
    """The code blocks before the page's first section."""
    return blocks_in(read_page(f"docs/{page}.md").partition("\n## ")[0])


def replaced(blocks, old, new):
    """Fails if `old` is missing, so that an example is never run against the remote host that it names."""
    assert any(old in block.text for block in blocks)
    return [dataclasses.replace(block, text=block.text.replace(old, new)) for block in blocks]


def follow_and_check(terminal, blocks):
    assert any(block.language == "sh" for block in blocks)
    for block in blocks:
        output = terminal.follow(block)
        if block.starts_server:
            terminal.site.variables["KEY"] = terminal.server.admin.key
        if block.shown_output:
            assert as_shown(output, block.shown_output) == block.shown_output


@pytest.fixture(scope="module")
def terminal(tmp_path_factory):
    """A terminal beside a running server, with the admin's key in $KEY, as the README describes."""
    terminal = Terminal(tmp_path_factory.mktemp("examples"))
    create_migrated_data_folder(terminal.site.folder / "toolcrib-data")
    terminal.serve("toolcrib serve")
    terminal.site.variables["KEY"] = terminal.server.admin.key
    yield terminal
    terminal.close()


@pytest.fixture
def empty_terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.close()


@pytest.fixture
def new_terminal(empty_terminal):
    """A terminal with no server yet. Only the README's example waits for the migrations."""
    create_migrated_data_folder(empty_terminal.site.folder / "toolcrib-data")
    return empty_terminal


def test_no_page_is_overlooked():
    pages = {path.stem for path in (ROOT / "docs").glob("*.md")}
    assert pages - {*NEED_ONLY_A_SERVER, *START_THEIR_OWN_SERVER, *HAVE_THEIR_OWN_TEST, *NOT_RUN} == set()


def test_the_readme_leads_to_a_first_call(empty_terminal):
    first_screen = read_page("README.md").partition("\n## Test it")[0]
    follow_and_check(empty_terminal, blocks_in(first_screen))


@pytest.mark.parametrize("page", NEED_ONLY_A_SERVER)
def test_an_example_for_a_running_server(terminal, page):
    follow_and_check(terminal, opening_of(page))


@pytest.mark.parametrize("page", START_THEIR_OWN_SERVER)
def test_an_example_that_starts_a_server(new_terminal, page):
    follow_and_check(new_terminal, opening_of(page))


def test_the_python_tool(terminal):
    code, *call = opening_of("python-tools")
    terminal.server.admin.tool(code.text, "days_left")  # The page has the reader do this in the browser.
    follow_and_check(terminal, call)


def test_the_http_tool(terminal, upstream):
    order = {"id": "A-17", "total": 500, "paid": True, "customer": {"name": "Ada", "city": "London"}}
    upstream.answers(reply(body={"data": {"items": [order]}}))
    on_loopback = f'"{upstream.url}/v1", "allow_private": true'
    follow_and_check(
        terminal, replaced(opening_of("http-tools"), '"https://api.example.com/v1"', on_loopback)
    )
    assert [request.target for request in upstream.requests] == ["/v1/customers/7/orders"]


def test_the_import(terminal):
    api = terminal.server.admin
    api.put("connections/shop", {"kind": "http", "url": "https://api.example.com"}).expect(200, 201)
    paths = "{/orders: {get: {operationId: listOrders}, post: {operationId: addOrder}}}"
    (terminal.site.folder / "shop.yaml").write_text(f"openapi: 3.1.0\npaths: {paths}")
    follow_and_check(terminal, opening_of("openapi"))
    assert [tool["name"] for tool in api.rows("tools", q="shop_", managed="true")] == ["shop_listOrders"]


def test_the_agent_run(terminal, provider):
    provider.says([("get_course", {"id": "PY-101"})], "It takes 6 weeks.")
    terminal.site.variables["OPENAI_API_KEY"] = PROVIDER_KEY
    on_loopback = f"kind: llm\n    url: {provider.url}/v1\n    allow_private: true"
    follow_and_check(terminal, replaced(opening_of("agent"), "kind: llm", on_loopback))
    assert "Python Foundations" in provider.requests[-1].results[0]


def test_the_guide_from_an_mcp_server_to_an_approved_call(new_terminal):
    installed = f'"{stdio_servers()["time"]["command"]}"'
    follow_and_check(
        new_terminal, replaced(opening_of("mcp-servers"), '"uvx", "args": ["mcp-server-time"]', installed)
    )


def test_single_sign_on(new_terminal, openid_provider):
    follow_and_check(
        new_terminal, replaced(opening_of("sign-in"), "https://id.example.com", openid_provider.url)
    )
    assert new_terminal.server.admin.get("roles/support")["groups"] == ["Support"]


def test_the_webhook_example(terminal, upstream):
    follow_and_check(terminal, replaced(opening_of("webhooks"), "https://hooks.slack.com", upstream.url))
    assert terminal.server.admin.get("webhooks/on-call")["url"] == f"{upstream.url}/***"
    terminal.server.admin.delete("webhooks/on-call").expect(204)


def test_the_redaction_policy(terminal):
    api = terminal.server.admin
    api.put("roles/billing", {}).expect(200, 201)
    tool = api.tool("def echo(value): return value", **json.loads(opening_of("redaction")[0].text))
    value = {"customer": {"phone": "555 0100"}, "note": "Write to ann@example.com", "card": 4111111111111111}
    assert api.call(tool, {"value": value}).result == {
        "customer": {"phone": "[redacted]"},
        "note": "Write to [redacted]",
        "card": "[redacted]",
    }


def test_the_description_of_a_canary(terminal):
    api = terminal.server.admin
    tool = api.tool("def f(): return 1")
    api.put(f"tools/{tool}?draft=true", {"kind": "python", "spec": {"code": "def f(): return 2"}}).expect(200)
    api.post(f"tools/{tool}/publish", {"canary": {"percent": 10}}).expect(200)
    assert api.get(f"tools/{tool}/canary").body.keys() == json.loads(opening_of("canaries")[0].text).keys()
