"""Sends a marked secret through every door, kind of tool and failure, and then searches all that Toolcrib keeps."""

import html
import itertools
import json
import random
import re
import string
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from redis import Redis

from tests.browsing import PageClient
from tests.client import Api
from tests.provider import APIS, KEY
from tests.upstream import reply

SEED = 1
# Each door meets each ending with this many kinds of tool, in rotation. With 5 every combination is tried.
KINDS_PER_PAIR = 2
# Each secret holds this mark and its case's number, in letters and digits, which no escaping changes.
MARK = re.compile(r"XQZJK(\d{4})")
CONNECTION_SECRET = "XQZJK9999/of+the connection"
PUNCTUATION = " \n\"'\\/&<>%+=?é李"

KINDS = ("python", "function", "http", "sql", "workflow")
# Each kind has one tool in each of these variants.
VARIANTS = {
    "plain": {},
    "cached": {"cache": {"ttl_seconds": 600}},
    "limited": {"rate_limit": "1/day"},
    "guarded": {"requires_approval": True},
    "hasty": {"timeout_seconds": 0.2},
    "outdated": {},  # Only its first version treats anything as secret.
    "withdrawn": {},  # Likewise, and that version is withdrawn.
}
FUNCTION = '''
def {name}(context: Context, secret=None, pins=None, note="", mode="ok", pad=""):
    """Repeats its secrets wherever it can."""
    {statement}
    if mode == "slow":
        time.sleep(5)
    if mode == "raise":
        raise ToolError("refused", pad + secret + repr(secret))
    if mode == "crash":
        raise KeyError(secret, pins)
    if mode == "echo":
        context.http("remote", "POST", "/", json={{"secret": secret, "mode": mode, "pad": pad}})
    if mode == "remember":
        context.session["secret"] = secret
    return [secret, json.dumps(secret), pins, note] if mode == "ok" else "Done."
'''
IMPORTS = "import json, time\nfrom toolcrib import Context, ToolError\n"
RELAY = '''
@tool
def relay(context: Context, name: str, code_points: list[int]):
    """Calls a tool with arguments that its own record does not show."""
    return context.call(name, "".join(map(chr, code_points)))
'''
QUERY = f"""
SELECT CAST(:secret AS text) AS secret, CAST(:note AS text) AS note,
    CAST(CASE :mode WHEN 'raise' THEN CAST(:pad AS text) || :secret WHEN 'crash' THEN :secret
        WHEN 'echo' THEN reverse('{CONNECTION_SECRET[::-1]}') ELSE '1' END AS int) AS number,
    CAST(pg_sleep(CASE :mode WHEN 'slow' THEN 5 ELSE 0 END) AS text) AS slept
"""


def parameters(*, write_only):
    flag = {"writeOnly": True} if write_only else {}
    text = {"type": "string", "default": ""}
    pins = {"type": "object", "additionalProperties": {"type": "integer"}}
    properties = {"secret": text | flag, "pins": pins | flag, "note": text, "mode": text, "pad": text}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def definition(kind, *, takes_secrets):
    """A workflow marks no parameter itself. Its inputs are secret if those of its step are."""
    step = {
        "tool": "python_plain" if takes_secrets else "python_outdated",
        "arguments": {name: "{{input." + name + "}}" for name in parameters(write_only=False)["properties"]},
    }
    specs = {
        "python": {
            "code": IMPORTS + FUNCTION.format(name="run", statement="print(secret, repr(secret), pins)"),
            "connections": ["remote"],
        },
        "http": {
            "connection": "remote",
            "method": "POST",
            "path": "/",
            "arguments": {"note": {"in": "query"}},
        },
        "sql": {"connection": "database", "query": QUERY},
        "workflow": {"steps": [step]},
    }
    return {
        "kind": kind,
        "description": "A tool.",
        "parameters": parameters(write_only=takes_secrets and kind != "workflow"),
    } | ({"spec": specs[kind]} if kind in specs else {})


