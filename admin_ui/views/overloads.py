"""The refusals for overload, summed for each caller."""

from django.db.models import F, Max, Min, Sum
from django.http import HttpResponse
from django.shortcuts import render

from admin_ui.log_filters import filter_context
from admin_ui.views.pages import PageRequest, page, paginate
from gateway.filters import OverloadFilters
from registry.models import Overload


@page()
def overloads(request: PageRequest) -> HttpResponse:
    filters = OverloadFilters(request.GET, Overload.objects.readable_by(request.actor))
    totals = (
        filters.rows()
        .values("caller")
        .annotate(
            all_requests=Sum("requests"), all_calls=Sum("calls"), first=Min("minute"), last=Max("minute")
        )
    )
    most_refused_first = totals.order_by((F("all_requests") + F("all_calls")).desc(), "caller")
    return render(
        request,
        "audit/overloads.html",
        paginate(request, most_refused_first) | filter_context(filters, ("caller",)),
    )
