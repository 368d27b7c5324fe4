"""Saving, testing and deleting connections. No secret leaves here except encrypted."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from django.utils import timezone

from administration.actions.accounts import own_accounts, revoke_after_commit
from administration.actions.owners import set_owner
from administration.changes import changing, log_change, require, require_somewhere
from administration.publishing import documents
from administration.publishing.definitions import name_mistakes
from executor.connections.credentials import HIDDEN, hide_url_secrets, is_placeholder, url_secrets
from executor.connections.kinds import CONNECTION_KINDS, kind_of
from executor.connections.kinds.base import ConnectionField, ConnectionKind, FieldValues, account_recipient
from executor.connections.oauth.settings import OAuthSettings
from executor.connections.probe import probe
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable, summarize
from executor.guards.accounts import authorization_required
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry.identity import Identity
from registry.models import ConnectedAccount, Connection, DiscoveredIssuer, Role, ToolVersion
from registry.models.connections import ConnectionQuerySet
from registry.names import ROLE_NAME

PERMISSION = "manage_connections"


class MissingSecrets(Failure):
    """Some secrets were sent as hidden, and no stored secret may take their place."""

    def __init__(self, mistakes: list[Detail]) -> None:
        super().__init__("invalid_definition", summarize(mistakes), details=mistakes)


class SavedConnection(NamedTuple):
    connection: Connection
    created: bool


def visible_connections(actor: Identity) -> ConnectionQuerySet:
    if not actor.connections:
        require_somewhere(actor, PERMISSION, "Managing connections")
    return Connection.objects.usable_by(actor).select_related("owner")


def find_connection(actor: Identity, name: str) -> Connection:
    connections = visible_connections(actor)
    if connection := connections.named(name).first():
        return connection
    raise Failure("not_found", f"There is no connection named '{printable(name, 80)}' that you may use.")


def save_connection(
    actor: Identity, name: str, document: Any, references: dict[str, str] | None = None
) -> SavedConnection:
    """Creates or replaces a connection.

    `references` holds, by place, the ${VARIABLE} that `apply` filled each secret from. An export repeats them.
    """
    require_somewhere(actor, PERMISSION, "Managing connections")
    if mistakes := name_mistakes(name, document, ROLE_NAME) + _shape_mistakes(document):
        raise invalid_definition(mistakes)
    with changing():
        connection = Connection.objects.filter(name=name).first() or Connection(
            name=name, kind=document["kind"]
        )
        before = connection.document() if connection.pk else None
        set_owner(actor, connection, document, PERMISSION, "connection")
        if connection.kind != document["kind"]:
            raise Failure(
                "conflict", f"{name} is of kind {connection.kind}. Delete it, or choose another name."
            )
        kind = CONNECTION_KINDS[connection.kind]
        stored = vault.decrypt_connection(connection.sealed) if before else {}
        values = _with_stored_secrets(kind, document, stored)
        if (borrowed := kind.borrowed_access(values)) and borrowed != kind.borrowed_access(stored):
            require(actor, PERMISSION, None, f"Connecting {printable(borrowed, 120)}")
        if not actor.admin and (change := kind.admin_only_change(stored, values)):
            raise Failure("forbidden", f"Only an admin may {change}.")
        if mistakes := kind.mistakes(name, values):
            raise invalid_definition(mistakes)
        if values != stored:
            connection.sealed = vault.encrypt_connection(values)
            connection.shown = kind.hide_secrets(values)
            connection.revision += 1
        if references is not None:
            connection.references = _without_literal_secrets(kind, references)
        elif not before or any(before.get(name) != connection.shown.get(name) for name in kind.url_fields):
            connection.references = {}
        accounts = ConnectedAccount.objects.filter(connection__name=name)
        stale_accounts = accounts.exclude(recipient=account_recipient(connection.shown) or "")
        revoke_after_commit(stale_accounts)
        connection.save()
        after = connection.document()
        if before and kind.secrets(values) != kind.secrets(stored):
            after["secrets_changed"] = True
        if disconnected := stale_accounts.delete()[0]:
            after["accounts_disconnected"] = disconnected
        log_change(actor, "update" if before else "create", "connection", name, before, after)
    return SavedConnection(connection, created=before is None)


def _without_literal_secrets(kind: ConnectionKind, references: dict[str, str]) -> dict[str, str]:
    """References are stored unencrypted and exported, so one that holds part of a secret is not kept."""

    def holds_no_secret(place: str, text: str) -> bool:
        if place in kind.url_fields:
            return all(is_placeholder(unquote(secret)) for secret in url_secrets(text))
        return re.fullmatch(r"([A-Za-z-]{1,16} )?\$\{\w+\}", text) is not None

    return {place: text for place, text in references.items() if holds_no_secret(place, text)}


def _shape_mistakes(document: Any) -> list[Detail]:
    kind = kind_of(document)
    if kind is None:
        return [mistake("kind", f"Must be one of {', '.join(CONNECTION_KINDS)}.")]
    return documents.mistakes_in(document, kind.schema, hide_values=True)


def _with_stored_secrets(kind: ConnectionKind, document: dict[str, Any], stored: FieldValues) -> FieldValues:
    """Returns the fields to store. A secret that is left out or hidden keeps its stored value.

    With a new address, proxy or CA, every secret must be entered again. Otherwise a stored one could be sent anywhere.
    """
    hidden = {name: value for name, value in kind.hide_secrets(stored).items() if name in kind.secret_fields}
    given = documents.defaults(kind.schema) | hidden | document
    values = {
        name: _with_all_parts(field, given[name]) for name, field in kind.fields.items() if name in given
    }
    values["url"] = values.get("url") or kind.default_url(values)
    missing = []
    for name in kind.url_fields:
        url = (values.get(name) or "").strip()
        if url == HIDDEN and name not in stored:
            missing.append(mistake(name, "Enter this address."))
        values[name] = hide_url_secrets(stored[name]) if url == HIDDEN and name in stored else url
    values = {name: value for name, value in values.items() if value or kind.fields[name].kept_when_empty}
    stored_secrets = kind.secrets(stored)
    if _has_no_client_secret(given.get("oauth2"), is_stored="oauth2.client_secret" in stored_secrets):
        del values["oauth2"]["client_secret"]

    def restore(place: str, secret: str) -> str:
        if secret != HIDDEN:
            if HIDDEN in secret.split():
                message = f"Write only {HIDDEN} to keep the stored secret, or else all of the new one."
                missing.append(mistake(printable(place, 100), message))
            return secret
        if place not in stored_secrets:
            missing.append(mistake(printable(place, 100), "Enter this secret."))
        elif changed := kind.new_recipient_of(place, stored, values):
            missing.append(
                mistake(printable(place, 100), f"The {changed} has changed, so enter this secret again.")
            )
        return stored_secrets.get(place, secret)

    restored = kind.replace_secrets(values, restore)
    if missing:
        raise MissingSecrets(missing)
    return restored


def _has_no_client_secret(oauth2: dict[str, Any] | None, *, is_stored: bool) -> bool:
    """A client that only signs people in can do without a secret, and one that registers itself has none here."""
    if not oauth2:
        return False
    settings = OAuthSettings(**oauth2)
    if not settings.is_personal or settings.client_secret not in (None, "", HIDDEN):
        return False
    return (
        settings.client_auth == "none" or not settings.client_id or not (is_stored or settings.client_secret)
    )


def _with_all_parts(field: ConnectionField, value: Any) -> Any:
    """Drops the empty parts of a field that has parts. Those with a default take it, and secret ones are hidden."""
    if not (field.parts and value):
        return value
    fallbacks = documents.defaults(field.schema) | dict.fromkeys(field.secret_parts, HIDDEN)
    return {key: part for key in field.parts if (part := value.get(key) or fallbacks.get(key))}


def test_connection(actor: Identity, name: str, host: str = "") -> dict[str, Any]:
    """Where each person has an account of their own, it is tried with the actor's."""
    connection = find_connection(actor, name)
    values = vault.decrypt_connection(connection.sealed)
    kind = CONNECTION_KINDS[connection.kind]
    release_connection()  # The probe may be slow, and must not hold a connection to Toolcrib's own database.
    if not account_recipient(connection.shown):
        return probe(kind.open(name, values))
    tested: dict[str, Any] = {"ok": False, "duration_ms": 0}
    if account := _usable_account(actor, connection):
        tested = probe(kind.open_for_account(name, values, account.id))
    if _usable_account(actor, connection):  # The probe may have found that it has lapsed.
        return tested
    failure = authorization_required(actor, name, host)
    return tested | {"ok": False, "message": failure.message, **failure.extra}


