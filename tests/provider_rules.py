"""What the providers refuse in a request, by their documentation and by public reports."""

import contextlib
import json
import re

_MAX_TOOLS = {"openai-chat": 128, "openai-responses": 128, "gemini": 512, "gemini-chat": 512}
_SCHEMA_FIELDS = {"anthropic": "input_schema", "gemini": "parameters_json_schema"}
_PARAMETER_NAMES = {
    "anthropic": r"[\w.-]{1,64}",
    "gemini": r"[A-Za-z_]\w{0,63}",
    "gemini-chat": r"[A-Za-z_]\w{0,63}",
}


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
    if strict == "anthropic":
        check_anthropic_strict(schema)
    inner = [
        *schema.get("properties", {}).values(),
        *schema.get("$defs", {}).values(),
        *schema.get("anyOf", ()),
    ]
    for part in inner + ([schema["items"]] if "items" in schema else []):
        check_schema(part, strict, root)


def check_anthropic_strict(schema):
    keywords = schema.keys() - {"title", "description", "default"}
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    require(not (values and isinstance(schema.get("type"), list)), "Enum value does not match declared type")
    require(not any(isinstance(value, list | dict) for value in values), "a complex type in an enum")
    require("anyOf" not in keywords or len(keywords) == 1, "anyOf beside another keyword")
    require(
        not re.search(r"\\[bB1-9]|\(\?<?[=!]|\d{3}\}", schema.get("pattern", "")), "an unsupported pattern"
    )
    bounds = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems"}
    require(not keywords & {"oneOf", "not", *bounds}, "an unsupported keyword")


def check_tools(api, tools):
    if api == "gemini":
        tools = [each for tool in tools for each in either_spelling(tool, "function_declarations")]
    require(len(tools) <= _MAX_TOOLS.get(api, len(tools)), "too many tools")
    names = []
    for tool in tools:
        require(api in ("anthropic", "gemini") or tool["type"] == "function", "unknown type of tool")
        tool = tool["function"] if api.endswith("-chat") else tool
        require(re.fullmatch(r"[\w-]{1,64}", tool["name"], re.ASCII), "an illegal name")
        schema = either_spelling(tool, _SCHEMA_FIELDS.get(api, "parameters"))
        check_schema(schema, tool.get("strict", api == "openai-responses") and api)
        if legal_name := _PARAMETER_NAMES.get(api):
            legal = [re.fullmatch(legal_name, key, re.ASCII) for key in schema["properties"]]
            require(all(legal), "an illegal property")
        names.append(tool["name"])
    require(len(set(names)) == len(names), "two tools have one name")
    return names


def either_spelling(message, field):
    """Gemini takes a field's name in snake case or in camel case."""
    return message.get(field) or message[re.sub(r"_(.)", lambda match: match[1].upper(), field)]


def check_gemini_result(text):
    """Gemini reads a $ref key, at any depth, as the name of an attached file."""

    def check_object(pairs):
        require("$ref" not in dict(pairs), "The referenced name does not match to a display_name.")

    with contextlib.suppress(ValueError):
        json.loads(text, object_pairs_hook=check_object)


def check_arguments(text):
    """vLLM and llama.cpp parse the arguments of past calls, to put them into the model's template."""
    require(isinstance(text, str), "arguments must be text")
    try:
        require(isinstance(json.loads(text), dict), "arguments must be an object")
    except ValueError:
        raise Malformed("arguments must be JSON") from None


def text_of(content):
    """Returns the text of a result, which is a list of parts if it has files."""
    if isinstance(content, str):
        return content
    texts = [part["text"] for part in content if "text" in part]
    require(all(text.strip() for text in texts), "a blank part")
    return "\n".join(texts)


def events_of(api, body):
    """Yields the conversation as (type of event, call id, text), whatever the format."""
    for item in body["input" if api == "openai-responses" else "messages"]:
        content = item.get("content")
        if item.get("type") == "function_call":
            check_arguments(item["arguments"])
            yield "call", item["call_id"], None
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"], text_of(item["output"])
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
                    yield "result", block["tool_use_id"], text_of(block["content"])
                elif block["type"] != "thinking":
                    require(block["text"].strip(), "text content blocks must contain non-whitespace text")
                    yield "text", None, block["text"]
        elif item.get("type") != "reasoning":
            require(content or item.get("tool_calls"), "empty content")
            if content:
                yield "text", None, content
            for call in item.get("tool_calls") or ():
                check_arguments(call["function"]["arguments"])
                yield "call", call["id"], None


def gemini_events_of(body):
    for content in body["contents"]:
        calls = [part for part in content["parts"] if "functionCall" in part]
        require(not calls or calls[0].get("thoughtSignature"), "a call without its thought signature")
        for part in content["parts"]:
            if "functionCall" in part:
                yield "call", part["functionCall"]["id"], None
            elif result := part.get("functionResponse"):
                require(isinstance(result["response"], dict), "a response must be an object")
                yield "result", result["id"], json.dumps(result["response"])
            else:
                yield "text", None, part["text"]


def check_conversation(api, body):
    waiting = []
    results = []
    for what, call_id, text in gemini_events_of(body) if api == "gemini" else events_of(api, body):
        if what == "call":
            waiting.append(call_id)
        elif what == "result":
            require(call_id in waiting and isinstance(text, str), "a result without its call")
            if api.startswith("gemini"):
                check_gemini_result(text)
            waiting.remove(call_id)
            results.append(text)
        else:
            require(not waiting, "a call without its result")
    require(not waiting, "a call without its result")
    return results
