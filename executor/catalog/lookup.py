"""What this process has loaded from the registry, and how it knows that to be current.

Every change raises one generation number in its own transaction. Each request reads that number and
uses only what was loaded under it. After a change, a tool or key is loaded again when it is next used.
"""

import difflib
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from django.utils import timezone

from executor.catalog.compiled import CompiledVersion
from executor.connections.open_connection import OpenConnection
from executor.core.errors import Failure, printable
from executor.limits.rate_limits import Limit, Rate
from executor.storage import generation, vault
from executor.storage.group_commit import Database, GroupCommit, release_connection
from registry.identity import Identity
from registry.models import ApiKey, Caller, Connection, Installation, Tool, ToolVersion
from registry.names import ROLE_NAME, TOOL_NAME

Loaded = TypeVar("Loaded")

_MOST_REMEMBERED = 50_000


@dataclass(frozen=True)
class Credential:
    key_id: str
    identity: Identity
    expires_at: datetime | None

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


@dataclass(frozen=True)
class CatalogEntry:
    """A tool as one set of roles finds it."""

    tool_id: int
    version: CompiledVersion
    rate: Rate | None = None
    total_rate: Rate | None = None
    quota: Rate | None = None
    requires_approval: bool = False
    store_values: bool = True
    cache_epoch: int = 0

    @classmethod
    def of(cls, tool: Tool, version: CompiledVersion, rate: Rate | None = None) -> "CatalogEntry":
        total, quota = (Rate.parse(text) if text else None for text in (tool.total_rate_limit, tool.quota))
        return cls(
            tool.pk, version, rate, total, quota, tool.requires_approval, tool.store_values, tool.cache_epoch
        )

    def limits(self, identity: Identity) -> list[Limit]:
        limits = [Limit(f"{self.tool_id}:{identity.scope}", self.rate)] if self.rate else []
        if self.total_rate:
            limits.append(Limit(f"{self.tool_id}:all", self.total_rate, "all callers together"))
        return limits


@functools.lru_cache(maxsize=2048)
def compiled_version(version_id: int) -> CompiledVersion:
    """Versions never change, so these outlast any generation."""
    version = ToolVersion.objects.get(pk=version_id)
    return CompiledVersion(version.definition, version.parsed_plan, version.digest, version.number)


class Catalog:
    def __init__(self, generation: int) -> None:
        self.generation = generation
        self.loaded: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, load: Callable[[], Loaded]) -> Loaded:
        try:
            found: Loaded = self.loaded[key]
        except KeyError:
            if len(self.loaded) >= _MOST_REMEMBERED:
                self.loaded.clear()
            try:
                found = self.loaded[key] = load()
            finally:
                release_connection()
        return found

    def credential(self, key: str) -> Credential | None:
        digest = ApiKey.digest_of(key)
        try:
            return self.remember(digest, lambda: _load_credential(digest=digest))
        except ApiKey.DoesNotExist:  # Not remembered, or wrong keys could push the right ones out.
            return None

    def credential_with_id(self, key_id: str) -> Credential | None:
        try:
            return self.remember(("key", key_id), lambda: _load_credential(pk=key_id))
        except ApiKey.DoesNotExist:
            return None

    def caller(self, name: str) -> Identity | None:
        callers = Caller.objects.filter(name=printable(name, 200), is_active=True)
        return self.remember(("caller", name), lambda: next((each.identity() for each in callers), None))

    def entry(self, identity: Identity, name: str) -> CatalogEntry | None:
        if not TOOL_NAME.fullmatch(name):
            return None
        return self.remember((name, identity.admin, identity.roles), lambda: _load_entry(identity, name))

    def pinned(self, entry: CatalogEntry, number: int) -> CompiledVersion:
        pinnable = self.remember(("versions", entry.tool_id), lambda: _load_pinnable(entry.tool_id))
        if number in pinnable:
            version = self.remember(("version", pinnable[number]), lambda: compiled_version(pinnable[number]))
            # An older `bind` would let the caller send what is now filled in for them.
            if version.definition.bind == entry.version.definition.bind:
                return version
        current = entry.version.number
        raise Failure("not_found", f"Version {number} cannot be called. Leave version out to use {current}.")

    def connection(self, name: str, kind: str) -> OpenConnection:
        link = (
            self.remember(("link", name), lambda: self.load_link(name)) if ROLE_NAME.fullmatch(name) else None
        )
        if link is None or link.kind != kind:
            raise Failure(
                "tool_error", f"There is no {kind} connection named '{printable(name, 80)}'.", started=True
            )
        return link

    def load_link(self, name: str) -> OpenConnection | None:
        found = Connection.objects.filter(name=name).values_list("kind", "sealed").first()
        return link_for(name, *found) if found else None

    def reachable(self, identity: Identity, version: CompiledVersion) -> dict[str, CatalogEntry]:
        """Every tool that a call to this version could lead to, as things stand now."""
        found: dict[str, CatalogEntry] = {}
        waiting = list(version.plan.tools)
        while waiting:
            name = waiting.pop()
            if name not in found and (entry := self.entry(identity, name)):
                found[name] = entry
                waiting += entry.version.plan.tools
        return found

    def connection_revisions(self) -> dict[str, list[int]]:
        return self.remember(
            "connection revisions",
            lambda: {name: rest for name, *rest in Connection.objects.values_list("name", "pk", "revision")},
        )

    def hidden(self, name: str) -> CatalogEntry | None:
        """A tool whoever may call it, so that a refused call is filed and masked as that tool's."""
        return (
            self.remember(("hidden", name), lambda: _load_hidden(name)) if TOOL_NAME.fullmatch(name) else None
        )

    def nearest(self, identity: Identity, name: str) -> list[str]:
        names = self.remember(
            ("names", identity.admin, identity.roles),
            lambda: {
                n.casefold(): n for n in Tool.objects.callable_by(identity).values_list("name", flat=True)
            },
        )
        wanted = name[:80].casefold()
        # difflib is slow, so it sees only the names that share the most letter pairs.
        pairs = {wanted[index : index + 2] for index in range(0, len(wanted), 2)}
        likely = sorted(names, key=lambda candidate: -sum(pair in candidate for pair in pairs))[:50]
        return [names[match] for match in difflib.get_close_matches(wanted, likely, 3, 0.5)]


