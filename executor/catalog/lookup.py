"""What this process has loaded from the registry, and how it knows that to be current.

Every change replaces one generation number in its own transaction. Each request reads that number and
uses only what was loaded under it. After a change, a tool or key is loaded again when it is next used.
"""

import difflib
import functools
import hashlib
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

from django.utils import timezone

from executor.catalog.canaries import Audience, RunningCanary
from executor.catalog.compiled import CompiledVersion
from executor.catalog.environments import EnvironmentState, load_environments
from executor.connections.kinds import CONNECTION_KINDS
from executor.connections.open_connection import OpenConnection
from executor.core.errors import Failure, printable
from executor.limits.rate_limits import Limit, Rate
from executor.rules.rule import Rule, parse_rules
from executor.storage import generation, vault
from executor.storage.group_commit import Database, GroupCommit, release_connection
from registry.identity import Identity
from registry.models import (
    ApiKey,
    Caller,
    Connection,
    OAuthAccessToken,
    OAuthGrant,
    ProviderLink,
    Tool,
    Toolset,
    ToolVersion,
)
from registry.models.oauth import GRANT_ID_PREFIX
from registry.names import ROLE_NAME, TOOL_NAME
from registry.redaction import RedactionPolicy

Loaded = TypeVar("Loaded")

_MAX_REMEMBERED = 50_000
_opening = threading.Lock()


@dataclass(frozen=True)
class Credential:
    """An API key or an OAuth token that is not revoked, and who it stands for."""

    key_id: str
    identity: Identity
    expires_at: datetime | None

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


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


@dataclass(frozen=True)
class ToolsetOptions:
    """What a toolset changes besides the choice of tools."""

    mode: str = "list"
    ignore_arguments: tuple[str, ...] = ()


_NO_TOOLSET = ToolsetOptions()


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


