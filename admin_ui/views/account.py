"""Signing in, signing out, and changing one's own password."""

import hashlib
from collections.abc import Mapping
from typing import Any

from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_http_methods, require_POST

from admin_ui.forms.submissions import report_done
from admin_ui.views.pages import PageRequest, page
from administration.actions import access
from administration.publishing import documents
from executor.core.config import config
from executor.core.errors import Failure
from executor.limits import rate_limits
from executor.limits.rate_limits import Limit, Rate
from gateway.http import address_of
from registry.models import Caller
from registry.names import CALLER_NAME

ATTEMPTS_PER_ADDRESS = Rate(60, "minute")


def _attempt_limit(request: HttpRequest, name: str) -> Limit:
    """Returns the limit on guesses at one name. It is per address, so that a stranger cannot lock a person out."""
    name_hash = hashlib.sha256(name.encode()).hexdigest()
    return Limit(f"sign-in:{address_of(request)}:{name_hash}", Rate(10, "minute"))


def _admit_attempt(request: HttpRequest, name: str) -> bool:
    """Counts an attempt at a password, and returns whether it is within the limits."""
    address_limit = Limit(f"sign-in:{address_of(request)}", ATTEMPTS_PER_ADDRESS)
    return rate_limits.admit([address_limit, _attempt_limit(request, name)]).admitted


def sign_in_page(request: HttpRequest, status: int = 200, **context: str) -> HttpResponse:
    """The context's `query` says where to go afterwards. It is the request's own unless one is given."""
    defaults = {"query": request.GET.urlencode(), "has_single_sign_on": bool(config.oidc_client_id)}
    return render(request, "sign_in.html", defaults | context, status=status)


@require_http_methods(["GET", "POST"])
def sign_in(request: HttpRequest) -> HttpResponse:
    if request.method == "GET":
        return sign_in_page(request)
    name = request.POST.get("username", "").strip()
    password = request.POST.get("password", "")

    def refuse(problem: str, status: int = 200) -> HttpResponse:
        return sign_in_page(request, status, problem=problem, name=name)

    if not _admit_attempt(request, name):
        return refuse("Too many tries. Wait a minute.", status=429)
    person = (
        auth.authenticate(request, username=name, password=password) if CALLER_NAME.fullmatch(name) else None
    )
    if person is None:
        return refuse("That name and password do not match.")
    auth.login(request, person)
    rate_limits.reset(_attempt_limit(request, name))
    return continue_after_sign_in(request, request.GET)


def sign_in_again(request: HttpRequest) -> HttpResponse:
    """Answers a sign-in form whose CSRF token is out of date, as after signing in from another tab."""
    if request.user.is_authenticated:
        messages.warning(request, f"You were already signed in as {request.user}.")
        return continue_after_sign_in(request, request.GET)
    problem = "That page was out of date, or this browser keeps no cookies. Try again."
    return sign_in_page(request, 403, problem=problem)


def continue_after_sign_in(request: HttpRequest, query: Mapping[str, Any]) -> HttpResponse:
    request.session.set_expiry(None)  # Starting single sign-on makes a session short.
    if "lost" in query:  # The tag makes forms.js put back what had been typed.
        messages.error(request, "Nothing was done, because your sign-in had ended. Do it again now.", "lost")
    next_url = query.get("next", "/")
    is_local = next_url.startswith("/") and url_has_allowed_host_and_scheme(next_url, None)
    return redirect(next_url if is_local else "/")


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")


@page("GET", "POST")
def account(request: PageRequest) -> HttpResponse:
    context = {}
    if request.method == "POST":
        try:
            _change_password(request)
            report_done(request, "Your password has been changed.")
            return redirect("account")
        except Failure as failure:
            context["failure"] = failure
    return render(request, "account.html", context)


def _change_password(request: PageRequest) -> None:
    name, new_password = request.actor.name, request.POST.get("new", "")
    if not _admit_attempt(request, name):
        raise Failure("rate_limited", "Too many tries. Wait a minute.")
    if not request.user.check_password(request.POST.get("current", "")):
        raise Failure("invalid_input", "The current password is wrong.")
    if mistakes := documents.mistakes_in({"password": new_password}, documents.CALLER):
        raise Failure("invalid_input", f"New password: {mistakes[0]['message']}")
    access.set_password(request.actor, name, new_password)
    stay_signed_in(request)


def stay_signed_in(request: PageRequest) -> None:
    """A new password ends all of a person's sessions. This spares the one in which they set it."""
    auth.update_session_auth_hash(request, Caller.objects.get(name=request.actor.name))
