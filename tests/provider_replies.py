"""A model's turn in each provider's wire format."""

import itertools
import json
from typing import NamedTuple

_ids = itertools.count()


class Stopped(NamedTuple):
    """A step that ends for this reason, in the provider's own word."""

    step: str | list
    reason: str


def turn_in(api, step):
    """Returns a model's response in that API's format. `step` is its text, or its calls as (name, arguments)."""
    step, reason = step if isinstance(step, Stopped) else (step, None)
    if isinstance(step, str):
        return _FORMATS[api](step, [], reason)
    return _FORMATS[api](None, [(f"call_{next(_ids)}", *call) for call in step], reason)


def _as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _anthropic(text, calls, reason):
    content = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "text", "text": text}] if text else content,
        "stop_reason": reason or ("tool_use" if calls else "end_turn"),
        "usage": {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 3},
    }


def _responses(text, calls, reason):
    output = [
        {"type": "function_call", "call_id": i, "name": n, "arguments": _as_text(a)} for i, n, a in calls
    ]
    said = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    said["content"] = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "id": "r",
        "object": "response",
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "output": output or [said],
        "usage": {"input_tokens": 10, "output_tokens": 3},
    }


def _chat(text, calls, reason):
    listed = [
        {"id": i, "type": "function", "function": {"name": n, "arguments": _as_text(a)}} for i, n, a in calls
    ]
    message = {"role": "assistant", "content": text} | ({"tool_calls": listed} if calls else {})
    finish_reason = reason or ("tool_calls" if calls else "stop")
    return {
        "id": "c",
        "object": "chat.completion",
        "usage": {"prompt_tokens": 10, "completion_tokens": 3},
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
    }


def _gemini(text, calls, reason):
    parts = [{"functionCall": {"id": i, "name": n, "args": a}} for i, n, a in calls]
    if parts:
        parts[0]["thoughtSignature"] = "c2lnbmVk"
    content = {"role": "model", "parts": parts or [{"text": text}]}
    return {"candidates": [{"content": content, "finishReason": reason or "STOP"}]}


_FORMATS = {
    "anthropic": _anthropic,
    "openai-responses": _responses,
    "openai-chat": _chat,
    "gemini-chat": _chat,
    "gemini": _gemini,
}
