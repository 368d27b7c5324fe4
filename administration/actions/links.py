"""Links between callers and their accounts at the OpenID provider, and the roles that their groups give.

A link is *confirmed* while the provider has vouched for it lately. Only then do its groups give roles.
"""

import dataclasses
import itertools
import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.contrib.auth.hashers import make_password
from django.db.models import F, Q
from django.utils import timezone

from administration.actions import oauth_grants
from administration.actions.access import find_caller
from administration.changes import changing, log_change
from administration.publishing import documents
from executor.core.config import config
from executor.core.errors import Failure, invalid_input, mistake
from executor.storage import vault
from registry.identity import SINGLE_SIGN_ON, Identity
from registry.models import Caller, CallRecord, ProviderLink, Role
from registry.names import SUBJECT

_CHECK_SECONDS = 900
_MAX_NAME_STEM = 100


@dataclass(frozen=True)
class Statement:
    """What the provider said about a person or a service, in a token that has been checked."""

    subject: str
    names: list[str]  # These only suggest a name for a new caller, the best first.
    groups: list[str] | None  # None means that it did not say.
    made_at: datetime


def next_check() -> datetime:
    """Several checks fit within the bound, so that one that fails ends nobody's sign-in."""
    return timezone.now() + timedelta(seconds=min(_CHECK_SECONDS, config.oidc_confirm_seconds / 4))


def sign_in(statement: Statement, refresh_token: str | None) -> Caller:
    """Return the caller who has just signed in at the provider, with the roles that their groups now give."""
    link = recognize(dataclasses.replace(statement, groups=statement.groups or []))
    caller = Caller.objects.get(pk=link.caller_id)
    if not caller.is_active:
        raise Failure("forbidden", f"{caller.name} is disabled in Toolcrib. Ask an admin.")
    if refresh_token:
        ProviderLink.objects.filter(pk=link.pk).update(
            refresh_token=vault.encrypt_json(refresh_token), next_check_at=next_check()
        )
    return caller


def recognize(statement: Statement) -> ProviderLink:
    """Return the subject's link, with a new caller if it has none. No name or address ever finds a caller."""
    same_subject = ProviderLink.objects.filter(issuer=config.issuer, subject=statement.subject)
    link = same_subject.first()
    if link is None:
        with changing():
            link = same_subject.first() or _create_caller(statement)
    if statement.groups is None and link.groups and link.caller.last_login is None:
        # A service's groups come from its tokens alone, and some providers leave out a claim that is empty.
        statement = dataclasses.replace(statement, groups=[])
    confirm(link, statement)
    return link


def _create_caller(statement: Statement) -> ProviderLink:
    caller = Caller.objects.create(name=_free_name(statement.names), password=make_password(None))
    link = ProviderLink.objects.create(caller=caller, issuer=config.issuer, subject=statement.subject)
    log_change(SINGLE_SIGN_ON, "create", "caller", caller.name, None, caller.document())
    return link


def _free_name(suggestions: list[str]) -> str:
    """A name in the audit log is not free either, or its new holder would pass for the one before."""
    stem = next(filter(None, map(_as_caller_name, suggestions)), "person")
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    taken = {
        name.lower() for name in Caller.objects.filter(name__istartswith=stem).values_list("name", flat=True)
    }
    return next(
        name
        for name in candidates
        if name.lower() not in taken and not CallRecord.objects.filter(caller=name).exists()
    )


def _as_caller_name(text: str) -> str:
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_.@+-]+", "-", unaccented).strip("_.@+-")[:_MAX_NAME_STEM]


def confirm(link: ProviderLink, statement: Statement) -> None:
    """Take the provider's word on the link's groups, unless something newer is known."""
    if statement.groups is None:
        return
    # A token states its time in whole seconds.
    is_older = Q(confirmed_at__lt=statement.made_at + timedelta(seconds=1)) | Q(confirmed_at=None)
    outdated = ProviderLink.objects.filter(is_older, pk=link.pk, caller__is_active=True)
    stored = outdated.first()
    if stored is None:
        return
    # Most statements change nobody's access, and must not make every process reload.
    is_same = stored.is_confirmed and stored.groups == statement.groups
    untouched = outdated.filter(is_confirmed=True, confirmed_at=stored.confirmed_at)
    if is_same and untouched.update(confirmed_at=statement.made_at):
        return
    with changing():
        if stored := outdated.first():
            before = stored.caller.document()
            stored.groups = statement.groups
            stored.confirmed_at = statement.made_at
            stored.is_confirmed = True
            stored.save(update_fields=["groups", "confirmed_at", "is_confirmed"])
            stored.caller.group_roles.set(Role.objects.given_by(statement.groups))
            _log_update(SINGLE_SIGN_ON, "update", stored.caller_id, before)


