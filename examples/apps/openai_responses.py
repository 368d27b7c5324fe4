"""OpenAI's Responses. Set MODEL and TOOLCRIB_API_KEY, and pass a question."""

import os
import sys

import httpx2
from openai import OpenAI

toolcrib = httpx2.Client(
    base_url=os.environ.get("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/api/v1",
    headers={"Authorization": f"Bearer {os.environ['TOOLCRIB_API_KEY']}"},
    timeout=120,
)
tools = toolcrib.get("/tools", params={"provider": "openai-responses"}).raise_for_status().json()["tools"]
client, messages = OpenAI(), [{"role": "user", "content": sys.argv[1]}]

for _ in range(10):
    response = client.responses.create(model=os.environ["MODEL"], input=messages, tools=tools)
    turn = {"provider": "openai-responses", "message": response.to_dict()}
    results = toolcrib.post("/tool-calls", json=turn).raise_for_status().json()["messages"]
    if not results:
        print(response.output_text)
        break
    messages += [*response.output, *results]
