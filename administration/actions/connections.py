"""Saving, testing and deleting connections. No secret leaves here except encrypted."""

import re
from typing import Any
from urllib.parse import urlsplit

from django.db.models import QuerySet
from django.utils import timezone

from administration.actions.policy import first_owner, role_mistakes
from administration.changes import changing, log_change, require, require_somewhere
from administration.publishing import documents
from administration.publishing.definitions import name_mistakes
from executor.connections import addresses, http
from executor.connections.credentials import (
    HIDDEN,
    MAPS,
    hide_secrets,
    is_placeholder,
    replace_secrets,
    secrets_of,
)
from executor.connections.engines import ENGINES, engine_for
from executor.connections.open_connection import OpenConnection
from executor.connections.probe import probe
from executor.connections.schemas import CONNECTIONS
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry.identity import Identity
from registry.models import Connection, Role, ToolVersion
from registry.names import ROLE_NAME

PERMISSION = "manage_connections"
_PROVIDER_ADDRESSES = {
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
}


def visible_connections(actor: Identity) -> QuerySet[Connection]:
    if not actor.connections:
        require_somewhere(actor, PERMISSION, "Managing connections")
    return Connection.objects.usable_by(actor).select_related("owner")


def find_connection(actor: Identity, name: str) -> Connection:
    connections = visible_connections(actor)
    if ROLE_NAME.fullmatch(name) and (connection := connections.filter(name=name).first()):
        return connection
    raise Failure("not_found", f"There is no connection named '{printable(name, 80)}' that you may use.")


def save_connection(
    actor: Identity, name: str, document: Any, references: dict[str, str] | None = None
) -> tuple[Connection, bool]:
    require_somewhere(actor, PERMISSION, "Managing connections")
    if mistakes := name_mistakes(name, document, ROLE_NAME) + _shape_mistakes(document):
        raise invalid_definition(mistakes)
    with changing():
        connection = Connection.objects.filter(name=name).first() or Connection(
            name=name, kind=document["kind"]
        )
        before = connection.document() if connection.pk else None
        _set_owner(actor, connection, document)
        if connection.kind != document["kind"]:
            raise Failure(
                "conflict", f"{name} is of kind {connection.kind}. Delete it, or choose another name."
            )
        stored = vault.decrypt_connection(connection.sealed) if before else {}
        fields = _with_stored_secrets(document, stored)
        if mistakes := _field_mistakes(name, connection.kind, fields):
            raise invalid_definition(mistakes)
        if fields != stored:
            connection.sealed, connection.shown = vault.encrypt_connection(fields), hide_secrets(fields)
            connection.revision += 1
        kept = connection.references if before and before["url"] == connection.shown["url"] else {}
        connection.references = kept if references is None else _without_literals(references)
        connection.save()
        rotated = {"secrets_changed": True} if before and secrets_of(fields) != secrets_of(stored) else {}
        log_change(
            actor,
            "update" if before else "create",
            "connection",
            name,
            before,
            connection.document() | rotated,
        )
    return connection, before is None


def _without_literals(references: dict[str, str]) -> dict[str, str]:
    """References are stored unencrypted and exported, so one that holds part of a secret is not kept."""

    def is_clean(place: str, text: str) -> bool:
        if place == "url":
            return all(map(is_placeholder, secrets_of({"url": text}).values()))
        return re.fullmatch(r"([A-Za-z-]{1,16} )?\$\{\w+\}", text) is not None

    return {place: text for place, text in references.items() if is_clean(place, text)}


def _shape_mistakes(document: Any) -> list[Detail]:
    kind = document.get("kind") if isinstance(document, dict) else None
    if not isinstance(kind, str) or kind not in CONNECTIONS:
        return [mistake("kind", f"Must be one of {', '.join(CONNECTIONS)}.")]
    return documents.mistakes_in(document, CONNECTIONS[kind], hide_values=True)


def _set_owner(actor: Identity, connection: Connection, document: dict[str, Any]) -> None:
    if connection.pk:
        if not actor.may(PERMISSION, connection.owner_name):
            raise Failure(
                "forbidden", f"The name {connection.name} belongs to a connection that you may not change."
            )
        owner = document.get("owner", connection.owner_name)
    else:
        owner = first_owner(actor, document, PERMISSION)
    require(actor, PERMISSION, owner and printable(owner, 80), "Saving this connection")
    if mistakes := role_mistakes({"owner": [] if owner is None else [owner]}):
        raise invalid_definition(mistakes)
    connection.owner = Role.objects.filter(name=owner).first()


