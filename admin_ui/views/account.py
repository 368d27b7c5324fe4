"""Signing in, signing out, and changing one's own password."""

import hashlib

from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_http_methods, require_POST

from admin_ui.views.pages import PageRequest, page
from administration.actions import access
from administration.publishing import documents
from executor.limits import rate_limits
from executor.limits.rate_limits import Limit, Rate
from gateway.http import address_of
from registry.models import Caller
from registry.names import CALLER_NAME


def _attempt_limit(request: HttpRequest, name: str) -> Limit:
    """Returns the limit on guesses at one name. It is per address, so that a stranger cannot lock a person out."""
    name_hash = hashlib.sha256(name.encode()).hexdigest()
    return Limit(f"sign-in:{address_of(request)}:{name_hash}", Rate(10, "minute"))


def _admit_attempt(request: HttpRequest, name: str) -> bool:
    """Counts an attempt at a password, and returns whether it is within the limits."""
    address_limit = Limit(f"sign-in:{address_of(request)}", Rate(60, "minute"))
    return rate_limits.admit([address_limit, _attempt_limit(request, name)]).admitted


@require_http_methods(["GET", "POST"])
def sign_in(request: HttpRequest) -> HttpResponse:
    if request.method == "GET":
        return render(request, "sign_in.html")
    name = request.POST.get("username", "").strip()
    password = request.POST.get("password", "")

    def refuse(problem: str, status: int = 200) -> HttpResponse:
        return render(request, "sign_in.html", {"problem": problem, "name": name}, status=status)

    if not _admit_attempt(request, name):
        return refuse("Too many tries. Wait a minute.", status=429)
    person = (
        auth.authenticate(request, username=name, password=password) if CALLER_NAME.fullmatch(name) else None
    )
    if person is None:
        return refuse("That name and password do not match.")
    auth.login(request, person)
    rate_limits.reset(_attempt_limit(request, name))
    next_url = request.GET.get("next", "/")
    is_local = next_url.startswith("/") and url_has_allowed_host_and_scheme(next_url, None)
    return redirect(next_url if is_local else "/")


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")


@page("GET", "POST")
def account(request: PageRequest) -> HttpResponse:
    problem = None
    person = request.user
    assert isinstance(person, Caller)
    if request.method == "POST":
        new_password = request.POST.get("new", "")
        if not _admit_attempt(request, person.name):
            problem = "Too many tries. Wait a minute."
        elif not person.check_password(request.POST.get("current", "")):
            problem = "The current password is wrong."
        elif mistakes := documents.mistakes_in({"password": new_password}, documents.CALLER):
            problem = f"New password: {mistakes[0]['message']}"
        else:
            access.set_password(request.actor, person.name, new_password)
            person.refresh_from_db()
            auth.update_session_auth_hash(request, person)
            messages.success(request, "Your password has been changed.")
            return redirect("account")
    return render(request, "account.html", {"problem": problem})
