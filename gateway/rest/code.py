"""The routes of code mode: the tools' signatures, and running a program."""

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from executor.catalog.lookup import current_catalog
from executor.guards.toolsets import narrow_to_toolset
from executor.pipeline.stages import invoke
from gateway import code_mode, http
from gateway.rest import shapes
from gateway.rest.base import MAX_PAGE_SIZE, Route
from gateway.rest.invoke import json_response
from gateway.rest.models import CallingRoute
from gateway.rest.openapi import operation


class Code(CallingRoute):
    @operation(
        "run_code",
        "Run a Python program that calls your tools.",
        {200: "ProgramReply"},
        body="Program",
        headers={"Idempotency-Key": "Lets the program run at most once."},
    )
    def post(self, request: Request) -> HttpResponseBase:
        body = self.body(shapes.PROGRAM)
        call = self.call_template("rest", body)
        call.tool, call.arguments, call.is_program = code_mode.RUN.name, {"code": body["code"]}, True
        return http.for_django(json_response(invoke(current_catalog(), call)))


class Signatures(Route):
    @operation(
        "list_signatures",
        "Get the signatures of your tools as typed Python.",
        {200: "Signatures"},
        query={"q": shapes.TEXT, "limit": shapes.INTEGER, "toolset": shapes.TEXT},
    )
    def get(self, request: Request) -> Response:
        catalog = current_catalog()
        identity = narrow_to_toolset(catalog, self.actor, self.query_toolset())
        query = self.query_text("q")
        limit = self.query_number("limit", MAX_PAGE_SIZE) or (
            code_mode.DEFAULT_LIMIT if query else MAX_PAGE_SIZE
        )
        return Response({"signatures": code_mode.signatures(catalog, identity, query, limit)})
