"""What a person copies into each common MCP client, so that it signs them in with OAuth and needs no key."""

import ipaddress
import shlex
from typing import NamedTuple
from urllib.parse import urlsplit

from registry import jsontext

_LOCAL_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".home.arpa")


class ClientSettings(NamedTuple):
    client: str
    steps: str
    text: str
    is_hosted: bool = False  # It connects from its maker's servers, and not from the person's machine.


def for_address(name: str, url: str) -> list[ClientSettings]:
    """`name` is what the client will call the server. It must need no quoting."""
    quoted = shlex.quote(url)
    return [
        ClientSettings(
            "Claude Code",
            "Run this. Then type /mcp in Claude Code to sign in.",
            f"claude mcp add --transport http --scope user {name} {quoted}",
        ),
        ClientSettings("Claude", "Under Connectors, add a custom connector with this address.", url, True),
        ClientSettings(
            "ChatGPT",
            "Add a custom MCP server with this address, and choose OAuth. You may have to turn on developer mode.",
            url,
            True,
        ),
        ClientSettings(
            "Cursor",
            "Add this to ~/.cursor/mcp.json. Then sign in from Cursor's list of MCP servers.",
            jsontext.pretty({"mcpServers": {name: {"url": url}}}),
        ),
        ClientSettings(
            "VS Code",
            "Run the command “MCP: Open User Configuration”, add this, and start the server.",
            jsontext.pretty({"servers": {name: {"type": "http", "url": url}}}),
        ),
        ClientSettings(
            "Codex",
            f"Run this. If no browser opens, run “codex mcp login {name}” too.",
            f"codex mcp add {name} --url {quoted}",
        ),
        ClientSettings(
            "Gemini CLI",
            f"Run this. Then type “/mcp auth {name}” in Gemini CLI to sign in.",
            f"gemini mcp add --transport http --scope user {name} {quoted}",
        ),
        ClientSettings("Other", "Give this address to a client that has Streamable HTTP and OAuth.", url),
    ]


def may_be_public(url: str) -> bool:
    """False means that a hosted client surely cannot use the address. A firewall may still keep one out."""
    address = urlsplit(url)
    host = address.hostname or ""
    try:
        is_global = ipaddress.ip_address(host).is_global
    except ValueError:
        is_global = "." in host and not host.endswith(_LOCAL_SUFFIXES)
    return address.scheme == "https" and is_global
