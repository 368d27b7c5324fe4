"""Merges the parts of an allOf into one schema, which is smaller, and which models read better.

The result accepts whatever all the parts accept. Where one part forbids other properties, it still allows those
of the other parts, as the authors of such documents intend.
"""

from typing import Any

from administration.import_export.openapi.keywords import ANNOTATIONS, LOWER_BOUNDS, UPPER_BOUNDS, types_of

# The keywords of one group have a meaning only together.
_GROUPS = (("if", "then", "else"), ("contains", "minContains", "maxContains"))
_LATER_WINS = (*ANNOTATIONS, "format", "const", "nullable", "readOnly", "discriminator")


def merged(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Merge translated schemas, of which the most specific comes last. What cannot be merged is under allOf."""
    result: dict[str, Any] = {}
    apart = []
    for part in parts:
        rest = {name: value for name, value in part.items() if name not in ("$ref", "allOf")}
        for group in _GROUPS:
            if group[0] in result and group[0] in rest:
                apart.append({name: rest.pop(name) for name in group if name in rest})
        for name, value in rest.items():
            if name not in result or name in _LATER_WINS or result[name] is value:
                result[name] = value
            elif (combined := _combined(name, result[name], value)) is not None:
                result[name] = combined
            else:
                apart.append({name: value})
    return result | {"allOf": apart} if apart else result


def _combined(name: str, earlier: Any, later: Any) -> Any:
    """Return one value that stands for two of the same keyword, or None if there is none."""
    if name in ("properties", "patternProperties", "dependentSchemas"):
        shared = {key: {"allOf": [earlier[key], later[key]]} for key in earlier if key in later}
        return earlier | later | shared
    if name in ("items", "additionalProperties", "propertyNames"):
        return {"allOf": [earlier, later]} if earlier is not False and later is not False else False
    if name == "required":
        return list(dict.fromkeys(earlier + later))
    if name in LOWER_BOUNDS:
        return max(earlier, later)
    if name in UPPER_BOUNDS:
        return min(earlier, later)
    # Where two parts contradict each other, the later one is meant to override.
    if name == "enum":
        return [option for option in later if option in earlier] or later
    if name == "type":
        both = [types_of({name: earlier}), types_of({name: later})]
        allowed = [{*types, "integer"} if "number" in types else {*types} for types in both]
        common = [each for each in dict.fromkeys(both[1] + both[0]) if each in allowed[0] & allowed[1]]
        return (common[0] if len(common) == 1 else common) or later
    return later if earlier == later else None
