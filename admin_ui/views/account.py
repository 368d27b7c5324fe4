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


def _tries(request: HttpRequest, name: str) -> Limit:
    # By address too, so that a stranger's guesses cannot lock a person out.
    return Limit(
        f"sign-in:{address_of(request)}:{hashlib.sha256(name.encode()).hexdigest()}", Rate(10, "minute")
    )


def _too_many_tries(request: HttpRequest, name: str) -> bool:
    from_the_address = Limit(f"sign-in:{address_of(request)}", Rate(60, "minute"))
    return not rate_limits.admit([from_the_address, _tries(request, name)]).admitted


@require_http_methods(["GET", "POST"])
def sign_in(request: HttpRequest) -> HttpResponse:
    if request.method == "GET":
        return render(request, "sign_in.html")
    name, password = request.POST.get("username", "").strip(), request.POST.get("password", "")
    if _too_many_tries(request, name):
        problem, status = "Too many tries. Wait a minute.", 429
    elif CALLER_NAME.fullmatch(name) and (
        person := auth.authenticate(request, username=name, password=password)
    ):
        auth.login(request, person)
        rate_limits.reset(_tries(request, name))
        target = request.GET.get("next", "/")
        return redirect(
            target if target[:1] == "/" and url_has_allowed_host_and_scheme(target, None) else "/"
        )
    else:
        problem, status = "That name and password do not match.", 200
    return render(request, "sign_in.html", {"problem": problem, "name": name}, status=status)


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")


@page("GET", "POST")
def account(request: PageRequest) -> HttpResponse:
    person, problem = request.user, None
    assert isinstance(person, Caller)
    if request.method == "POST":
        new = request.POST.get("new", "")
        if _too_many_tries(request, person.name):
            problem = "Too many tries. Wait a minute."
        elif not person.check_password(request.POST.get("current", "")):
            problem = "The current password is wrong."
        elif mistakes := documents.mistakes_in({"password": new}, documents.CALLER):
            problem = f"New password: {mistakes[0]['message']}"
        else:
            access.set_password(request.actor, person.name, new)
            person.refresh_from_db()
            auth.update_session_auth_hash(request, person)
            messages.success(request, "Your password has been changed.")
            return redirect("account")
    return render(request, "account.html", {"problem": problem})
