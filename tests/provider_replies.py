"""A model's turn in each provider's wire format."""

import itertools
import json

_ids = itertools.count()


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
