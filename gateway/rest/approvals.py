"""The routes that list, read and decide requests for approval."""

from rest_framework.request import Request
from rest_framework.response import Response

from administration.actions import approvals
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import PAGING, operation
from registry.models import Approval
from registry.models.approvals import APPROVED, DENIED, STATES


class Approvals(Route):
    @operation(
        "list_approvals",
        "List your own requests for approval, and those that you may decide.",
        {200: shapes.page_of("Approval")},
        query={"status": {"enum": list(STATES)}, **PAGING},
    )
    def get(self, request: Request) -> Response:
        readable = Approval.objects.readable_by(self.actor)
        if status := self.query_choice("status", STATES):
            readable = readable.in_state(status)
        return self.paginated(readable, ("-id",), lambda approval: approval.document(self.actor))


class OneApproval(Route):
    @operation("get_approval", "Read a request for approval.", {200: "Approval"})
    def get(self, request: Request, approval_id: str) -> Response:
        return Response(approvals.find_approval(self.actor, approval_id).document(self.actor))


def decision_route(verb: str, state: str) -> type[Route]:
    class Decision(Route):
        @operation(f"{verb}_call", f"{verb.title()} someone else's call.", {200: "Approval"}, body="Decision")
        def post(self, request: Request, approval_id: str) -> Response:
            reason = self.body(shapes.DECISION).get("reason", "")
            return Response(approvals.decide(self.actor, approval_id, state, reason).document(self.actor))

    return Decision


Approve = decision_route("approve", APPROVED)
Deny = decision_route("deny", DENIED)
