"""Whether a caller could call a tool now, and why. Nothing is run or counted."""

from datetime import UTC, datetime
from typing import Any

from administration import listing
from executor.catalog.lookup import Catalog, CatalogEntry, current_catalog
from executor.core.errors import Failure, printable
from executor.guards import quotas
from executor.limits import rate_limits
from executor.limits.rate_limits import Allowance
from registry.identity import Identity
from registry.models import Caller, Tool
from registry.names import CALLER_NAME


def explain(reader: Identity, name: str, caller_name: str) -> dict[str, Any]:
    """Anyone may ask about themselves. Asking about others needs the management of the tool, or of all access."""
    caller_name = caller_name or reader.name
    tool = Tool.objects.with_details().named(name).first() if reader.may_everywhere("manage_access") else None
    tool = tool or (listing.visible_tool if caller_name == reader.name else listing.managed_tool)(
        reader, name
    )
    caller = Caller.objects.filter(name=caller_name).first() if CALLER_NAME.fullmatch(caller_name) else None
    if caller is None:
        raise Failure("not_found", f"There is no caller named '{printable(caller_name, 140)}'.")
    catalog, identity = current_catalog(), caller.identity()
    entry = catalog.entry(identity, name) if caller.is_active else None
    checks = [_check("role", entry is not None, _access(tool, caller, identity))]
    if entry:
        checks += [_allowance("rate_limit", each) for each in rate_limits.peek(entry.limits(identity))]
        checks += [] if entry.limits(identity) else [_check("rate_limit", True, "There is no rate limit.")]
        checks.append(
            _allowance("quota", quotas.peek(entry, identity))
            if entry.quota
            else _check("quota", True, "There is no quota.")
        )
        checks += [_approval(catalog, identity, name, entry), _check("cache", True, _caching(entry))]
    return {
        "tool": name,
        "caller": caller_name,
        "allowed": all(check["passes"] for check in checks),
        "checks": checks,
    }


def _check(name: str, passes: bool, message: str, **facts: Any) -> dict[str, Any]:
    return {"check": name, "passes": passes, "message": message, **facts}


def _access(tool: Tool, caller: Caller, identity: Identity) -> str:
    roles = tool.policy()["roles"]
    shared = sorted(identity.roles.intersection(roles))
    reasons = [
        (not caller.is_active, "The caller is disabled."),
        (tool.archived_at, "The tool is archived."),
        (not tool.published, "The tool has only a draft."),
        (not tool.enabled, "The tool is disabled."),
        (identity.admin, "The caller is an admin."),
        (shared, f"The caller has the role {', '.join(shared)}."),
        (not tool.requires_auth, "Anyone may call this tool."),
        (roles, f"The caller has none of the roles {', '.join(roles)}."),
    ]
    return next(
        (words for applies, words in reasons if applies),
        "The tool lists no role, so only admins may call it.",
    )


def _allowance(name: str, allowance: Allowance) -> dict[str, Any]:
    rate, applies_to = allowance.limit.rate, allowance.limit.applies_to.replace("you", "this caller")
    message = f"{allowance.remaining:,} of {rate.calls:,} left this {rate.period}, for {applies_to}."
    resets_at = datetime.fromtimestamp(allowance.ends_at, UTC).isoformat()
    return _check(
        name,
        allowance.admitted,
        message,
        limit=rate.calls,
        remaining=allowance.remaining,
        resets_at=resets_at,
    )


def _approval(catalog: Catalog, identity: Identity, name: str, entry: CatalogEntry) -> dict[str, Any]:
    reachable = {name: entry} | catalog.reachable(identity, entry.version)
    guarded = [each for each, found in reachable.items() if found.requires_approval]
    message = (
        f"Each call must be approved first, because of {', '.join(guarded)}."
        if guarded
        else "No approval is needed."
    )
    return _check("approval", True, message, required=bool(guarded))


def _caching(entry: CatalogEntry) -> str:
    caching = entry.version.definition.cache
    if caching is None or entry.version.plan.tools:
        return "Results are not cached."
    audience = "all callers" if caching.scope == "shared" else "each caller and user"
    return f"Results are cached for {caching.ttl_seconds:,} s, for {audience}."
