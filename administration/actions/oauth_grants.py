"""What people allow MCP clients: registration, consent, tokens and revocation.

Only a revocation replaces the generation. The rest takes nothing away, so it leaves every catalog as it is.
"""

import secrets
import string
import time
from datetime import timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from administration.changes import changing, log_change
from executor.core.errors import Failure
from executor.limits import rate_limits
from executor.limits.rate_limits import Limit, Rate
from executor.storage import vault
from executor.storage.group_commit import release_connection
from executor.storage.locks import exclusive_transaction
from registry.identity import OAUTH, Identity
from registry.models import ApiKey, Caller, OAuthAccessToken, OAuthClient, OAuthGrant
from registry.models.oauth import ACCESS_TOKEN_PREFIX, GRANT_ID_PREFIX

CODE_LIFETIME = timedelta(minutes=5)
ACCESS_LIFETIME = timedelta(hours=1)
REFRESH_LIFETIME = timedelta(days=30)
REFRESHES = Rate(60, "minute")  # This is for each grant.
REFRESH_WAIT_SECONDS = 0.5
MAX_GRANTS = 50  # This is for each person.
MAX_UNUSED_CLIENTS = 10_000
_UNUSED_CLIENT_LIFETIME = timedelta(days=1)
_CROWDED_CLIENT_LIFETIME = timedelta(hours=1)
_IDLE_CLIENT_LIFETIME = timedelta(days=90)
_SUBJECT_TYPE = "oauth_grant"

_digest_of = ApiKey.digest_of


def register_client(
    client_id: str, *, name: str, redirect_uris: list[str], secret: str | None
) -> OAuthClient:
    """It is not in the change log, so that a stranger cannot fill that."""
    unused = OAuthClient.objects.filter(last_used_at=None)
    if unused.count() >= MAX_UNUSED_CLIENTS:
        unused.filter(described_at__lt=timezone.now() - _CROWDED_CLIENT_LIFETIME, grants=None).delete()
    with exclusive_transaction("unused OAuth clients"):
        if unused.count() >= MAX_UNUSED_CLIENTS:
            message = "Too many clients have registered without signing anyone in. Try again later."
            raise Failure("rate_limited", message, retry_after=600)
        return OAuthClient.objects.create(
            id=client_id,
            name=name,
            redirect_uris=redirect_uris,
            secret_digest=_digest_of(secret) if secret else "",
        )


def allow(
    person: Caller, client: OAuthClient, *, toolset: str, redirect_uri: str, code: str, code_challenge: str
) -> None:
    """Store a person's consent. It is logged, and listed, once the client has exchanged the code."""
    person.oauth_grants.create(
        id=GRANT_ID_PREFIX
        + "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(10)),
        client=client,
        toolset=toolset,
        redirect_uri=redirect_uri,
        code_digest=_digest_of(code),
        code_challenge=code_challenge,
        expires_at=timezone.now() + CODE_LIFETIME,
    )


def new_access_token() -> str:
    return ACCESS_TOKEN_PREFIX + secrets.token_hex(32)


def new_refresh_token(predecessor: str | None) -> str:
    """A token has only one successor, so a client that refreshes several times at once may keep any reply."""
    if predecessor:
        return f"{_family_of(predecessor)}_{vault.sign('refresh token', predecessor)}"
    return f"tcrib_refresh_{secrets.token_hex(16)}_{secrets.token_hex(32)}"


def _family_of(refresh_token: str) -> str:
    return refresh_token.rpartition("_")[0]


def _unexpired() -> QuerySet[OAuthGrant]:
    return OAuthGrant.objects.filter(expires_at__gt=timezone.now()).select_related("caller", "client")


def find_by_code(client: OAuthClient, code: str) -> OAuthGrant | None:
    return _unexpired().filter(client=client, code_digest=_digest_of(code)).first()


def find_by_refresh_token(token: str) -> OAuthGrant | None:
    """A token that is already spent finds its grant too."""
    return _unexpired().filter(family_digest=_digest_of(_family_of(token))).first()


def find_by_access_token(token: str) -> OAuthGrant | None:
    return _unexpired().filter(access_tokens__digest=_digest_of(token)).first()