class Catalog:
    """The registry as of one generation. Each tool, key and connection is loaded when it is first asked for."""

    def __init__(self, generation: int) -> None:
        self.generation = generation
        self.loaded: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, load: Callable[[], Loaded]) -> Loaded:
        """Calls `load` the first time that this catalog sees the key. The key's first item says what it is for."""
        try:
            value: Loaded = self.loaded[key]
        except KeyError:
            if len(self.loaded) >= _MAX_REMEMBERED:
                self.loaded.clear()
            try:
                value = self.loaded[key] = load()
            finally:
                release_connection()
        return value

    def credential(self, key: str) -> Credential | None:
        digest = ApiKey.digest_of(key)
        try:
            return self.remember(("key digest", digest), lambda: self._load_by_digest(digest))
        except ApiKey.DoesNotExist:  # A miss is not remembered, or wrong keys could push the right ones out.
            return None

    def _load_by_digest(self, digest: str) -> Credential:
        credential = _load_credential(digest=digest)
        return self.remember(("key id", credential.key_id), lambda: credential)  # The pipeline asks by id.

    def token_credential(self, token: str) -> Credential | None:
        """Like `credential`, for an access token that Toolcrib gave to an MCP client."""
        digest = ApiKey.digest_of(token)
        try:
            return self.remember(("token digest", digest), lambda: self._load_token(digest))
        except (OAuthAccessToken.DoesNotExist, OAuthGrant.DoesNotExist):
            return None

    def _load_token(self, digest: str) -> Credential:
        token = OAuthAccessToken.objects.get(digest=digest)
        grant = self.remember(("key id", token.grant_id), lambda: _load_grant(token.grant_id))
        return replace(grant, expires_at=min(token.expires_at, grant.expires_at or token.expires_at))

    def forget_credential(self, key_id: str) -> None:
        self.loaded.pop(("key id", key_id), None)

    def credential_with_id(self, key_id: str) -> Credential | None:
        """The id is that of an API key, of the OAuth grant under which a token was issued, or of a link."""
        try:
            return self.remember(("key id", key_id), lambda: _load_by_id(key_id))
        except (ApiKey.DoesNotExist, OAuthGrant.DoesNotExist, Caller.DoesNotExist):
            return None

    def caller(self, name: str) -> Identity | None:
        callers = Caller.objects.filter(name=printable(name, 200), is_active=True)
        return self.remember(("caller", name), lambda: next((caller.identity() for caller in callers), None))

    def entry(self, identity: Identity, name: str) -> CatalogEntry | None:
        """The tool of this name, if the identity may call it."""
        if not TOOL_NAME.fullmatch(name):
            return None
        return self.remember(("entry", name, identity.visibility), lambda: _load_entry(identity, name))

    def toolsets(self) -> dict[str, ToolsetOptions]:
        return self.remember(("toolsets",), _load_toolsets)

    def environments(self) -> dict[str, EnvironmentState]:
        return self.remember(("environments",), load_environments)

    def toolset_options(self, identity: Identity) -> ToolsetOptions:
        return self.toolsets().get(identity.toolset, _NO_TOOLSET) if identity.toolset else _NO_TOOLSET

    def pinned(self, entry: CatalogEntry, number: int) -> CompiledVersion:
        """A version that was once published and has not been withdrawn. Raises `not_found` for any other."""
        pinnable = self.remember(("versions", entry.tool_id), lambda: _load_pinnable(entry.tool_id))
        if number in pinnable:
            version = self.remember(("version", pinnable[number]), lambda: compiled_version(pinnable[number]))
            # An older `bind` would let the caller send what is now filled in for them.
            if version.definition.bind == entry.version.definition.bind:
                return version
        current = entry.version.number
        raise Failure("not_found", f"Version {number} cannot be called. Leave version out to use {current}.")

    def connection(self, name: str, kind: str) -> OpenConnection:
        connection = None
        if ROLE_NAME.fullmatch(name):
            connection = self.remember(("connection", name), lambda: self.load_connection(name))
        if connection is None or connection.kind != kind:
            raise Failure(
                "tool_error", f"There is no {kind} connection named '{printable(name, 80)}'.", started=True
            )
        return connection

    def load_connection(self, name: str) -> OpenConnection | None:
        stored = Connection.objects.filter(name=name).first()
        return open_stored_connection(name, stored.kind, stored.sealed) if stored else None

    def reachable(
        self, identity: Identity, version: CompiledVersion, audience: Audience | None = None
    ) -> dict[str, CatalogEntry]:
        """Every tool that a call to this version could lead to, as things stand now for this audience."""
        entries: dict[str, CatalogEntry] = {}
        unvisited = list(version.plan.tools)
        while unvisited:
            name = unvisited.pop()
            if name not in entries and (entry := self.entry(identity.for_nested_calls, name)):
                entries[name] = entry.for_audience(audience)
                unvisited += entries[name].version.plan.tools
        return entries

    def reachable_ignoring_access(self, version: CompiledVersion) -> list[CatalogEntry]:
        """Like `reachable`, with the tools that would refuse the call. They are still sent its values."""
        entries: dict[str, CatalogEntry] = {}
        unvisited = list(version.plan.tools)
        while unvisited:
            name = unvisited.pop()
            if name not in entries and (entry := self.entry_ignoring_access(name)):
                entries[name] = entry
                unvisited += [tool for live in entry.live_versions for tool in live.plan.tools]
        return list(entries.values())

    def connection_kinds(self) -> dict[str, str]:
        return self.remember(
            ("connection kinds",), lambda: dict(Connection.objects.values_list("name", "kind"))
        )

    def connection_digests(self) -> dict[str, str]:
        """A hash of each connection's encrypted fields, which changes whenever the connection does."""
        return self.remember(
            ("connection digests",),
            lambda: {
                name: hashlib.sha256(sealed.encode()).hexdigest()
                for name, sealed in Connection.objects.values_list("name", "sealed")
            },
        )

    def entry_ignoring_access(self, name: str) -> CatalogEntry | None:
        """Any stored tool, even a draft, so that a refused call is recorded and masked as that tool's."""
        if not TOOL_NAME.fullmatch(name):
            return None
        return self.remember(("any entry", name), lambda: _load_entry_ignoring_access(name))

    def similar_names(self, identity: Identity, name: str) -> list[str]:
        """Up to three tools that the identity may call, and may have meant by this name."""
        by_folded_name = self.remember(("names", identity.visibility), lambda: _load_names(identity))
        wanted = name[:80].casefold()
        # difflib is slow, so it sees only the names that share the most letter pairs.
        pairs = {wanted[index : index + 2] for index in range(0, len(wanted), 2)}
        likely = sorted(by_folded_name, key=lambda known: -sum(pair in known for pair in pairs))[:50]
        return [by_folded_name[match] for match in difflib.get_close_matches(wanted, likely, n=3, cutoff=0.5)]


def unknown_tool(name: str, similar: list[str]) -> Failure:
    advice = f"Did you mean {' or '.join(similar)}?" if similar else "List the tools to see their names."
    return Failure("unknown_tool", f"No tool named '{printable(name, 80)}' is available to you. {advice}")


