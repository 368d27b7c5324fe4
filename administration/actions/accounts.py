"""Connecting, listing and disconnecting a person's own accounts. Everyone manages theirs, and nobody else's."""

import contextlib
import hmac
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

from django.db import transaction
from django.db.models import QuerySet

from administration.changes import changing, log_change
from executor.call.ids import new_id
from executor.connections.access_tokens import FETCH_SECONDS
from executor.connections.kinds import CONNECTION_KINDS
from executor.connections.kinds.base import account_recipient
from executor.connections.oauth import authorization_code, stored_accounts
from executor.connections.oauth.authorization_code import AccountTokens, Authorization
from executor.connections.oauth.settings import OAuthSettings
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.guards.accounts import link_signature
from executor.limits import rate_limits
from executor.limits.rate_limits import Limit, Rate
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry.identity import Identity
from registry.models import ConnectedAccount, Connection
from registry.names import ROLE_NAME

ATTEMPT_MINUTES = 15
_ATTEMPTS = Rate(20, "minute")  # Each may register a client at the provider.
_REVOCATION_SECONDS = 10
_REVOCATIONS_AT_ONCE = 16
_MAX_CODE_LENGTH = 8000
_START_AGAIN = "Nothing was connected. Open your link again."


@dataclass(frozen=True, repr=False)
class Attempt:
    """Who began to connect an account, and to what. It stays in their browser's session, encrypted."""

    person: str
    connection: str
    recipient: str
    expires_at: float
    authorization: Authorization

    def encrypted(self) -> str:
        return vault.encrypt_json(vars(self) | {"authorization": vars(self.authorization)})

    @classmethod
    def decrypted(cls, ciphertext: str) -> Self:
        fields = vault.decrypt_json(ciphertext)
        return cls(**fields | {"authorization": Authorization(**fields["authorization"])})


def own_accounts(actor: Identity) -> QuerySet[ConnectedAccount]:
    if actor.caller_id is None or actor.fixed_user_id not in (None, actor.name):
        raise Failure("forbidden", "Accounts belong to a caller, and this key acts for someone else.")
    return ConnectedAccount.objects.filter(caller=actor.caller_id).select_related("connection")


def personal_connection(name: str) -> Connection:
    connection = Connection.objects.named(name).first()
    if connection is None or not account_recipient(connection.shown):
        raise Failure(
            "not_found", f"No connection named '{printable(name, 80)}' takes people's own accounts."
        )
    return connection


def begin_connecting(
    actor: Identity, name: str, signature: str, redirect_uri: str, document_url: str
) -> Attempt:
    """Prepares the visit to the provider, if the link with this signature was made for the actor."""
    if not (ROLE_NAME.fullmatch(name) and _is_same(signature, link_signature(actor, name))):
        message = (
            f"This link was not made for {actor.name}, so it connects nothing. "
            "Sign in as the person who was given it, or call the tool yourself to get your own."
        )
        raise Failure("forbidden", message)
    stored = personal_connection(name)
    if not rate_limits.admit([Limit(f"connect-account:{actor.scope}", _ATTEMPTS)]).admitted:
        raise Failure("rate_limited", "Too many tries. Wait a minute.", retry_after=60)
    with _asking_provider(stored) as (connection, settings, deadline):
        authorization = authorization_code.begin(connection, settings, redirect_uri, document_url, deadline)
    recipient = account_recipient(stored.shown) or ""
    return Attempt(actor.unique_scope, name, recipient, time.time() + ATTEMPT_MINUTES * 60, authorization)


def finish_connecting(actor: Identity, name: str, attempt: Attempt | None, answer: Mapping[str, Any]) -> None:
    """`answer` is the query that the person came back with, and `attempt` is the one that its state names."""
    if attempt is None or (attempt.person, attempt.connection) != (actor.unique_scope, name):
        raise Failure(
            "forbidden", f"This sign-in was not begun in this browser, or was used before. {_START_AGAIN}"
        )
    if attempt.expires_at < time.time():
        raise Failure("forbidden", f"This sign-in took more than {ATTEMPT_MINUTES} minutes. {_START_AGAIN}")
    code = _code_in(answer, attempt.authorization)
    with _asking_provider(_unchanged_connection(attempt)) as (connection, settings, deadline):
        tokens = authorization_code.redeem(connection, settings, attempt.authorization, code, deadline)
    with changing():
        stored = _unchanged_connection(attempt)
        # The earlier tokens are not revoked, because many providers would end the new ones with them.
        own_accounts(actor).filter(connection=stored).delete()
        assert actor.caller_id
        ConnectedAccount.objects.create(
            id=new_id(),
            caller_id=actor.caller_id,
            connection=stored,
            recipient=attempt.recipient,
            sealed=stored_accounts.encrypted(tokens),
            ends_at=None if tokens.refresh_token else tokens.expires_at,
        )
        log_change(actor, "create", "account", actor.name, None, {"connection": name})


