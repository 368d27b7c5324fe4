"""Who may see a person's connected MCP clients, and disconnect them."""

from django.db.models import Q, QuerySet

from administration.actions import access, oauth_grants
from administration.changes import changing
from executor.core.errors import Failure, printable
from registry.identity import Identity
from registry.models import OAuthGrant


def visible_grants(actor: Identity) -> QuerySet[OAuthGrant]:
    """Return the actor's own, and those of the callers whom they manage."""
    visible = Q(pk__in=[]) if actor.fixed_user_id or actor.toolset else Q(caller__pk=actor.caller_id)
    if actor.may_somewhere("manage_access"):
        visible |= Q(caller__in=access.visible_callers(actor))
    return oauth_grants.connected().filter(visible)


def revoke(actor: Identity, grant_id: str) -> OAuthGrant:
    with changing():
        grant = visible_grants(actor).filter(pk=printable(grant_id, 20)).first()
        if grant is None:
            raise Failure("not_found", "There is no connected client with that id.")
        if grant.caller_id != actor.caller_id:
            access.require_may_manage(actor, grant.caller)
        oauth_grants.delete(actor, grant)
    return grant
