"""A person's own page: how to connect a client, what they may call, and what they have called."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from admin_ui.views.pages import PageRequest, page


@page()
def own_page(request: PageRequest) -> HttpResponse:
    context: dict[str, Any] = {}
    return render(request, "own/page.html", context)
