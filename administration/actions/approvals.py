"""Approving and denying calls."""

from datetime import timedelta

from django.utils import timezone

from administration.changes import changing, log_change
from executor.alerts.approvals import announce_decision
from executor.core.config import config
from executor.core.errors import Failure, printable
from registry.identity import Identity
from registry.models import Approval
from registry.models.approvals import APPROVED, PENDING


def find_approval(reader: Identity, approval_id: str) -> Approval:
    approval = Approval.objects.readable_by(reader).filter(pk=printable(approval_id, 40)).first()
    if approval is None:
        raise Failure("not_found", "There is no approval with that id among those that you may read.")
    return approval


def refusal_to_decide(actor: Identity, approval: Approval) -> Failure | None:
    """Return why this person cannot approve or deny the request, or None if they can."""
    if approval.scope == actor.scope:
        return Failure("forbidden", "You made this call, so someone else must decide it.")
    if reason := approval.why_out_of_date:
        return Failure("conflict", f"This request is out of date. {reason}")
    if approval.status != PENDING:
        return Failure("conflict", f"This request is no longer pending: it is {approval.status}.")
    return None


def decide(actor: Identity, approval_id: str, state: str, reason: str) -> Approval:
    """Approve or deny a pending request, according to `state`."""
    with changing():
        # People may read only their own requests and those that they may decide. Their own are refused next.
        approval = find_approval(actor, approval_id)
        if failure := refusal_to_decide(actor, approval):
            raise failure
        approval.state = state
        approval.reason = printable(reason.strip(), 2000)
        approval.decided_by = actor.name
        approval.decided_at = timezone.now()
        approval.expires_at = approval.decided_at + timedelta(seconds=config.approval_seconds)
        approval.save(update_fields=["state", "reason", "decided_by", "decided_at", "expires_at"])
        decision = {
            "approval_id": approval.id,
            "caller": approval.caller,
            "status": state,
            "reason": approval.reason,
        }
        log_change(actor, "approve" if state == APPROVED else "deny", "tool", approval.tool, None, decision)
        announce_decision(approval)
    return approval
