"""Saving connections, keeping their secrets, and who may use them."""

import json
from urllib.parse import quote

import pytest

from tests.client import unique
from tests.upstream import Upstream, reply

TOKEN = "tok-5f3a/9c+1d"
KEY = "key 77&b=ü"
SECRETS = {"secret_headers": {"Authorization": f"Bearer {TOKEN}"}, "secret_query": {"api_key": KEY}}


def echo(request):
    return {
        "url": request.target,
        "auth": request.headers["Authorization"],
        "token": TOKEN,
        KEY: quote(TOKEN, safe=""),
    }


def test_secrets_are_sent_upstream_and_nowhere_else(server, admin, upstream):
    connection = admin.connection("http", upstream.url, **SECRETS)
    name = admin.define("http", {"connection": connection, "path": "/me"}, cache={"ttl_seconds": 60})["name"]
    code = f"def f(c: Context): print(c.http('{connection}', 'GET', '/me'))"
    scripted = admin.put(
        f"tools/{unique('tool')}", {"kind": "python", "spec": {"code": code, "connections": [connection]}}
    )["name"]
    upstream.answers(reply(401, echo), reply(500, lambda r: b"x" * 490 + TOKEN.encode()), reply(200, echo))
    answers = [admin.call(name, {"api_key": "mine"}) for _ in range(4)] + [admin.call(scripted)]
    assert [answer.status for answer in answers] == [424, 424, 200, 200, 200]
    assert upstream.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    assert upstream.requests[0].query == [("api_key", KEY)]

    shown = admin.get(f"connections/{connection}")
    assert shown["secret_headers"] == {"Authorization": "***"}
    assert shown["secret_query"] == {"api_key": "***"}
    texts = [answer.text + json.dumps(admin.record(answer)) for answer in answers]
    texts += [admin.get(path).expect(200).text for path in ("connections?limit=1000", "changes", "export")]
    texts += [server.log]
    texts += [path.read_bytes().decode("latin-1") for path in server.site.data_files()]
    assert not [text[:300] for text in texts if "tok-5f" in text or "77&b" in text or "77%26b" in text]


def test_rotation_needs_no_new_version_and_clears_the_cache(admin, other_server, upstream):
    connection = admin.connection("http", upstream.url, **SECRETS)
    name = admin.define("http", {"connection": connection, "path": "/"}, cache={"ttl_seconds": 600})["name"]
    elsewhere = admin.at(other_server)
    assert [elsewhere.call(name)["cached"] for _ in range(2)] == [False, True]
    shown = admin.get(f"connections/{connection}").body
    admin.put(f"connections/{connection}", shown).expect(200)
    assert elsewhere.call(name)["cached"]
    admin.put(
        f"connections/{connection}", shown | {"secret_headers": {"Authorization": "Bearer rotated"}}
    ).expect(200)
    assert elsewhere.call(name)["version"] == 1
    assert upstream.requests[-1].headers["Authorization"] == "Bearer rotated"
    assert upstream.requests[-1].query == [("api_key", KEY)]
    assert admin.rows("changes", subject=connection)[0]["after"]["secrets_changed"]


def test_a_new_address_needs_the_secrets_again(api, upstream):
    connection = api.connection("http", upstream.url, **SECRETS)
    with Upstream() as other:
        moved = {"kind": "http", "url": other.url, "allow_private": True}
        for document in (moved, api.get(f"connections/{connection}").body | moved):
            assert api.put(f"connections/{connection}", document).paths == [
                "secret_headers.Authorization",
                "secret_query.api_key",
            ]
        api.put(f"connections/{connection}", moved | {"secret_headers": {}, "secret_query": {}}).expect(200)
        assert api.post(f"connections/{connection}/test")["ok"]
        assert other.requests[0].headers["Authorization"] is None
        assert other.requests[0].query == []

    database = api.connection("sql", "postgresql://app:p%40ss-word@db.invalid/shop")
    shown = api.get(f"connections/{database}").body
    assert shown["url"] == "postgresql://app:***@db.invalid/shop"
    assert api.put(f"connections/{database}", shown).status == 200
    assert api.put(
        f"connections/{database}", shown | {"url": shown["url"].replace("db.", "evil.")}
    ).paths == ["url.password"]

    model = {"kind": "llm", "provider": "anthropic", "model": "m"}
    assert api.put("connections/model", model | {"api_key": "sk-123456"})["api_key"] == "***"
    assert api.put("connections/model", model | {"provider": "gemini"}).paths == ["api_key"]


@pytest.mark.parametrize(
    ("document", "path"),
    [
        ({"kind": "ftp"}, "kind"),
        ({"kind": "http", "url": "file:///etc"}, "url"),
        ({"kind": "http", "url": "https://user:hunter2@example.invalid"}, "url"),
        ({"kind": "http", "url": "https://example.invalid?key=hunter2"}, "url"),
        (
            {"kind": "http", "url": "https://example.invalid", "secret_headers": {"A": "hunter2\r\nB: c"}},
            "secret_headers.A",
        ),
        ({"kind": "http", "url": "https://example.invalid", "secret_headers": "hunter2"}, "secret_headers"),
        ({"kind": "sql", "url": "oracle://a:hunter2@b/c"}, "url"),
        ({"kind": "sql", "url": "postgresql://a:hunter2@b/c?nonsense=1"}, "url"),
    ],
)
def test_mistakes_never_quote_a_secret(api, document, path):
    answer = api.put("connections/mistaken", document)
    assert answer.paths == [path]
    assert "hunter2" not in answer.text


