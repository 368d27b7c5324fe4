"""The pages on which a person connects and disconnects their own account at another system."""

from urllib.parse import urlsplit

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET

from admin_ui.forms.submissions import report_done
from admin_ui.snippets import site_url
from admin_ui.views.pages import PageRequest, form_is_on, page, query_text
from administration.actions import accounts as actions
from executor.connections.oauth.registration import client_metadata
from executor.guards.accounts import link_path
from registry.identity import Identity
from registry.models import ConnectedAccount
from registry.names import ROLE_NAME

_ATTEMPTS = "account_attempts"  # In the session, this holds the unfinished attempts by their OAuth state.
_MAX_ATTEMPTS = 10


def _address(request: HttpRequest, view_name: str, connection_name: str) -> str:
    return site_url(request) + reverse(view_name, args=[connection_name])


def redirect_uri(request: HttpRequest, connection_name: str) -> str:
    """Each connection has its own, so that one provider cannot have another's code delivered to it."""
    return _address(request, "account-callback", connection_name)


def accounts_with_links(actor: Identity) -> list[tuple[ConnectedAccount, str]]:
    """Returns the rows of the own page's section, each with the link that connects it again."""
    accounts = actions.own_accounts(actor).order_by("connection__name")
    return [(account, link_path(actor, account.connection.name)) for account in accounts]


@page()
def connect(request: PageRequest, name: str) -> HttpResponse:
    """Says where the person is going, and who will get their token, before they go."""
    callback, document = redirect_uri(request, name), _address(request, "account-client", name)
    attempt = actions.begin_connecting(request.actor, name, query_text(request, "for"), callback, document)
    authorization = attempt.authorization
    earlier = list(request.session.get(_ATTEMPTS, {}).items())[1 - _MAX_ATTEMPTS :]
    request.session[_ATTEMPTS] = dict(earlier) | {authorization.state: attempt.encrypted()}
    context = {
        "name": name,
        "url": authorization.url,
        "provider": urlsplit(authorization.url).netloc,
        "address": actions.personal_connection(name).shown["url"],
        "scopes": (authorization.client["scope"] or "").split(),
        "is_connected": actions.own_accounts(request.actor).filter(connection__name=name).exists(),
    }
    return render(request, "connect_account.html", context)


@page()
def callback(request: PageRequest, name: str) -> HttpResponse:
    attempts = request.session.get(_ATTEMPTS, {})
    encrypted = attempts.pop(request.GET.get("state"), None)
    if encrypted:
        request.session[_ATTEMPTS] = attempts
        request.session.save()  # A provider may revoke the tokens if a reload sends their code again.
    attempt = actions.Attempt.decrypted(encrypted) if encrypted else None
    actions.finish_connecting(request.actor, name, attempt, request.GET.dict())
    messages.success(request, f"Your {name} account is connected. You can now make the call again.")
    return redirect("own-page")


@form_is_on("own-page")
@page("POST")
def disconnect(request: PageRequest) -> HttpResponse:
    name = request.POST.get("connection", "")
    if actions.disconnect(request.actor, name):
        report_done(request, f"Your {name} account is disconnected, and its provider has revoked the access.")
    else:
        advice = "Its provider has confirmed no revocation, so you may want to remove Toolcrib there too."
        report_done(request, f"Your {name} account is disconnected. {advice}")
    return redirect("own-page")


@require_GET
def client_document(request: HttpRequest, name: str) -> HttpResponse:
    """A client-ID metadata document. Any name gets one, so that it does not tell which connections exist."""
    if not ROLE_NAME.fullmatch(name):
        raise Http404
    client_id = _address(request, "account-client", name)
    return JsonResponse({"client_id": client_id, **client_metadata(redirect_uri(request, name))})
