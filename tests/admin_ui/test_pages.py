"""Every page and action, requested by each kind of user and by nobody."""

import json
import re
from html.parser import HTMLParser

import httpx2
import pytest
from django.urls import resolve

from admin_ui.urls import urlpatterns
from admin_ui.views import account
from executor.limits.rate_limits import Rate
from registry.identity import PERMISSIONS
from tests.browsing import PageClient
from tests.client import unique
from tests.environments import NO_PACKAGE, empty_environment
from tests.servers import PASSWORD
from tests.waiting import wait_for

MARKUP = "\"'></textarea></pre></title></select><xmp onload=x>"
EVERYONE = (*PERMISSIONS, "none", "other team")
TOOLS = ("edit_tools", "set_policy")
CODE = {"spec.code": "def f(t: str = ''): return t"}
# No canary is stopped here, and the address check refuses a test message.
IDLE_WEBHOOK = {"url": "http://127.0.0.1:1/", "format": "slack", "events": ["canary.stopped"]}
# Each row is a method, a path, a form, and the kinds of user besides an admin who are allowed.
# A permission stands for a user who has it through the role that owns the tool.
REQUESTS = [
    *[
        ("GET", path, None, EVERYONE)
        for path in ("/", "/status", "/tools", "/playground", "/account", "/explain", "/me")
    ],
    *[("GET", path, None, EVERYONE) for path in ("/calls", "/calls/export", "/overloads", "/approvals")],
    *[("GET", f"/suggestions?of={source}", None, EVERYONE) for source in ("tool", "caller", "connection")],
    ("GET", "/new-tool", None, ("edit_tools", "other team")),
    *[("GET", path, None, ("edit_tools", "other team")) for path in ("/import", "/import/mcp")],
    ("GET", "/tools/{tool}", None, (*TOOLS, "read_audit")),
    *[("GET", f"/tools/{{tool}}/{tab}", None, TOOLS) for tab in ("edit", "versions", "policy")],
    *[("GET", path, None, EVERYONE) for path in ("/toolsets", "/toolsets/{toolset}")],
    ("GET", "/new-toolset", None, (*TOOLS, "other team")),
    *[
        ("GET", path, None, (*TOOLS, "manage_environments", "other team"))
        for path in ("/environments", "/environments/{environment}")
    ],
    ("GET", "/new-environment", None, ("manage_environments", "other team")),
    *[("GET", path, None, ("manage_webhooks", "other team")) for path in ("/webhooks", "/new-webhook")],
    ("GET", "/webhooks/{webhook}", None, ("manage_webhooks",)),
    ("GET", "/matrix", None, (*TOOLS, "other team")),
    *[
        (
            "GET",
            path,
            None,
            (
                *TOOLS,
                "manage_access",
                "manage_connections",
                "manage_environments",
                "manage_webhooks",
                "other team",
            ),
        )
        for path in ("/definitions", "/definitions/export")
    ],
    ("GET", "/connections", None, ("manage_connections", "other team")),
    ("GET", "/connections/{connection}", None, ("manage_connections",)),
    ("GET", "/calls/{call}", None, ("read_audit",)),
    *[("GET", path, None, ("read_audit", "other team")) for path in ("/changes", "/changes/export")],
    ("GET", "/changes/{change}", None, ("read_audit",)),
    ("GET", "/verification", None, ()),
    ("GET", "/approvals/{approval}", None, ("approve",)),
    *[("GET", path, None, ("manage_access", "other team")) for path in ("/keys", "/callers", "/roles")],
    ("GET", "/callers/{app}", None, ()),
    ("GET", "/roles/{role}", None, ("manage_access", "other team")),
    ("POST", "/new-tool/check", CODE, ("edit_tools", "other team")),
    ("POST", "/new-tool/run", CODE, ("edit_tools", "other team")),
    (
        "POST",
        "/new-tool",
        CODE | {"name": "{fresh}", "owner": "{team}", "requires_auth": "on"},
        ("edit_tools",),
    ),
    ("POST", "/tools/{tool}/check", CODE, ("edit_tools",)),
    ("POST", "/tools/{tool}/run", CODE, ("edit_tools",)),
    ("POST", "/tools/{tool}/edit", CODE | {"base": "{base}"}, ("edit_tools",)),
    ("POST", "/tools/{tool}/versions/change", {"action": "publish", "version": "1"}, ("edit_tools",)),
    ("POST", "/tools/{tool}/rules", {"when-0": "false", "then-0": "deny"}, ("set_policy",)),
    ("POST", "/tools/{tool}/edit-rules?replay", {"when-0": "true", "then-0": "deny"}, TOOLS),
    ("POST", "/tools/{tool}/redaction", {"redact.built_in": "card"}, ("set_policy",)),
    ("POST", "/tools/{tool}/redaction/try", {"sample": "text"}, TOOLS),
    ("POST", "/tools/{tool}/clear-cache", {}, TOOLS),
    ("POST", "/tools/{tool}/archive", {}, ("edit_tools",)),
    (
        "POST",
        "/tools/{tool}/policy",
        {"requires_auth": "on", "owner": "{team}"},
        ("set_policy",),
    ),
    ("POST", "/new-toolset", {"name": "{fresh}", "owner": "{team}"}, TOOLS),
    ("POST", "/toolsets/{toolset}", {"delete": ""}, TOOLS),
    (
        "POST",
        "/environments/{environment}",
        {"packages": NO_PACKAGE, "owner": "{team}"},
        ("manage_environments",),
    ),
    ("POST", "/webhooks/{webhook}", {"test": ""}, ("manage_webhooks",)),
    ("POST", "/switch-tools", {"names": "{tool}"}, ("set_policy",)),
    ("GET", "/change-tools?names={tool}", None, ("set_policy", "other team")),
    ("POST", "/change-tools?names={tool}", {"add_tags": "many"}, ("set_policy",)),
    ("POST", "/matrix", {"tool": "{tool}", "role": "{team}", "granted": "on"}, ("set_policy",)),
    ("POST", "/calls/{call}/test", {}, ()),  # Needs edit_tools and read_audit together.
    ("POST", "/calls/{cancelled}/cancel", {}, ()),  # Needs set_policy and read_audit together.
    ("POST", "/approvals/{approval}", {"decision": "approved"}, ("approve",)),
    ("POST", "/verification", {}, ()),
    ("POST", "/connections/{mcp}/check", {}, ("manage_connections",)),
    ("POST", "/connections/{connection}", {"delete": ""}, ("manage_connections",)),
    (
        "POST",
        "/connections",
        {"name": "{fresh}", "url": "https://api.example", "owner": "{team}"},
        ("manage_connections",),
    ),
    ("POST", "/keys", {"caller": "{app}"}, ()),
    ("POST", "/keys/{key}/revoke", {}, ()),
    ("POST", "/callers", {"name": "{fresh}", "roles": "{team}"}, ("manage_access",)),
    ("POST", "/callers/{app}", {"admin": "on"}, ()),
    ("POST", "/roles", {"name": "{fresh}"}, ("manage_access", "other team")),
    ("POST", "/roles/{role}", {"delete": ""}, ()),
    (
        "POST",
        "/definitions",
        {"action": "apply", "text": "roles: [{{name: {fresh}}}]"},
        ("manage_access", "other team"),
    ),
]


