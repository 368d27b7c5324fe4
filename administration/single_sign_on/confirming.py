"""Asks the provider, with each person's refresh token, whether they are still there and in which groups."""

import dataclasses

from django.utils import timezone

from administration.actions import links
from administration.single_sign_on.claims import statement_of
from executor.core.config import config
from executor.core.errors import Failure
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry.models import ProviderLink

_BATCH = 500


def confirm_due_people() -> None:
    """Every process runs this. Each link is claimed first, since a refresh token may be good only once."""
    due = ProviderLink.objects.filter(
        issuer=config.issuer, next_check_at__lte=timezone.now(), caller__is_active=True
    )
    for link in due.order_by("next_check_at")[:_BATCH]:
        if due.filter(pk=link.pk, refresh_token=link.refresh_token).update(next_check_at=links.next_check()):
            release_connection()
            try:
                _confirm(link)
            except Failure:  # It has been logged. The others can wait while the provider is in trouble.
                return


def _confirm(link: ProviderLink) -> None:
    from administration.single_sign_on import code_flow  # This imports Authlib.

    asked_at = timezone.now()
    unchanged = ProviderLink.objects.filter(pk=link.pk, refresh_token=link.refresh_token)
    try:
        tokens = code_flow.refresh(vault.decrypt_json(link.refresh_token))
    except code_flow.GrantRefused:
        # If the person has signed in meanwhile, the refusal is of a token that no longer counts.
        if unchanged.update(refresh_token="", next_check_at=None):
            links.end_refused(link, asked_at)
        return
    if successor := tokens.get("refresh_token"):
        unchanged.update(refresh_token=vault.encrypt_json(successor))
    release_connection()
    claims = code_flow.claims_of(tokens)
    if claims.get("sub") != link.subject:
        return
    statement = statement_of(claims, asked_at)
    if statement.groups is None:
        if link.groups and not tokens.get("id_token"):
            return  # The groups may come only in ID tokens, so this reply says nothing about them.
        statement = dataclasses.replace(statement, groups=[])
    links.confirm(link, statement)
