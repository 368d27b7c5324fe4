"""The tutorial's commands work in the order given, and print what the page shows."""

import asyncio
import dataclasses
import json
import re

import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth

from tests.docs.walkthrough import DOCUMENTED_ADDRESS, Terminal, as_shown, blocks_in, read_page

pytestmark = pytest.mark.slow

BLOCKS = blocks_in(read_page("docs/tutorial.md"))
# What the reader is told to paste, and where an earlier output has it.
PLACEHOLDERS = {
    "paste-the-api-key-here": r"API key: +(\S+)",
    "paste-the-approval-id-here": r'"approval_id":"([^"]+)"',
}


@pytest.fixture(scope="module")
def terminal(tmp_path_factory):
    terminal = Terminal(tmp_path_factory.mktemp("tutorial"))
    yield terminal
    terminal.close()


@pytest.fixture(scope="module")
def outputs(terminal):
    """Follows the whole tutorial once, and returns what each block printed."""
    printed = []
    for block in BLOCKS:
        text = block.text
        for placeholder, pattern in PLACEHOLDERS.items():
            if placeholder in text:
                text = text.replace(placeholder, re.search(pattern, "".join(printed))[1])
        printed.append(terminal.follow(dataclasses.replace(block, text=text)))
    return printed


@pytest.mark.parametrize("position", [n for n, block in enumerate(BLOCKS) if block.language == "sh"])
def test_a_command_prints_what_the_page_shows(outputs, position):
    shown = BLOCKS[position].shown_output or ""
    assert as_shown(outputs[position], shown) == shown


@pytest.mark.usefixtures("outputs")
def test_the_mcp_settings_let_the_official_client_list_the_tool(terminal):
    (block,) = [block for block in BLOCKS if block.language == "json"]
    text = block.text.replace(DOCUMENTED_ADDRESS, terminal.server.url)
    text = text.replace("paste-the-app-key-here", terminal.run("echo $APP_KEY").strip())
    settings = json.loads(text)["mcpServers"]["toolcrib"]
    key = settings["headers"]["Authorization"].removeprefix("Bearer ")

    async def tool_names():
        async with Client(settings["url"], auth=BearerAuth(key)) as client:
            return [tool.name for tool in (await client.list_tools()).tools]

    assert asyncio.run(tool_names()) == ["refund"]
