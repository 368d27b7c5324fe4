"""The routes for the caller's own accounts at other systems."""

from rest_framework.request import Request
from rest_framework.response import Response

from administration.actions import accounts
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import PAGING, operation
from registry.models import ConnectedAccount


class Accounts(Route):
    @operation(
        "list_accounts",
        "List the accounts that you have connected.",
        {200: shapes.page_of("Account")},
        query=PAGING,
    )
    def get(self, request: Request) -> Response:
        return self.paginated(accounts.own_accounts(self.actor), ("id",), ConnectedAccount.document)


class OneAccount(Route):
    @operation(
        "disconnect_account",
        "Disconnect your account from the connection of this name, and ask its provider to revoke the tokens.",
        {200: "Disconnected"},
    )
    def delete(self, request: Request, name: str) -> Response:
        return Response({"revoked": accounts.disconnect(self.actor, name)})
