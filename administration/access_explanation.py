"""Explains whether a caller could call a tool at this moment, and why. Nothing is run or counted.

Each verdict comes from the code that decides a real call. Only the wording is here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from administration import listing
from administration.actions.toolsets import find_toolset
from administration.rule_explanation import CallDetails, RuleVerdict, rule_verdicts
from executor.catalog.accounts import account_of, accounts_needed, personal_connections
from executor.catalog.canaries import Audience
from executor.catalog.entries import CatalogEntry
from executor.catalog.lookup import Catalog, current_catalog
from executor.core.errors import Failure, printable
from executor.guards import approvals, quotas
from executor.limits import rate_limits
from executor.limits.rate_limits import Allowance
from executor.pipeline import caching
from executor.pipeline.arguments import BIND_SOURCES
from executor.pipeline.lookahead import Lookahead, Obstacle, look_ahead
from registry.definitions import Definition, Plan
from registry.identity import Identity
from registry.models import Caller, Tool, Toolset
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


def explain(
    reader: Identity, name: str, caller_name: str, toolset: str | None, details: CallDetails
) -> dict[str, Any]:
    """Return the API's report on one caller and one tool. An empty `caller_name` means the reader."""
    caller_name = caller_name or reader.name
    tool = _tool_to_explain(reader, name, caller_name)
    caller = Caller.objects.filter(name=caller_name).first() if CALLER_NAME.fullmatch(caller_name) else None
    if caller is None:
        raise Failure("not_found", f"There is no caller named '{printable(caller_name, 140)}'.")
    catalog = current_catalog()
    identity = catalog.caller(caller_name)
    entry = catalog.entry(identity, name) if identity else None
    checks = [_Check("role", passes=entry is not None, message=access_reason(tool, identity))]
    if toolset is not None:
        checks.append(_toolset_check(find_toolset(reader, toolset), tool))
    if identity:
        checks += _key_checks(catalog, caller, tool)
    if identity and entry:
        audience = Audience(identity.name, details.user_id)
        entry = entry.for_audience(audience)
        if canary := entry.canary:
            whose = "For this user" if details.user_id else "Without a user"
            message = (
                f"Version {canary.version.number} is a canary for {canary.percent}% of callers and users. "
                f"{whose}, {identity.name} runs version {entry.version.number}, which these checks are for."
            )
            checks.append(_Check("canary", passes=True, message=message))
        ahead = look_ahead(catalog, identity, name, entry.version, audience)
        shows_conditions = may_explain_for_anyone(reader, tool)
        verdicts = list(rule_verdicts(catalog, identity, entry, details, shows_conditions=shows_conditions))
        checks += [
            *_limit_checks(entry, identity),
            *(_obstacle_check(reader, identity, obstacle) for obstacle in ahead.obstacles),
            *_nested_limit_checks(ahead, identity),
            *_binding_checks(ahead),
            *_account_checks(catalog, identity, entry),
            *map(_rule_check, verdicts),
            *_nested_rule_checks(ahead),
            _approval_check(entry, ahead, verdicts),
            _Check(
                "cache", passes=True, message=describe_caching(entry.version.definition, entry.version.plan)
            ),
        ]
    return {
        "tool": name,
        "caller": caller_name,
        "allowed": all(check.passes for check in checks),
        "checks": [check.document() for check in checks],
    }


def may_explain_for_anyone(reader: Identity, tool: Tool) -> bool:
    return (
        tool.is_managed_by(reader)
        or reader.may("read_audit", tool.owner_name)
        or reader.may_everywhere("manage_access")
    )


def _tool_to_explain(reader: Identity, name: str, caller_name: str) -> Tool:
    """Anyone may ask about themselves, and a tool that they may call."""
    tool = Tool.objects.with_details().named(name).first()
    if tool and may_explain_for_anyone(reader, tool):
        return tool
    if caller_name == reader.name:
        return listing.visible_tool(reader, name)
    return listing.managed_tool(reader, name)  # This raises the reason why not.