def unknown_tool(name: str, nearest: list[str]) -> Failure:
    advice = f"Did you mean {' or '.join(nearest)}?" if nearest else "List the tools to see their names."
    return Failure("unknown_tool", f"No tool named '{printable(name, 80)}' is available to you. {advice}")


def _load_credential(**lookup: str) -> Credential:
    key = ApiKey.objects.select_related("caller").get(revoked_at=None, caller__is_active=True, **lookup)
    return Credential(key.id, key.caller.identity(key.user_id or None), key.expires_at)


def _load_entry(identity: Identity, name: str) -> CatalogEntry | None:
    tool = Tool.objects.callable_by(identity).filter(name=name).first()
    if tool is None or tool.published_id is None:
        return None
    by_role = [Rate.parse(rate) for role, rate in tool.role_rate_limits.items() if role in identity.roles]
    general = Rate.parse(tool.rate_limit) if tool.rate_limit else None
    rate = max(by_role, key=lambda rate: (rate.per_second, rate.calls), default=general)
    return CatalogEntry.of(tool, compiled_version(tool.published_id), rate)


@functools.lru_cache(maxsize=512)
def link_for(name: str, kind: str, sealed: str) -> OpenConnection:
    """Kept while the connection is unchanged, so that its open sockets outlast a generation."""
    return OpenConnection(name, kind, vault.decrypt_connection(sealed))


def _load_hidden(name: str) -> CatalogEntry | None:
    tool = Tool.objects.filter(name=name).first()
    return CatalogEntry.of(tool, compiled_version(tool.published_id or tool.latest_id)) if tool else None


def _load_pinnable(tool_id: int) -> dict[int, int]:
    versions = ToolVersion.objects.filter(tool_id=tool_id, published_at__isnull=False, withdrawn_at=None)
    return dict(versions.values_list("number", "pk"))


_READ_GENERATION = f"SELECT generation FROM {Installation._meta.db_table}"
_current = Catalog(-1)


def _read_generation(database: Database, requests: list[None]) -> list[Catalog]:
    global _current
    [(number,)] = database.execute(_READ_GENERATION)
    if number != _current.generation:
        _current = Catalog(number)
    return [_current] * len(requests)


_lane = GroupCommit(_read_generation)


def current_catalog() -> Catalog:
    """Reflects every change that was acknowledged before this call, by any process."""
    catalog = _current
    return catalog if generation.is_current(catalog.generation) else _lane.submit(None)
