"""The routes for roles, callers and API keys."""

from rest_framework.request import Request
from rest_framework.response import Response

from administration.actions import access, links
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import PAGING, operation
from registry.models import ApiKey, Caller, Role


class Roles(Route):
    @operation("list_roles", "List roles.", {200: shapes.page_of("Role")}, query=PAGING)
    def get(self, request: Request) -> Response:
        access.require_access_rights(self.actor)
        return self.paginated(Role.objects.all(), ("name",), Role.document)


class OneRole(Route):
    @operation("get_role", "Read a role.", {200: "Role"})
    def get(self, request: Request, name: str) -> Response:
        return Response(access.find_role(self.actor, name).document())

    @operation("save_role", "Create or replace a role.", {200: "Role", 201: "Role"}, body="Role")
    def put(self, request: Request, name: str) -> Response:
        role, created = access.save_role(self.actor, name, self.body())
        return Response(role.document(), 201 if created else 200)

    @operation("delete_role", "Delete a role that owns nothing.", {204: None})
    def delete(self, request: Request, name: str) -> Response:
        access.delete_role(self.actor, name)
        return Response(status=204)


class Callers(Route):
    @operation("list_callers", "List callers.", {200: shapes.page_of("Caller")}, query=PAGING)
    def get(self, request: Request) -> Response:
        return self.paginated(access.visible_callers(self.actor), ("name",), Caller.document)


class OneCaller(Route):
    @operation("get_caller", "Read a caller.", {200: "Caller"})
    def get(self, request: Request, name: str) -> Response:
        return Response(access.find_caller(self.actor, name).document())

    @operation("save_caller", "Create or replace a caller.", {200: "Caller", 201: "Caller"}, body="Caller")
    def put(self, request: Request, name: str) -> Response:
        caller, created = access.save_caller(self.actor, name, self.body())
        return Response(caller.document(), 201 if created else 200)

    @operation("delete_caller", "Delete a caller and its keys. Its records stay.", {204: None})
    def delete(self, request: Request, name: str) -> Response:
        access.delete_caller(self.actor, name)
        return Response(status=204)


class CallerLink(Route):
    @operation(
        "link_caller", "Link a caller to a subject of the sign-in provider.", {200: "Caller"}, body="Link"
    )
    def put(self, request: Request, name: str) -> Response:
        return Response(links.link_caller(self.actor, name, self.body()).document())

    @operation("unlink_caller", "Unlink a caller from the sign-in provider.", {204: None})
    def delete(self, request: Request, name: str) -> Response:
        links.unlink_caller(self.actor, name)
        return Response(status=204)


class Keys(Route):
    @operation(
        "list_keys", "List keys.", {200: shapes.page_of("Key")}, query={"caller": shapes.TEXT, **PAGING}
    )
    def get(self, request: Request) -> Response:
        keys = access.visible_keys(self.actor)
        if caller := self.query_text("caller"):
            keys = keys.filter(caller__name=caller)
        return self.paginated(keys, ("-created_at", "id"), ApiKey.document)

    @operation("create_key", "Create a key. Only this reply shows it.", {201: "NewKey"}, body="KeyRequest")
    def post(self, request: Request) -> Response:
        key, text = access.create_key(self.actor, self.body())
        return Response(key.document() | {"key": text}, 201, headers={"Cache-Control": "no-store"})


class OneKey(Route):
    @operation("revoke_key", "Revoke a key.", {204: None})
    def delete(self, request: Request, key_id: str) -> Response:
        access.revoke_key(self.actor, key_id)
        return Response(status=204)
