"""Answers a field that asks for names as a person types."""

from django.http import HttpResponse, JsonResponse

from admin_ui.suggestions import SOURCES, names_like
from admin_ui.views.pages import PageRequest, page, query_text
from executor.core.errors import Failure


@page()
def suggestions(request: PageRequest) -> HttpResponse:
    sources = sorted(set(query_text(request, "of").split("-")) - {""})
    if not SOURCES.keys() >= set(sources):
        raise Failure("not_found", f"Names are suggested only for {', '.join(SOURCES)}.")
    names = names_like(request.actor, "-".join(sources), query_text(request, "q")) if sources else []
    return JsonResponse({"names": names})
