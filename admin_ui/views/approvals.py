"""The list of calls that need approval, and the page on which one is decided."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui.forms.submissions import report_done
from admin_ui.views.pages import PageRequest, page, paginate
from administration.actions import approvals as actions
from executor.core.errors import Failure
from registry.models import Approval
from registry.models.approvals import APPROVED, DENIED, PENDING


@page()
def inbox(request: PageRequest) -> HttpResponse:
    readable = Approval.objects.readable_by(request.actor)
    past = "past" in request.GET
    pending = readable.in_state(PENDING)
    rows = readable.exclude(pk__in=pending).order_by("-id") if past else pending.order_by("id")
    return render(request, "approvals/inbox.html", paginate(request, rows) | {"past": past})


@page("GET", "POST")
def approval(request: PageRequest, approval_id: str) -> HttpResponse:
    if request.method == "POST":
        state = request.POST.get("decision", "")
        if state not in (APPROVED, DENIED):
            raise Failure("bad_request", "Choose Approve or Deny.")
        decided = actions.decide(request.actor, approval_id, state, request.POST.get("reason", ""))
        report_done(request, f"You {state} the call to {decided.tool}.")
        return redirect("approvals")
    requested = actions.find_approval(request.actor, approval_id)
    context = {"approval": requested, "obstacle": actions.refusal_to_decide(request.actor, requested)}
    return render(request, "approvals/approval.html", context)
