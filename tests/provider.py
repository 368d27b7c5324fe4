"""The remote model: a scripted server that speaks each provider's wire format, and refuses what they refuse."""

import json

from tests.provider_models import USUAL_MODELS, Model, Refused
from tests.provider_replies import Stopped, turn_in
from tests.provider_rules import Malformed, check_conversation, check_tools, require
from tests.upstream import Upstream, reply

APIS = ("openai-chat", "openai-responses", "anthropic")
KEY = "sk-the-provider-key"

_KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")
_BASE_PATHS = {"anthropic": "", "gemini": "/v1beta/openai"}
_ROUTES = {
    "/v1/chat/completions": "openai-chat",
    "/openai/deployments/m/chat/completions": "openai-chat",
    "/v1/responses": "openai-responses",
    "/openai/responses": "openai-responses",
    "/v1/messages": "anthropic",
    "/v1beta/openai/chat/completions": "gemini-chat",
    "/v1/models/m:generateContent": "gemini",
}


class Provider(Upstream):
    def __init__(self):
        super().__init__()
        self.steps = ["Hello."]
        self.model = None  # One of provider_models, in place of the API's usual one.
        self.complaints = []
        self.answers(self.respond)

    def says(self, *steps):
        """Sets the model's next turns; the last one repeats. A step may be a function of the request."""
        self.steps = list(steps)

    def respond(self, handler, request):
        if request.path not in _ROUTES:
            return reply(404, b"Not Found", Content_Type="text/plain")(handler, request)
        api = _ROUTES[request.path]
        model = self.model or USUAL_MODELS.get(api, Model())
        body = request.json = json.loads(request.body)
        try:
            _check(api, request)
            model.check(body)
        except Refused as refusal:
            return reply(refusal.status, {"error": refusal.error})(handler, request)
        except (Malformed, LookupError) as complaint:
            self.complaints.append(repr(complaint))
            return reply(400, {"error": {"message": repr(complaint)}})(handler, request)
        turn = turn_in(api, self._next_step(request))
        model.add_reasoning(body, turn)
        return reply(body=turn)(handler, request)

    def _next_step(self, request):
        step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        may_call = request.tools and request.json.get("tool_choice") != {"type": "none"}
        if self.steps == [step] and not isinstance(step, str | Stopped) and not may_call:
            return "I had to stop."
        return step(request) if callable(step) else step

    def connect(self, admin, api="openai-chat", **fields):
        """Creates a connection to this model, and returns its name."""
        url = self.url if "api_version" in fields else self.url + _BASE_PATHS.get(api, "/v1")
        fields = {"provider": api, "model": "m", "api_key": KEY, "allow_private": True} | fields
        return admin.connection("llm", url, **fields)

    def run(self, admin, api, *tools, **fields):
        """Asks this model once, as a new caller who may call these tools."""
        return self.chat(admin, api, *tools)(**fields)

    def chat(self, admin, api, *tools):
        """Returns a function that starts runs in one session, as a new caller who may call these tools."""
        connection = self.connect(admin, api)
        user = admin.user_of(*tools, connections=[connection])
        body = {"connection": connection, "input": "Help me.", "session_id": "chat"}
        return lambda **fields: user.post("agent/runs", body | fields)


def _check(api, request):
    body = request.json
    keys = [request.headers.get(name) for name in _KEY_HEADERS]
    if "wrong-key" in str(keys):
        raise Refused("Incorrect API key provided: wrong-key.", 401)
    require(KEY in keys or f"Bearer {KEY}" in keys, "a wrong key")
    if body.get("model") == "retired":
        raise Refused("The model retired does not exist.", 404)
    if api == "anthropic":
        require(request.headers["anthropic-version"], "anthropic-version is required")
        require(body["max_tokens"], "max_tokens is required")
    require(body.get("tools") != [], "an empty list of tools")
    require(body.get("tools") or "tool_choice" not in body, "a choice of no tools")
    request.tools = check_tools(api, body.get("tools", []))
    request.results = check_conversation(api, body)
