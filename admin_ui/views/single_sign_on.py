"""Signing in through the OpenID provider."""

import time
from typing import Any
from urllib.parse import urlencode

from django.contrib import auth, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_GET

from admin_ui.views.account import continue_after_sign_in, sign_in_page
from administration.actions import links
from administration.single_sign_on.claims import has_too_many_groups, statement_of
from executor.core.config import config
from executor.core.errors import Failure, printable
from executor.limits import rate_limits
from executor.limits.rate_limits import Limit, Rate
from gateway.http import address_of

_ATTEMPTS = "single_sign_on"  # The session keeps them under this key, by their state.
_ATTEMPT_SECONDS = 1800
_MAX_ATTEMPTS = 10  # Each tab of one browser may have its own.
_STARTS_PER_ADDRESS = Rate(600, "minute")  # A whole office may share one address.


@require_GET
def start(request: HttpRequest) -> HttpResponse:
    """Sends the browser to the provider. A link leads here, since no form may lead to another site."""
    if not config.oidc_client_id:
        raise Http404
    from administration.single_sign_on import code_flow  # This imports Authlib.

    query = {name: request.GET[name] for name in ("next", "lost") if name in request.GET}
    if not rate_limits.admit([Limit(f"sso:{address_of(request)}", _STARTS_PER_ADDRESS)]).admitted:
        return _refuse(request, Failure("rate_limited", "Too many tries. Wait a minute."), query)
    path = reverse("sso-callback")
    attempt = code_flow.Attempt.new(
        config.public_url.rstrip("/") + path if config.public_url else request.build_absolute_uri(path)
    )
    try:
        url = code_flow.authorization_url(attempt)
    except Failure as failure:
        return _refuse(request, failure, query)
    kept = list(request.session.get(_ATTEMPTS, {}).items())[1 - _MAX_ATTEMPTS :]
    new = {"attempt": attempt, "query": query, "until": time.time() + _ATTEMPT_SECONDS}
    request.session[_ATTEMPTS] = dict(kept) | {attempt.state: new}
    if not request.user.is_authenticated:
        request.session.set_expiry(_ATTEMPT_SECONDS)
    return redirect(url)


@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    if not config.oidc_client_id:
        raise Http404
    started = request.session.get(_ATTEMPTS, {}).pop(request.GET.get("state"), None)
    if started:
        request.session.modified = True
    if started is None or started["until"] < time.time():
        message = "That sign-in was not started in this browser, or is too old. Try again."
        return _refuse(request, Failure("forbidden", message), started["query"] if started else {})
    try:
        _finish(request, started["attempt"])
    except Failure as failure:
        return _refuse(request, failure, started["query"])
    return continue_after_sign_in(request, started["query"])


def _finish(request: HttpRequest, stored_attempt: list[str]) -> None:
    from administration.single_sign_on import code_flow

    if "error" in request.GET or not request.GET.get("code"):
        said = request.GET.get("error_description") or request.GET.get("error") or "it sent no code"
        raise Failure("forbidden", f"The provider did not sign you in: {printable(said, 300)}")
    attempt = code_flow.Attempt(*stored_attempt)
    try:
        tokens = code_flow.redeem_code(attempt, request.GET["code"])
    except code_flow.GrantRefused:
        raise Failure("forbidden", "The provider no longer accepts that sign-in. Try again.") from None
    claims = code_flow.claims_of(tokens, nonce=attempt.nonce)
    auth.login(request, links.sign_in(statement_of(claims, timezone.now()), tokens.get("refresh_token")))
    if has_too_many_groups(claims):
        message = (
            "You are in more groups than the provider will list, so they give you no roles. Tell an admin."
        )
        messages.warning(request, message)


def _refuse(request: HttpRequest, failure: Failure, query: dict[str, Any]) -> HttpResponse:
    return sign_in_page(request, problem=failure.message, status=failure.status, query=urlencode(query))
