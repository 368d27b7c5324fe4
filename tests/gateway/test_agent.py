"""The agent loop against a scripted model, and the `eval` command."""

import json

import httpx2
import pytest

from tests.client import unique
from tests.provider import APIS, KEY
from tests.servers import free_port
from tests.upstream import reply

FIND = ("search_courses", {"query": "python"})


@pytest.fixture(params=APIS)
def ask(request, api, provider):
    """Starts a run through each SDK, as a caller who may call these tools."""
    connection = provider.connect(api, request.param)

    def as_user_of(*tools):
        user = api.user_of(*tools, connections=[connection])
        return lambda text="Help me.", **fields: user.post(
            "agent/runs", {"connection": connection, "input": text, **fields}
        )

    return as_user_of


def test_a_missing_course_makes_the_answer_unsupported(api, ask, provider):
    provider.says([FIND], [("get_course", {"id": "PY-999"})], "There is no PY-999.")
    run = ask("search_courses", "get_course")().expect(200)
    assert run["answer"] == "There is no PY-999."
    assert run["stop_reason"] == "answered"
    assert run["unsupported"] is True
    assert [api.record(call)["outcome"] for call in run["calls"]] == ["ok", "not_found"]
    assert run["usage"] == {"input_tokens": 30, "output_tokens": 9}
    assert "only what the tools returned" in provider.requests[0].body
    assert "search_courses" in provider.requests[0].tools
    assert "add" not in provider.requests[0].tools


def test_a_database_outage_makes_the_answer_unsupported(api, ask, provider):
    down = api.connection("sql", f"postgresql://nobody@127.0.0.1:{free_port()}/catalog")
    name = api.define("sql", {"connection": down, "query": "SELECT 1"})["name"]
    provider.says([(name, {})], "The catalog is down.")
    assert ask(name)()["unsupported"] is True
    assert json.loads(provider.requests[-1].results[0])["error"]["code"] == "unavailable"


def test_a_run_that_corrects_its_calls_is_supported(ask, provider):
    provider.says([("ad", {})], [("add", {"a": 1})], [("add", {"a": 1, "b": "2"})], "It is 3.")
    run = ask("add")()
    assert run["unsupported"] is False
    assert len(run["calls"]) == 3
    wrong_name, missing, right = provider.requests[-1].results
    assert "Did you mean add" in wrong_name
    assert "b: Required" in missing
    assert right == "3"
    provider.says("I guess 4.")
    assert ask("add")()["unsupported"] is True


def test_an_endless_model_is_stopped(api, ask, provider):
    ping = api.tool('def ping(): return "pong"')
    provider.says([(ping, {})])
    run = ask(ping)(max_turns=5, tool_choice="required")
    assert run["stop_reason"] == "max_turns"
    assert run["turns"] == 5
    assert run["answer"] == "I had to stop."
    assert len(run["calls"]) == 1
    assert len(provider.requests[-1].results) == 5
    forced = [
        request.json.get("tool_choice") in ("required", {"type": "any"}) for request in provider.requests
    ]
    assert forced == [True, *[False] * 5]
    assert ask(ping)(max_turns=50)["stop_reason"] == "repeated_calls"
    provider.says(lambda request: [("add", {"a": len(request.results)})])
    assert ask("add")(max_turns=50)["stop_reason"] == "too_many_failures"


def test_a_session_continues_and_reuses_reads_until_something_writes(api, ask, provider):
    write = api.tool("def f(): pass", effect="write")
    run = ask("search_courses", write)
    provider.says([FIND], "Found.", [FIND], "The same.", [(write, {})], [FIND], "Fresh.")
    first = run("First question.")
    second = run(session_id=first["session_id"])
    assert second["calls"] == []
    assert second["reused"] == [first["calls"][0]["call_id"]]
    assert second["unsupported"] is False
    assert "First question." in provider.requests[-1].body
    assert len(run(session_id=first["session_id"])["calls"]) == 2
    ask("search_courses")(session_id=first["session_id"])
    assert "First question." not in provider.requests[-1].body


def test_old_results_are_shortened_to_fit(api, ask, provider):
    big = api.tool("def f(n: int): return str(n) * 19000")
    provider.says(*[[(big, {"n": n})] for n in range(7)], "Done.")
    ask(big)().expect(200)
    sizes = [len(result) for result in provider.requests[-1].results]
    assert sizes[0] < 500
    assert sizes[-1] == 19000
    assert sum(sizes) < 100_000


def test_a_providers_outage_is_clear_and_shows_no_key(ask, provider):
    run = ask("add")
    provider.answers(reply(503, {"error": {"message": f"Overloaded, {KEY}"}}, retry_after_ms=1))
    failed = run()
    assert failed.refusal == (424, "upstream_error")
    assert failed.error["retry"] is True
    assert KEY not in failed.text
    provider.answers(reply(body={"unexpected": 1}))
    assert "not in the form" in run().error["message"]