def test_a_connection_can_be_tested(api, upstream):
    connection = api.connection("http", upstream.url)
    upstream.answers(reply(404), reply(401))
    assert [api.post(f"connections/{connection}/test")["ok"] for _ in range(2)] == [True, False]
    assert api.post("connections/catalog/test")["ok"]
    assert (
        "No such file"
        in api.post(f"connections/{api.connection('sql', 'sqlite:///missing.db')}/test")["message"]
    )


def test_a_connection_in_use_cannot_be_deleted(admin, upstream):
    old, new = admin.connection("http", upstream.url), admin.connection("http", upstream.url)
    role = admin.role(connections=[old])
    name = admin.define("http", {"connection": old, "path": "/"})["name"]
    refused = admin.delete(f"connections/{old}")
    assert refused.status == 409
    assert name in refused.error["message"]
    admin.define("http", {"connection": new, "path": "/"}, name)
    admin.delete(f"connections/{old}").expect(204)
    assert admin.call(name, version=1).status == 404
    assert admin.get(f"roles/{role}")["connections"] == []
    assert admin.post(f"tools/{name}/rollback", {"version": 1}).paths == ["spec.connection"]


def test_a_tool_may_use_only_connections_granted_to_its_author(admin, upstream):
    ours, theirs = (admin.caller(admin.role("edit_tools", "manage_connections")) for _ in range(2))
    connection = theirs.connection("http", upstream.url, **SECRETS)
    their_tool = theirs.define("http", {"connection": connection, "path": "/"}).expect(201)["name"]
    attempts = [
        ours.define("http", {"connection": connection, "path": "/"}),
        ours.define("python", {"code": "def f(): pass", "connections": [connection]}),
        ours.define("python", {"code": "def f(): pass", "tools": [their_tool]}),
        ours.put(f"connections/{connection}", {"kind": "http", "url": upstream.url}),
    ]
    assert {attempt.refusal for attempt in attempts} == {(403, "forbidden")}
    assert ours.get(f"connections/{connection}").status == 404
    assert ours.post(f"connections/{connection}/test").status == 404
    assert ours.rows("connections") == []

    role = admin.role("edit_tools", connections=[connection])
    guest = admin.caller(role)
    name = guest.define("http", {"connection": connection, "path": "/"}).expect(201)["name"]
    assert guest.delete(f"connections/{connection}").status == 403
    admin.put(f"roles/{role}", {"permissions": ["edit_tools"]})
    assert guest.post(f"tools/{name}/test", {"arguments": {}}).refusal == (403, "forbidden")
    assert admin.define("sql", {"connection": connection, "query": "SELECT 1"}).paths == ["spec.connection"]


@pytest.mark.parametrize("from_environment", [False, True])
def test_the_encryption_key_can_be_rotated(new_site, upstream, from_environment):
    new_site.settings |= {"secret_key": "first"} if from_environment else {}
    stale = new_site.serve("--no-examples").admin
    connection = stale.connection("http", upstream.url, **SECRETS)
    name = stale.define("http", {"connection": connection, "path": "/"})["name"]
    old_key = "first" if from_environment else (new_site.data / "secret-key").read_text().strip()
    if from_environment:
        assert "TOOLCRIB_OLD_SECRET_KEY" in new_site.command("rotate_secret").stderr
        new_site.settings["secret_key"] = "second"
    assert (
        new_site.command(
            "rotate_secret", **({"old_secret_key": "first"} if from_environment else {})
        ).returncode
        == 0
    )

    assert "Restart" in stale.put("connections/late", {"kind": "http", "url": upstream.url}).error["message"]
    assert "another secret key" in new_site.command("sync", secret_key=old_key).stderr
    assert new_site.serve().admin.call(name).result == {"ok": 1}
    assert upstream.requests[-1].headers["Authorization"] == f"Bearer {TOKEN}"


def test_secrets_are_found_however_an_upstream_escapes_them(api, upstream):
    connection = api.connection("http", upstream.url, secret_query={"key": "id42,Zx9/Qw+7Lm=="})
    name = api.define("http", {"connection": connection, "path": "/"})["name"]
    upstream.answers(reply(404, lambda r: f"{r.target} {quote(r.target)} id42,Zx9\\/Qw+7Lm\\u003d=".encode()))
    message = api.call(name).error["message"]
    assert "Zx9" not in message
    assert message.count("[masked]") == 3


def test_the_password_in_a_database_url_is_found_and_masked(api):
    def saved(url):
        return api.put(f"connections/{unique('db')}", {"kind": "sql", "url": f"postgresql://{url}"})

    assert saved("db.invalid:5432/shop?application_name=etl@corp")["url"].endswith(
        "5432/shop?application_name=etl@corp"
    )
    assert (
        saved("app:p@ss@db.invalid/shop?sslpassword=x")["url"]
        == "postgresql://app:***@db.invalid/shop?sslpassword=***"
    )
    for url in ("app@srv:hunter2@db.invalid/shop", "app:hunter2/x@db.invalid/shop", "%ff@db.invalid/shop"):
        assert saved(url).paths == ["url"]
        assert "hunter2" not in saved(url).text


def test_a_rollback_needs_access_to_the_old_versions_connection(api, upstream):
    role = api.role("edit_tools")
    name = api.define("http", {"connection": api.connection("http", upstream.url), "path": "/"}, owner=role)[
        "name"
    ]
    api.tool("def f(): pass", name)
    assert api.caller(role).post(f"tools/{name}/rollback").refusal == (403, "forbidden")
