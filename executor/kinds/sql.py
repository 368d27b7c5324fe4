"""One read-only query."""

from typing import Any

from executor.catalog.lookup import Catalog
from executor.connections import placeholders, sql
from executor.core.errors import Detail, mistake
from executor.kinds.base import Derived, Findings, Kind, Submission, closed_schema
from executor.kinds.editor import FormField, Starter, connection_field
from executor.kinds.job import Job
from executor.storage.group_commit import release_connection
from registry.definitions import Plan, Schema


class SqlKind(Kind):
    title = "SQL"
    confined = True
    checks_upstream = True
    spec_schema = {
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
    form_fields = (
        connection_field("sql"),
        FormField("spec.rows", "Rows", "choice", choices=("many", "one"), implied="many"),
        FormField("spec.max_rows", "At most", "number", placeholder="1000"),
        FormField(
            "spec.query", "Query", "code", hint="One SELECT. Write :name for each argument.", language="sql"
        ),
        FormField(
            "spec.query_from",
            "Query argument",
            hint="Admins only: leave the query empty, and name the argument that holds it.",
        ),
    )
    starter = Starter(
        "courses_by_level",
        {"level": "beginner"},
        {
            "description": "List the courses of one level, with their length in weeks.",
            "spec": {"query": "SELECT id, title, weeks\nFROM courses\nWHERE level = :level\n"},
        },
    )

    def check(self, submission: Submission) -> Findings:
        spec = submission.spec
        connections = {spec["connection"]: ["sql"]}
        if ("query" in spec) == ("query_from" in spec):
            either = mistake("spec.query", "Give either query or query_from.")
            return Findings([either], Derived(effect="read"), Plan(connections))

        needed: Schema
        if "query" in spec:
            plan = Plan(connections, names=placeholders.names_in(spec["query"]))
            needed = {name: {"type": ["string", "number", "boolean"]} for name in plan.names}
        else:
            plan = Plan(connections, admin_only=True)
            needed = {spec["query_from"]: {"type": "string", "description": "One SELECT statement."}}
        parameters = closed_schema(needed)
        declared = (submission.parameters or parameters).get("properties", {})
        mistakes = [
            mistake("parameters.properties", f"The query needs {name}. Declare it here.")
            for name in needed
            if name not in declared
        ]
        if submission.effect == "write":
            mistakes.append(mistake("effect", "A SQL tool can only read."))
        return Findings(mistakes, Derived(effect="read", parameters=parameters), plan)

    def run(self, job: Job) -> Any:
        spec = job.version.definition.spec
        values = {name: _argument_or_default(job, name) for name in job.version.plan.names}
        text = spec.get("query") or str(_argument_or_default(job, spec["query_from"]) or "")
        return job.send(
            spec["connection"],
            lambda: {"parameters": values},
            lambda: sql.query(job.connection(spec["connection"], "sql"), text, values, spec, job.deadline),
        )

    def is_expected_to_fail(self, spec: dict[str, Any]) -> bool:
        return spec.get("rows") == "one"  # Then no matching row is an error.

    def ask_upstream(self, spec: dict[str, Any], catalog: Catalog) -> list[Detail]:
        if "query" not in spec:
            return []
        release_connection()
        complaint = sql.find_syntax_error(catalog.connection(spec["connection"], "sql"), spec["query"])
        return [mistake("spec.query", *complaint)] if complaint else []


def _argument_or_default(job: Job, name: str) -> Any:
    schema = job.version.definition.parameters["properties"][name]
    return job.arguments.get(name, schema.get("default") if isinstance(schema, dict) else None)