def test_roles_decide_who_may_use_a_model(api, provider):
    body = {"connection": provider.connect(api, api_version="2026-01-01"), "input": "Hi."}
    assert api.caller().post("agent/runs", body).refusal == (403, "forbidden")
    assert api.post("agent/runs", body | {"connection": "catalog"}).refusal == (404, "not_found")
    assert (
        api.caller(api.role(connections=[body["connection"]])).post("agent/runs", body)["answer"] == "Hello."
    )
    assert provider.requests[0].target == "/openai/deployments/m/chat/completions?api-version=2026-01-01"
    closed = api.connection("llm", provider.url, provider="anthropic", model="m")
    assert "allow_private" in api.post("agent/runs", body | {"connection": closed}).error["message"]


def test_a_model_with_too_many_tools_gets_a_search_tool(api, provider):
    connection = provider.connect(api)
    role = api.role(connections=[connection])
    spec = {"connection": "catalog", "query": "SELECT 1 AS n", "rows": "one"}
    tools = [
        {"name": unique("filler"), "kind": "sql", "description": "Pad.", "spec": spec, "roles": [role]}
        for _ in range(70)
    ]
    tools[40]["description"] = "Count the narwhals."
    api.post("apply", {"tools": tools}).expect(200)
    provider.says([("search_tools", {"query": "narwhal"})], [(tools[40]["name"], {})], "One.")
    run = api.caller(role).post("agent/runs", {"connection": connection, "input": "How many sea unicorns?"})
    assert run["unsupported"] is False
    assert len(run["calls"]) == 1
    assert len(provider.requests[0].tools) < 30
    assert [tools[40]["name"] in request.tools for request in provider.requests] == [False, True, True]


def test_a_streamed_run_reports_each_call_and_keeps_no_secret(api, provider):
    name = api.tool("def f(pin: Annotated[str, {'writeOnly': True}]): return 1")
    connection = provider.connect(api)
    user = api.user_of(name, connections=[connection])
    provider.says([(name, {"pin": "s3cret-pin"})], "Done.")
    body = {"connection": connection, "input": "Go.", "session_id": "s"}
    text = httpx2.post(
        f"{api.url}/api/v1/agent/runs",
        json=body,
        trust_env=False,
        timeout=60,
        headers={"Authorization": f"Bearer {user.key}", "Accept": "text/event-stream"},
    ).text
    call, complete = (json.loads(line[6:]) for line in text.splitlines() if line.startswith("data:"))
    assert call["data"]["tool"] == name
    assert complete["answer"] == "Done."
    assert "s3cret" not in text
    user.post("agent/runs", body).expect(200)
    assert "s3cret" not in provider.requests[-1].body


def test_eval_reports_choices_without_running_anything(api, provider, default_server, tmp_path):
    name = api.tool("def f(n: int): return n")
    suite = f"connection: {provider.connect(api)}\ncaller: {api.user_of(name).name}\nruns: 2\ncases:\n"
    suite += f"- {{prompt: Seven, tool: {name}, arguments: {{n: 7}}}}\n- {{prompt: Hello, tool: null}}\n"
    (tmp_path / "suite.yaml").write_bytes(b"\xef\xbb\xbf" + suite.replace("\n", "\r\n").encode())

    def evaluate(*options):
        provider.says([(name, {"n": "7"})], [(name, {"n": 8})], "Hi.")
        return default_server.site.command("eval", tmp_path / "suite.yaml", *options)

    failed = evaluate()
    assert failed.returncode == 1
    assert "under the threshold" in failed.stderr
    assert "[1/2] tool 2/2, arguments 1/2: Seven" in failed.stdout
    assert "Right tool: 100%. Right tool and arguments: 75%." in failed.stdout
    assert evaluate("--threshold", "0.7").returncode == 0
    assert api.rows("calls", tool=name) == []


def test_eval_takes_any_one_name_of_a_parameter(api, provider, default_server, tmp_path):
    name = api.tool('from pydantic import Field\ndef f(sender: Annotated[str, Field(alias="from")]): pass')
    suite = f"connection: {provider.connect(api)}\ncaller: {api.user_of(name).name}\ncases:\n"
    suite += f"- {{prompt: Mail, tool: {name}, arguments: {{sender: a}}}}\n"
    (tmp_path / "suite.yaml").write_text(suite)
    provider.says(
        *[[(name, sent)] for sent in ({"from": "a"}, {"sender": "a"}, {"from": "a", "sender": "a"})]
    )
    assert "tool 3/3, arguments 2/3" in default_server.site.command("eval", tmp_path / "suite.yaml").stdout


def test_a_write_invalidates_the_reads_of_earlier_runs(api, ask, provider):
    write = api.tool("def f(n: int): pass", effect="write")
    run = ask("search_courses", write)
    provider.says([FIND], "Found.", *[[(write, {"n": n})] for n in (1, 2, 1)], "Written.", [FIND], "Again.")
    session = run()["session_id"]
    assert len(run(session_id=session)["calls"]) == 3
    assert run(session_id=session)["reused"] == []