def create_one_of_everything(api, team):
    """Creates a tool, a connection, a call and so on, all owned by that team, and returns their names."""
    tool = api.tool("def f(t: str): return t", owner=team)
    guarded = api.tool("def f(): pass", owner=team, requires_approval=True)
    app = api.user_of(guarded)
    cancelled = api.call_async(api.tool("import time\ndef f(): time.sleep(20)", owner=team))
    api.post(f"{cancelled['url']}/cancel").expect(200)
    return {
        "team": team,
        "tool": tool,
        "toolset": api.toolset(tool, owner=team),
        "environment": empty_environment(api, owner=team),
        "connection": api.connection("http", "https://api.example", owner=team),
        "mcp": api.connection("mcp", "http://127.0.0.1:1/mcp", owner=team),  # The address check refuses it.
        "webhook": api.put(f"webhooks/{unique('webhook')}", IDLE_WEBHOOK | {"owner": team}).expect(201)[
            "name"
        ],
        "call": api.call(tool, {"t": "x"})["call_id"],
        "cancelled": cancelled["call_id"],
        "change": api.rows("changes", subject=tool)[0]["id"],
        "approval": app.call(guarded).error["approval_id"],
        "app": app.name,
        "key": api.post("keys", {"caller": app.name})["id"],
        "role": api.role(),
        "fresh": unique("fresh"),
    }


