"""One read-only query, or one statement that writes."""

from typing import Any

from executor.catalog.lookup import Catalog
from executor.connections import placeholders, sql, sql_files, sql_writes
from executor.connections.engines import writes
from executor.core.errors import Detail, mistake
from executor.kinds.base import Derived, Findings, Kind, Submission, closed_schema
from executor.kinds.editor import FormField, Starter, connection_field
from executor.kinds.job import Job
from executor.storage.group_commit import release_connection
from registry.definitions import Effect, Plan, Schema

_DEFAULT_MAX_AFFECTED_ROWS = 1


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
            "attachments": sql_files.SCHEMA,
            "statement": {
                "type": "string",
                "minLength": 1,
                "description": "One INSERT, UPDATE or DELETE, with :name parameters.",
            },
            "max_affected_rows": {
                "type": "integer",
                "minimum": 1,
                "maximum": 100_000,
                "default": _DEFAULT_MAX_AFFECTED_ROWS,
                "description": "A statement that would change more rows is rolled back.",
            },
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
            "spec.statement",
            "Statement",
            "code",
            hint="In place of the query: one INSERT, UPDATE or DELETE. The console rolls it back.",
            language="sql",
            needs_writable=True,
        ),
        FormField(
            "spec.max_affected_rows",
            "Rows it may change",
            "number",
            placeholder=str(_DEFAULT_MAX_AFFECTED_ROWS),
            needs_writable=True,
        ),
        FormField(
            "spec.query_from",
            "Query argument",
            hint="Admins only: leave the query empty, and name the argument that holds it.",
        ),
        FormField(
            "spec.attachments",
            "Columns that hold files",
            "json",
            placeholder='{"scan": {"name_from": "file_name"}}',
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
        connection = spec["connection"]
        connections = {connection: ["sql"]}
        is_write = "statement" in spec
        effect: Effect = "write" if is_write else "read"
        if sum(key in spec for key in ("query", "query_from", "statement")) != 1:
            one = mistake("spec.query", "Give exactly one of query, query_from and statement.")
            return Findings([one], Derived(effect=effect), Plan(connections))

        needed: Schema
        mistakes = _misplaced_options(submission)
        if text := spec.get("query") or spec.get("statement"):
            dialect = sql.dialect_of(submission.connection_url(connection), text)
            names = placeholders.names_in(text, dialect)
            plan = Plan(connections, names=names, writes_to=[connection] if is_write else [])
            needed = {name: {"type": ["string", "number", "boolean"]} for name in names}
            if is_write and not writes.is_one_write(placeholders.code_of(text, dialect)):
                mistakes.append(mistake("spec.statement", writes.ONE_WRITE))
        else:
            plan = Plan(connections, admin_only=True)
            needed = {spec["query_from"]: {"type": "string", "description": "One SELECT statement."}}
        parameters = closed_schema(needed)
        declared = (submission.parameters or parameters).get("properties", {})
        noun = "statement" if is_write else "query"
        mistakes += [
            mistake("parameters.properties", f"The {noun} needs {name}. Declare it here.")
            for name in needed
            if name not in declared
        ]
        return Findings(mistakes, Derived(effect=effect, parameters=parameters), plan)

    def run(self, job: Job) -> Any:
        spec = job.version.definition.spec
        values = {name: _argument_or_default(job, name) for name in job.version.plan.names}
        perform = _run_statement if "statement" in spec else _run_query
        return job.send(
            spec["connection"], lambda: {"parameters": values}, lambda: perform(job, spec, values)
        )

    def rolls_back_trials(self, spec: dict[str, Any]) -> bool:
        return "statement" in spec

    def is_expected_to_fail(self, spec: dict[str, Any]) -> bool:
        return spec.get("rows") == "one"  # Then no matching row is an error.

    def ask_upstream(self, spec: dict[str, Any], catalog: Catalog) -> list[Detail]:
        key = "statement" if "statement" in spec else "query"
        if key not in spec:
            return []
        release_connection()
        connection = catalog.connection(spec["connection"], "sql")
        complaint = sql.find_syntax_error(connection, spec[key], writes=key == "statement")
        return [mistake(f"spec.{key}", *complaint)] if complaint else []


def _misplaced_options(submission: Submission) -> list[Detail]:
    spec = submission.spec
    if "statement" in spec:
        only_for_queries = "Is only for a query. A statement has max_affected_rows."
        problems = {
            "effect": submission.effect == "read" and "A statement is always a write.",
            "spec.rows": spec.get("rows") == "one" and only_for_queries,
            "spec.max_rows": "max_rows" in spec and only_for_queries,
            "spec.attachments": "attachments" in spec and "Is only for a query.",
        }
    else:
        problems = {
            "effect": submission.effect == "write" and "A query can only read. To write, give a statement.",
            "spec.max_affected_rows": "max_affected_rows" in spec and "Is only for a statement.",
        }
    return [mistake(path, problem) for path, problem in problems.items() if problem]


def _run_query(job: Job, spec: dict[str, Any], values: dict[str, Any]) -> Any:
    text = spec.get("query") or str(_argument_or_default(job, spec["query_from"]) or "")
    return sql.query(job.connection(spec["connection"], "sql"), text, values, spec, job.deadline)


def _run_statement(job: Job, spec: dict[str, Any], values: dict[str, Any]) -> Any:
    limit = int(spec.get("max_affected_rows", _DEFAULT_MAX_AFFECTED_ROWS))
    write = writes.Write(spec["statement"], values, limit, job.is_trial)
    result = sql_writes.execute(
        job.connection(spec["connection"], "sql"), write, job.deadline, job.check_result
    )
    if job.is_trial:
        job.note_rolled_back(spec["connection"], result["affected"])
    else:
        job.note_change_accepted()
    return result


def _argument_or_default(job: Job, name: str) -> Any:
    return job.arguments.get(name, job.version.parameters.outline.argument_defaults.get(name))