def why_nobody_may_call(tool: Tool) -> str | None:
    """Return what the tool is, to follow its name, or None if it is live."""
    if tool.archived_at:
        return "is archived"
    if not tool.published_id:
        return "has only a draft"
    return None if tool.enabled else "is disabled"


def access_reason(tool: Tool, identity: Identity | None) -> str:
    """Return the first reason that decides whether a caller may call the tool. A disabled one has no identity."""
    if identity is None:
        return "The caller is disabled."
    if state := why_nobody_may_call(tool):
        return f"The tool {state}."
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


def _is_in(toolset: Toolset, tool: Tool) -> bool:
    return Tool.objects.chosen_by(toolset).filter(pk=tool.pk).exists()


def _toolset_check(toolset: Toolset, tool: Tool) -> _Check:
    if not _is_in(toolset, tool):
        return _Check(
            "toolset", False, f"The toolset {toolset.name} has neither this tool's name nor one of its tags."
        )
    how = "by its name" if tool.name in toolset.tools else "by a tag"
    return _Check("toolset", True, f"The toolset {toolset.name} has this tool, {how}.")


def _key_checks(catalog: Catalog, caller: Caller, tool: Tool) -> Iterator[_Check]:
    """Yield nothing if one of the caller's keys or connected clients works for this tool."""
    key_ids = list(caller.keys.order_by("-created_at").values_list("id", flat=True))
    grant_ids = caller.oauth_grants.connected().values_list("id", flat=True)
    credentials = (catalog.credential_with_id(key_id) for key_id in [*key_ids, *grant_ids])
    tied_to = {each.identity.toolset or "" for each in credentials if each and not each.has_expired}
    if "" in tied_to or any(_is_in(toolset, tool) for toolset in Toolset.objects.filter(name__in=tied_to)):
        return
    if tied_to:
        names = ", ".join(sorted(tied_to))
        message = f"Each of the caller's keys and clients is tied to a toolset without this tool: {names}."
    elif caller.has_lapsed:
        message = "The provider no longer vouches for the caller, so none of their keys and clients works."
    elif key_ids:
        message = "All of the caller's keys have expired or been revoked."
    else:
        message = "The caller has no API key."
    if caller.provider_link:
        advice = "They can call by signing in at the provider."
        yield _Check("key", True, f"{message} {advice}", {"required": True})
    elif caller.has_usable_password():
        advice = "They can call from the playground, or by signing in from an MCP client."
        yield _Check("key", True, f"{message} {advice}", {"required": True})
    else:
        keyless = "" if tool.requires_auth else " It can call this tool only as anyone can, without a key."
        yield _Check("key", False, message + keyless)


def _limit_checks(entry: CatalogEntry, identity: Identity) -> Iterator[_Check]:
    for allowance in rate_limits.peek(limits := entry.limits(identity)):
        yield _allowance_check("rate_limit", allowance)
    if not limits:
        yield _Check("rate_limit", passes=True, message="There is no rate limit.")
    if entry.quota:
        yield _allowance_check("quota", quotas.peek(entry, identity))
    else:
        yield _Check("quota", passes=True, message="There is no quota.")


def _describe_allowance(allowance: Allowance) -> str:
    rate = allowance.limit.rate
    applies_to = allowance.limit.applies_to.replace("you", "this caller")
    return f"{allowance.remaining:,} of {rate.calls:,} left this {rate.period}, for {applies_to}."


def _allowance_check(name: str, allowance: Allowance) -> _Check:
    return _Check(
        name,
        passes=allowance.admitted,
        message=_describe_allowance(allowance),
        extra_fields={
            "limit": allowance.limit.rate.calls,
            "remaining": allowance.remaining,
            "resets_at": datetime.fromtimestamp(allowance.ends_at, UTC).isoformat(),
        },
    )


