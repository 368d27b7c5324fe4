"""One call to a tool of an MCP server."""

from typing import Any

from executor.connections.mcp.connection import McpConnection
from executor.kinds.base import Derived, Findings, Kind, Submission
from executor.kinds.editor import FormField, connection_field
from executor.kinds.job import Job
from registry.definitions import Plan

_IMPORTED = {
    "type": "string",
    "maxLength": 200,
    "description": "Digests of what the server said of the tool when it was imported. A check compares them.",
}


class McpKind(Kind):
    title = "MCP"
    confined = True
    reports_progress = True
    passes_on_cancellation = True
    spec_schema = {
        "type": "object",
        "properties": {
            "connection": {"type": "string"},
            "tool": {
                "type": "string",
                "minLength": 1,
                "maxLength": 1000,
                "description": "The server's name for it.",
            },
            "imported": _IMPORTED,
        },
        "required": ["connection", "tool"],
        "additionalProperties": False,
    }
    form_fields = (
        connection_field("mcp"),
        FormField("spec.tool", "The server's name for it"),
        FormField("spec.imported", "", "hidden"),
    )

    def check(self, submission: Submission) -> Findings:
        derived = Derived(parameters={"type": "object"}, effect="write")
        return Findings([], derived, Plan(connections={submission.spec["connection"]: ["mcp"]}))

    def run(self, job: Job) -> Any:
        spec = job.version.definition.spec

        def call() -> Any:
            from executor.connections.mcp import results

            connection = job.connection(spec["connection"], "mcp")
            assert isinstance(connection, McpConnection)
            with connection.scrubbing_failures():
                reply = connection.client.call_tool(
                    spec["tool"],
                    job.arguments,
                    job.deadline,
                    writes=job.version.writes,
                    on_progress=job.on_progress,
                )
                if job.version.writes and not reply.is_error:
                    job.note_change_accepted()
                return results.result_of(connection, reply, job.deadline)

        return job.send(spec["connection"], lambda: {"arguments": job.arguments}, call)

    def is_expected_to_fail(self, spec: dict[str, Any]) -> bool:
        return False  # Its description is the server's, so advice on the wording would only nag.
