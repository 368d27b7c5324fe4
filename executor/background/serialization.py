"""A long call as it is stored between its acceptance and its run. The keys below are a stored format."""

import time
from typing import Any

from executor.call.approval import ApprovalGrant
from executor.call.request import Call
from executor.call.state import Admission, Arguments, CallState, Privacy, Resolution
from executor.catalog.canaries import CanarySide
from executor.catalog.entries import compiled_version
from executor.catalog.lookup import Catalog
from executor.pipeline.redaction import note_redaction
from executor.storage import vault
from registry.identity import Identity
from registry.models import ToolVersion

_CALL_FIELDS = ("tool", "door", "key_id", "user_id", "session_id", "request_id", "host")


def serialize(state: CallState) -> str:
    """An admitted call as encrypted text, since its arguments may hold secrets."""
    call, entry, grant = state.call, state.resolution.entry, state.admission.grant
    assert entry
    return vault.encrypt_json(
        {
            "call": {name: getattr(call, name) for name in _CALL_FIELDS} | {"trace": state.trace},
            "reply": {
                "call_id": state.call_id,
                "started_at": state.started_at,
                "arguments": state.arguments.values,
                "repairs": state.arguments.repairs,
                "claimed_key": state.admission.claimed_key,
                "approval_id": state.admission.approval_id,
                "rules": state.admission.rules,
                "covered": grant.versions if grant else None,
                "permits": grant.permits if grant else {},
                "met_unstored": state.privacy.reaches_unstored_tool,
                "secret_inputs": sorted(state.privacy.secret_inputs),
            },
            "caller": [call.identity.name, call.identity.caller_id],
            "toolset": call.identity.toolset,
            "version": [entry.tool_id, state.resolution.version_number],
            "canary": state.resolution.canary_side,
        }
    )


def deserialize(catalog: Catalog, encrypted: str) -> CallState:
    """The call's identity has no roles yet. Its tool is set, so that a refusal is masked like any other call."""
    stored: dict[str, Any] = vault.decrypt_json(encrypted)
    name, caller_id = stored["caller"]
    identity = Identity(name, caller_id, toolset=stored.get("toolset"))
    call = Call(identity, arguments=None, waits_for_worker=True, **stored["call"])
    tool_id, number = stored["version"]
    version = catalog.remember(
        ("accepted version", tool_id, number),
        lambda: compiled_version(ToolVersion.objects.only("pk").get(tool_id=tool_id, number=number).pk),
    )
    fields = stored["reply"]
    grant = None
    if fields["covered"] is not None:
        grant = ApprovalGrant(fields["approval_id"], versions=fields["covered"], permits=fields["permits"])
    entry = catalog.entry_ignoring_access(call.tool)
    known_versions = [version, *entry.live_versions] if entry else [version]
    privacy = Privacy(
        secret_inputs=set(fields["secret_inputs"]),
        versions_with_secrets=[
            known for known in known_versions if known.takes_secrets or fields["secret_inputs"]
        ],
        reaches_unstored_tool=fields["met_unstored"],
        is_known=True,
    )
    note_redaction(catalog, call, Resolution(entry, version), privacy)
    side = CanarySide(*stored["canary"]) if stored.get("canary") else None
    seconds_in_queue = max(0, time.time() - fields["started_at"])
    return CallState(
        call,
        call_id=fields["call_id"],
        started_at=fields["started_at"],
        started_monotonic=time.monotonic() - seconds_in_queue,
        has_running_record=True,
        resolution=Resolution(entry, version, canary_side=side),
        privacy=privacy,
        arguments=Arguments(fields["arguments"], fields["repairs"], are_valid=True),
        admission=Admission(
            claimed_key=fields["claimed_key"],
            approval_id=fields["approval_id"],
            grant=grant,
            rules=fields.get("rules", []),
        ),
    )
