"""Does with the official Python SDK what typescript_client/sign_in.js does, and prints the same."""

import asyncio
import json
import sys

from mcp import Client
from mcp.client.oauth import BrowserAuth


async def print_address(address):
    print(address, flush=True)


async def main(mode, url, tool):
    async with Client(url, auth=BrowserAuth("Python SDK", open_url=print_address), mode=mode) as client:
        call = {"name": tool, "arguments": {"n": 20}}
        result = await (
            client.call_tool("call_tool", call) if "mode=search" in url else client.call_tool(**call)
        )
        print(json.dumps({"revision": client.protocol_version, "result": result.model_dump(by_alias=True)}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
