"""A `redact` policy through the public doors: saving it, and what callers and the log then hold."""

import base64
import json
import sqlite3

import pytest

from executor.guards import approvals
from tests.client import unique
from tests.gateway.test_mcp import rpc, session  # noqa: F401 (It is a fixture.)
from tests.mcp_servers import SdkServer, connect, text, tool_on
from tests.upstream import reply

R = "[redacted]"
EMAIL, SSN, CARD = "ann@example.com", "078-05-1120", 4111111111111111
CUSTOMER = f"def f():\n  print('Found {SSN} for {EMAIL}')\n  return {{'id': 7, 'ssn': '{SSN}', 'note': 'to {EMAIL}', 'card': {CARD}}}"
WHOLE = {"id": 7, "ssn": SSN, "note": f"to {EMAIL}", "card": CARD}
REDACTED = {"id": 7, "ssn": R, "note": f"to {R}", "card": R}
POLICY = {"paths": ["ssn"], "patterns": ["email", "card"]}
ECHO = "def f(value: str): return {'got': value}"


def leaks(value):
    return [each for each in (EMAIL, SSN, str(CARD)) if each in json.dumps(value)]


def logged(api, reply):
    """Returns the records of all the calls of a reply's request."""
    rows = api.rows("calls", request_id=api.record(reply)["request_id"])
    assert rows
    return [api.get(f"calls/{row['id']}").body for row in rows]


class Cast:
    def __init__(self, api):
        self.role, self.exempt_role = api.role("run_code"), api.role()
        self.agent, self.exempt = api.caller(self.role), api.caller(self.role, self.exempt_role)
        self.open = {"roles": [self.role]}
        self.policy = self.open | {"redact": POLICY | {"except_roles": [self.exempt_role]}}


@pytest.fixture(scope="module")
def cast(in_process_server):
    return Cast(in_process_server.admin)


def test_the_policy_is_saved_exported_and_applied(api):
    name, role = api.tool(CUSTOMER), api.role()
    assert api.get(f"tools/{name}")["redact"] is None
    api.patch("tools", {"names": [name], "policy": {"redact": POLICY | {"except_roles": [role]}}}).expect(200)
    [exported] = [tool for tool in api.get("export")["tools"] if tool["name"] == name]
    assert exported["redact"] == POLICY | {"except_roles": [role]}
    api.patch(f"tools/{name}", {"redact": None}).expect(200)
    assert api.call(name).result == WHOLE
    api.post("apply", {"tools": [exported]}).expect(200)
    assert api.call(name).result == REDACTED  # An admin is not exempt.
    api.delete(f"roles/{role}").expect(200, 204)
    assert api.get(f"tools/{name}")["redact"] == POLICY | {"except_roles": []}


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("patterns", "(a", "missing )"),
        ("patterns", "(?<=a)b", "Lookahead and lookbehind"),
        ("patterns", r"(a)\1", "Backreferences"),
        ("patterns", r"\d*", "empty text"),
        ("patterns", r"\pL{50}", "too large"),
        ("paths", "$..email", "**.email"),
        ("paths", "*_email", "whole key"),
        ("paths", "a['b']", "after a dot"),
        ("paths", ".", "Name a part"),
        ("except_roles", "nobody", "no role named"),
    ],
)
def test_a_bad_policy_is_refused_with_the_reason(api, field, value, reason):
    redact = {"redact": {field: [value]}}
    for refused in (api.patch("tools/add", redact), api.patch("tools", {"names": ["add"], "policy": redact})):
        assert refused.refusal == (422, "invalid_definition")
        assert f"redact.{field}" in refused.paths[0]
        assert reason in refused.error["message"]


def test_nobody_gives_an_exemption_that_they_lack(api, cast):
    api.tool(CUSTOMER, **cast.policy)
    manager = api.caller(cast.role, api.role("manage_access", scope="all"))
    assert manager.put(f"callers/{unique('caller')}", {"roles": [cast.exempt_role]}).status == 403