def disconnect(actor: Identity, name: str) -> bool:
    """Forgets the actor's tokens. Returns whether the provider has also confirmed that they are revoked."""
    with changing():
        account = own_accounts(actor).filter(connection__name=printable(name, 80)).first()
        if account is None:
            raise Failure("not_found", f"You have connected no account to '{printable(name, 80)}'.")
        account.delete()
        log_change(actor, "delete", "account", actor.name, {"connection": name}, None)
    return _revoke([account]) == 1


def revoke_after_commit(accounts: QuerySet[ConnectedAccount]) -> None:
    """Call this in the change that deletes the accounts, while their connection is still stored as it was."""
    if rows := list(accounts.prefetch_related("connection")):
        transaction.on_commit(lambda: _revoke(rows), robust=True)


def _revoke(accounts: list[ConnectedAccount]) -> int:
    """Returns how many revocations the providers have confirmed. All of them share one deadline."""
    accounts = [
        account
        for account in accounts
        if not account.has_lapsed and account.recipient == account_recipient(account.connection.shown)
    ]
    connections = {account.connection.name: account.connection for account in accounts}
    opened = {name: _open(stored) for name, stored in connections.items()}
    requests = [(*opened[each.connection.name], stored_accounts.tokens_of(each)) for each in accounts]
    release_connection()  # The providers may be slow.
    deadline = Deadline(_REVOCATION_SECONDS)

    def revoke(request: tuple[OpenConnection, OAuthSettings, AccountTokens]) -> bool:
        return not deadline.passed and authorization_code.revoke(*request, deadline)

    with ThreadPoolExecutor(_REVOCATIONS_AT_ONCE) as threads:
        return sum(threads.map(revoke, requests))


def _is_same(given: str, expected: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, expected)


def _code_in(answer: Mapping[str, Any], authorization: Authorization) -> str:
    named = answer.get("iss")
    if authorization.issuer and (named or authorization.expects_issuer) and named != authorization.issuer:
        raise Failure("forbidden", f"The answer is not from the provider that was asked. {_START_AGAIN}")
    code: str = answer.get("code", "")
    if "error" in answer or not (code and code.isprintable() and len(code) <= _MAX_CODE_LENGTH):
        said = (
            ": ".join(answer[key] for key in ("error", "error_description") if answer.get(key)) or "no code"
        )
        raise Failure("forbidden", f"The provider gave no access ({printable(said, 300)}). {_START_AGAIN}")
    return code


def _unchanged_connection(attempt: Attempt) -> Connection:
    connection = personal_connection(attempt.connection)
    if account_recipient(connection.shown) != attempt.recipient:
        raise Failure("conflict", f"The connection {connection.name} was changed meanwhile. {_START_AGAIN}")
    return connection


def _open(stored: Connection) -> tuple[OpenConnection, OAuthSettings]:
    kind, values = CONNECTION_KINDS[stored.kind], vault.decrypt_connection(stored.sealed)
    connection = kind.open(stored.name, values)
    return connection, kind.oauth_settings(connection, values)


@contextlib.contextmanager
def _asking_provider(stored: Connection) -> Iterator[tuple[OpenConnection, OAuthSettings, Deadline]]:
    connection, settings = _open(stored)
    release_connection()  # The provider may be slow.
    try:
        with connection.scrubbing_failures():
            yield connection, settings, Deadline(FETCH_SECONDS)
    except TimeoutError:
        message = f"The provider of {stored.name} did not answer within {FETCH_SECONDS} s. Try again shortly."
        raise Failure("timeout", message, fault="upstream") from None
