"""The routes for apps that drive a model: its turns, batches, sessions, and the agent loop."""

from collections.abc import Iterator
from typing import Any

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from administration.publishing.documents import mistakes_in
from executor.batch.batches import run_batch
from executor.call.ids import new_id
from executor.call.request import Call
from executor.catalog.lookup import current_catalog
from executor.core.errors import invalid_input
from executor.guards.toolsets import narrow_to_toolset
from executor.pipeline.sessions import delete_session
from executor.pipeline.streaming import QUIET, Stream
from executor.schemas.builders import Schema
from executor.storage.group_commit import release_connection
from gateway import http
from gateway.agent.connections import find_model_connection
from gateway.agent.runs import run_agent
from gateway.providers.exchange import answer_turn
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import operation


def _without_model_output(body: Any, model_field: str) -> Any:
    """Returns a copy of the body with null in place of the model's message, or of each call's arguments."""
    if not isinstance(body, dict) or model_field not in body:
        return body
    if model_field == "calls" and isinstance(body["calls"], list):
        calls = [call | {"arguments": None} if isinstance(call, dict) else call for call in body["calls"]]
        return body | {"calls": calls}
    return body | {model_field: None}


class CallingRoute(Route):
    def call_template(self, door: str, body: dict[str, Any]) -> Call:
        """Returns a call without a tool, which holds what all the calls of this request have in common."""
        identity = narrow_to_toolset(current_catalog(), self.actor, body.get("toolset"))
        call = Call(identity, "", None, door, self.credential.key_id)
        call.request_id = http.request_id_of(self.request) or new_id()
        http.read_call_context(call, self.request, body)
        release_connection()  # The calls may take long, and this thread needs no database meanwhile.
        return call

    def validated_body(self, schema: Schema, model_field: str) -> Any:
        """Returns the body, validated except for what a model wrote, where a mistake fails only its own call."""
        body = self.body()
        if mistakes := mistakes_in(_without_model_output(body, model_field), schema):
            raise invalid_input(mistakes)
        return body


class ToolCalls(CallingRoute):
    @operation("answer_tool_calls", "Run the calls in a model's turn.", {200: "Messages"}, body="ModelTurn")
    def post(self, request: Request) -> Response:
        body = self.validated_body(shapes.MODEL_TURN, "message")
        return Response(
            answer_turn(body["provider"], body["message"], self.call_template("tool-calls", body))
        )


class Batch(CallingRoute):
    @operation(
        "run_batch", "Run several calls, which may refer to each other.", {200: "BatchResults"}, body="Batch"
    )
    def post(self, request: Request) -> Response:
        body = self.validated_body(shapes.BATCH, "calls")
        results = run_batch(
            self.call_template("batch", body),
            body["calls"],
            sequential=body.get("sequential", False),
            stop=body.get("on_failure") == "stop",
        )
        return Response({"results": results})


class OneSession(CallingRoute):
    @operation("delete_session", "Forget a session.", {204: None}, query={"user_id": shapes.TEXT})
    def delete(self, request: Request, session_id: str) -> Response:
        # The user is determined as for a call: from the key, the header or the parameter.
        user_id = self.call_template("", {"user_id": self.query_text("user_id")}).user_id
        delete_session(self.actor, user_id, session_id)
        return Response(status=204)


class AgentRuns(CallingRoute):
    @operation("run_agent", "Let a model answer with your tools.", {200: "AgentReply"}, body="AgentRun")
    def post(self, request: Request) -> HttpResponseBase:
        body = self.body(shapes.AGENT_RUN)
        template = self.call_template("agent", body)
        connection = find_model_connection(self.actor, body["connection"])
        if "text/event-stream" not in request.headers.get("Accept", ""):
            document, status, replayed = run_agent(template, connection, body)
            return Response(document, status, headers={"Idempotent-Replayed": "true"} if replayed else None)
        stream = Stream()
        outcome: dict[str, Any] = {}
        template.within = stream.within

        def run_in_background() -> None:
            try:
                outcome.update(run_agent(template, connection, body, stream.events.put).document)
            except Exception as error:
                outcome.update({"ok": False, "error": http.as_failure(error).document()})

        def events() -> Iterator[bytes]:
            for call in stream.chunks():
                yield http.HEARTBEAT if call is QUIET else http.event("chunk", {"data": call})
            yield http.event("complete", outcome)

        stream.start(run_in_background)
        return http.event_stream(events(), stream.cancel)
