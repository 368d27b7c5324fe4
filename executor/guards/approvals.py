"""Holds a call back until someone has approved exactly that call."""

from collections import Counter
from datetime import timedelta
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from executor.audit import records
from executor.call.state import CallState, new_id
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog, CatalogEntry
from executor.core.config import config
from executor.core.errors import Failure
from executor.kinds import KINDS
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.models import Approval
from registry.models.approvals import APPROVED, DENIED, PENDING, USED


def approval_url(approval_id: str, host: str = "127.0.0.1:8000") -> str:
    return f"{config.public_url.rstrip('/') or f'http://{host}'}/approvals/{approval_id}"


def require(catalog: Catalog, reply: CallState) -> None:
    """Returns only if the call needs no approval, or has taken one."""
    call, entry, version = reply.call, reply.entry, reply.version
    assert version
    is_guarded = entry is not None and entry.requires_approval
    if call.test_run or not (is_guarded or version.plan.tools):
        return
    holder = _holder(reply)
    if holder is not reply:
        if is_guarded:
            _take_permit(reply, holder)
        return
    reachable = catalog.reachable(call.identity, version)
    guarded = [each for each in (entry, *reachable.values()) if each and each.requires_approval]
    if guarded:
        _refuse_repeats(version, reachable)
        try:
            _take_or_request(reply, reachable, guarded)
        finally:
            release_connection()
        reply.covered = {name: each.version.number for name, each in reachable.items()}
        reply.permits = {name: True for name, each in reachable.items() if each.requires_approval}


def _refuse_repeats(version: CompiledVersion, reachable: dict[str, CatalogEntry]) -> None:
    """A workflow's calls are known, so one that would stop halfway does not start."""
    calls, waiting = Counter[str](), [version]
    while waiting and calls.total() <= config.max_nested_calls:
        definition = waiting.pop().definition
        for step in KINDS[definition.kind].steps(definition.spec):
            name = step.tool
            if entry := reachable.get(name):
                calls[name] += 1
                waiting.append(entry.version)
                if entry.requires_approval and calls[name] > 1:
                    message = f"This would call {name} twice, and an approval covers one call. Call {name} directly."
                    raise Failure("forbidden", message)


def _holder(reply: CallState) -> CallState:
    """The call whose approval covers this one. A function may call anything, so each of its calls asks for itself."""
    parent = reply.call.parent
    is_function = parent and parent.version and not KINDS[parent.version.definition.kind].confined
    return reply if parent is None or is_function else _holder(parent)


def _take_permit(reply: CallState, holder: CallState) -> None:
    lineage = reply.lineage()
    path = lineage[: [each is holder for each in lineage].index(True)]
    covered, name = holder.covered or {}, reply.call.tool
    if not all(each.version and covered.get(each.call.tool) == each.version.number for each in path):
        raise Failure(
            "forbidden", f"{name} needs approval, and no approval covers the versions that are now published."
        )
    if not holder.permits.pop(name, False):
        raise Failure("forbidden", f"The approval covers one call to {name}, and that has been made.")
    reply.approval_id = holder.approval_id


def _take_or_request(
    reply: CallState, reachable: dict[str, CatalogEntry], guarded: list[CatalogEntry]
) -> None:
    call, version = reply.call, reply.version
    assert version
    covers: list[dict[str, Any]] = [
        {"tool": name, "version": each.version.number, "requires_approval": each.requires_approval}
        for name, each in sorted(reachable.items())
    ]
    bound = [call.identity.scope, call.user_id, call.tool, version.number, version.digest, covers]
    fingerprint = vault.sign("approval", jsontext.canonical(bound), reply.repeatable_arguments())
    while True:
        live = Approval.objects.filter(fingerprint=fingerprint, expires_at__gt=timezone.now())
        found = live.exclude(state=USED).order_by("state").first()  # Approved, then denied, then pending.
        if found and found.state == APPROVED:
            if live.filter(pk=found.pk, state=APPROVED).update(
                state=USED, standing=None, used_by=reply.call_id
            ):
                reply.approval_id = found.id
                return
        elif found := found or _request(reply, fingerprint, covers, guarded):
            reply.approval_id = found.id
            raise _refusal(found, call.host)


def _request(
    reply: CallState, fingerprint: str, covers: list[dict[str, Any]], guarded: list[CatalogEntry]
) -> Approval | None:
    """None if the same call has just made one."""
    call, now = reply.call, timezone.now()
    if (
        Approval.objects.in_state(PENDING).filter(scope=call.identity.scope).count()
        >= config.max_pending_approvals
    ):
        message = f"{config.max_pending_approvals} of your calls await approval already. Wait for them to be decided."
        raise Failure("rate_limited", message, retry_after=60)
    approval = Approval(
        id=new_id(),
        fingerprint=fingerprint,
        standing=fingerprint,
        scope=call.identity.scope,
        caller=call.identity.name,
        user_id=call.user_id or "",
        session_id=call.session_id or "",
        tool=call.tool,
        version=reply.version.number if reply.version else None,
        arguments=records.masked_arguments(reply)[0],
        forgetful=reply.met_unstored or not reply.stores_values,
        covers=covers,
        expires_at=now + timedelta(seconds=config.approval_seconds),
        announce_at=now if config.approval_webhook_url else None,
    )
    try:
        with transaction.atomic():
            Approval.objects.filter(standing=fingerprint, expires_at__lte=now).update(standing=None)
            approval.save(force_insert=True)
            approval.guarded.add(*(entry.tool_id for entry in guarded))
    except IntegrityError:
        return None
    return approval


def _refusal(approval: Approval, host: str) -> Failure:
    link = approval_url(approval.id, host)
    extra = {"approval_id": approval.id, "approval_url": link}
    if approval.state == DENIED:
        reason = f" The reason: {approval.reason}" if approval.reason else ""
        return Failure("approval_denied", f"This call was denied. Do not repeat it.{reason}", extra=extra)
    message = f"This call has not run. Someone must approve it at {link} first; then send exactly the same call again."
    return Failure("approval_required", message, extra=extra)


def give_back(reply: CallState) -> None:
    try:
        Approval.objects.filter(pk=reply.approval_id, used_by=reply.call_id).update(
            state=APPROVED, used_by=""
        )
    finally:
        release_connection()


def forget_arguments() -> None:
    closed = ~Q(state=PENDING) | Q(expires_at__lt=timezone.now())
    Approval.objects.filter(closed, forgetful=True).update(arguments=None, forgetful=False)