def publish_tools(admin):
    for kind in KINDS:
        for variant, fields in VARIANTS.items():
            path = f"tools/{kind}_{variant}"
            synced = {"spec": admin.get(path)["spec"]} if kind == "function" else {}
            # The record of a write holds its requests too, so only the cached tool reads.
            effect = "read" if variant == "cached" or kind == "sql" else "write"
            rest = synced | fields | {"effect": effect}
            first = admin.put(path, definition(kind, takes_secrets=True) | rest).expect(200, 201)["version"]
            if variant in ("outdated", "withdrawn"):
                admin.put(path, definition(kind, takes_secrets=False) | rest).expect(200)
            if variant == "withdrawn":
                admin.post(f"{path}/withdraw", {"version": first}).expect(200)
        admin.call(f"{kind}_limited", {})


@dataclass(frozen=True)
class Attempt:
    """A call, and the outcomes that show that it went wrong in the intended way."""

    arguments: Any
    outcomes: str
    variant: str = "plain"
    fields: Any = None  # Only some doors take these.
    has_access: bool = True


def attempts(kind, secret, pad):
    """Returns each way for a call to end, by name."""
    good = {"secret": secret, "pins": {secret: 1}, "mode": "ok", "pad": pad}
    failed = "refused tool_error upstream_error"
    pinned = {"version": 2 if kind == "function" else 1}  # A function's first version came from its module.
    return {
        "success": Attempt(good, "ok"),
        "cached echo": Attempt(good, "ok", "cached"),
        "cached": Attempt(good | {"mode": "quiet"}, "ok", "cached"),
        "session": Attempt(good | {"mode": "remember"}, "ok"),
        "repeated": Attempt(good | {"note": f"Use {secret}."}, "ok"),
        "repaired": Attempt({"pins": json.dumps({secret: "1"})}, "ok"),
        "wrong type": Attempt(good | {"secret": [secret]}, "invalid_input"),
        "wrong value in an object": Attempt({"pins": {secret: "one"}}, "invalid_input"),
        "misspelt argument": Attempt({"secert": secret}, "invalid_input"),
        "misspelt tool": Attempt(good, "unknown_tool", "plian"),
        "unparsable": Attempt(json.dumps(good)[:-1], "bad_json"),
        "rate limit": Attempt(good, "rate_limited", "limited"),
        "no access": Attempt(good, "unknown_tool", has_access=False),
        "no access, misspelt": Attempt(good, "unknown_tool", "plian", has_access=False),
        "approval": Attempt(good, "approval_required", "guarded"),
        "dry run": Attempt(good, "dry_run", fields={"dry_run": True}),
        "pinned": Attempt(good, "ok", "outdated", pinned),
        "pinned dry run": Attempt(good, "dry_run", "outdated", pinned | {"dry_run": True}),
        "pinned, withdrawn": Attempt(good, "not_found", "withdrawn", pinned),
        "pinned, no access": Attempt(good, "unknown_tool", "outdated", pinned, has_access=False),
        "tool error": Attempt(good | {"mode": "raise"}, failed),
        "crash": Attempt(good | {"mode": "crash"}, failed),
        "timeout": Attempt(good | {"mode": "slow"}, "timeout outcome_unknown unavailable", "hasty"),
        "upstream echo": Attempt(good | {"mode": "echo"}, failed),
    }


def echo(handler, request):
    """The remote API repeats what it was sent, and the connection's secret, in several encodings."""
    sent = json.loads(request.body)
    mode, secret, pad = (sent.get(name, "") for name in ("mode", "secret", "pad"))
    everything = {"body": request.body, "target": request.target, "headers": dict(request.headers)}
    replies = {
        "ok": reply(body=everything | sent),
        "raise": reply(400, (pad + secret).encode(), Content_Type="text/plain"),
        "crash": reply(500, f"<p>{html.escape(secret)} {quote(secret)}".encode(), Content_Type="text/html"),
        "echo": reply(400, {"token": request.headers["X-Token"], "sent": json.dumps(secret)} | everything),
        "slow": reply(delay=5),
    }
    replies.get(mode, reply(body="Done."))(handler, request)


def call_from_prompt(request):
    """The model makes the call that the user's message spells out, and then repeats what it was told."""
    if request.results:
        return f"The tool said: {request.results[0]}"
    messages = request.json.get("input") or request.json["messages"]
    return [json.loads(messages[-1]["content"])]