def end_lapsed() -> None:
    """End the standing of all for whom the provider has not vouched within the bound."""
    oldest = timezone.now() - timedelta(seconds=config.oidc_confirm_seconds)
    lapsed = ProviderLink.objects.filter(is_confirmed=True, confirmed_at__lt=oldest)
    if lapsed.exists():
        with changing():
            for link in lapsed.select_related("caller"):
                _end_standing(link)


def end_refused(link: ProviderLink, asked_at: datetime) -> None:
    """End the standing of a person whose refresh token the provider has refused."""
    with changing():
        if stored := ProviderLink.objects.filter(pk=link.pk, confirmed_at__lte=asked_at).first():
            # No access token from before the refusal may confirm them again.
            stored.confirmed_at = timezone.now() + timedelta(seconds=1)
            _end_standing(stored)
            if not stored.caller.has_usable_password():
                oauth_grants.end_for_person(SINGLE_SIGN_ON, stored.caller, "The provider refused its person.")


def _end_standing(link: ProviderLink) -> None:
    before = link.caller.document()
    link.is_confirmed = False
    link.save(update_fields=["is_confirmed", "confirmed_at"])
    _take_back_what_link_gave(link.caller)
    _log_update(SINGLE_SIGN_ON, "lapse", link.caller_id, before)


def _take_back_what_link_gave(caller: Caller) -> None:
    caller.group_roles.clear()
    Caller.objects.filter(pk=caller.pk).update(session_epoch=F("session_epoch") + 1)


def _log_update(actor: Identity, action: str, caller_id: int, before: dict[str, Any]) -> Caller:
    caller = Caller.objects.get(pk=caller_id)
    log_change(actor, action, "caller", caller.name, before, caller.document())
    return caller


def _require_admin(actor: Identity) -> None:
    """A link hands a caller's keys whatever that person's groups give, which may be any role at all."""
    if not actor.admin:
        raise Failure("forbidden", "Only an admin can link a caller to the sign-in provider, or unlink one.")


def link_caller(actor: Identity, name: str, document: Any) -> Caller:
    """Let the provider's subject sign in as this caller, in place of any that could before."""
    _require_admin(actor)
    if actor.fixed_user_id:
        raise Failure("forbidden", "A key that is fixed to one user cannot link a caller.")
    if mistakes := documents.mistakes_in(document, documents.LINK):
        raise invalid_input(mistakes)
    subject = document["subject"]
    if not SUBJECT.fullmatch(subject):
        raise invalid_input([mistake("subject", "Must be the sub claim: 1 to 255 characters on one line.")])
    if not config.issuer:
        raise Failure("conflict", "There is no sign-in provider to link to. Set TOOLCRIB_OIDC_ISSUER.")
    if document.get("issuer", config.issuer).rstrip("/") != config.issuer:
        raise invalid_input([mistake("issuer", f"Must be {config.issuer}, or be left out.")])
    with changing():
        caller = find_caller(actor, name)
        if holder := Caller.objects.filter(link__issuer=config.issuer, link__subject=subject).first():
            if holder == caller:
                return caller
            raise Failure(
                "conflict", f"That subject is linked to {holder.name}. Unlink or delete them first."
            )
        before = caller.document()
        _remove_link(actor, caller)
        ProviderLink.objects.create(caller=caller, issuer=config.issuer, subject=subject)
        return _log_update(actor, "link", caller.pk, before)


def unlink_caller(actor: Identity, name: str) -> None:
    _require_admin(actor)
    with changing():
        caller = find_caller(actor, name)
        before = caller.document()
        _remove_link(actor, caller)
        _log_update(actor, "unlink", caller.pk, before)


def _remove_link(actor: Identity, caller: Caller) -> None:
    if ProviderLink.objects.filter(caller=caller).delete()[0]:
        _take_back_what_link_gave(caller)
        oauth_grants.end_for_person(actor, caller, "Its person was unlinked from the provider.")
