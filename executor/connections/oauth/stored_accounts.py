"""Gets a person's access token from the database, and refreshes it once for all servers."""

import math
import time

from django.db import transaction

from executor.connections.access_tokens import FETCH_SECONDS, Token
from executor.connections.oauth import authorization_code
from executor.connections.oauth.authorization_code import AccountTokens
from executor.connections.oauth.database import using_database
from executor.connections.oauth.settings import OAuthSettings
from executor.connections.oauth.token_endpoint import Refused
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import AccountNeeded, Failure
from executor.storage import generation, vault
from registry.models import ConnectedAccount

# A lease outlasts its request, because a provider that sees a refresh token twice may end the whole grant.
_LEASE_SECONDS = FETCH_SECONDS + 10
_POLL_SECONDS = 0.05
_STORE_SECONDS = 8


def encrypted(tokens: AccountTokens) -> str:
    return vault.encrypt_json(vars(tokens))


def tokens_of(account: ConnectedAccount) -> AccountTokens:
    return AccountTokens(**vault.decrypt_json(account.sealed))


def no_account(connection_name: str) -> Failure:
    """Whoever knows the person adds the link to this."""
    return AccountNeeded(f"The connection {connection_name} needs a person's own account.")


class StoredAccount:
    """The source of one account's tokens in this process. Only one thread at a time may call `fetch`."""

    def __init__(self, connection: OpenConnection, settings: OAuthSettings, account_id: str) -> None:
        self._connection = connection
        self._settings = settings
        self._row = ConnectedAccount.objects.filter(pk=account_id)
        self._last_revision: int | None = None

    def fetch(self, deadline: Deadline) -> Token:
        """Returns a newer token than last time: one that another process has stored, or else a refreshed one."""
        with self._connection.scrubbing_failures():
            while True:
                with using_database():
                    account = self._row.first()
                    if account is None or account.has_lapsed:
                        raise no_account(self._connection.name)
                    tokens = tokens_of(account)
                tokens.mask_in(self._connection)
                if account.revision != self._last_revision and not _is_due(tokens):
                    return self._hand_out(tokens, account.revision)
                if not tokens.refresh_token:
                    raise self._lapse()
                if self._take_lease(account):
                    return self._hand_out(self._refresh(account, tokens, deadline), account.revision + 1)
                deadline.sleep(_POLL_SECONDS)

    def _hand_out(self, tokens: AccountTokens, revision: int) -> Token:
        """A token that cannot be refreshed is given no lifetime, so that it is used to its very end."""
        self._last_revision = revision
        if tokens.expires_at is None or not tokens.refresh_token:
            return Token(tokens.access_token, math.inf)
        return Token(tokens.access_token, tokens.expires_at - time.time())

    def _take_lease(self, account: ConnectedAccount) -> bool:
        now = time.time()
        if account.refreshing_until > now:
            return False
        with using_database():
            free = self._row.filter(revision=account.revision, refreshing_until__lte=now)
            return bool(free.update(refreshing_until=now + _LEASE_SECONDS))

    def _refresh(self, account: ConnectedAccount, tokens: AccountTokens, deadline: Deadline) -> AccountTokens:
        try:
            refreshed = authorization_code.refresh(self._connection, self._settings, tokens, deadline)
        except (Failure, TimeoutError) as error:
            if isinstance(error, Refused) and self._is_final(error):
                raise self._lapse() from None
            with using_database():
                self._row.filter(revision=account.revision).update(refreshing_until=0)
            raise
        if not self._store(refreshed, account.revision + 1):  # The person has disconnected it meanwhile.
            authorization_code.revoke(self._connection, self._settings, refreshed, deadline)
            raise no_account(self._connection.name)
        return refreshed

    def _is_final(self, refusal: Refused) -> bool:
        """Whether only connecting again can help. That also replaces a client which Toolcrib had registered."""
        has_lost_client = (
            refusal.error in ("invalid_client", "unauthorized_client") and not self._settings.client_id
        )
        return has_lost_client or refusal.error in (
            "invalid_grant",
            "bad_refresh_token",
            "invalid_refresh_token",
        )

    def _store(self, tokens: AccountTokens, revision: int) -> bool:
        """Waits out a short outage of the database, since the old refresh token may be spent."""
        deadline = Deadline(_STORE_SECONDS)
        while True:
            try:
                with using_database():
                    return bool(
                        self._row.update(sealed=encrypted(tokens), revision=revision, refreshing_until=0)
                    )
            except Failure:
                if deadline.passed:
                    raise
                time.sleep(0.5)

    def _lapse(self) -> Failure:
        """Forgets the tokens. The new generation makes every server ask before it runs or serves anything."""
        with using_database(), transaction.atomic():
            generation.renew()
            self._row.update(sealed="", ends_at=0, refreshing_until=0)
        return no_account(self._connection.name)


def _is_due(tokens: AccountTokens) -> bool:
    if tokens.lifetime is None or not tokens.refresh_token:
        return False
    return time.time() > tokens.issued_at + tokens.lifetime - min(tokens.lifetime / 8, 10)
