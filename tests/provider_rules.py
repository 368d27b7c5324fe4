"""What the providers refuse in a request, by their documentation and by public reports."""

import json
import re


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


def check_arguments(text):
    """vLLM and llama.cpp parse the arguments of past calls, to put them into the model's template."""
    require(isinstance(text, str), "arguments must be text")
    try:
        require(isinstance(json.loads(text), dict), "arguments must be an object")
    except ValueError:
        raise Malformed("arguments must be JSON") from None


def events_of(api, body):
    """Yields the conversation as (type of event, call id, text), whatever the format."""
    for item in body["input" if api == "openai-responses" else "messages"]:
        content = item.get("content")
        if item.get("type") == "function_call":
            check_arguments(item["arguments"])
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
            for call in item.get("tool_calls") or ():
                check_arguments(call["function"]["arguments"])
                yield "call", call["id"], None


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
