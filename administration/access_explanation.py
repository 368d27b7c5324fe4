"""Explains whether a caller could call a tool at this moment, and why. Nothing is run or counted."""

from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class _Check:
    """One condition that a call must meet, and how it stands."""

    name: str
    passes: bool
    message: str
    extra_fields: dict[str, int | str | bool] = field(default_factory=dict)

    def document(self) -> dict[str, Any]:
        return {"check": self.name, "passes": self.passes, "message": self.message, **self.extra_fields}


def explain(reader: Identity, name: str, caller_name: str) -> dict[str, Any]:
    """Return the API's report on one caller and one tool. An empty `caller_name` means the reader."""
    caller_name = caller_name or reader.name
    tool = _tool_to_explain(reader, name, caller_name)
    caller = Caller.objects.filter(name=caller_name).first() if CALLER_NAME.fullmatch(caller_name) else None
    if caller is None:
        raise Failure("not_found", f"There is no caller named '{printable(caller_name, 140)}'.")
    catalog = current_catalog()
    identity = caller.identity()
    entry = catalog.entry(identity, name) if caller.is_active else None
    checks = [_Check("role", passes=entry is not None, message=_access_reason(tool, caller, identity))]
    if entry:
        checks += [
            *_rate_limit_checks(entry, identity),
            _quota_check(entry, identity),
            _approval_check(catalog, identity, name, entry),
            _Check("cache", passes=True, message=_describe_caching(entry)),
        ]
    return {
        "tool": name,
        "caller": caller_name,
        "allowed": all(check.passes for check in checks),
        "checks": [check.document() for check in checks],
    }


def _tool_to_explain(reader: Identity, name: str, caller_name: str) -> Tool:
    """Anyone may ask about themselves. To ask about others, the reader must manage the tool or all access."""
    if reader.may_everywhere("manage_access") and (tool := Tool.objects.with_details().named(name).first()):
        return tool
    if caller_name == reader.name:
        return listing.visible_tool(reader, name)
    return listing.managed_tool(reader, name)


def _access_reason(tool: Tool, caller: Caller, identity: Identity) -> str:
    """Return the first reason that decides whether this caller may call the tool."""
    if not caller.is_active:
        return "The caller is disabled."
    if tool.archived_at:
        return "The tool is archived."
    if not tool.published:
        return "The tool has only a draft."
    if not tool.enabled:
        return "The tool is disabled."
    if identity.admin:
        return "The caller is an admin."
    roles = tool.policy()["roles"]
    if shared_roles := sorted(identity.roles.intersection(roles)):
        return f"The caller has the role {', '.join(shared_roles)}."
    if not tool.requires_auth:
        return "Anyone may call this tool."
    if roles:
        return f"The caller has none of the roles {', '.join(roles)}."
    return "The tool lists no role, so only admins may call it."


def _rate_limit_checks(entry: CatalogEntry, identity: Identity) -> list[_Check]:
    limits = entry.limits(identity)
    if not limits:
        return [_Check("rate_limit", passes=True, message="There is no rate limit.")]
    return [_allowance_check("rate_limit", allowance) for allowance in rate_limits.peek(limits)]


def _quota_check(entry: CatalogEntry, identity: Identity) -> _Check:
    if not entry.quota:
        return _Check("quota", passes=True, message="There is no quota.")
    return _allowance_check("quota", quotas.peek(entry, identity))


def _allowance_check(name: str, allowance: Allowance) -> _Check:
    rate = allowance.limit.rate
    applies_to = allowance.limit.applies_to.replace("you", "this caller")
    return _Check(
        name,
        passes=allowance.admitted,
        message=f"{allowance.remaining:,} of {rate.calls:,} left this {rate.period}, for {applies_to}.",
        extra_fields={
            "limit": rate.calls,
            "remaining": allowance.remaining,
            "resets_at": datetime.fromtimestamp(allowance.ends_at, UTC).isoformat(),
        },
    )


def _approval_check(catalog: Catalog, identity: Identity, name: str, entry: CatalogEntry) -> _Check:
    """A call needs approval if the tool does, or if any tool that it could call does."""
    involved = {name: entry} | catalog.reachable(identity, entry.version)
    needing_approval = [tool for tool, tool_entry in involved.items() if tool_entry.requires_approval]
    if needing_approval:
        message = f"Each call must be approved first, because of {', '.join(needing_approval)}."
    else:
        message = "No approval is needed."
    return _Check("approval", passes=True, message=message, extra_fields={"required": bool(needing_approval)})


def _describe_caching(entry: CatalogEntry) -> str:
    caching = entry.version.definition.cache
    if caching is None or entry.version.plan.tools:
        return "Results are not cached."
    audience = "all callers" if caching.scope == "shared" else "each caller and user"
    return f"Results are cached for {caching.ttl_seconds:,} s, for {audience}."
