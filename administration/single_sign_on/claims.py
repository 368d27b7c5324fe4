"""Reads what a token's claims say about a person or a service."""

import logging
from datetime import datetime
from typing import Any

from administration.actions.links import Statement
from executor.core.config import config
from executor.core.errors import printable

logger = logging.getLogger(__name__)

_NAME_CLAIMS = ("preferred_username", "email", "name", "client_id", "sub")


def has_too_many_groups(claims: dict[str, Any]) -> bool:
    """Entra ID then sends a pointer to its own API in place of the groups."""
    elsewhere = claims.get("_claim_names")
    return isinstance(elsewhere, dict) and config.oidc_groups_claim in elsewhere


def groups_in(claims: dict[str, Any]) -> list[str] | None:
    """Returns None if the claim is absent. A name with dots is a path, unless a claim has that very name."""
    value = claims.get(config.oidc_groups_claim)
    if value is None:
        value = claims
        for name in config.oidc_groups_claim.split("."):
            value = value.get(name) if isinstance(value, dict) else None
    if value is None:
        return [] if has_too_many_groups(claims) else None
    groups = value if isinstance(value, list | dict) else [value]  # ZITADEL sends roles as an object's keys.
    return sorted({str(group) for group in groups if type(group) in (str, int) and str(group).isprintable()})


def statement_of(claims: dict[str, Any], made_at: datetime) -> Statement:
    if has_too_many_groups(claims):
        logger.warning(
            "The provider left out the groups of %s, who has too many. Have it send only those that Toolcrib uses.",
            printable(claims["sub"], 255),
        )
    names = [name for claim in _NAME_CLAIMS if isinstance(name := claims.get(claim), str)]
    return Statement(subject=claims["sub"], names=names, groups=groups_in(claims), made_at=made_at)