@dataclass(frozen=True)
class Case:
    number: int
    door: str
    kind: str
    ending: str
    attempt: Attempt
    client: Api | None = None

    def __str__(self):
        return f"{self.door} / {self.kind} / {self.ending}"

    @property
    def tool(self):
        return f"{self.kind}_{self.attempt.variant}"

    @property
    def session_id(self):
        return f"case-{self.number}"

    def post(self, path, body, **headers):
        headers |= {"Toolcrib-Session": self.session_id, "Idempotency-Key": self.session_id}
        return self.client.post(path, body, headers=headers)

    def invoke(self, **headers):
        body = {"arguments": self.attempt.arguments} | (self.attempt.fields or {})
        return self.post(f"tools/{self.tool}/invoke", body, **headers)


class Doors:
    """Each method sends a case's call in one way."""

    def __init__(self, server):
        self.admin = server.admin
        self.pages = PageClient(server, "admin")

    def rest(self, case):
        case.invoke()
        case.invoke()  # This one is answered from the reply that the idempotency key keeps.

    def streaming(self, case):
        case.invoke(Accept="text/event-stream")

    def long_call(self, case):
        if (accepted := case.invoke(Prefer="respond-async")).status == 202:
            case.client.wait_for_outcome(accepted)

    def mcp(self, case):
        call = {"name": case.tool, "arguments": case.attempt.arguments}
        message = {"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": call}
        case.post("/mcp", message, **{"MCP-Protocol-Version": "2025-11-25"})

    def turn(self, case):
        call = {"id": "c", "function": {"name": case.tool, "arguments": case.attempt.arguments}}
        case.post("tool-calls", {"provider": "openai-chat", "message": {"tool_calls": [call]}})

    def batch(self, case):
        """The second call gets the first one's result as an ordinary argument."""
        passed_on = {"tool": "python_outdated", "arguments": {"note": "It was {{steps.0.result}}"}}
        case.post("batch", {"calls": [{"tool": case.tool, "arguments": case.attempt.arguments}, passed_on]})

    def agent(self, case):
        # Anthropic's API has no way to send arguments that cannot be parsed.
        apis = APIS[:2] if isinstance(case.attempt.arguments, str) else APIS
        prompt = json.dumps([case.tool, case.attempt.arguments])
        case.post("agent/runs", {"connection": apis[case.number % len(apis)], "input": prompt})

    def nested(self, case):
        code_points = list(map(ord, as_text(case.attempt.arguments)))
        case.post("tools/relay/invoke", {"arguments": {"name": case.tool, "code_points": code_points}})

    def console(self, case):
        self.run_in_editor(case, {"run": "for-real", "arguments": as_text(case.attempt.arguments)})

    def saved_test(self, case):
        """The test is not saved, or the definition would hold its secret. Only a read is tested for real."""
        self.run_in_editor(
            case,
            {"run": "tests", "effect": "read", "tests": json.dumps([{"arguments": case.attempt.arguments}])},
        )

    def run_in_editor(self, case, form):
        document = self.admin.get(f"tools/{case.tool}").body
        fields = {f"spec.{name}": value for name, value in document["spec"].items()}
        fields |= {
            name: document[name] for name in ("description", "parameters", "effect", "timeout_seconds")
        }
        if case.kind == "python":
            fields["spec.connections"] = "remote"
        form = (
            {name: as_text(value) for name, value in fields.items()} | form | {"session_id": case.session_id}
        )
        self.pages.send_form("POST", f"/tools/{case.tool}/run", form)


DOORS = ("rest", "streaming", "long_call", "mcp", "turn", "batch", "agent", "nested", "console", "saved_test")


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def is_possible(case):
    if case.attempt.fields:
        return case.door in ("rest", "streaming", "long_call")
    if case.door not in ("console", "saved_test"):
        return True
    # An editor opens a tool that exists, and is not limited.
    if not case.attempt.has_access or case.ending in ("misspelt tool", "rate limit"):
        return False
    return case.door == "console" or case.ending not in ("unparsable", "approval")


def all_cases(randomness):
    def noise(alphabet, most):
        return "".join(randomness.choices(alphabet, k=randomness.randint(1, most)))

    cases = []
    for ending in attempts("", "", ""):
        kinds = itertools.cycle(randomness.sample(KINDS, len(KINDS)))
        for door in DOORS:
            for kind in itertools.islice(kinds, KINDS_PER_PAIR):
                mark = f"XQZJK{len(cases):04}"
                secret = mark + noise(PUNCTUATION, 4) + mark + noise(string.ascii_letters, 40)
                # Messages are cut at 500 characters, and with this much before it a secret is often cut too.
                attempt = attempts(kind, secret, "-" * randomness.randint(440, 495))[ending]
                case = Case(len(cases), door, kind, ending, attempt)
                if is_possible(case):
                    cases.append(case)
    randomness.shuffle(cases)
    return cases


