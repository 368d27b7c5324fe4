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
from executor.core.errors import invalid_input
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


class _CallingRoute(Route):
    def template(self, door: str, body: dict[str, Any]) -> Call:
        """What all the calls of this request have in common."""
        call = Call(self.actor, "", None, door, self.credential.key_id)
        call.request_id = http.request_id_of(self.request) or new_id()
        http.read_call_context(call, self.request, body)
        release_connection()
        return call

    def envelope(self, schema: Schema, payload: str) -> Any:
        """Checks all but what a model wrote, so that one unfit argument fails only its own call."""
        body = self.body()
        hollow = body
        if isinstance(body, dict) and payload in body:
            calls = body[payload] if payload == "calls" and isinstance(body[payload], list) else None
            hollow = body | {
                payload: [c | {"arguments": None} if isinstance(c, dict) else c for c in calls]
                if calls is not None
                else None
            }
        if mistakes := mistakes_in(hollow, schema):
            raise invalid_input(mistakes)
        return body


class ToolCalls(_CallingRoute):
    @operation("answer_tool_calls", "Run the calls in a model's turn.", {200: "Messages"}, body="ModelTurn")
    def post(self, request: Request) -> Response:
        body = self.envelope(shapes.MODEL_TURN, "message")
        return Response(
            {"messages": answer_turn(body["provider"], body["message"], self.template("tool-calls", body))}
        )


class Batch(_CallingRoute):
    @operation(
        "run_batch", "Run several calls, which may refer to each other.", {200: "BatchResults"}, body="Batch"
    )
    def post(self, request: Request) -> Response:
        body = self.envelope(shapes.BATCH, "calls")
        options = {"sequential": body.get("sequential", False), "stop": body.get("on_failure") == "stop"}
        return Response({"results": run_batch(self.template("batch", body), body["calls"], **options)})


class OneSession(_CallingRoute):
    @operation("delete_session", "Forget a session.", {204: None}, query={"user_id": shapes.TEXT})
    def delete(self, request: Request, session_id: str) -> Response:
        delete_session(self.actor, self.template("", {"user_id": self.text("user_id")}).user_id, session_id)
        return Response(status=204)


class AgentRuns(_CallingRoute):
    @operation("run_agent", "Let a model answer with your tools.", {200: "AgentReply"}, body="AgentRun")
    def post(self, request: Request) -> HttpResponseBase:
        body = self.body(shapes.AGENT_RUN)
        template, link = self.template("agent", body), find_model_connection(self.actor, body["connection"])
        if "text/event-stream" not in request.headers.get("Accept", ""):
            document, status, replayed = run_agent(template, link, body)
            return Response(document, status, headers={"Idempotent-Replayed": "true"} if replayed else None)
        stream, outcome = Stream(), {}
        template.within = stream.within

        def work() -> None:
            try:
                outcome.update(run_agent(template, link, body, stream.events.put).document)
            except Exception as error:
                outcome.update({"ok": False, "error": http.as_failure(error).document()})

        def events() -> Iterator[bytes]:
            for call in stream.chunks():
                yield http.HEARTBEAT if call is QUIET else http.event("chunk", {"data": call})
            yield http.event("complete", outcome)

        stream.start(work)
        return http.event_stream(events(), stream.cancel)
