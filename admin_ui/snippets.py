"""Builds the examples that show how to call a tool with curl, Python and MCP."""

import json
import shlex
from typing import Any

from django.http import HttpRequest

from executor.core.config import config
from registry import jsontext
from registry.definitions import Definition
from registry.models import Tool

_EXAMPLE_BY_TYPE = {"string": "text", "integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}
_EXAMPLE_BY_FORMAT = {"date": "2030-01-31", "date-time": "2030-01-31T09:30:00Z"}


def example_arguments(definition: Definition) -> dict[str, Any]:
    """Returns a plausible value for each required parameter."""
    schema = definition.public_parameters
    return {
        name: _example_value(schema.get("properties", {}).get(name)) for name in schema.get("required", ())
    }


def _example_value(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return None
    types = schema.get("type") or "string"
    suggested = schema.get("examples") or schema.get("enum")
    if isinstance(suggested, list) and suggested:
        return suggested[0]
    first_type = types if isinstance(types, str) else types[0]
    return _EXAMPLE_BY_FORMAT.get(schema.get("format", ""), _EXAMPLE_BY_TYPE.get(first_type))


def for_tool(request: HttpRequest, tool: Tool) -> dict[str, str]:
    """Returns each example's code under the label of its tab."""
    definition = tool.shown.definition
    site = config.public_url.rstrip("/") or request.build_absolute_uri("/").rstrip("/")
    url = f"{site}/api/v1/tools/{tool.name}/invoke"
    body: dict[str, Any] = {"arguments": example_arguments(definition)}
    body |= {source: "someone" for source in definition.bind.values() if source in ("user_id", "session_id")}
    server = {"type": "http", "url": f"{site}/mcp", "headers": {"Authorization": "Bearer KEY"}}
    return {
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
