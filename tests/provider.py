"""The remote model: a scripted server that speaks each provider's wire format, and refuses what they refuse."""

import itertools
import json
import re

from tests.upstream import Upstream, reply

APIS = ("openai-chat", "openai-responses", "anthropic")
KEY = "sk-the-provider-key"
_ids = itertools.count()


class Malformed(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Malformed(complaint)


def check_schema(schema, strict=False, root=None):
    if root is None:
        root = schema
        require(schema.get("type") == "object", "the root must be an object")
        require(
            not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}, "a combinator at the root"
        )
    require(isinstance(schema, dict), "a schema must be an object")
    if "array" in schema.get("type", ""):
        require("items" in schema, "an array without items")
    if reference := schema.get("$ref"):
        require(
            reference == "#" or reference.removeprefix("#/$defs/") in root.get("$defs", ()), "a dangling $ref"
        )
    if strict and "object" in schema.get("type", ""):
        require(schema.get("additionalProperties") is False, "strict needs additionalProperties false")
        require(
            strict == "anthropic" or set(schema["required"]) == set(schema["properties"]),
            "strict needs all required",
        )
    inner = [
        *schema.get("properties", {}).values(),
        *schema.get("$defs", {}).values(),
        *schema.get("anyOf", ()),
    ]
    for part in inner + ([schema["items"]] if "items" in schema else []):
        check_schema(part, strict, root)


def check_tools(api, tools):
    require(api == "anthropic" or len(tools) <= 128, "too many tools")
    names = []
    for tool in tools:
        require(api == "anthropic" or tool["type"] == "function", "unknown type of tool")
        tool = tool["function"] if api == "openai-chat" else tool
        require(re.fullmatch(r"[\w-]{1,64}", tool["name"], re.ASCII), "an illegal name")
        strict = tool.get("strict", api == "openai-responses") and api
        check_schema(tool["input_schema" if api == "anthropic" else "parameters"], strict)
        if api == "anthropic":
            legal = [
                re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII) for key in tool["input_schema"]["properties"]
            ]
            require(all(legal), "an illegal property")
        names.append(tool["name"])
    require(len(set(names)) == len(names), "two tools have one name")
    return names


def events_of(api, body):
    """Yields the conversation as (type of event, call id, text), whatever the format."""
    for item in body["input" if api == "openai-responses" else "messages"]:
        content = item.get("content")
        if item.get("type") == "function_call":
            require(isinstance(item["arguments"], str), "arguments must be text")
            yield "call", item["call_id"], None
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"], item["output"]
        elif item.get("role") == "tool":
            yield "result", item["tool_call_id"], content
        elif api == "anthropic" and isinstance(content, list):
            require(content, "empty content")
            for block in content:
                if block["type"] == "tool_use":
                    require(isinstance(block["input"], dict), "input must be an object")
                    require(body.get("tools"), "tool_use needs tools")
                    yield "call", block["id"], None
                elif block["type"] == "tool_result":
                    yield "result", block["tool_use_id"], block["content"]
                else:
                    yield "text", None, block["text"]
        else:
            require(content or item.get("tool_calls"), "empty content")
            if content:
                yield "text", None, content
            yield from (("call", call["id"], None) for call in item.get("tool_calls") or ())


def check_conversation(api, body):
    waiting = []
    results = []
    for what, call_id, text in events_of(api, body):
        if what == "call":
            waiting.append(call_id)
        elif what == "result":
            require(call_id in waiting and isinstance(text, str), "a result without its call")
            waiting.remove(call_id)
            results.append(text)
        else:
            require(not waiting, "a call without its result")
    require(not waiting, "a call without its result")
    return results


def turn_in(api, step):
    """Returns a model's response in that API's format. `step` is its text, or its calls as (name, arguments)."""
    text, calls = (
        (step, []) if isinstance(step, str) else (None, [(f"call_{next(_ids)}", *call) for call in step])
    )

    def as_text(arguments):
        return arguments if isinstance(arguments, str) else json.dumps(arguments)

    if api == "anthropic":
        content = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        return {"id": "m", "type": "message", "role": "assistant", "model": "m"} | {
            "content": content or [{"type": "text", "text": text}],
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": {"input_tokens": 10, "output_tokens": 3},
        }
    if api == "openai-responses":
        output = [
            {"type": "function_call", "call_id": i, "name": n, "arguments": as_text(a)} for i, n, a in calls
        ]
        said = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
        said["content"] = [{"type": "output_text", "text": text, "annotations": []}]
        return {
            "id": "r",
            "object": "response",
            "output": output or [said],
            "usage": {"input_tokens": 10, "output_tokens": 3},
        }
    listed = [
        {"id": i, "type": "function", "function": {"name": n, "arguments": as_text(a)}} for i, n, a in calls
    ]
    message = {"role": "assistant", "content": text} | ({"tool_calls": listed} if calls else {})
    return {
        "id": "c",
        "object": "chat.completion",
        "usage": {"prompt_tokens": 10, "completion_tokens": 3},
    } | {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}]}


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
            and not isinstance(step, str)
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
