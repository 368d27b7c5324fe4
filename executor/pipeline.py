"""The one path that every call takes, whichever door it came in by."""

import logging
import time
from typing import Any

from django.db import Error as DatabaseError

from executor import audit, cache, limits
from executor.arguments import prepare_arguments
from executor.authentication import turn_away_keyless
from executor.calls import Call, Reply
from executor.catalog import Catalog, Entry, unknown_tool
from executor.compiled import Compiled
from executor.errors import Failure, database_unavailable
from executor.running import run
from executor.schemas.masking import Scrubber
from registry import jsontext

logger = logging.getLogger(__name__)


def invoke(catalog: Catalog, call: Call) -> Reply:
    """Every outcome comes back as a Reply whose record is committed.

    Only a caller without a key, asking for a tool that needs one, gets a Failure raised instead.
    """
    began = time.monotonic()
    reply = Reply(call)
    try:
        _pass_through(catalog, call, reply)
    except Failure as failure:
        if failure.code == "unauthenticated":
            raise
        reply.failure = failure
    except DatabaseError as error:
        logger.error("The database failed during call %s: %s", reply.call_id, error)
        reply.failure = database_unavailable()
    except Exception:
        logger.exception("Call %s failed inside Toolcrib.", reply.call_id)
        reply.failure = Failure("internal", "Toolcrib itself failed. The server's log has the cause.")
    reply.duration_ms = round((time.monotonic() - began) * 1000, 2)
    _record(reply)
    return reply


def _pass_through(catalog: Catalog, call: Call, reply: Reply) -> None:
    version = _find(catalog, call, reply)
    if reply.entry and not call.trial:
        _limit(reply.entry, reply)
        if call.version is not None:
            version = reply.version = catalog.pinned(reply.entry, call.version)
    if call.refusal:
        raise call.refusal
    prepare_arguments(reply, version)
    if call.dry_run:
        return
    key = _cache_key(reply, version)
    if key and (text := cache.read(key)) is not None:
        reply.result, reply.result_text, reply.cached = jsontext.loads(text), text, True
        return
    if version.writes:
        audit.record(reply, running_for=version.definition["timeout_seconds"])
    run(reply, version)
    if key and not _echoes_a_secret(reply, version):
        cache.write(key, reply.result_text, version.definition["cache"]["ttl_seconds"])


def _find(catalog: Catalog, call: Call, reply: Reply) -> Compiled:
    if call.trial:
        reply.entry, reply.version = catalog.hidden(call.tool), call.trial
        return call.trial
    if entry := catalog.entry(call.identity, call.tool):
        reply.entry, reply.version = entry, entry.version
        return entry.version
    if call.identity.anonymous:
        raise turn_away_keyless(call.identity.name)
    nearest = catalog.nearest(call.identity, call.tool)
    reply.entry = catalog.hidden(call.tool)
    reply.lookalikes = [entry.version for name in nearest if (entry := catalog.hidden(name))]
    raise unknown_tool(call.tool, nearest)


def _limit(entry: Entry, reply: Reply) -> None:
    if applying := entry.limits(reply.call.identity):
        reply.allowance = limits.admit(applying)
        if not reply.allowance.admitted:
            raise reply.allowance.refusal(reply.call.tool)


def _cache_key(reply: Reply, version: Compiled) -> str | None:
    call, caching = reply.call, version.definition["cache"]
    if caching is None or call.trial:
        return None
    audience: list[Any] = [] if caching["scope"] == "shared" else [call.identity.scope, call.user_id]
    if version.plan.get("context_parameters"):  # The code can see these, so its result may depend on them.
        audience += [sorted(call.identity.roles), call.session_id]
    return cache.result_key(call.tool, version.number, version.digest, reply.arguments, audience)


def _echoes_a_secret(reply: Reply, version: Compiled) -> bool:
    return (
        version.has_secrets and Scrubber(audit.masked_arguments(reply)[1]).value(reply.result) != reply.result
    )


def _record(reply: Reply) -> None:
    try:
        audit.record(reply)
    except DatabaseError as error:
        logger.error("Call %s could not be recorded: %s", reply.call_id, error)
        if reply.ran and reply.version and reply.version.writes:
            message = "The tool ran, but its outcome could not be recorded. The action may have happened."
            reply.failure = Failure("outcome_unknown", message, fault="system", started=True)
        else:
            reply.failure = database_unavailable()