def connect(grant: OAuthGrant, access_token: str, refresh_token: str) -> bool:
    """Spend the grant's code, and store its first tokens. If it was spent before, end the grant and return False."""
    with transaction.atomic():
        if is_first := OAuthGrant.objects.filter(pk=grant.pk, connected_at=None).update(
            connected_at=timezone.now(), family_digest=_digest_of(_family_of(refresh_token))
        ):
            _store_tokens(grant, access_token, refresh_token)
            grant.refresh_from_db()
            log_change(grant.caller.identity(), "create", _SUBJECT_TYPE, grant.id, None, grant.document())
    if not is_first:
        end(grant, "Its authorization code was used twice.")
        return False
    # A client that signs in anew leaves its old grant behind, so the limit drops those instead of refusing.
    by_use = connected().filter(caller=grant.caller).order_by(Coalesce("last_used_at", "connected_at").desc())
    for surplus in by_use[MAX_GRANTS:]:
        end(surplus, f"It was the longest unused of more than {MAX_GRANTS} clients.")
    return True


def refresh(grant: OAuthGrant, spent: str, access_token: str, refresh_token: str) -> bool:
    """Replace the refresh token. If it was spent before, someone has a copy: end the grant and return False."""
    if grant.refresh_digest != _digest_of(spent):
        end(grant, "One of its refresh tokens was used twice.")
        return False
    if not rate_limits.admit([Limit(f"oauth-refresh:{grant.id}", REFRESHES)]).admitted:
        raise Failure("rate_limited", "Too many refreshes. An access token lasts an hour.", retry_after=60)
    # The TypeScript SDK refreshes once for each of the parallel calls that find its access token expired.
    # Waiting lets them all arrive while the token is unspent, so none has to be accepted after it is spent.
    release_connection()
    time.sleep(REFRESH_WAIT_SECONDS)
    successor = _digest_of(refresh_token)
    with transaction.atomic():
        current = OAuthGrant.objects.filter(pk=grant.pk, refresh_digest__in=[grant.refresh_digest, successor])
        if not current.update(refresh_digest=successor):
            return False  # It was revoked meanwhile, or the successor is spent too.
        _store_tokens(grant, access_token, refresh_token)
    return True


def _store_tokens(grant: OAuthGrant, access_token: str, refresh_token: str) -> None:
    now = timezone.now()
    OAuthGrant.objects.filter(pk=grant.pk).update(
        refresh_digest=_digest_of(refresh_token), expires_at=now + REFRESH_LIFETIME
    )
    grant.access_tokens.create(digest=_digest_of(access_token), expires_at=now + ACCESS_LIFETIME)
    OAuthClient.objects.filter(pk=grant.client_id).update(last_used_at=now)


def connected() -> QuerySet[OAuthGrant]:
    return OAuthGrant.objects.connected().select_related("caller", "client").order_by("-connected_at")


def of_person(person: Identity) -> QuerySet[OAuthGrant]:
    return connected().filter(caller=person.caller_id)


def end(grant: OAuthGrant, reason: str) -> None:
    """Revoke a grant because of what its client did."""
    with changing():
        if current := connected().filter(pk=grant.pk).first():
            delete(OAUTH, current, reason)


def end_for_toolset(actor: Identity, name: str) -> None:
    """Nobody consented to the tools of a later toolset that takes this name."""
    _end_all(actor, Q(toolset=name), "Its toolset was deleted.")


def end_for_person(actor: Identity, person: Caller, reason: str) -> None:
    """Whoever could sign in as the person until now may have connected a client, which must not outlast that."""
    _end_all(actor, Q(caller=person), reason)


def _end_all(actor: Identity, which: Q, reason: str) -> None:
    with changing():
        for grant in connected().filter(which):
            delete(actor, grant, reason)
        OAuthGrant.objects.filter(which).delete()  # These have lapsed, or have only a code so far.


def delete(actor: Identity, grant: OAuthGrant, reason: str | None = None) -> None:
    """Call this inside `changing()`."""
    before = grant.document() | ({"reason": reason} if reason else {})
    log_change(actor, "revoke", _SUBJECT_TYPE, grant.id, before, None)
    # The lock waits for a refresh that is under way, whose new token must go too.
    list(OAuthGrant.objects.filter(pk=grant.pk).select_for_update())
    OAuthGrant.objects.filter(pk=grant.pk).delete()


def prune() -> None:
    """Delete the tokens and grants that have expired, and the clients that nobody uses."""
    now = timezone.now()
    OAuthAccessToken.objects.filter(expires_at__lt=now).delete()
    OAuthGrant.objects.filter(expires_at__lt=now).delete()
    unused = Q(last_used_at=None) | Q(last_used_at__lt=now - _IDLE_CLIENT_LIFETIME)
    OAuthClient.objects.filter(unused, described_at__lt=now - _UNUSED_CLIENT_LIFETIME, grants=None).delete()
