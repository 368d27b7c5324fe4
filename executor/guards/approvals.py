"""Holds a call back until someone has approved exactly that call."""

import dataclasses
from collections import Counter
from datetime import timedelta
from typing import Any

from django.db import IntegrityError
from django.db.models import Q
from django.utils import timezone

from executor.alerts.approvals import announce_request
from executor.audit.masking import masked_arguments
from executor.audit.redacted_values import has_redacted_arguments
from executor.call.approval import ApprovalGrant, InheritedApproval
from executor.call.ids import new_id
from executor.call.request import Call, approval_url
from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.entries import CatalogEntry
from executor.catalog.lookup import Catalog
from executor.core.config import config
from executor.core.errors import Failure, StoppedByRule, printable
from executor.kinds import KINDS
from executor.storage import vault
from executor.storage.group_commit import release_connection
from executor.storage.locks import exclusive_transaction
from registry import jsontext
from registry.models import Approval
from registry.models.approvals import APPROVED, DENIED, PENDING, USED


def require(catalog: Catalog, state: CallState, version: CompiledVersion) -> None:
    """Returns only if the call needs no approval, or has taken one.

    A tool that can lead to one that needs approval is approved as a whole, before any of it runs.
    """
    call, entry = state.call, state.resolution.entry
    needs_approval = entry is not None and entry.requires_approval
    asking_rules = state.admission.rules
    if call.test_run or not (needs_approval or asking_rules or version.plan.tools):
        return
    if call.parent and call.parent.approval:
        if needs_approval:
            _take_permit(call.parent.approval, call.tool, version)
            state.admission.approval_id = call.parent.approval.grant.approval_id
        # Whoever approved the call above saw neither these arguments nor the rule that they meet.
        if not asking_rules:
            return

    reachable = catalog.reachable(call.identity, version, call.audience)
    guarded = guarded_among(entry, reachable)
    if entry and asking_rules and not needs_approval:
        guarded.append(entry)
    if not guarded:
        return
    refuse_repeated_steps(version, reachable)
    try:
        approval = _take_or_request(state, version, reachable, guarded)
    finally:
        release_connection()
    state.admission.approval_id = approval.id
    if approval.state != APPROVED:
        raise _refusal(approval, state)
    state.admission.grant = ApprovalGrant(
        approval.id,
        versions={name: tool.version.number for name, tool in reachable.items()},
        permits={name: True for name, tool in reachable.items() if tool.requires_approval},
    )


def guarded_among(entry: CatalogEntry | None, reachable: dict[str, CatalogEntry]) -> list[CatalogEntry]:
    """The tools because of which a call needs approval: the one that it names, and those that it can lead to."""
    return [tool for tool in (entry, *reachable.values()) if tool and tool.requires_approval]


def inherited_from(parent: CallState) -> InheritedApproval | None:
    """The approval that covers the calls that this running call makes, or None if each must ask for its own."""
    version = parent.resolution.version
    assert version
    # Nobody can say beforehand what an unconfined tool will call, so no approval of it covers its calls.
    if not KINDS[version.definition.kind].confined:
        return None
    from_above = parent.call.parent.approval if parent.call.parent else None
    if from_above is None:
        return InheritedApproval(parent.admission.grant or ApprovalGrant())
    is_covered = from_above.covers_callers and from_above.grant.covers(parent.call.tool, version.number)
    return InheritedApproval(from_above.grant, covers_callers=is_covered)


def _take_permit(inherited: InheritedApproval, tool: str, version: CompiledVersion) -> None:
    if not (inherited.covers_callers and inherited.grant.covers(tool, version.number)):
        message = f"{tool} needs approval, and no approval covers the versions that are now published."
        raise Failure("forbidden", message)
    if not inherited.grant.take_permit(tool):
        raise Failure("forbidden", f"The approval covers one call to {tool}, and that has been made.")


def refuse_repeated_steps(version: CompiledVersion, reachable: dict[str, CatalogEntry]) -> None:
    """A workflow's calls are known, so one that would run out of permits halfway does not start."""
    calls = Counter[str]()
    unvisited = [version.definition]
    while unvisited and calls.total() <= config.max_nested_calls:
        definition = unvisited.pop()
        for step in KINDS[definition.kind].steps(definition.spec):
            if entry := reachable.get(step.tool):
                calls[step.tool] += 1
                unvisited.append(entry.version.definition)
                if entry.requires_approval and calls[step.tool] > 1:
                    message = (
                        f"This would call {step.tool} twice, and an approval covers one call. "
                        f"Call {step.tool} directly."
                    )
                    raise Failure("forbidden", message)


def covers_of(reachable: dict[str, CatalogEntry]) -> list[dict[str, Any]]:
    """What an approval says of the other tools that its call can lead to."""
    return [
        {"tool": name, "version": entry.version.number, "requires_approval": entry.requires_approval}
        for name, entry in sorted(reachable.items())
    ]


def conditions_of(rules: list[dict[str, Any]]) -> set[str]:
    return {rule["when"] for rule in rules}


