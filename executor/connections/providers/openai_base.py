"""What OpenAI's two APIs share."""

import contextlib
import re
from typing import Any

from executor.connections.providers.base import (
    ModelApi,
    ModelRequest,
    StrictMode,
)
from executor.core.errors import Failure
from executor.schemas.repair import parse_arguments
from registry import jsontext


class OpenAIApi(ModelApi):
    telemetry_name = "openai"
    default_url = "https://api.openai.com/v1"
    max_tools = 128
    parameter_name = re.compile(r".*", re.DOTALL)
    strict_mode = StrictMode(
        extra_keywords=frozenset(
            (
                "$ref",
                "$defs",
                "minimum",
                "maximum",
                "exclusiveMinimum",
                "exclusiveMaximum",
                "multipleOf",
                "minItems",
                "maxItems",
            )
        ),
        requires_every_property=True,
        limits_per_request={},
    )

    def client(self, api_version: str | None, client_options: dict[str, Any]) -> Any:
        import openai

        options = dict(client_options)
        if api_version:
            endpoint = options.pop("base_url")
            return openai.AzureOpenAI(azure_endpoint=endpoint, api_version=api_version, **options)
        return openai.OpenAI(**options)

    def tool_options(self, request: ModelRequest) -> dict[str, Any]:
        if request.tools and request.tool_choice != "none":
            return {"tools": request.tools, "tool_choice": request.tool_choice}
        return {}


def with_json_arguments(function: dict[str, Any]) -> dict[str, Any]:
    """Returns a call as it can be sent back. Servers such as vLLM parse past arguments, and refuse broken ones."""
    arguments = function.get("arguments")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(arguments, str) and isinstance(jsontext.loads(arguments), dict):
            return function
    try:
        return function | {"arguments": jsontext.dumps(parse_arguments(arguments, False, []))}
    except (Failure, ValueError, RecursionError):
        return function | {"arguments": "{}"}
