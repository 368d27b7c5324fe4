"""The schema of each kind of connection."""

from executor.schemas.builders import LABEL, Schema, record

_SECRETS = {"type": "object", "additionalProperties": {"type": "string"}, "maxProperties": 50, "default": {}}
_URL = {"type": "string", "maxLength": 4000}
_PRIVATE = {"type": "boolean", "default": False}


def _connection(kind: str, *required: str, **fields: Schema) -> Schema:
    common = {"name": {"type": "string"}, "kind": {"const": kind}}
    return record(common | fields | {"owner": {"type": ["string", "null"]}}, "kind", *required)


CONNECTIONS = {
    "http": _connection(
        "http", "url", url=_URL, secret_headers=_SECRETS, secret_query=_SECRETS, allow_private=_PRIVATE
    ),
    "sql": _connection("sql", "url", url=_URL),
    "llm": _connection(
        "llm",
        "provider",
        "model",
        provider={"enum": ["openai-responses", "openai-chat", "anthropic", "gemini"]},
        model=LABEL,
        api_version=LABEL | {"type": ["string", "null"], "default": None, "description": "For Azure OpenAI."},
        url=_URL | {"type": ["string", "null"], "default": None},
        api_key={"type": ["string", "null"], "pattern": r"^[\x21-\x7e]*$", "default": None},
        allow_private=_PRIVATE,
    ),
}
