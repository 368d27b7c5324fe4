"""Marks the open approvals that no call could use any more, so that nobody decides them in vain.

The mark decides nothing about a call, whose fingerprint alone must match. It is taken off if the cause goes.
"""

from django.utils import timezone

from executor.catalog.canaries import Audience
from executor.catalog.lookup import Catalog, current_catalog
from executor.core.errors import Failure
from executor.guards.approvals import conditions_of, covers_of, guarded_among
from registry.identity import Identity
from registry.models import Approval
from registry.models.approvals import APPROVED, PENDING


def mark_out_of_date() -> None:
    unexpired = Approval.objects.filter(state__in=(PENDING, APPROVED), expires_at__gt=timezone.now())
    approvals = list(unexpired.defer("arguments"))
    if not approvals:
        return
    catalog = current_catalog()
    for approval in approvals:
        if (reason := why_out_of_date(catalog, approval)) != approval.out_of_date:
            Approval.objects.filter(pk=approval.pk).update(out_of_date=reason)


def why_out_of_date(catalog: Catalog, approval: Approval) -> str:
    """Returns an empty string if the same call, sent now, would still lead to this approval."""
    identity = _caller_of(catalog, approval)
    if identity is None:
        return f"{approval.caller} has been disabled or deleted."
    if approval.version is None or approval.definition:
        return ""  # An editor runs what they have chosen, whatever is published.
    entry = catalog.entry(identity, approval.tool)
    if entry is None:
        return f"{approval.caller} can no longer call {approval.tool}."
    audience = Audience(approval.caller, approval.user_id)
    entry = entry.for_audience(audience)
    try:
        version = catalog.pinned(entry, approval.version) if approval.pinned else entry.version
    except Failure:
        return f"Version {approval.version} can no longer be called."
    if version.number != approval.version:
        now = "what this call now runs" if entry.canary else "now published"
        return f"It is for version {approval.version}, and version {version.number} is {now}."
    reachable = catalog.reachable(identity, version, audience)
    asking = {rule.when for rule in entry.rules if rule.then == "require_approval"}
    if not asking.issuperset(conditions_of(approval.rules)):
        return "The rule that asked for it has changed."
    if not (approval.rules or guarded_among(entry, reachable)):
        return f"{approval.tool} no longer needs approval."
    if covers_of(reachable) != approval.covers:
        return "The tools that it can call have changed."
    return ""


def _caller_of(catalog: Catalog, approval: Approval) -> Identity | None:
    if Identity.is_anonymous_name(approval.caller):
        return Identity(approval.caller, anonymous=True)
    identity = catalog.caller(approval.caller)
    if identity is None or identity.scope != approval.scope:  # Someone else may have been given the name.
        return None
    return identity.in_role(approval.only_role) if approval.only_role else identity
