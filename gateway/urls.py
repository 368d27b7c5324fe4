"""The routes of the REST API, its documentation, and MCP."""

from django.urls import include, path
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from gateway.mcp.view import mcp
from gateway.rest import (
    access,
    accounts,
    approvals,
    audit,
    connections,
    definitions,
    mcp_servers,
    models,
    tools,
    toolsets,
)

_api = [
    path("tools", tools.Tools.as_view()),
    path("tools/<str:name>", tools.OneTool.as_view()),
    path("tools/<str:name>/invoke", tools.Invoke.as_view()),
    path("tools/<str:name>/versions", tools.Versions.as_view()),
    path("tools/<str:name>/publish", tools.Publish.as_view()),
    path("tools/<str:name>/rollback", tools.Rollback.as_view()),
    path("tools/<str:name>/withdraw", tools.Withdraw.as_view()),
    path("tools/<str:name>/test", tools.Trial.as_view()),
    path("tools/<str:name>/explain", tools.Explanation.as_view()),
    path("tools/<str:name>/cache", tools.ToolCache.as_view()),
    path("toolsets", toolsets.Toolsets.as_view()),
    path("toolsets/<str:name>", toolsets.OneToolset.as_view()),
    path("tool-calls", models.ToolCalls.as_view()),
    path("batch", models.Batch.as_view()),
    path("agent/runs", models.AgentRuns.as_view()),
    path("sessions/<path:session_id>", models.OneSession.as_view()),
    path("calls", audit.Calls.as_view()),
    path("calls/<str:call_id>", audit.OneCall.as_view()),
    path("calls/<str:call_id>/cancel", audit.Cancel.as_view()),
    path("calls/<str:call_id>/test", audit.CallAsTest.as_view()),
    path("approvals", approvals.Approvals.as_view()),
    path("approvals/<str:approval_id>", approvals.OneApproval.as_view()),
    path("approvals/<str:approval_id>/approve", approvals.Approve.as_view()),
    path("approvals/<str:approval_id>/deny", approvals.Deny.as_view()),
    path("changes", audit.Changes.as_view()),
    path("overloads", audit.Overloads.as_view()),
    path("roles", access.Roles.as_view()),
    path("roles/<str:name>", access.OneRole.as_view()),
    path("callers", access.Callers.as_view()),
    path("callers/<str:name>", access.OneCaller.as_view()),
    path("callers/<str:name>/link", access.CallerLink.as_view()),
    path("accounts", accounts.Accounts.as_view()),
    path("accounts/<str:name>", accounts.OneAccount.as_view()),
    path("connections", connections.Connections.as_view()),
    path("connections/<str:name>", connections.OneConnection.as_view()),
    path("connections/<str:name>/test", connections.ConnectionTest.as_view()),
    path("connections/<str:name>/import", mcp_servers.Import.as_view()),
    path("connections/<str:name>/check", mcp_servers.Check.as_view()),
    path("export", definitions.Export.as_view()),
    path("apply", definitions.Apply.as_view()),
    path("keys", access.Keys.as_view()),
    path("keys/<str:key_id>", access.OneKey.as_view()),
]

urlpatterns = [
    path("api/v1/", include(_api)),
    path("api/schema", SpectacularJSONAPIView.as_view(), name="schema"),
    path("api/docs", SpectacularSwaggerSplitView.as_view(url_name="schema"), name="api-docs"),
    path("mcp", mcp),
    path("mcp/", mcp),
    path("mcp/<str:toolset>", mcp),
    path("mcp/<str:toolset>/", mcp),
]
