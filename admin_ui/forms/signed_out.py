"""Answers a request whose sign-in has ended. If it was to do something, the person is told that it did not."""

from urllib.parse import urlencode, urlsplit

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse


def answer_signed_out(request: HttpRequest, *, wants_fragment: bool) -> HttpResponse:
    if request.method != "POST":
        # Reloading the whole page leads to the sign-in page, and then back to it.
        refresh = HttpResponse(headers={"HX-Refresh": "true"})
        return refresh if wants_fragment else redirect_to_login(request.get_full_path())
    if wants_fragment:  # The page stays as it is, with all that was typed.
        response = render(request, "parts/signed_out.html", status=403)
        response["Toolcrib-Error"] = "unauthenticated"
        return response
    origin = urlsplit(request.headers.get("Referer", "/"))
    back = origin.path + (f"?{origin.query}" if origin.query else "")
    return redirect(f"{reverse('sign-in')}?{urlencode({'next': back, 'lost': 1})}")
