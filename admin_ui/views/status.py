from django.http import HttpResponse
from django.shortcuts import render

from admin_ui.views.pages import PageRequest, page
from executor import status
from executor.authentication import turned_away_today


@page()
def system_status(request: PageRequest) -> HttpResponse:
    context = {
        "storage": status.storage_parts(),
        "sandbox": status.sandbox_parts(),
        "turned_away": turned_away_today(),
    }
    return render(request, "status.html", context)