def _with_stored_secrets(document: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Secrets that are left out or hidden stay as stored; but never follow the address to a new place."""
    schema = CONNECTIONS[document["kind"]]
    kept = {name: value for name, value in hide_secrets(stored).items() if name in (*MAPS, "api_key")}
    given = documents.defaults(schema) | kept | document
    fields = {name: given[name] for name in schema["properties"] if name not in ("name", "kind", "owner")}
    if document["kind"] == "llm" and not fields["url"]:
        fields["url"] = _PROVIDER_ADDRESSES.get(fields["provider"], "https://api.openai.com/v1")
    fields["url"] = stored["url"] if fields["url"] == HIDDEN and stored else fields["url"].strip()
    moved = bool(stored) and hide_secrets(fields)["url"] != hide_secrets(stored)["url"]
    known, mistakes = secrets_of(stored), []

    def restore(place: str, secret: str) -> str:
        if secret == HIDDEN and (moved or place not in known):
            cause = (
                "The address has changed, so enter this secret again."
                if place in known
                else "Enter this secret."
            )
            mistakes.append(mistake(printable(place, 100), cause))
        return known.get(place, secret) if secret == HIDDEN else secret

    fields = replace_secrets(fields, restore)
    if mistakes:
        raise invalid_definition(mistakes)
    return fields


def _field_mistakes(name: str, kind: str, fields: dict[str, Any]) -> list[Detail]:
    problems = {
        f"secret_headers.{printable(header, 100)}": http.header_problem(header, value)
        for header, value in fields.get("secret_headers", {}).items()
    }
    problems["url"] = _sql_problem(name, fields) if kind == "sql" else _http_problem(fields["url"])
    return [mistake(place, problem) for place, problem in problems.items() if problem]


def _http_problem(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not re.fullmatch(r"[\x21-\x7e]+", url):
        return "Must be an address in ASCII, such as https://api.example.com/v1."
    if "@" in parts.netloc or "?" in url or "#" in url:
        return "Must hold no user, password or query. Put credentials in secret_headers or secret_query."
    try:
        refusal = addresses.reason_to_refuse(parts.hostname or "", allow_private=True)
    except ValueError:  # A name, which is checked each time it is resolved.
        return None
    return refusal and f"Cannot be used: {refusal}"


def _sql_problem(name: str, fields: dict[str, Any]) -> str | None:
    url = fields["url"]
    engine = None if "\0" in url else engine_for(url)
    if engine is None or url.endswith(":memory:"):
        return f"Must be {' or '.join(engine.url_example for engine in ENGINES.values())}."
    return engine.driver.url_problem(OpenConnection(name, "sql", fields))


def test_connection(actor: Identity, name: str) -> dict[str, Any]:
    connection = find_connection(actor, name)
    fields = vault.decrypt_connection(connection.sealed)
    if connection.kind == "llm":
        header = "api-key" if fields["api_version"] else {"anthropic": "x-api-key"}.get(fields["provider"])
        key = {header: fields["api_key"]} if header else {"Authorization": f"Bearer {fields['api_key']}"}
        fields["secret_headers"] = key if fields["api_key"] else {}
    release_connection()
    return probe(OpenConnection(name, connection.kind, fields))


def delete_connection(actor: Identity, name: str) -> None:
    with changing():
        connection = find_connection(actor, name)
        require(actor, PERMISSION, connection.owner_name, "Deleting this connection")
        versions = ToolVersion.objects.using_connection(name)
        if users := sorted({version.tool.name for version in versions if version.is_in_use}):
            raise Failure(
                "conflict", f"{name} is used by {', '.join(users[:10])}. Change or archive them first."
            )
        # Someone else may take the name next; nothing old may reach their system through it.
        for version in versions:
            if version.published_at and not version.withdrawn_at:
                version.withdrawn_at = timezone.now()
                version.save(update_fields=["withdrawn_at"])
        for role in Role.objects.all():
            if name in role.connections:
                before, role.connections = (
                    role.document(),
                    [other for other in role.connections if other != name],
                )
                role.save()
                log_change(actor, "update", "role", role.name, before, role.document())
        log_change(actor, "delete", "connection", name, connection.document(), None)
        connection.delete()