def _take_or_request(
    state: CallState,
    version: CompiledVersion,
    reachable: dict[str, CatalogEntry],
    guarded: list[CatalogEntry],
) -> Approval:
    """The approval of exactly this call, as it was found. If it was approved, this call has now used it."""
    call = state.call
    covers = covers_of(reachable)
    subject: list[Any] = [
        call.identity.scope,
        call.user_id,
        call.tool,
        version.number,
        version.digest,
        covers,
    ]
    # A trial rolls its statements back, so agreeing to it is not agreeing to their commit, nor the reverse.
    plans = (version.plan, *(entry.version.plan for entry in reachable.values()))
    if call.is_trial and any(plan.writes_to for plan in plans):
        subject.append("trial")
    if rules := state.admission.rules:  # An approval for one reason does not cover another.
        subject.append(sorted(conditions_of(rules)))
    fingerprint = vault.sign("approval", jsontext.canonical(subject), state.arguments.canonical(version))
    while True:  # It goes round again only if an identical call took or requested the approval first.
        unexpired = Approval.objects.filter(fingerprint=fingerprint, expires_at__gt=timezone.now())
        # In alphabetical order, an approved one comes before a denied one, and that before a pending one.
        approval = unexpired.exclude(state=USED).order_by("state").first()
        if approval is None:
            if approval := _request(state, fingerprint, covers, guarded):
                return approval
        elif approval.state != APPROVED:
            if (
                approval.out_of_date
            ):  # This call shows that it can be used after all, as by pinning its version.
                unexpired.filter(pk=approval.pk).update(**_circumstances(state.call))
            return approval
        else:
            still_approved = unexpired.filter(pk=approval.pk, state=APPROVED)
            if still_approved.update(state=USED, standing=None, used_by=state.call_id):
                return approval


def _request(
    state: CallState, fingerprint: str, covers: list[dict[str, Any]], guarded: list[CatalogEntry]
) -> Approval | None:
    """Stores a pending approval. Returns None if an identical call has just stored one."""
    call, now = state.call, timezone.now()
    approval = Approval(
        id=new_id(),
        fingerprint=fingerprint,
        standing=fingerprint,
        scope=call.identity.scope,
        caller=call.identity.name,
        user_id=call.user_id or "",
        session_id=call.session_id or "",
        tool=call.tool,
        version=state.resolution.version_number,
        arguments=masked_arguments(state).value,
        forgetful=not state.may_store_values or has_redacted_arguments(state),
        covers=covers,
        rules=state.admission.rules,
        expires_at=now + timedelta(seconds=config.approval_seconds),
        announce_at=now if config.approval_webhook_url else None,
        host=printable(call.host, 300),
        **_circumstances(call),
    )
    try:
        with exclusive_transaction(f"approvals of {approval.scope}"):
            # `standing` is unique, so an expired approval of the same call must give it up first.
            Approval.objects.filter(standing=fingerprint, expires_at__lte=now).update(standing=None)
            approval.save(force_insert=True)
            # The insert comes first, so that a call is not refused if an identical one took the last place.
            _refuse_if_over_limit(approval.scope)
            approval.guarded.add(*(entry.tool_id for entry in guarded))
            announce_request(approval)
    except IntegrityError:
        return None
    return approval


def _refuse_if_over_limit(scope: str) -> None:
    if Approval.objects.in_state(PENDING).filter(scope=scope).count() > config.max_pending_approvals:
        message = (
            f"{config.max_pending_approvals} of your calls await approval already. "
            "Wait for them to be decided."
        )
        raise Failure("rate_limited", message, retry_after=60)


def _circumstances(call: Call) -> dict[str, Any]:
    """The fields from which `approval_review` can tell whether the same call would still need this approval."""
    return {
        "pinned": call.version is not None,
        "only_role": call.identity.only_role or "",
        "definition": _shown_to_approvers(call.trial) if call.trial else "",
        "out_of_date": "",
    }


def _shown_to_approvers(version: CompiledVersion) -> str:
    """An editor's definition may be stored nowhere else. Its tests are left out, since they may hold secrets."""
    return jsontext.dumps(dataclasses.asdict(dataclasses.replace(version.definition, tests=[])))


def _refusal(approval: Approval, state: CallState) -> Failure:
    url = approval_url(approval.id, state.call.host)
    extra: dict[str, Any] = {"approval_id": approval.id, "approval_url": url}
    rules = state.admission.shown_rules if state.admission.rules else []
    kind = StoppedByRule if rules else Failure
    if rules:
        extra["rules"] = rules
    if approval.state == DENIED:
        reason = f" The reason: {approval.reason}" if approval.reason else ""
        return kind("approval_denied", f"This call was denied. Do not repeat it.{reason}", extra=extra)
    message = f"This call has not run. Someone must approve it at {url} first; then send exactly the same call again."
    if reasons := " ".join(rule["message"] for rule in rules if rule["message"]):
        message += f" The reason: {reasons}"
    return kind("approval_required", message, extra=extra)


def give_back(approval_id: str, call_id: str) -> None:
    """Makes an approval usable again, after the call that took it had no effect."""
    try:
        Approval.objects.filter(pk=approval_id, used_by=call_id).update(state=APPROVED, used_by="")
    finally:
        release_connection()


def forget_arguments() -> None:
    """Erases arguments that may not be stored, and were kept only so that an approver could see them."""
    closed = ~Q(state=PENDING) | Q(expires_at__lt=timezone.now())
    Approval.objects.filter(closed, forgetful=True).update(arguments=None, forgetful=False)
