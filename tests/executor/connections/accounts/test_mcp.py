"""An MCP server on which each person has an account, with nothing typed but its address."""

import dataclasses
import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from administration.import_export.mcp import checking
from executor.core.config import config
from registry.models import Connection
from tests.executor.connections.accounts.conftest import Person
from tests.mcp_servers import SdkServer, connect, import_tools, text, tool_on
from tests.upstream import reply

PERSONAL = {"grant": "authorization_code"}


def protect(server, provider):
    """Has the server want the provider's tokens. Returns the people whom each MCP session has served."""
    people_by_session = {}

    def refuse(request):
        if request.path.startswith("/.well-known/oauth-protected-resource"):
            metadata = {"resource": server.url, "authorization_servers": [provider.url]}
            return 200, {}, json.dumps(metadata | {"scopes_supported": ["orders.read"]}).encode()
        facts = provider.introspect(request.headers.get("authorization", "none").removeprefix("Bearer "))
        if facts.get("aud") != server.url:
            return 401, {"WWW-Authenticate": "Bearer"}, b""
        for shared in filter(None, (request.headers.get("mcp-session-id"), request.port)):
            people_by_session.setdefault(shared, set()).add(facts["sub"])
        return None

    def whoami(context, arguments):
        return text(
            provider.introspect(context.request.headers["authorization"].removeprefix("Bearer "))["sub"]
        )

    server.refuse = refuse
    server.add("whoami", whoami, inputSchema={"type": "object"})
    return people_by_session


@pytest.mark.parametrize("legacy", [False, True])
def test_people_register_import_and_call_over_sessions_of_their_own(api, identity_provider, legacy):
    with SdkServer(legacy=legacy) as server:
        people_by_session = protect(server, identity_provider)
        connection, role = connect(api, server.url, oauth2=PERSONAL), api.role()
        editor = Person(api, api.role("edit_tools", "manage_connections", scope="all"))
        refused = editor.api.post(f"connections/{connection}/import", {})
        assert refused.refusal == (403, "authorization_required")
        link = refused.error["authorization_url"]
        assert editor.api.post(f"connections/{connection}/test")["authorization_url"] == link
        assert editor.pages.get(re.sub("iss=[^&]+", "iss=other", editor.callback(link))).status_code == 403
        editor.follow(link)
        assert editor.api.post(f"connections/{connection}/test")["ok"] is True
        tool = import_tools(editor.api, connection)["whoami"]
        api.patch(f"tools/{tool}", {"roles": [role]}).expect(200)

        people = [Person(api, role).connect(tool) for _ in range(2)]
        for person in people * 2:
            assert person.call(tool).result == person.name
        assert {len(served) for served in people_by_session.values()} == {1}

        # The periodic check has the importer's account, and never falls back on someone else's.
        stored = Connection.objects.get(name=connection)
        checking.check(stored)
        assert Connection.objects.get(name=connection).mcp_check.error == ""
        assert editor.api.delete(f"accounts/{connection}")["revoked"] is True
        checking.check(stored)
        assert "can no longer be used" in Connection.objects.get(name=connection).mcp_check.error

        server.refuse = lambda request: (401, {}, b"")
        identity_provider.forget_registered_clients()
        assert people[0].call(tool).refusal == (403, "authorization_required")


def test_a_provider_that_reads_client_documents_needs_no_registration(api, upstream, monkeypatch):
    metadata = {
        "issuer": upstream.url,
        "authorization_endpoint": f"{upstream.url}/authorize",
        "token_endpoint": f"{upstream.url}/token",
        "code_challenge_methods_supported": ["S256"],
    }
    upstream.answers(reply(body=lambda request: metadata))
    connection, role = connect(api, f"{upstream.url}/mcp", oauth2=PERSONAL), api.role()
    ann = Person(api, role)
    link = ann.call(tool_on(api, connection, "whoami", roles=[role])).error["authorization_url"]
    assert "set oauth2.client_id" in ann.pages.get(link).text
    metadata["client_id_metadata_document_supported"] = True
    assert "TOOLCRIB_PUBLIC_URL" in ann.pages.get(link).text

    public = dataclasses.replace(config, public_url="https://tools.example.com")
    monkeypatch.setattr("admin_ui.snippets.config", public)
    asked = parse_qs(urlsplit(ann.provider_url(link)).query)
    document = api.anonymous().get(urlsplit(asked["client_id"][0]).path).expect(200)
    assert [document["client_id"]] == asked["client_id"]
    assert document["redirect_uris"] == asked["redirect_uri"]
