"""What stored code and shipped functions share: a definition checked against a function's signature."""

from typing import Any

from executor.core.errors import Detail, mistake, printable
from executor.kinds.base import Findings
from executor.schemas.check import schema_mistakes
from executor.schemas.outline import Outline


def findings_for(described: dict[str, Any], definition: dict[str, Any], field: str, effect: str) -> Findings:
    """Mistakes in the function are reported under `field`. `effect` applies unless the code names one."""
    signature, options, line = described["parameters"], described["options"], described.get("line")
    mistakes = [
        mistake(
            field, f"The annotations give a schema that cannot be used. {m['path']}: {m['message']}", line
        )
        for m in schema_mistakes(signature, "parameters")
    ]
    if options.get("effect") not in (None, "read", "write"):
        mistakes.append(mistake(field, 'The effect in @tool must be "read" or "write".', line))
    if "parameters" in definition and not mistakes:
        mistakes += _disagreements(definition["parameters"], signature)
    if described["context_parameters"] and (definition.get("cache") or {}).get("scope") == "shared":
        mistakes.append(
            mistake("cache.scope", "Code that takes a Context can tell callers apart. Use caller.")
        )
    derived = {
        "description": str(options.get("description") or described["description"]),
        "parameters": signature,
        "effect": options.get("effect") or effect,
    }
    plan = {"context_parameters": described["context_parameters"], "streams": described["streams"]}
    if "parameters" in definition and signature["additionalProperties"] is False:
        plan["accepts"] = list(signature["properties"])
    return Findings(mistakes, derived, plan)


def _disagreements(schema: dict[str, Any], signature: dict[str, Any]) -> list[Detail]:
    """Where a schema given by hand would let through a call that the function cannot take."""
    given, taken = Outline.of(schema), Outline.of(signature)
    mistakes = []
    for name in dict.fromkeys(given.all("properties")):
        path = f"parameters.properties.{printable(name, 100)}"
        offered, wanted = (set(side.child(name).all("type")) for side in (given, taken))
        if name not in signature["properties"] and signature["additionalProperties"] is False:
            mistakes.append(
                mistake(path, "The function has no such parameter. Add it there, or remove it here.")
            )
        elif wanted and not offered <= _widened(wanted):
            types = [" or ".join(sorted(side)) for side in (offered, wanted)]
            mistakes.append(
                mistake(path, f"This says {types[0]}, but the function's annotation says {types[1]}.")
            )
    mistakes += [
        mistake(
            "parameters.required", f"The function needs {name}. List it here, or give it a default there."
        )
        for name in signature.get("required", ())
        if name not in given.all("required")
    ]
    return mistakes


def _widened(types: set[str]) -> set[str]:
    return types | {"integer"} if "number" in types else types