def test_the_table_leaves_out_no_page():
    covered = {resolve(re.sub(r"{\w+}", "1", path.partition("?")[0])).url_name for _, path, _, _ in REQUESTS}
    covered |= {"consent", "disconnect-client"}  # These need a client, as in tests/gateway/oauth.
    assert {pattern.name for pattern in urlpatterns} - covered == {
        "sign-in",
        "sign-out",
        "sso-start",
        "sso-callback",
        # These serve one person, whatever their permissions, and test_connecting.py checks them.
        "connect-account",
        "account-callback",
        "account-client",
        "disconnect-account",
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nobody", "admin", *EVERYONE])
def test_each_user_gets_only_what_their_permissions_allow(in_process_server, api, kind):
    team = api.role(kind) if kind in PERMISSIONS else api.role()
    role = api.role(*PERMISSIONS) if kind == "other team" else team
    name = {"nobody": None, "admin": "admin"}.get(kind, api.caller(role, password=PASSWORD).name)
    person = PageClient(in_process_server, name)
    admin = PageClient(in_process_server, "admin")
    things = create_one_of_everything(api, team)
    wrong = []
    last_change = api.rows("changes", limit=1)[0]["id"]
    for method, path, form, allowed in REQUESTS:
        if form and "base" in form:
            things["base"] = re.search(
                r'name="base" value="(.*?)"', admin.get(f"/tools/{things['tool']}/edit").text
            )[1]
        sent = form and {name: value.format(**things) for name, value in form.items()}
        answer = person.send_form(method, path.format(**things), sent)
        if kind == "nobody":
            assert answer.headers["Location"].startswith("/sign-in"), path
        # The console answers 200 and shows its refusal as text.
        refused = kind == "nobody" or answer.status_code in (403, 404) or "needs the" in answer.text[:400]
        assert refused or answer.status_code in (200, 302), (path, answer.text)
        if refused == (kind == "admin" or kind in allowed):
            wrong.append((method, path, answer.status_code))
        if refused and kind == "other team":
            assert "def f(t: str)" not in answer.text, path
        [change] = api.rows("changes", limit=1)
        if change["id"] != last_change:
            assert not refused, path
            if change["action"] in ("create", "clear_cache"):
                things["fresh"] = unique("fresh")
            else:
                api.post(f"approvals/{things['approval']}/deny")  # Each open one slows later changes down.
                things = create_one_of_everything(api, team)
            last_change = api.rows("changes", limit=1)[0]["id"]
    assert wrong == []


def test_lists_show_nothing_of_another_team(in_process_server, api):
    things = create_one_of_everything(api, api.role())
    person = PageClient(in_process_server, api.caller(api.role(*PERMISSIONS), password=PASSWORD).name)
    private = [things[name] for name in ("tool", "connection", "webhook", "call", "approval", "key")]
    for method, path, _, _ in REQUESTS:
        if method == "GET" and "{" not in path:
            text = person.send_form("GET", path).text
            assert [each for each in private if re.search(rf"\b{each}\b", text)] == [], path


def elements_of(text):
    parser = HTMLParser()
    found = []
    parser.handle_starttag = lambda tag, attributes: found.extend([tag, *dict(attributes)])
    parser.feed(text)
    return found


def test_markup_from_users_is_escaped(server, admin, provider):
    schema = {
        "type": "object",
        "properties": {"t": {"type": "string", "description": MARKUP, "examples": [MARKUP]}},
    }
    code = f"def f(t: str):\n    print(t)\n    return {{t: t}} if len(t) > 1 else 1 / 0  # {MARKUP}"
    fields = {"description": MARKUP, "tags": [MARKUP], "parameters": schema | {"required": ["t"]}}
    name, guarded = admin.tool(code, **fields), admin.tool(code, requires_approval=True, **fields)
    calls = [
        admin.call(name, {"t": MARKUP + "\0"}, user_id=MARKUP, session_id=MARKUP),
        admin.call(name, {"t": ""}),
    ]
    calls += [admin.call(name, {MARKUP: "\ud83d"}), admin.call("%3Cxmp%3E%00", {MARKUP: MARKUP})]
    approval = admin.user_of(guarded).call(guarded, {"t": MARKUP}, user_id=MARKUP).error["approval_id"]
    admin.post(f"approvals/{approval}/deny", {"reason": MARKUP}).expect(200)
    admin.post("keys", {"caller": "admin", "user_id": MARKUP}).expect(201)
    provider.says([(name, {"t": MARKUP})], MARKUP)

    person = PageClient(server, "admin")
    paths = [f"/tools?q={name}", "/calls", "/keys", "/approvals?past", f"/approvals/{approval}"]
    paths += [f"/tools/{name}{tab}" for tab in ("", "/edit", "/versions", "/policy")]
    paths += [f"/changes/{admin.rows('changes', subject=name)[0]['id']}"]
    paths += [f"/calls/{call['call_id']}" for call in calls]
    pages = [person.get(path) for path in paths]
    form = {"spec.code": code, "description": MARKUP, "arguments": json.dumps({"t": MARKUP})}
    pages += [person.send_form("POST", f"/new-tool/{action}", form) for action in ("check", "run")]
    pages += [
        person.send_form("POST", "/playground", {"connection": provider.connect(admin), "input": MARKUP})
    ]
    assert [page.url for page in pages if "&lt;xmp" not in page.text] == []

    names = (
        "q",
        "tool",
        "caller",
        "tag",
        "since",
        "page",
        "from",
        "kind",
        "call",
        "subject",
        "before",
        "period",
    )
    things = create_one_of_everything(admin, admin.role()) | {"base": ""}
    for method, path, form, _ in REQUESTS:
        for text in (MARKUP, "\0"):
            query = httpx2.QueryParams(dict.fromkeys(names, text) if method == "GET" else {})
            pages.append(
                person.send_form(method, f"{path.format(**things)}?{query}", dict.fromkeys(form or (), text))
            )
    for page in pages:
        assert page.status_code < 500, page.url
        if page.headers["Content-Type"].startswith("text/html"):
            assert not {"xmp", "onload"} & set(elements_of(page.text)), page.url


COUNT_QUERIES = """
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from registry.models import Caller

browser = Client(headers={"Host": "localhost"})
browser.force_login(Caller.objects.get(name="admin"))
for path in %r:
    with CaptureQueriesContext(connection) as queries:
        assert browser.get(path).status_code == 200, path
    print(path, len(queries))
"""


def test_more_rows_take_no_more_queries(new_site):
    api = new_site.serve().admin
    things = create_one_of_everything(api, api.role())
    paths = [
        path.format(**things) for method, path, _, _ in REQUESTS if method == "GET" and "export" not in path
    ]

    def counts():
        tallied = "SELECT sum(calls) FROM registry_tally WHERE span = 60 AND subject = 0"
        wait_for(lambda: new_site.sql(tallied) == [(len(api.rows("calls")),)], "the charts")
        counted = new_site.command("shell", "-v0", "-c", COUNT_QUERIES % paths)
        assert counted.returncode == 0, counted.stderr
        return {path: int(count) for path, count in map(str.split, counted.stdout.splitlines())}

    few = counts()
    for number in range(4):
        create_one_of_everything(api, api.role())
        api.call(api.tool(f"def f(t: str): return {number}", things["tool"]), {"t": ""})
    assert counts() == few
    assert max(few.values()) < 25


def test_only_wrong_passwords_count_towards_the_sign_in_limit(server, admin):
    name = admin.caller(password=PASSWORD).name
    person = PageClient(server)
    tries = [{"username": name, "password": password} for password in ["wrong"] * 9 + [PASSWORD] * 2]
    assert [person.send_form("POST", "/sign-in", form).status_code for form in tries] == [200] * 9 + [302] * 2


def test_tries_to_sign_in_from_one_address_are_limited(in_process_server, monkeypatch):
    monkeypatch.setattr(account, "ATTEMPTS_PER_ADDRESS", Rate(2, "day"))
    person = PageClient(in_process_server)
    tries = [{"username": unique("nobody"), "password": "wrong"} for _ in range(3)]
    assert [person.send_form("POST", "/sign-in", form).status_code for form in tries] == [200, 200, 429]