def test_the_cache_keeps_callers_and_policies_apart(admin):
    cast = Cast(admin)
    name = admin.tool(CUSTOMER, cache={"ttl_seconds": 60, "scope": "shared"}, **cast.open)
    assert cast.agent.call(name).result == WHOLE
    admin.patch(f"tools/{name}", cast.policy).expect(200)
    for cached in (False, True):
        for caller, expected in ((cast.exempt, WHOLE), (cast.agent, REDACTED)):
            answer = caller.call(name)
            assert answer.result == expected
            assert answer["cached"] is cached
            assert admin.record(answer)["result"] == REDACTED
            assert leaks(admin.record(answer)) == []
    admin.patch(f"tools/{name}", {"redact": {"paths": ["id"]}}).expect(200)
    assert cast.agent.call(name).result == WHOLE | {"id": R}


def test_errors_prints_and_the_console(api, cast):
    code = f"def f():\n  print({{'ssn': '{SSN}'}})\n  raise ValueError('No card {CARD} for ' + '{EMAIL}')"
    name = api.tool(code, **cast.policy)
    tried = api.post(f"tools/{name}/test", {"arguments": {}})
    assert tried["output"] == f"{{'ssn': '{R}'}}\n"
    assert R in tried["traceback"]
    assert leaks(tried.body) == []
    name = api.tool(f"def f(): raise ToolError('gone', 'No {EMAIL} here.')", **cast.policy)
    for caller, shown in ((cast.agent, R), (cast.exempt, EMAIL)):
        failed = caller.call(name)
        assert failed.error["message"] == f"No {shown} here."
        assert api.record(failed)["error"]["message"] == f"No {R} here."
        assert leaks(api.record(failed)) == []
    misfit = api.run(CUSTOMER, returns={"properties": {"ssn": {"type": "integer"}}}, redact=POLICY)
    assert misfit.refusal == (424, "invalid_output")
    assert leaks([misfit.body, api.record(misfit)]) == []


def test_arguments_and_exchanges_of_a_write(api, cast, upstream):
    spec = {"connection": api.connection("http", upstream.url), "method": "POST", "path": "/mail"}
    parameters = {"type": "object", "properties": {"to": {"type": "string"}}}
    name = api.define("http", spec, parameters=parameters, requires_approval=True, **cast.policy)["name"]
    upstream.answers(reply(body=WHOLE))
    held = cast.exempt.call(name, {"to": EMAIL})
    assert api.get(f"approvals/{held.error['approval_id']}")["arguments"] == {"to": EMAIL}
    api.approve(held)
    approvals.forget_arguments()
    record = api.record(cast.exempt.call(name, {"to": EMAIL}).expect(200))
    assert record["arguments"] == {"to": R}
    assert len(record["exchanges"]) == 1
    assert leaks([record, api.record(held), api.get(f"approvals/{held.error['approval_id']}").body]) == []


def test_a_secret_stays_masked_though_a_pattern_matches_a_part_of_it(api):
    parameters = {
        "type": "object",
        "properties": {"value": {"type": "string", "writeOnly": True}},
        "required": ["value"],
    }
    answer = api.run(
        ECHO, {"value": "db://admin:pw@db.example.com/vault"}, parameters=parameters, redact=POLICY
    )
    assert answer.result == {"got": f"db://admin:{R}/vault"}
    assert api.record(answer)["result"] == {"got": "[masked]"}


def test_a_saved_test_passes_for_every_editor(api, cast):
    name = api.tool(CUSTOMER, tests=[{"result": WHOLE}, {"result": REDACTED}], **cast.policy)
    assert api.save(CUSTOMER, name, tests=[{"result": WHOLE | {"id": 8}}]).status == 422


def test_streamed_chunks(api, cast):
    chunks = ["Mail ann@exa", "mple.com now.\n", {"ssn": SSN}, "4111 1111 ", "1111 1111"]
    name = api.tool(f"def f(): yield from {chunks}", cache={"ttl_seconds": 60}, **cast.policy)
    expected = [f"Mail {R}", " now.\n", {"ssn": R}, R, ""]
    for caller, wanted in ((cast.exempt, chunks), (cast.agent, expected), (cast.agent, expected)):
        with caller.stream(name) as (_, events):
            *sent, (_, complete) = events
        assert [event["data"] for _, event in sent] == wanted
        assert complete["result"] == wanted
        assert api.record(complete)["result"] == expected


