"""The JSON Schemas of the documents that people and programs send. The API's OpenAPI document reuses them."""

import functools
import json
from typing import Any

from executor.alerts.events import EVENTS
from executor.core.errors import Detail, Failure, mistake
from executor.kinds import KINDS
from executor.limits.rate_limits import PERIODS, RATE_PATTERN
from executor.pipeline.arguments import BIND_SOURCES
from executor.redaction import paths
from executor.schemas.builders import LABEL, Schema, record
from executor.schemas.masking import has_secrets
from executor.schemas.messages import explain
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from executor.sdk.files import argument_schema
from registry.identity import PERMISSIONS
from registry.models.tools import ISOLATIONS
from registry.models.toolsets import MODES
from registry.models.webhooks import FORMATS, JSON


def _string_list(max_items: int = 1000) -> Schema:
    return {"type": "array", "items": {"type": "string"}, "maxItems": max_items}


def _read_only(*names: str) -> Schema:
    """Return properties that are accepted and ignored, so that what GET returned can be sent back."""
    return {name: {"readOnly": True} for name in names}


_QUOTA_PATTERN = "^[0-9]{1,12}/(day|month)$"
_NO_NUL_PATTERN = r"^[^\u0000]*$"
_WORDS_FOR_PATTERNS = {
    _NO_NUL_PATTERN: "text without a NUL",
    RATE_PATTERN: f"a number of calls, a slash, and one of {', '.join(PERIODS)}",
    _QUOTA_PATTERN: "a number of runs, a slash, and day or month",
}
_RATE = {"type": "string", "pattern": RATE_PATTERN, "examples": ["60/minute"]}
_OPTIONAL_RATE = _RATE | {"type": ["string", "null"]}
# What a saved test answers in place of a connection or another tool.
_RECORDED_REPLY = record(
    {"to": LABEL, "request": {"type": "object"}, "result": {}, "error": LABEL, "message": {"type": "string"}}
    | {"attachments": {"type": "array", "items": argument_schema()}}
)
_EXPECTED_ATTACHMENT = record(
    {"name": {"type": ["string", "null"]}, "media_type": {"type": "string"}}
    | {"bytes": {"type": "integer"}, "sha256": {"type": "string"}}
)
_TEST = record(
    {
        "name": LABEL,
        "arguments": {"type": "object"},
        "result": {},
        "attachments": {"type": "array", "items": _EXPECTED_ATTACHMENT},
        "error": {"type": "string"},
        "user_id": LABEL,
        "session_id": LABEL,
        "replies": {"type": "array", "items": _RECORDED_REPLY},
    }
)
_CACHE = record(
    {
        "ttl_seconds": {"type": "integer", "minimum": 1, "maximum": 365 * 86400},
        "scope": {"enum": ["caller", "shared"], "default": "caller"},
    },
    "ttl_seconds",
)
_RULE = record(
    {
        "when": {
            "type": "string",
            "maxLength": 2000,
            "pattern": _NO_NUL_PATTERN,
            "description": "A condition in CEL.",
            "examples": ["arguments.amount > 100"],
        },
        "then": {"enum": ["deny", "require_approval"]},
        "message": {"type": "string", "maxLength": 500, "pattern": _NO_NUL_PATTERN},
    },
    "when",
    "then",
)
_REDACTED_PART = {"type": "string", "minLength": 1, "maxLength": paths.MAX_LENGTH}

