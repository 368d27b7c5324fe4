"""The routes for environments."""

from rest_framework.request import Request
from rest_framework.response import Response

from administration.actions import environments
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import PAGING, operation
from registry.models import Environment


class Environments(Route):
    @operation(
        "list_environments",
        "List environments, without their hashes and logs.",
        {200: shapes.page_of("Environment")},
        query=PAGING,
    )
    def get(self, request: Request) -> Response:
        environments.require_may_read(self.actor)
        rows = Environment.objects.select_related("owner").defer("hashes", "log", "requested_lock")
        return self.paginated(rows, ("name",), Environment.summary)


class OneEnvironment(Route):
    @operation("get_environment", "Read an environment, with its latest build's log.", {200: "Environment"})
    def get(self, request: Request, name: str) -> Response:
        return Response(
            environments.document_for(self.actor, environments.find_environment(self.actor, name))
        )

    @operation(
        "save_environment",
        "Create or replace an environment. It is built in the background.",
        {200: "Environment", 201: "Environment"},
        body="Environment",
    )
    def put(self, request: Request, name: str) -> Response:
        saved = environments.save_environment(self.actor, name, self.body())
        return Response(
            environments.document_for(self.actor, saved.environment), 201 if saved.created else 200
        )

    @operation("delete_environment", "Delete an environment that no tool uses.", {204: None})
    def delete(self, request: Request, name: str) -> Response:
        environments.delete_environment(self.actor, name)
        return Response(status=204)


class Upgrade(Route):
    @operation(
        "upgrade_environment", "Build the newest versions that the packages allow.", {200: "Environment"}
    )
    def post(self, request: Request, name: str) -> Response:
        return Response(
            environments.document_for(self.actor, environments.upgrade_environment(self.actor, name))
        )
