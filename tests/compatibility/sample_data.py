"""What a snapshot holds: a small shop with one of everything that Toolcrib stores."""

import contextlib
import re
import sqlite3

import httpx2

from tests.client import Api, python_tool
from tests.provider import KEY

CENTURY = 100 * 365 * 86400
# Nothing in a snapshot may expire while it is in the repository.
SETTINGS = {
    "tool_modules": "shop_functions",
    "approval_seconds": CENTURY,
    "idempotency_seconds": CENTURY,
    "queue_seconds": CENTURY,
    "reply_seconds": CENTURY,
    "session_seconds": CENTURY,
}
SHOP_TOKEN = "Bearer the-shop-token"
PASSWORD = "the password of ada"
FUNCTIONS = '''from toolcrib import tool


@tool(effect="read")
def with_tax(cents: int) -> int:
    """Add the tax to a price."""
    return cents + cents // 5
'''
FILES = {
    "shop_functions.py": FUNCTIONS,
    "stock.sql": "CREATE TABLE stock (item TEXT, cents INTEGER); INSERT INTO stock VALUES ('tea', 250);",
}
REMEMBER = '''
def remember(item: str, context: Context) -> list[str]:
    """Add an item to the basket."""
    context.session.setdefault("basket", []).append(item)
    return context.session["basket"]
'''
CENTS = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}


def install_files(site, files):
    """Puts the function tools and the SQL tool's database where the installation looks for them."""
    (site.folder / "shop_functions.py").write_text(files["shop_functions.py"])
    site.data.mkdir(mode=0o700)
    with contextlib.closing(sqlite3.connect(site.data / "stock.sqlite3")) as database:
        database.executescript(files["stock.sql"])


def greeting(word, **fields):
    code = f'def greet(name: str) -> str:\n    """Greet someone."""\n    return "{word}, " + name'
    return python_tool(code, **fields)


def definition(kind, spec, **fields):
    return {"kind": kind, "description": "A tool of the shop.", "spec": spec, **fields}


def tool_definitions():
    price_query = "SELECT cents FROM stock WHERE item = :item"
    quote_steps = [
        {"id": "net", "tool": "price", "arguments": {"item": "{{input.item}}"}},
        {"id": "gross", "tool": "with_tax", "arguments": {"cents": "{{steps.net.result.cents}}"}},
    ]
    refund_step = {"tool": "refund", "arguments": {"cents": "{{input.cents}}"}}
    post = {"connection": "shop", "method": "POST"}
    return {
        "hello": greeting("Grüezi", tests=[{"arguments": {"name": "Bo"}, "result": "Grüezi, Bo"}], retries=1),
        "remember": python_tool(REMEMBER),
        "cached": greeting("Hi", cache={"ttl_seconds": 3600}),
        "with_quota": greeting("Hi", quota="4/month"),
        "with_limit": greeting("Hi", rate_limit="2/day"),
        "order": definition("http", {"connection": "shop", "path": "/orders/{id}", "pick": "ok"}),
        "pay": definition("http", post | {"path": "/pay"}, parameters=CENTS),
        "refund": definition("http", post | {"path": "/refund"}, parameters=CENTS, requires_approval=True),
        "price": definition("sql", {"connection": "stock", "query": price_query, "rows": "one"}),
        "quote": definition("workflow", {"steps": quote_steps}, effect="read"),
        "take_back": definition("workflow", {"steps": [refund_step]}),
    }


def add_definitions(admin, upstream, provider):
    connections = {
        "shop": {
            "kind": "http",
            "url": upstream.url,
            "allow_private": True,
            "secret_headers": {"Authorization": SHOP_TOKEN},
        },
        "stock": {"kind": "sql", "url": "sqlite:///stock.sqlite3"},
        "model": {
            "kind": "llm",
            "url": f"{provider.url}/v1",
            "allow_private": True,
            "provider": "openai-chat",
            "model": "m",
            "api_key": KEY,
        },
    }
    for name, connection in connections.items():
        admin.put(f"connections/{name}", connection).expect(201)
    admin.put("roles/shop", {"connections": ["model"]}).expect(201)
    admin.patch("tools/with_tax", {"roles": ["shop"]}).expect(200)
    definitions = tool_definitions()
    for name, tool in definitions.items():
        admin.put(f"tools/{name}", tool | {"roles": ["shop"]}).expect(201)
    add_versions(admin)
    return {"definitions": definitions, "addresses": {"upstream": upstream.url, "provider": provider.url}}


def add_versions(admin):
    """Leaves `greet` with one version in each state."""
    for word in ("Superseded", "Published", "Withdrawn"):
        admin.put("tools/greet", greeting(word, roles=["shop"])).expect(200, 201)
    admin.post("tools/greet/rollback", {}).expect(200)
    admin.put("tools/greet", greeting("Draft"), draft="true").expect(200)


def add_access(admin):
    admin.put("roles/approvers", {"permissions": ["approve"], "scope": "all"}).expect(201)
    admin.put("callers/ada", {"roles": ["approvers"], "password": PASSWORD}).expect(201)
    admin.put("callers/app", {"roles": ["shop"]}).expect(201)
    revoked = admin.post("keys", {"caller": "app"}).expect(201)
    admin.delete(f"keys/{revoked['id']}").expect(200, 204)
    keys = {name: admin.post("keys", {"caller": name}).expect(201)["key"] for name in ("ada", "app")}
    with httpx2.Client(base_url=admin.url, trust_env=False) as browser:
        sign_in(browser)
        cookie = browser.cookies["toolcrib_session"]
    return {"keys": keys | {"admin": admin.key, "revoked": revoked["key"]}, "cookie": cookie}


def sign_in(browser):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get("/sign-in").text)[1]
    browser.post("/sign-in", data={"csrfmiddlewaretoken": token, "username": "ada", "password": PASSWORD})


def add_calls(server, keys, provider):
    app = Api(server.url, keys["app"])
    for name in ("cached", "with_quota", "with_quota", "with_limit"):
        app.call(name, {"name": "Bo"}).expect(200)
    app.call("remember", {"item": "tea"}, user_id="bo", session_id="visit").expect(200)
    paid = app.call("pay", {"cents": "1"}, {"Idempotency-Key": "first payment"}).expect(200)
    ended = app.wait_for_outcome(app.call_async("hello", {"name": "Bo"}))
    provider.says([("price", {"item": "tea"})], "Tea costs 250 cents.")
    app.post("agent/runs", {"connection": "model", "input": "What is tea?", "session_id": "chat"}).expect(200)
    provider.says([("refund", {"cents": 3})])
    paused = app.post("agent/runs", {"connection": "model", "input": "Refund me.", "session_id": "paused"})
    return {
        "payment": paid.body,
        "payment_record": server.admin.record(paid),
        "ended_call": ended["reply"],
        "pending_approval": app.call("refund", {"cents": 2}).error["approval_id"],
        "agent_approval": paused["approvals"][0],
    }


def add_queued_calls(server, keys):
    app = Api(server.url, keys["app"])
    Api(server.url, keys["ada"]).approve(app.call("take_back", {"cents": 5}))
    return {
        "queued_call": app.call_async("pay", {"cents": 4}, {"Idempotency-Key": "later"}).expect(202)[
            "call_id"
        ],
        "queued_approved_call": app.call_async("take_back", {"cents": 5}).expect(202)["call_id"],
    }
