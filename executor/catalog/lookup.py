"""What this process has loaded from the registry, and how it knows that to be current.

Every change replaces one generation number in its own transaction. Each request reads that number and
uses only what was loaded under it. After a change, a tool or key is loaded again when it is next used.
"""

import difflib
import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

from django.utils import timezone

from executor.catalog.canaries import Audience
from executor.catalog.compiled import CompiledVersion
from executor.catalog.connections import open_stored_connection
from executor.catalog.entries import CatalogEntry, compiled_version, load_entry, load_entry_ignoring_access
from executor.catalog.environments import EnvironmentState, load_environments
from executor.connections.open_connection import OpenConnection
from executor.core.errors import Failure, printable
from executor.limits.concurrency import let_other_calls_join
from executor.storage import generation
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

Loaded = TypeVar("Loaded")

_MAX_REMEMBERED = 50_000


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
class ToolsetOptions:
    """What a toolset changes besides the choice of tools."""

    mode: str = "list"
    ignore_arguments: tuple[str, ...] = ()


_NO_TOOLSET = ToolsetOptions()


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
        return self.remember(("entry", name, identity.visibility), lambda: load_entry(identity, name))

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
        return self.remember(("any entry", name), lambda: load_entry_ignoring_access(name))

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


_generation_reader = GroupCommit(_read_generation, gather=let_other_calls_join)


def current_catalog() -> Catalog:
    """Reflects every change that was acknowledged before this call, by any process."""
    catalog = _current
    return catalog if generation.is_current(catalog.generation) else _generation_reader.submit(None)
