"""Google's Gemini, with the google-genai package. Set MODEL and TOOLCRIB_API_KEY, and pass a question."""

import os
import sys

import httpx2
from google import genai

toolcrib = httpx2.Client(
    base_url=os.environ.get("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/api/v1",
    headers={"Authorization": f"Bearer {os.environ['TOOLCRIB_API_KEY']}"},
    timeout=120,
)
tools = toolcrib.get("/tools", params={"provider": "gemini"}).raise_for_status().json()["tools"]
client, contents = genai.Client(), [{"role": "user", "parts": [{"text": sys.argv[1]}]}]

for _ in range(10):
    response = client.models.generate_content(
        model=os.environ["MODEL"], contents=contents, config={"tools": tools}
    )
    turn = {"provider": "gemini", "message": response.to_json_dict()}
    results = toolcrib.post("/tool-calls", json=turn).raise_for_status().json()["messages"]
    if not results:
        print(response.text)
        break
    contents += [response.candidates[0].content, *results]
