"""One read-only query."""

from typing import Any

from executor.connections import placeholders, sql
from executor.core.errors import mistake
from executor.kinds.base import Findings, Job, closed_schema

SPEC = {
    "type": "object",
    "properties": {
        "connection": {"type": "string"},
        "query": {"type": "string", "minLength": 1, "description": "One SELECT, with :name parameters."},
        "query_from": {
            "type": "string",
            "minLength": 1,
            "description": "The argument that holds the whole query.",
        },
        **sql.ROW_OPTIONS,
    },
    "required": ["connection"],
    "additionalProperties": False,
}


def check(name: str, definition: dict[str, Any]) -> Findings:
    spec = definition["spec"]
    findings = Findings(plan={"connections": {spec["connection"]: ["sql"]}}, derived={"effect": "read"})
    if ("query" in spec) == ("query_from" in spec):
        findings.mistakes.append(mistake("spec.query", "Give either query or query_from."))
        return findings
    properties: dict[str, Any]
    if "query" in spec:
        names = findings.plan["names"] = placeholders.names_in(spec["query"])
        properties = {name: {"type": ["string", "number", "boolean"]} for name in names}
    else:
        names, findings.plan["admin_only"] = [spec["query_from"]], True
        properties = {names[0]: {"type": "string", "description": "One SELECT statement."}}
    findings.derived["parameters"] = closed_schema(properties)
    declared = definition.get("parameters", findings.derived["parameters"]).get("properties", {})
    findings.mistakes += [
        mistake("parameters.properties", f"The query needs {name}. Declare it here.")
        for name in names
        if name not in declared
    ]
    if definition.get("effect") == "write":
        findings.mistakes.append(mistake("effect", "A SQL tool can only read."))
    return findings


def run(job: Job) -> Any:
    definition = job.version.definition
    spec, properties = definition.spec, definition.parameters.get("properties", {})

    def value(name: str) -> Any:
        schema = properties[name]
        return job.arguments.get(name, schema.get("default") if isinstance(schema, dict) else None)

    values = {name: value(name) for name in job.version.plan.names}
    text = spec.get("query") or str(value(spec["query_from"]) or "")
    return job.outside(
        spec["connection"],
        lambda: {"parameters": values},
        lambda: sql.query(job.link(spec["connection"], "sql"), text, values, spec, job.deadline),
    )
