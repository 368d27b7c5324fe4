"""The page on which a person allows an MCP client to call tools for them, and the button that disconnects one."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui.forms.submissions import report_done
from admin_ui.middleware import FORM_LEAVES_SITE
from admin_ui.views.pages import PageRequest, page
from administration.actions import connected_clients
from executor.catalog.declarations import declarations_for
from executor.catalog.lookup import current_catalog
from executor.core.errors import Failure
from executor.limits import rate_limits
from executor.limits.rate_limits import Limit, Rate
from gateway.oauth import clients, redirects
from gateway.oauth.views import server_for
from registry.models import Caller

# This is for each person. Any of these requests may fetch a document or store a code.
CONSENT_REQUESTS = Rate(60, "minute")
_MAX_TOOLS_SHOWN = 200
_UNKNOWN_CLIENT = (
    "This client is not registered here, or went unused for so long that it was forgotten. "
    "Remove this server from the client, and add it again."
)


@page("GET", "POST")
def consent(request: PageRequest) -> HttpResponse:
    """Always asks, and never sends the browser on without a click, since anyone can register any address."""
    from authlib.oauth2 import OAuth2Error

    from gateway.oauth.server import requested_toolset

    server = server_for(request)
    limit = Limit(f"oauth-consent:{request.actor.unique_scope}", CONSENT_REQUESTS)
    if not rate_limits.admit([limit]).admitted:
        raise Failure("rate_limited", "Too many tries. Wait a minute.", retry_after=60)
    client_id = request.POST.get("client_id", request.GET.get("client_id", ""))
    client = (
        clients.read_document(client_id)
        if clients.has_document(client_id)
        else clients.find_client(client_id)
    )
    if client is None:
        return render(request, "oauth/refused.html", {"problem": _UNKNOWN_CLIENT}, status=400)
    assert isinstance(request.user, Caller)
    try:
        grant = server.get_consent_grant(request, request.user)
    except OAuth2Error as error:
        context = {"problem": error.get_error_description() or error.error}
        if error.redirect_uri:  # Authlib sets this only once it has found the address among the client's.
            context["back"] = server.handle_error_response(request, error)["Location"]
            context["destination"] = redirects.destination(error.redirect_uri)
        return render(request, "oauth/refused.html", context, status=400)
    if request.method == "POST":
        person = request.user if request.POST.get("decision") == "allow" else None
        if person and request.POST.get("person") != person.name:
            raise Failure(
                "conflict", f"You have since signed in as {person.name}. Start again from the client."
            )
        return server.create_authorization_response(request, person, grant)
    identity = request.actor.through_client(client.name)
    if toolset := requested_toolset(grant.request):
        identity = identity.in_toolset(toolset)
    tools = list(declarations_for(current_catalog(), identity).values())
    assert grant.redirect_uri
    request.META[FORM_LEAVES_SITE] = True
    return render(
        request,
        "oauth/consent.html",
        {
            "client": client,
            "redirect_uri": grant.redirect_uri,
            "destination": redirects.destination(grant.redirect_uri),
            "goes_to_site": redirects.is_site(grant.redirect_uri),
            "toolset": toolset,
            "tools": tools[:_MAX_TOOLS_SHOWN],
            "tool_count": len(tools),
            "write_count": sum(tool.definition.effect == "write" for tool in tools),
            "more_count": max(0, len(tools) - _MAX_TOOLS_SHOWN),
        },
    )


@page("POST")
def disconnect(request: PageRequest, grant_id: str) -> HttpResponse:
    """Returns to the person's own page, or to the caller's page if the button was there."""
    grant = connected_clients.revoke(request.actor, grant_id)
    report_done(request, f"Disconnected {grant.client.name}.")
    return redirect("caller", grant.caller.name) if "from_caller" in request.POST else redirect("own-page")
