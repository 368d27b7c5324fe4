from django.urls import path

from admin_ui.views import access, account, approvals, audit, connections, editor, importing, status, tools

urlpatterns = [
    path("", tools.tool_list, name="tools"),
    path("new-tool", editor.edit, name="new-tool"),
    path("new-tool/run", editor.run, name="run-new"),
    path("tools/<name>", editor.edit, name="tool"),
    path("tools/<name>/run", editor.run, name="run"),
    path("tools/<name>/versions", tools.versions, name="versions"),
    path("tools/<name>/versions/change", tools.change_version, name="change-version"),
    path("tools/<name>/archive", tools.archive, name="archive"),
    path("import", importing.import_openapi, name="import"),
    path("connections", connections.connections, name="connections"),
    path("connections/<name>", connections.connections, name="connection"),
    path("calls", audit.calls, name="calls"),
    path("calls/<call_id>", audit.call, name="call"),
    path("calls/<call_id>/test", audit.save_as_test, name="call-as-test"),
    path("approvals", approvals.inbox, name="approvals"),
    path("approvals/<approval_id>", approvals.approval, name="approval"),
    path("changes", audit.changes, name="changes"),
    path("keys", access.keys, name="keys"),
    path("keys/<key_id>/revoke", access.revoke_key, name="revoke-key"),
    path("callers", access.callers, name="callers"),
    path("callers/<name>", access.callers, name="caller"),
    path("roles", access.roles, name="roles"),
    path("roles/<name>", access.roles, name="role"),
    path("status", status.system_status, name="status"),
    path("account", account.account, name="account"),
    path("sign-in", account.sign_in, name="sign-in"),
    path("sign-out", account.sign_out, name="sign-out"),
]
