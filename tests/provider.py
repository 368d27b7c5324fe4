"""The remote model: a scripted server that speaks each provider's wire format, and refuses what they refuse."""

import json

from tests.provider_replies import Stopped, turn_in
from tests.provider_rules import Malformed, check_conversation, check_tools, require
from tests.upstream import Upstream, reply

APIS = ("openai-chat", "openai-responses", "anthropic")
KEY = "sk-the-provider-key"


class Provider(Upstream):
    def __init__(self):
        super().__init__()
        self.steps = ["Hello."]
        self.complaints = []
        self.answers(self.respond)

    def says(self, *steps):
        """Sets the model's next turns; the last one repeats. A step may be a function of the request."""
        self.steps = list(steps)

    def respond(self, handler, request):
        api = {"completions": APIS[0], "responses": APIS[1], "messages": APIS[2]}[
            request.path.rpartition("/")[2]
        ]
        body = request.json = json.loads(request.body)
        try:
            keys = [request.headers.get(name) for name in ("x-api-key", "api-key", "authorization")]
            require(KEY in keys or f"Bearer {KEY}" in keys, "a wrong key")
            require(api != "anthropic" or body["max_tokens"], "max_tokens is required")
            require(
                body.get("tools") != [] and (body.get("tools") or "tool_choice" not in body),
                "a choice of no tools",
            )
            request.tools = check_tools(api, body.get("tools", []))
            request.results = check_conversation(api, body)
        except (Malformed, LookupError) as complaint:
            self.complaints.append(repr(complaint))
            return reply(400, {"error": {"message": repr(complaint)}})(handler, request)
        step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        if (
            self.steps == [step]
            and not isinstance(step, str | Stopped)
            and (not request.tools or body.get("tool_choice") == {"type": "none"})
        ):
            step = "I had to stop."
        return reply(body=turn_in(api, step(request) if callable(step) else step))(handler, request)

    def connect(self, admin, api="openai-chat", **fields):
        """Creates a connection to this model, and returns its name."""
        url = self.url if api == "anthropic" or "api_version" in fields else f"{self.url}/v1"
        return admin.connection(
            "llm", url, provider=api, model="m", api_key=KEY, allow_private=True, **fields
        )

    def run(self, admin, api, *tools, **fields):
        """Asks this model once, as a new caller who may call these tools."""
        connection = self.connect(admin, api)
        user = admin.user_of(*tools, connections=[connection])
        return user.post("agent/runs", {"connection": connection, "input": "Help me."} | fields)
