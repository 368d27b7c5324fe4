"""The official MCP client. Set TOOLCRIB_API_KEY."""

import asyncio
import os

from mcp import Client
from mcp.client.oauth import BearerAuth


async def main() -> None:
    address = os.environ.get("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/mcp"
    async with Client(address, auth=BearerAuth(os.environ["TOOLCRIB_API_KEY"])) as client:
        print([tool.name for tool in (await client.list_tools()).tools])
        print((await client.call_tool("add", {"a": 2, "b": 3})).content[0].text)


asyncio.run(main())
