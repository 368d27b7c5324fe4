"""The alerts about approvals. They leave the arguments out, which only approvers may see."""

from typing import Any

from executor.alerts import events, outbox
from executor.alerts.outbox import Alert
from executor.call.request import approval_url
from registry.models import Approval


def announce_request(approval: Approval) -> None:
    if outbox.listeners(events.APPROVAL_REQUESTED):
        outbox.raise_alert(request_alert(approval))


def request_alert(approval: Approval) -> Alert:
    summary = f"{_describe_call(approval)} waits for approval."
    return _alert(events.APPROVAL_REQUESTED, summary, approval)


def announce_decision(approval: Approval) -> None:
    reason = f" The reason: {approval.reason}" if approval.reason else ""
    summary = f"{_describe_call(approval)} was {approval.state} by {approval.decided_by}.{reason}"
    outbox.raise_alert(_alert(events.APPROVAL_DECIDED, summary, approval))


def _describe_call(approval: Approval) -> str:
    user = f' for the user "{approval.user_id}"' if approval.user_id else ""
    return f"A call to {approval.tool} by {approval.caller}{user}"


def _alert(event: str, summary: str, approval: Approval) -> Alert:
    facts: dict[str, Any] = {
        name: value for name, value in approval.document().items() if name != "arguments"
    }
    # A team hears of a request only if its approvers could read it, which takes every tool that needs approval.
    owners = set(approval.guarded.values_list("owner__name", flat=True))
    return Alert(
        event,
        summary,
        facts,
        owner=owners.pop() if len(owners) == 1 else None,
        url=approval_url(approval.id, approval.host),
    )