def _load_by_id(key_id: str) -> Credential:
    if key_id.startswith(ProviderLink.KEY_ID_PREFIX):
        return _load_linked_credential(key_id)
    return _load_grant(key_id) if key_id.startswith(GRANT_ID_PREFIX) else _load_credential(pk=key_id)


def _load_grant(grant_id: str) -> Credential:
    """The grant's own expiry is left out, because each refresh moves it without replacing the catalog."""
    grant = OAuthGrant.objects.select_related("caller", "client").get(pk=grant_id)
    if not grant.caller.may_sign_in:
        raise OAuthGrant.DoesNotExist
    return Credential(grant.id, grant.identity(), None)


def _load_credential(**lookup: str) -> Credential:
    key = ApiKey.objects.select_related("caller").get(revoked_at=None, caller__is_active=True, **lookup)
    if key.caller.has_lapsed:
        raise ApiKey.DoesNotExist
    identity = key.caller.identity(key.user_id or None)
    if key.toolset:
        # With any permission, the key could widen its toolset or make itself another key. It keeps its models.
        usable = frozenset(Connection.objects.usable_by(identity).values_list("name", flat=True))
        identity = replace(identity.without_permissions(), toolset=key.toolset, connections=usable)
    return Credential(key.id, identity, key.expires_at)


def _load_toolsets() -> dict[str, ToolsetOptions]:
    rows = Toolset.objects.values_list("name", "mode", "ignore_arguments")
    return {name: ToolsetOptions(mode, tuple(ignored)) for name, mode, ignored in rows}


def _load_linked_credential(key_id: str) -> Credential:
    """The provider's access token is checked as a request arrives. From then on its link stands for it."""
    link_id = int(key_id.removeprefix(ProviderLink.KEY_ID_PREFIX))
    caller = Caller.objects.get(link=link_id, is_active=True)
    return Credential(key_id, caller.identity(), None)


def _load_entry(identity: Identity, name: str) -> CatalogEntry | None:
    tool = Tool.objects.callable_by(identity).filter(name=name).first()
    if tool is None or tool.published_id is None:
        return None
    # A limit for one of the caller's roles replaces the general one, and the most generous of them applies.
    by_role = [Rate.parse(rate) for role, rate in tool.role_rate_limits.items() if role in identity.roles]
    general = Rate.parse(tool.rate_limit) if tool.rate_limit else None
    rate = max(by_role, key=lambda rate: (rate.per_second, rate.calls), default=general)
    return CatalogEntry.from_tool(tool, compiled_version(tool.published_id), rate)


def _load_canary(tool: Tool) -> RunningCanary | None:
    if (canary := tool.canary) is None:
        return None
    return RunningCanary(
        canary.pk, compiled_version(canary.version_id), compiled_version(canary.baseline_id), canary.percent
    )


def open_stored_connection(name: str, kind: str, ciphertext: str) -> OpenConnection:
    """Kept while the connection is unchanged, so that its sockets, token and session outlast a generation."""
    with _opening:  # Calls that came together would otherwise each fetch a token, or start a server.
        return _open_connection(name, kind, ciphertext)


@functools.lru_cache(maxsize=512)
def _open_connection(name: str, kind: str, ciphertext: str) -> OpenConnection:
    return CONNECTION_KINDS[kind].open(name, vault.decrypt_connection(ciphertext))


forget_open_connections = _open_connection.cache_clear


def _load_entry_ignoring_access(name: str) -> CatalogEntry | None:
    tool = Tool.objects.filter(name=name).first()
    version_id = (tool.published_id or tool.latest_id) if tool else None
    return CatalogEntry.from_tool(tool, compiled_version(version_id)) if tool and version_id else None


def _load_names(identity: Identity) -> dict[str, str]:
    names = Tool.objects.callable_by(identity).values_list("name", flat=True)
    return {name.casefold(): name for name in names}


def _load_pinnable(tool_id: int) -> dict[int, int]:
    """Maps each version's number to its id."""
    versions = ToolVersion.objects.filter(tool_id=tool_id, published_at__isnull=False, withdrawn_at=None)
    return dict(versions.values_list("number", "pk"))


_current = Catalog(-1)


def _read_generation(database: Database, requests: list[None]) -> list[Catalog]:
    """Reads the number once for all the requests that are waiting, and replaces the catalog if it has changed."""
    global _current
    number = generation.read(database)
    if number != _current.generation:
        _current = Catalog(number)
    return [_current] * len(requests)


_generation_reader = GroupCommit(_read_generation)


def current_catalog() -> Catalog:
    """Reflects every change that was acknowledged before this call, by any process."""
    catalog = _current
    return catalog if generation.is_current(catalog.generation) else _generation_reader.submit(None)