def _obstacle_check(reader: Identity, identity: Identity, obstacle: Obstacle) -> _Check:
    message = obstacle.failure.message.replace("available to you", "available to this caller")
    needed = Tool.objects.with_details().named(obstacle.name).first() if obstacle.cause == "tool" else None
    if needed and may_explain_for_anyone(reader, needed):
        message += f" {access_reason(needed, identity)}"
    extra: dict[str, int | str | bool] = {"certain": obstacle.is_certain}
    extra["connection" if obstacle.cause == "connection" else "tool"] = obstacle.name
    return _Check("dependency", passes=False, message=message, extra_fields=extra)


def _nested_limit_checks(ahead: Lookahead, identity: Identity) -> Iterator[_Check]:
    """Yield a check for each limit of a step that has less left than one run needs."""
    for name, needed in ahead.certain_calls.items():
        if entry := ahead.entries.get(name):
            quota = [quotas.peek(entry, identity)] if entry.quota else []
            for allowance in rate_limits.peek(entry.limits(identity)) + quota:
                if allowance.remaining < needed:
                    times = "once" if needed == 1 else f"{needed} times"
                    message = f"Each run calls {name} {times}, and that has {_describe_allowance(allowance)}"
                    yield _Check("dependency", False, message, {"certain": True, "tool": name})


def _binding_checks(ahead: Lookahead) -> Iterator[_Check]:
    for source, tool in ahead.bound_by.items():
        message = f"Each call must have a {source}, because of {tool}. {BIND_SOURCES[source]}"
        yield _Check("binding", passes=True, message=message, extra_fields={"required": True})


def _account_checks(catalog: Catalog, identity: Identity, entry: CatalogEntry) -> Iterator[_Check]:
    for name in accounts_needed(catalog, identity, entry.version, Audience(identity.name, None)):
        if account_of(catalog, identity, name):
            message = f"The caller has connected their own {name} account. Only calls as themselves use it."
            yield _Check("account", True, message, {"connection": name})
        else:
            message = f"The caller must first connect their own {name} account. A call gives them the link."
            yield _Check("account", False, message, {"connection": name})


def _rule_check(verdict: RuleVerdict) -> _Check:
    fields = {"rule": verdict.rule.number, "certain": verdict.is_certain, "required": verdict.asks}
    return _Check("rule", not verdict.refuses, verdict.message, dict(fields))


def _nested_rule_checks(ahead: Lookahead) -> Iterator[_Check]:
    for name, entry in ahead.entries.items():
        if entry.rules:
            message = f"It can call {name}, whose own rules may deny that call or ask for approval."
            yield _Check("rule", True, message, {"tool": name, "certain": False})


def _approval_check(entry: CatalogEntry, ahead: Lookahead, verdicts: list[RuleVerdict]) -> _Check:
    names = list(dict.fromkeys(tool.name for tool in approvals.guarded_among(entry, ahead.entries)))
    asking = [f"rule {each.rule.number}" for each in verdicts if each.asks]
    open_rules = [each.rule for each in verdicts if not each.is_certain]
    open_rules += [rule for nested in ahead.entries.values() for rule in nested.rules]
    message = "No approval is needed."
    if names:
        message = f"Each call must be approved first, because of {', '.join(names)}."
    elif asking:
        message = f"The call must be approved first, because of {', '.join(asking)}."
    elif any(rule.then == "require_approval" for rule in open_rules):
        message = "Approval is needed only if a rule asks for it."
    return _Check("approval", passes=True, message=message, extra_fields={"required": bool(names or asking)})


def describe_caching(definition: Definition, plan: Plan) -> str:
    if definition.cache is None:
        return "Results are not cached."
    if not caching.is_cacheable(plan):
        return "Results are not cached. The cache time has no effect, because this tool calls others."
    audience = "all callers" if definition.cache.scope == "shared" else "each caller and user"
    if definition.cache.scope == "shared" and personal_connections(current_catalog()).intersection(
        plan.connections
    ):
        audience = "each person, because it uses their own account"
    return f"Results are cached for {definition.cache.ttl_seconds:,} s, for {audience}."
