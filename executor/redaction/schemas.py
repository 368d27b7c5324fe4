"""Widens a tool's `returns` schema, for clients that check results against it."""

from typing import Any

from executor.redaction import paths
from executor.redaction.paths import Rests
from executor.redaction.redactor import Redactor, compiled
from registry import jsontext
from registry.redaction import RedactionPolicy

_DEFINITIONS = ("$defs", "definitions")
_UNAFFECTED = ("title", "description", "minItems", "maxItems", "minimum", "maximum", "maxProperties")


def widened_schema(returns: Any, policy: RedactionPolicy | None) -> Any:
    """Returns a schema that accepts each result that `returns` accepts, whether it is redacted or not."""
    if policy is None or not isinstance(returns, dict):
        return returns
    redactor = Redactor(compiled(policy))
    has_patterns = bool(policy.patterns)
    references = {f"#/{keyword}/{name}" for keyword in _DEFINITIONS for name in returns.get(keyword, ())}
    anywhere = paths.start(["**"] if policy.paths else [])

    def widened(part: Any, rests: Rests) -> Any:
        if not isinstance(part, dict):
            return part
        if part is not returns and "$id" in part:
            return {}  # Its references are relative to itself.
        wide = {keyword: part[keyword] for keyword in _UNAFFECTED if keyword in part}
        if "$ref" in part:  # Older drafts ignore what stands beside a reference.
            kept = {"$ref": part["$ref"]} if part["$ref"] in references else {}
            return kept | ({"type": "object"} if part is returns and part.get("type") == "object" else {})
        if "type" in part:
            types = part["type"] if isinstance(part["type"], list) else [part["type"]]
            may_be_text = () in rests or (has_patterns and not {"integer", "number"}.isdisjoint(types))
            wide["type"] = [*types, "string"] if may_be_text and "string" not in types else part["type"]
        for keyword in ("enum", "const"):
            if (
                keyword in part
                and not rests
                and jsontext.same(part[keyword], redactor.related(part[keyword]))
            ):
                wide[keyword] = part[keyword]
        if "properties" in part:
            wide["properties"] = {
                name: widened(schema, paths.below_key(rests, name))
                for name, schema in part["properties"].items()
            }
        if isinstance(part.get("required"), list):
            wide["required"] = [name for name in part["required"] if not redactor.spans(name)]
        if isinstance(part.get("items"), dict) and "prefixItems" not in part:
            wide["items"] = widened(part["items"], paths.below_any_index(rests))
        for keyword, wider in (("oneOf", "anyOf"), ("anyOf", "anyOf"), ("allOf", "allOf")):
            if keyword in part:
                wide[wider] = [widened(branch, rests) for branch in part[keyword]]
        return wide

    definitions = {
        keyword: {name: widened(part, anywhere) for name, part in returns[keyword].items()}
        for keyword in _DEFINITIONS
        if keyword in returns
    }
    return widened(returns, redactor.policy.from_root) | definitions
