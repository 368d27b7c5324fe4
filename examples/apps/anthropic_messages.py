"""Anthropic's Messages. Set MODEL and TOOLCRIB_API_KEY, and pass a question."""

import os
import sys

import httpx2
from anthropic import Anthropic

toolcrib = httpx2.Client(
    base_url=os.environ.get("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/api/v1",
    headers={"Authorization": f"Bearer {os.environ['TOOLCRIB_API_KEY']}"},
    timeout=120,
)
tools = toolcrib.get("/tools", params={"provider": "anthropic"}).raise_for_status().json()["tools"]
client, messages = Anthropic(), [{"role": "user", "content": sys.argv[1]}]

for _ in range(10):
    response = client.messages.create(
        model=os.environ["MODEL"], max_tokens=4096, messages=messages, tools=tools
    )
    turn = {"provider": "anthropic", "message": response.to_dict()}
    results = toolcrib.post("/tool-calls", json=turn).raise_for_status().json()["messages"]
    if not results:
        print("".join(block.text for block in response.content if block.type == "text"))
        break
    messages += [{"role": "assistant", "content": response.content}, *results]
