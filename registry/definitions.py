"""A tool version's definition and plan as typed values. Both are stored as JSON, with these field names."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

Schema = dict[str, Any]
Effect = Literal["read", "write"]
EFFECTS = ("read", "write")


@dataclass(frozen=True)
class Caching:
    ttl_seconds: int
    scope: Literal["caller", "shared"] = "caller"


@dataclass(frozen=True)
class Definition:
    """What a tool is and does. Who may call it is its policy, which is not versioned."""

    description: str
    parameters: Schema
    effect: Effect
    kind: str = ""
    spec: dict[str, Any] = field(default_factory=dict)  # Only the tool's kind knows this shape.
    returns: Schema | bool | None = None
    timeout_seconds: float = 30
    retries: int = 0
    cache: Caching | None = None
    strict_arguments: bool = False
    # Maps a parameter to what fills it in, such as user_id.
    bind: dict[str, str] = field(default_factory=dict)
    tests: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "Definition":
        """The document must have passed its checks, and hold both its written and its derived fields."""
        fields = dict(document)
        if fields.get("cache"):
            fields["cache"] = Caching(**fields["cache"])
        return cls(**fields)

    @property
    def writes(self) -> bool:
        return self.effect == "write"

    @cached_property
    def public_parameters(self) -> Schema:
        """The schema that callers see, which leaves out the bound parameters."""
        schema = dict(self.parameters)
        if self.bind:
            properties = schema["properties"].items()
            schema["properties"] = {name: item for name, item in properties if name not in self.bind}
            if "required" in schema:
                schema["required"] = [name for name in schema["required"] if name not in self.bind]
        return schema


@dataclass(frozen=True)
class Plan:
    """What the tool's kind learned when it checked the definition, stored so that no call works it out again."""

    # Maps each connection that the tool uses to the kinds of connection that would do.
    connections: dict[str, list[str]] = field(default_factory=dict)
    tools: list[str] = field(default_factory=list)  # The tools that it may call.
    accepts: list[str] | None = (
        None  # The only argument names that its code takes, if the schema allows more.
    )
    context_parameters: list[str] = field(default_factory=list)  # The code's parameters of type Context.
    aliases: dict[str, str] = field(default_factory=dict)  # Maps a parameter's other names to the schema's.
    # These are the defaults of its code, if a schema written by hand may say otherwise.
    defaults: dict[str, Any] = field(default_factory=dict)
    streams: bool = False  # It yields chunks, and its result is the list of them.
    admin_only: bool = False  # Only an admin may save or try it.
    names: list[str] = field(default_factory=list)  # The placeholders in its query.
    writes_to: list[str] = field(default_factory=list)  # These connections must be marked writable.
    environment: str = ""  # Its code may import this environment's packages.