def _usable_account(actor: Identity, connection: Connection) -> ConnectedAccount | None:
    recipient = account_recipient(connection.shown)
    account = own_accounts(actor).filter(connection=connection, recipient=recipient).first()
    release_connection()
    return account if account and not account.has_lapsed else None


def delete_connection(actor: Identity, name: str) -> None:
    with changing():
        connection = find_connection(actor, name)
        require(actor, PERMISSION, connection.owner_name, "Deleting this connection")
        versions = ToolVersion.objects.using_connection(name)
        if users := sorted({version.tool.name for version in versions if version.is_in_use}):
            raise Failure(
                "conflict", f"{name} is used by {', '.join(users[:10])}. Change or archive them first."
            )
        # Someone else may take the name next, and no old version or grant may then reach their system.
        for version in versions:
            if version.published_at and not version.withdrawn_at:
                version.withdrawn_at = timezone.now()
                version.save(update_fields=["withdrawn_at"])
        for role in Role.objects.all():
            if name in role.connections:
                before = role.document()
                role.connections = [other for other in role.connections if other != name]
                role.save()
                log_change(actor, "update", "role", role.name, before, role.document())
        log_change(actor, "delete", "connection", name, connection.document(), None)
        DiscoveredIssuer.objects.filter(connection_name=name).delete()
        revoke_after_commit(connection.accounts.all())
        connection.delete()
