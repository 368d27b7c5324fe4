"""Tells a model's answer from a last turn that holds none."""

import re

from executor.connections.providers.base import Turn

# When a server offers no tools, or has no parser for the model, a call arrives as the model wrote it.
_CALL_MARKUP = re.compile(
    r"<(\w+:)?(tool_call|function_call)s?>|<function=|\[TOOL_CALLS\]"
    r"|<\|(python_tag|tool_call\w*)\|?>|<.tool.calls.begin.>|<.DSML."
)
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CALL_AS_JSON = re.compile(
    r'\s*(```\w*\s*)?(\[\s*)?\{\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"(arguments|parameters)"'
)


def answer_in(turn: Turn, tool_names: set[str]) -> str:
    """Returns the turn's text, or "" if the turn is blank or asks for a call. Text beside a call only announces it."""
    as_json = _CALL_AS_JSON.match(turn.text)
    is_call = (
        turn.calls or _CALL_MARKUP.search(_CODE.sub("", turn.text)) or (as_json and as_json[3] in tool_names)
    )
    return "" if is_call or not turn.text.strip() else turn.text
