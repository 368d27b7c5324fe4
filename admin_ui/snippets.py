"""Builds the examples that show how to call a tool with curl, Python and MCP."""

import json
import shlex
from typing import NamedTuple

from django.http import HttpRequest

from admin_ui.example_arguments import example_for
from executor.core.config import config
from registry import jsontext
from registry.identity import Identity
from registry.models import Tool


class Snippets(NamedTuple):
    code: dict[str, str]  # The keys are the labels of the tabs.
    to_replace: list[str]  # The reader must find values for these parameters.


def site_url(request: HttpRequest) -> str:
    return config.public_url.rstrip("/") or request.build_absolute_uri("/").rstrip("/")


def for_tool(request: HttpRequest, reader: Identity, tool: Tool) -> Snippets:
    example = example_for(tool.shown.definition, may_read_tests=tool.is_managed_by(reader))
    site = site_url(request)
    url = f"{site}/api/v1/tools/{tool.name}/invoke"
    body = {"arguments": example.arguments, **example.labels}
    server = {"type": "http", "url": f"{site}/mcp", "headers": {"Authorization": "Bearer KEY"}}
    code = {
        "curl": f'curl {shlex.quote(url)} \\\n  -H "Authorization: Bearer $TOOLCRIB_API_KEY" \\\n'
        f"  -d {shlex.quote(jsontext.dumps(body))}",
        "Python": f"""import os

import requests

reply = requests.post(
    {json.dumps(url)},
    headers={{"Authorization": "Bearer " + os.environ["TOOLCRIB_API_KEY"]}},
    json={body!r},
).json()
print(reply["result"] if reply["ok"] else reply["error"]["message"])""",
        "MCP": jsontext.pretty({"mcpServers": {"toolcrib": server}}),
    }
    return Snippets(code, example.to_replace)
