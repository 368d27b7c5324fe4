"""A call between its acceptance and its run. These field names are a stored format."""

import time
from typing import Any

from executor.call.state import Call, CallState
from executor.catalog.lookup import Catalog, compiled_version
from executor.storage import vault
from registry.identity import Identity
from registry.models import ToolVersion

_OF_THE_CALL = ("tool", "door", "key_id", "user_id", "session_id", "request_id", "host")
_OF_THE_REPLY = (
    *("call_id", "started_at", "arguments", "repairs", "claimed_key"),
    *("approval_id", "covered", "permits", "met_unstored"),
)


def put_away(reply: CallState) -> str:
    call = reply.call
    assert reply.entry and reply.version
    return vault.encrypt_json(
        {
            "call": {name: getattr(call, name) for name in _OF_THE_CALL} | {"trace": reply.trace},
            "reply": {name: getattr(reply, name) for name in _OF_THE_REPLY}
            | {"secret_inputs": sorted(reply.secret_inputs)},
            "caller": [call.identity.name, call.identity.caller_id],
            "version": [reply.entry.tool_id, reply.version.number],
        }
    )


def take_out(catalog: Catalog, hidden: str) -> CallState:
    """Its identity has no roles yet. It has its tool's schema and policy, so that a refusal is masked like any call."""
    stored: dict[str, Any] = vault.decrypt_json(hidden)
    tool_id, number = stored["version"]
    reply = CallState(
        Call(Identity(*stored["caller"]), arguments=None, waits_for_worker=True, **stored["call"]),
        **stored["reply"],
    )
    reply.began -= max(0, time.time() - reply.started_at)
    reply.arguments_checked = reply.recorded_running = True
    reply.entry = catalog.entry_ignoring_access(reply.call.tool)
    reply.version = catalog.remember(
        ("accepted", tool_id, number),
        lambda: compiled_version(ToolVersion.objects.only("pk").get(tool_id=tool_id, number=number).pk),
    )
    return reply