def test_the_official_mcp_client_accepts_a_redacted_result(api, cast, session):  # noqa: F811
    properties = {"id": {"type": "integer"}, "ssn": {"enum": [SSN]}, "card": {"type": "integer"}}
    returns = {"type": "object", "properties": properties, "required": list(properties)}
    name = api.tool(CUSTOMER, returns=returns, **cast.open)
    assert rpc(cast.agent, "tools/list")["result"]["tools"]
    api.patch(f"tools/{name}", cast.policy).expect(200)
    result = session(cast.agent, lambda client: client.call_tool(name))
    assert result.structured_content == REDACTED
    assert json.loads(result.content[0].text) == REDACTED


def test_the_blocks_and_progress_of_an_mcp_server(api, cast):
    async def work(context, arguments):
        await context.session.report_progress(1, 2, f"Reading {EMAIL}")
        resource = {"uri": f"crm://people/{EMAIL}", "mimeType": "text/csv", "text": f"7,{EMAIL},{SSN}"}
        blocks = [*text(f"Her number is {SSN}.")["content"], {"type": "resource", "resource": resource}]
        return {"content": blocks, "structuredContent": WHOLE}

    with SdkServer() as remote:
        remote.add("work", work)
        name = tool_on(api, connect(api, remote.url), "work", **cast.policy)
        with cast.agent.stream(name) as (_, events):
            (_, progress), (_, complete) = events
        result = rpc(cast.agent, "tools/call", {"name": name})["result"]
        whole = cast.exempt.call(name)
    assert progress["message"] == f"Reading {R}"
    assert result["structuredContent"] == REDACTED
    assert result["content"][0]["text"] == f"Her number is {R}."
    assert result["content"][1]["resource"]["text"] == f"7,{R},{R}"
    assert whole["content"][0]["text"] == f"Her number is {SSN}."
    assert leaks([result, complete, api.record(whole)]) == []


def test_files(api):
    code = f"from toolcrib import File\ndef f(): return {{'ssn': File(b'scan'), 'bin': File(b'{EMAIL}'), 'text': File('{EMAIL}')}}"
    answer = api.run(code, redact=POLICY)
    assert answer.result == {"ssn": R, "bin": {"attachment": 0}, "text": {"attachment": 1}}
    assert [base64.b64decode(file["data"]).decode() for file in answer["attachments"]] == [EMAIL, R]


def test_data_that_is_passed_on_stays_out_of_every_record(api, cast):
    source, echo = api.tool(CUSTOMER, **cast.policy), api.tool(ECHO, **cast.open)
    value = "{{steps.a.result.ssn}} {{steps.a.result.note}}"
    steps = [{"id": "a", "tool": source}, {"id": "b", "tool": echo, "arguments": {"value": value}}]
    workflow = api.define("workflow", {"steps": steps}, **cast.open)["name"]
    code = f"c = tools.{source}()\nprint(c)\ntools.{echo}(value=c['ssn'] + ' ' + c['note'])"
    for caller, expected in ((cast.agent, f"{R} to {R}"), (cast.exempt, f"{SSN} to {EMAIL}")):
        answers = [caller.call(workflow), caller.post("code", {"code": code})]
        assert [answer.result for answer in answers] == [{"got": expected}] * 2
        batch = caller.post("batch", {"calls": steps}, headers={"X-Request-ID": unique("batch")}).expect(200)
        assert batch["results"][1]["result"] == {"got": expected}
        for answer in (*answers, batch["results"][1]):
            assert leaks(logged(api, answer)) == []
            assert {"value": f"{R} to {R}"} in [record["arguments"] for record in logged(api, answer)]