POLICY_FIELDS: Schema = {
    "enabled": {"type": "boolean"},
    "owner": {"type": ["string", "null"]},
    "roles": _string_list(),
    "requires_auth": {"type": "boolean"},
    "rate_limit": _OPTIONAL_RATE,
    "role_rate_limits": {"type": "object", "additionalProperties": _RATE, "maxProperties": 1000},
    "total_rate_limit": _OPTIONAL_RATE,
    "quota": {"type": ["string", "null"], "pattern": _QUOTA_PATTERN, "examples": ["1000/day"]},
    "requires_approval": {"type": "boolean"},
    "rules": {"type": "array", "items": _RULE, "maxItems": 50},
    "store_values": {"type": "boolean"},
    "redact": record(
        {
            "paths": _string_list(100) | {"items": _REDACTED_PART, "examples": [["customer.email"]]},
            "patterns": _string_list(20) | {"items": _REDACTED_PART, "examples": [["email", "card"]]},
            "except_roles": _string_list(),
        }
    )
    | {"type": ["object", "null"]},
    "isolation": {"enum": list(ISOLATIONS)},
    "tags": _string_list(50) | {"items": LABEL | {"maxLength": 64}},
}
CANARY_PERCENT = {"type": "integer", "minimum": 1, "maximum": 100}
MAX_BULK_TOOLS = 5000
BULK_POLICY = record(
    {
        "names": _string_list(MAX_BULK_TOOLS) | {"minItems": 1},
        "tag": POLICY_FIELDS["tags"]["items"] | {"description": "Chooses the tools, in place of names."},
        **{f"{verb}_{name}": POLICY_FIELDS[name] for name in ("roles", "tags") for verb in ("add", "remove")},
        "policy": record(POLICY_FIELDS),
    }
)
ROLE = record(
    {
        "name": {"type": "string"},
        "permissions": {"type": "array", "items": {"enum": list(PERMISSIONS)}, "default": []},
        "scope": {"enum": ["own", "all"], "default": "own"},
        "connections": _string_list() | {"items": LABEL, "default": []},
        "groups": _string_list() | {"items": LABEL, "default": []},
        **_read_only("warnings"),
    }
)
CALLER = record(
    {
        "name": {"type": "string"},
        "roles": _string_list() | {"default": []},
        "admin": {"type": "boolean", "default": False},
        "enabled": {"type": "boolean", "default": True},
        "password": {"type": ["string", "null"], "minLength": 10, "maxLength": 1024, "writeOnly": True},
        **_read_only("has_password", "group_roles", "link", "warnings"),
    }
)
LINK = record(
    {"subject": {"type": "string"}, "issuer": {"type": "string"}, **_read_only("confirmed")}, "subject"
)
TOOLSET = record(
    {
        "name": {"type": "string"},
        "description": {
            "type": ["string", "null"],
            "maxLength": 2000,
            "pattern": _NO_NUL_PATTERN,
            "default": "",
        },
        "tools": _string_list(5000) | {"default": []},
        "tags": POLICY_FIELDS["tags"] | {"default": []},
        "owner": POLICY_FIELDS["owner"],
        "mode": {"enum": list(MODES), "default": "list"},
        "ignore_arguments": _string_list(50) | {"items": LABEL, "default": []},
        **_read_only("warnings"),
    }
)
_REQUIREMENT = {"type": "string", "maxLength": 2000}
ENVIRONMENT = record(
    {
        "name": {"type": "string"},
        "description": TOOLSET["properties"]["description"],
        "owner": POLICY_FIELDS["owner"],
        "packages": _string_list(200) | {"items": _REQUIREMENT, "minItems": 1, "examples": [["pandas>=3"]]},
        "locked": _string_list() | {"items": _REQUIREMENT, "description": "The exact versions."},
        "locked_for": _string_list(200) | {"description": "The packages from which those were resolved."},
        "hashes": {"type": "object", "additionalProperties": _string_list(), "maxProperties": 1000},
        "status": {"enum": ["building", "ready", "failed"], "readOnly": True},
        **_read_only("build", "error", "log", "warnings"),
    },
    "packages",
)
WEBHOOK = record(
    {
        "name": {"type": "string"},
        "url": {"type": "string", "maxLength": 2000},
        "secret": {
            "type": ["string", "null"],
            "maxLength": 1000,
            "description": "whsec_ and a key in base64.",
        },
        "events": _string_list(50)
        | {"items": {"enum": list(EVENTS)}, "default": [], "description": "An empty list means all."},
        "format": {"enum": list(FORMATS), "default": JSON},
        "allow_private": {"type": "boolean", "default": False},
        "owner": POLICY_FIELDS["owner"],
        **_read_only("warnings"),
    }
)
KEY = record(
    {
        "caller": {"type": "string"},
        "user_id": LABEL | {"type": ["string", "null"]},
        "toolset": {"type": ["string", "null"]},
        "expires_at": {"type": ["string", "null"], "format": "date-time"},
    },
    "caller",
)


def definition_fields() -> Schema:
    """Return the schemas of the fields that make up a version, in the order in which they are stored."""
    return {
        "description": {"type": ["string", "null"], "maxLength": 20_000},
        "kind": {"enum": list(KINDS)},
        "spec": {"type": "object"},
        "parameters": {"type": ["object", "null"], "description": "The JSON Schema of the arguments."},
        "returns": {"type": ["object", "boolean", "null"], "default": None},
        "effect": {"enum": ["read", "write", None]},
        "timeout_seconds": {"type": "number", "exclusiveMinimum": 0, "maximum": 3600, "default": 30},
        "retries": {"type": "integer", "minimum": 0, "maximum": 10, "default": 0},
        "cache": _CACHE | {"type": ["object", "null"], "default": None},
        "strict_arguments": {"type": "boolean", "default": False},
        "bind": {"type": "object", "additionalProperties": {"enum": list(BIND_SOURCES)}, "default": {}},
        "tests": {"type": "array", "items": _TEST, "maxItems": 100, "default": []},
    }


def tool_schema() -> Schema:
    """Return the schema of a tool's whole document: its name, its definition and its policy."""
    return record(
        {
            "name": {"type": "string"},
            **definition_fields(),
            **POLICY_FIELDS,
            "derived": _string_list()
            | {"description": "Fields that follow the code while their values are unchanged."},
            **_read_only(
                "version", "state", "published_version", "draft_version", "archived", "warnings", "advice"
            ),
            **_read_only("revision", "updated_at", "canary"),
        },
        "kind",
        "spec",
    )


def is_canary_as_read(canary: Any) -> bool:
    """Return whether a document's `canary` is what GET returned, and so asks for nothing."""
    return isinstance(canary, dict) and "started_at" in canary


def defaults(schema: Schema) -> dict[str, Any]:
    """Return the default value of each of the schema's properties that has one."""
    return {name: item["default"] for name, item in schema["properties"].items() if "default" in item}


@functools.lru_cache(maxsize=64)
def _prepared(schema_text: str) -> tuple[Validator, bool]:
    """Return a schema's validator, and whether it has secrets. This takes far longer than checking a document."""
    schema = json.loads(schema_text)
    return Validator(schema), has_secrets(schema)


def mistakes_in(
    document: Any, schema: Schema, prefix: str = "", *, hide_values: bool = False
) -> list[Detail]:
    """Return each way in which a document breaks a schema, with `prefix` before its path.

    With `hide_values`, or if the schema has a secret, no message quotes a value.
    """
    validator, is_secret = _prepared(json.dumps(schema))
    try:
        problems = validator.problems(document, check_json_value(document))
        details = explain(problems, validator.outline, hide_values or is_secret)
    except Failure as failure:
        if failure.code != "invalid_input":
            raise
        details = failure.details
    return [
        mistake(f"{prefix}.{detail['path']}".strip("."), _in_words(detail["message"])) for detail in details
    ]


def _in_words(message: str) -> str:
    for pattern, words in _WORDS_FOR_PATTERNS.items():
        message = message.replace(f"Must match the pattern {pattern}", f"Must be {words}")
    return message
