"""A tool as a call needs it, and how that is loaded from the registry."""

import functools
from dataclasses import dataclass, replace
from datetime import datetime

from executor.catalog.canaries import Audience, RunningCanary
from executor.catalog.compiled import CompiledVersion
from executor.limits.rate_limits import Limit, Rate
from executor.rules.rule import Rule, parse_rules
from registry.identity import Identity
from registry.models import (
    Tool,
    ToolVersion,
)
from registry.redaction import RedactionPolicy


@dataclass(frozen=True)
class CatalogEntry:
    """A tool's published version and its policy, with the rate limit that applies to one set of roles."""

    tool_id: int
    version: CompiledVersion
    rate: Rate | None = None
    total_rate: Rate | None = None
    quota: Rate | None = None
    requires_approval: bool = False
    store_values: bool = True
    cache_epoch: int = 0
    name: str = ""
    rules: tuple[Rule, ...] = ()
    rules_owner: str | None = None  # This team may read the rules. It is loaded only if there are any.
    tags: tuple[str, ...] = ()  # They are in lower case.
    redact: RedactionPolicy | None = None
    shares_workers: bool = False
    canary: RunningCanary | None = None

    @classmethod
    def from_tool(cls, tool: Tool, version: CompiledVersion, rate: Rate | None = None) -> "CatalogEntry":
        return cls(
            tool_id=tool.pk,
            version=version,
            rate=rate,
            total_rate=Rate.parse(tool.total_rate_limit) if tool.total_rate_limit else None,
            quota=Rate.parse(tool.quota) if tool.quota else None,
            requires_approval=tool.requires_approval,
            store_values=tool.store_values,
            cache_epoch=tool.cache_epoch,
            name=tool.name,
            rules=parse_rules(tool.rules),
            rules_owner=tool.owner_name if tool.rules else None,
            tags=tuple(sorted({tag.lower() for tag in tool.tags})),
            redact=RedactionPolicy.from_document(tool.redact),
            shares_workers=tool.isolation == "tool",
            canary=_load_canary(tool),
        )

    @property
    def live_versions(self) -> tuple[CompiledVersion, ...]:
        return (self.canary.baseline, self.canary.version) if self.canary else (self.version,)

    def for_audience(self, audience: Audience | None) -> "CatalogEntry":
        """The entry with the version that this caller and user run. None stands for the published one."""
        if self.canary and audience and self.canary.includes(audience):
            return replace(self, version=self.canary.version)
        return self

    def limits(self, identity: Identity) -> list[Limit]:
        limits = []
        if self.rate:
            redis_key = f"tool:{self.name}:{identity.unique_scope}"
            limits.append(Limit(f"{self.tool_id}:{identity.scope}", self.rate, redis_key=redis_key))
        if self.total_rate:
            redis_key = f"tool:{self.name}:all"
            limits.append(Limit(f"{self.tool_id}:all", self.total_rate, "all callers together", redis_key))
        return limits


def compiled_version(version_id: int) -> CompiledVersion:
    created_at = ToolVersion.objects.values_list("created_at", flat=True).get(pk=version_id)
    return _compile(version_id, created_at)


@functools.lru_cache(maxsize=2048)
def _compile(version_id: int, created_at: datetime) -> CompiledVersion:
    """Versions never change, so these are kept when the catalog is replaced.

    The time is part of the key, because the id may go to another version after a backup is restored.
    """
    version = ToolVersion.objects.get(pk=version_id, created_at=created_at)
    return CompiledVersion(version.definition, version.parsed_plan, version.digest, version.number)


def load_entry(identity: Identity, name: str) -> CatalogEntry | None:
    tool = Tool.objects.callable_by(identity).filter(name=name).first()
    if tool is None or tool.published_id is None:
        return None
    # A limit for one of the caller's roles replaces the general one, and the most generous of them applies.
    by_role = [Rate.parse(rate) for role, rate in tool.role_rate_limits.items() if role in identity.roles]
    general = Rate.parse(tool.rate_limit) if tool.rate_limit else None
    rate = max(by_role, key=lambda rate: (rate.per_second, rate.calls), default=general)
    return CatalogEntry.from_tool(tool, compiled_version(tool.published_id), rate)


def load_entry_ignoring_access(name: str) -> CatalogEntry | None:
    tool = Tool.objects.filter(name=name).first()
    version_id = (tool.published_id or tool.latest_id) if tool else None
    return CatalogEntry.from_tool(tool, compiled_version(version_id)) if tool and version_id else None


def _load_canary(tool: Tool) -> RunningCanary | None:
    if (canary := tool.canary) is None:
        return None
    return RunningCanary(
        canary.pk, compiled_version(canary.version_id), compiled_version(canary.baseline_id), canary.percent
    )