def prepare(site, redis, postgres, upstream, provider):
    """Starts a server with the tools and their connections, and with all the logging that can be turned on."""
    # A function prints nothing, because that would go straight to the server's own output.
    functions = [
        "\n@tool" + FUNCTION.format(name=f"function_{variant}", statement="") for variant in VARIANTS
    ]
    (site.folder / "leaky.py").write_text(
        "".join([IMPORTS, "from toolcrib import tool\n", *functions, RELAY])
    )
    site.variables |= {"OPENAI_LOG": "debug", "ANTHROPIC_LOG": "debug"}
    site.settings |= {"redis_url": redis.url, "tool_modules": "leaky", "max_pending_approvals": 1000}
    server = site.serve("--no-examples")
    database = postgres.new_database().replace("@", f":{quote(CONNECTION_SECRET, safe='')}@")
    remote = {"secret_headers": {"X-Token": CONNECTION_SECRET}, "secret_query": {"key": CONNECTION_SECRET}}
    connections = [
        {"name": "database", "kind": "sql", "url": database},
        {"name": "remote", "kind": "http", "url": upstream.url, "allow_private": True} | remote,
    ]
    for api in APIS:
        model = {"provider": api, "model": "m", "api_key": KEY, "allow_private": True}
        url = provider.url if api == "anthropic" else f"{provider.url}/v1"
        connections.append({"name": api, "kind": "llm", "url": url} | model)
    server.admin.post("apply", {"connections": connections}).expect(200)
    upstream.answers(echo)
    provider.says(call_from_prompt)
    publish_tools(server.admin)
    return server


def contents_of_redis(url):
    with Redis.from_url(url) as redis:
        return {key: redis.get(key) if redis.type(key) == b"string" else None for key in redis.scan_iter()}


def test_no_secret_is_left_anywhere(new_site, own_redis, postgres, spans, upstream, provider):
    server = prepare(new_site, own_redis, postgres, upstream, provider)
    admin, doors = server.admin, Doors(server)
    outsider = admin.user_of("relay", connections=APIS)
    cases = all_cases(random.Random(SEED))

    def send(case):
        getattr(doors, case.door)(replace(case, client=admin if case.attempt.has_access else outsider))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(send, cases))

    places = {
        "the export of calls": doors.pages.get("/calls/export", params={"format": "jsonl"}).text,
        "the export of changes": doors.pages.get("/changes/export", params={"format": "csv"}).text,
        "the export of definitions": admin.get("export").text,
        "the metrics": admin.get("/metrics").text,
        "Redis": str(contents_of_redis(own_redis.url)),
        # The files also hold what has since been overwritten, such as a record that said `running`.
        "the database": "".join(
            path.read_text("latin-1") for path in new_site.data.glob("toolcrib.sqlite3*")
        ),
    }
    server.stop()  # Stopping writes the rest of the log, and sends the remaining spans.
    places |= {"the log": server.log, "the traces": str(spans)}

    names = {case.number: str(case) for case in cases} | {9999: "a connection's secret"}
    leaks = {
        f"{place}: {names[int(number)]}" for place, text in places.items() for number in MARK.findall(text)
    }
    leaks |= {f"{place}: the model's key" for place, text in places.items() if KEY in text}
    assert not leaks, "\n".join(sorted(leaks))

    # The search means something only if each call got as far as intended, and each place was really read.
    outcomes = defaultdict(set)
    for record in map(json.loads, places["the export of calls"].splitlines()):
        outcomes[record["session_id"], record["tool"]].add(record["outcome"])
    strays = {
        str(case): reached
        for case in cases
        if not (reached := outcomes[case.session_id, case.tool]) & expected_outcomes(case)
    }
    assert strays == {}
    assert [place for place, text in places.items() if "python_cached" not in text] == []


def expected_outcomes(case):
    outcomes = set(case.attempt.outcomes.split())
    # A saved test of a workflow gets no further than its step, which writes.
    return outcomes | {"tool_error"} if (case.door, case.kind) == ("saved_test", "workflow") else outcomes
