"""Building blocks for the JSON Schemas of Toolcrib's own documents."""

from typing import Any

Schema = dict[str, Any]

# A short text on one line, such as a name or an id.
LABEL = {"type": "string", "minLength": 1, "maxLength": 256, "pattern": r"^[^\x00-\x1f\x7f]*$"}


def record(properties: Schema, *required: str) -> Schema:
    """Returns the schema of an object that may have only these properties."""
    listed = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, **listed, "additionalProperties": False}
