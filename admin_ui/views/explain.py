"""The page that says whether a caller may call a tool, with a link to where each obstacle is removed."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.http import HttpResponse
from django.urls import reverse

from admin_ui.views.pages import PageRequest, page, query_text, render_form
from administration.access_explanation import explain
from administration.actions import access
from administration.rule_explanation import CallDetails
from executor.core.errors import Failure
from executor.guards.accounts import link_path
from registry.identity import Identity
from registry.models import Caller, Tool


class _Remedy(NamedTuple):
    label: str
    url: str


@page()
def explanation(request: PageRequest) -> HttpResponse:
    context: dict[str, Any] = {}
    if name := query_text(request, "tool"):
        toolset = query_text(request, "toolset") or None
        details = CallDetails(*(request.GET.get(field, "").strip() or None for field in CallDetails._fields))
        try:
            report = explain(request.actor, name, query_text(request, "caller"), toolset, details)
        except Failure as failure:
            context = {"failure": failure, "asks_for_details": any(details)}
            return render_form(request, "access/explain.html", context)
        failed = [check for check in report["checks"] if not check["passes"]]
        context = {
            "report": report,
            "asks_for_details": any("rule" in check for check in report["checks"]),
            "checks": [(check, _remedy(request.actor, report, check, toolset)) for check in report["checks"]],
            "may_fail_partway": failed and not any(check.get("certain", True) for check in failed),
        }
    return render_form(request, "access/explain.html", context)


def _remedy(
    reader: Identity, report: Mapping[str, Any], check: Mapping[str, Any], toolset: str | None
) -> _Remedy | None:
    """Returns None if the check passes, or if the reader may not open the page that would mend it."""
    if check["passes"] and check["check"] != "key":
        return None
    if check["check"] == "toolset":
        return _Remedy(f"Open {toolset}.", reverse("toolset", args=[toolset]))
    if check["check"] == "account":  # Nobody can connect it for someone else.
        is_own = report["caller"] == reader.name
        return _Remedy("Connect it.", link_path(reader, check["connection"])) if is_own else None
    caller = Caller.objects.get(name=report["caller"])
    if check["check"] == "key" or not caller.is_active:
        if not (reader.may_somewhere("manage_access") and access.visible_callers(reader).contains(caller)):
            return None
        if not caller.is_active:
            return _Remedy("Enable it.", reverse("caller", args=[caller.name]))
        return _Remedy("Create a key.", f"{reverse('keys')}?{urlencode({'q': caller.name})}")
    if "connection" in check:
        return (
            _Remedy("Create it.", reverse("connections"))
            if reader.may_somewhere("manage_connections")
            else None
        )
    tool = Tool.objects.managed_by(reader).named(check.get("tool", report["tool"])).first()
    if tool is None:
        return None
    if tool.archived_at or not tool.published_id:
        return _Remedy(f"Open the versions of {tool.name}.", reverse("versions", args=[tool.name]))
    return _Remedy(f"Open the policy of {tool.name}.", reverse("policy", args=[tool.name]))