def test_a_parents_policy_covers_the_records_of_its_steps(api):
    answer = api.call(api.workflow(api.tool(f"def f(): return {WHOLE}"), redact=POLICY))
    assert answer.result == REDACTED
    assert [record["result"] for record in logged(api, answer)] == [REDACTED] * 2


def test_an_agents_run(api, cast, provider):
    source, echo = api.tool(CUSTOMER, **cast.open), api.tool(ECHO, **cast.open)
    body = {"connection": provider.connect(api), "input": "Go.", "session_id": unique("session")}
    key = {"Idempotency-Key": unique("key")}
    provider.says([(source, {})], "Done.")
    assert leaks(api.post("agent/runs", body, headers=key).expect(200).body)
    api.patch(f"tools/{source}", {"redact": {"patterns": ["email"]}}).expect(200)
    assert api.post("agent/runs", body, headers=key)["calls"][0]["result"]["note"] == f"to {R}"
    provider.says([(source, {})], [(echo, {"value": EMAIL})], "Done.")
    run = api.post("agent/runs", body).expect(200)
    assert run["reused"] == []
    assert json.loads(provider.requests[-1].results[-2])["note"] == f"to {R}"
    assert api.record(run["calls"][1])["arguments"] == {"value": R}


def test_a_stored_reply_follows_the_policy_and_the_roles_of_today(default_server, api):
    cast = Cast(api)
    name = api.tool(CUSTOMER, **cast.open)
    workflow = api.workflow(name, **cast.open)
    keys = {tool: {"Idempotency-Key": unique("key")} for tool in (name, workflow)}
    accepted = cast.exempt.call_async(name)

    def read_again():
        replies = [cast.exempt.call(tool, headers=keys[tool]).body for tool in keys]
        return [*replies, cast.exempt.wait_for_outcome(accepted)["reply"]]

    first = read_again()
    assert [each["result"] for each in first] == [WHOLE] * 3
    api.patch(f"tools/{name}", cast.policy).expect(200)
    assert read_again() == first
    api.put(f"callers/{cast.exempt.name}", {"roles": [cast.role]}).expect(200)
    replayed, withheld, polled = read_again()
    assert replayed == first[0] | {"result": REDACTED}
    assert polled["result"] == REDACTED
    assert withheld["error"]["code"] == "forbidden"
    assert leaks(withheld) == []

    key = {"Idempotency-Key": unique("key")}
    redacted = cast.agent.call(workflow, headers=key)
    assert redacted.result == REDACTED
    assert cast.agent.call(workflow, headers=key).body == redacted.body
    ended = cast.agent.wait_for_outcome(cast.agent.call_async(workflow))
    assert ended["reply"].keys() == redacted.body.keys()
    assert ended["reply"]["result"] == REDACTED


def test_a_sql_tool_and_a_providers_form(api, tmp_path):
    sqlite3.connect(tmp_path / "people.db").execute("CREATE TABLE people (id)").connection.close()
    spec = {
        "connection": api.connection("sql", f"sqlite:///{tmp_path}/people.db"),
        "query": f"SELECT 7 AS id, '{SSN}' AS ssn, 'to {EMAIL}' AS note, {CARD} AS card",
    }
    name = api.define("sql", spec, redact=POLICY | {"paths": ["rows.ssn"]}).expect(201)["name"]
    assert api.call(name).result["rows"] == [REDACTED]
    message = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": name, "input": {}}]}
    answered = api.post("tool-calls", {"provider": "anthropic", "message": message}).expect(200)
    assert R in answered.text
    assert leaks(answered.body) == []


def test_a_replay_of_rules_does_not_judge_redacted_arguments(api):
    name = api.tool(ECHO, redact=POLICY)
    for value in (EMAIL, "example.com"):
        api.call(name, {"value": value}).expect(200)
    rules = [{"when": "arguments.value.endsWith('.com')", "then": "deny"}]
    replay = api.post(f"tools/{name}/rules/replay", {"rules": rules})
    assert [match["verdict"] for match in replay["matches"]] == ["denied", "unknown"]
    assert "redacted" in replay["matches"][1]["reason"]
