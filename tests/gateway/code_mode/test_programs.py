"""POST /code: what a program can do, and what it is told when it is wrong."""

import base64
import dataclasses
import os
import signal
import threading

import pytest

from executor.core.config import config
from executor.guards import rate_limiting
from executor.pipeline import program_failures, programs
from executor.sandbox import client
from executor.sandbox.launcher import Launcher
from tests.client import unique
from tests.gateway.code_mode.conftest import Programmer
from tests.upstream import reply, reply_when_set


@pytest.fixture
def limits(monkeypatch):
    def lower(**values):
        for module in (programs, program_failures, rate_limiting):
            monkeypatch.setattr(module, "config", dataclasses.replace(config, **values))

    return lower


def test_a_program_adds_up_calls_that_are_recorded_as_its_children(admin):
    user = admin.user_of("add", permissions=["run_code"])
    code = 'total = 0\nfor n in range(3):\n    total += tools.add(a=n, b=1)\nprint("so far", total)\ntools["add"](a=total, b=10)'
    answer = user.post("code", {"code": code, "user_id": "ada"})
    assert answer.result == 16
    assert answer["output"] == "so far 6\n"
    assert [call["line"] for call in answer["calls"]] == [3, 3, 3, 5]
    record = user.record(answer)
    assert record["arguments"] == {"code": code}
    assert record["output"] == "so far 6\n"
    children = admin.rows("calls", parent_id=answer["call_id"])
    assert {child["id"] for child in children} == {call["call_id"] for call in answer["calls"]}
    assert {(child["caller"], child["user_id"]) for child in children} == {(user.name, "ada")}


def test_only_admins_and_holders_of_the_permission_run_code(api):
    assert api.post("code", {"code": "1"}).result == 1
    assert api.anonymous().post("code", {"code": "1"}).refusal == (401, "unauthenticated")
    others = ("edit_tools", "set_policy", "approve", "read_audit", "manage_connections", "manage_access")
    manager = api.caller(api.role(*others, scope="all"))
    refused = manager.post("code", {"code": "1"})
    assert refused.refusal == (403, "forbidden")
    assert "run_code" in api.record(refused)["error"]["message"]
    assert manager.put(f"roles/{unique('role')}", {"permissions": ["run_code"]}).refusal == (403, "forbidden")


def test_a_program_keeps_to_its_toolset_but_the_tools_that_it_calls_do_not(api):
    inner = api.tool("def f(): return 7")
    outer = api.workflow(inner)
    toolset = api.toolset(outer, "add", ignore_arguments=["reason"])
    key = api.post("keys", {"caller": "admin", "toolset": toolset})["key"]
    tied = Programmer(api.url, key)
    assert tied.code(f"tools.{outer}()").expect(200)
    assert tied.code("tools.add(a=1, b=2, reason='Why not')").result == 3
    assert tied.code(f"tools.{inner}()").refusal == (424, "unknown_tool")
    assert api.post("code", {"code": f"tools.{inner}()", "toolset": toolset}).error["code"] == "unknown_tool"
    assert tied.get("roles").status == 403


def test_bound_arguments_sessions_and_rate_limits_hold(api, programmer):
    count = api.tool(
        """
        def f(who: str, context: Context):
            context.session["n"] = context.session.get("n", 0) + 1
            return [who, context.session["n"]]
        """,
        bind={"who": "user_id"},
        rate_limit="3/hour",
    )
    user = programmer(count)
    fields = {"user_id": "ada", "session_id": "s"}
    assert user.code(f"tools.{count}(who='bob')", **fields).error["code"] == "invalid_input"
    assert user.code(f"tools.{count}()", **fields).result == ["ada", 1]
    stopped = user.code(f"print(tools.{count}())\ntools.{count}()", **fields)
    assert stopped["output"] == "['ada', 2]\n"
    assert stopped.refusal == (424, "rate_limited")
    assert stopped.error["retry"] is False


def test_a_tools_error_can_be_caught(api, programmer):
    fails = api.tool("def f(): raise ToolError('sold_out', 'None left.')")
    answer = programmer(fails).code(f"""
        try:
            tools.{fails}()
        except ToolError as error:
            caught = [error.code, error.message]
        caught
    """)
    assert answer.result == ["sold_out", "None left."]
    assert answer["calls"][0]["error"]["code"] == "sold_out"


def test_after_a_write_a_passing_error_is_not_to_be_retried(api, programmer, pay, upstream):
    busy = api.tool("def f(): raise ToolError('unavailable', 'Later.')")
    user = programmer(pay, busy)
    assert user.code(f"tools.{busy}()").error["retry"] is True
    upstream.answers(reply(body={"id": 41}))
    answer = user.code(f"tools.{pay}(cents=5)\n\ntools.{busy}()")
    assert answer.refusal == (424, "unavailable")
    assert answer.error["retry"] is False
    assert answer.error["line"] == 3
    assert f"{pay} at line 1" in answer.error["message"]
    paid = answer["calls"][0]
    assert paid["wrote"] is True
    assert paid["arguments"] == {"cents": 5}
    assert paid["result"] == {"id": 41}


def test_the_same_program_and_key_run_again_after_an_approval(api, programmer, refund, upstream):
    user = programmer(refund, "add")
    code, key = f"n = tools.add(a=1, b=2)\ntools.{refund}(cents=n)", {"Idempotency-Key": "k"}
    held = user.code(code, key)
    assert held.refusal == (403, "approval_required")
    assert held.error["retry"] is True
    assert held.error["line"] == 2
    assert held.error["approval_url"] in held.error["message"]
    assert not upstream.requests
    api.approve(held)
    done = user.code(code, key).expect(200)
    replayed = user.code(code, key)
    assert replayed.headers["Idempotent-Replayed"] == "true"
    assert replayed.body == done.body
    assert user.code("1", key).refusal == (409, "conflict")
    assert user.code(code, key, toolset=api.toolset("add")).refusal == (409, "conflict")
    assert len(upstream.requests) == 1


def test_an_approval_covers_one_call_and_a_key_keeps_the_write_before_it_from_repeating(
    api, programmer, refund, upstream
):
    user = programmer(refund)
    code, key = f"tools.{refund}(cents=1)\ntools.{refund}(cents=1)", {"Idempotency-Key": "k"}
    api.approve(user.code(code, key))
    second = user.code(code, key)
    assert second.refusal == (403, "approval_required")
    assert second.error["retry"] is False
    assert "only the remaining steps" in second.error["message"]
    api.approve(second)
    assert user.code(code, key).body == second.body
    assert len(upstream.requests) == 1
    user.code(f"tools.{refund}(cents=1)").expect(200)


def test_a_tool_that_leads_to_a_guarded_one_is_approved_as_a_whole(api, programmer):
    guarded = api.tool("def f(): return 1", requires_approval=True)
    flow = api.workflow(guarded)
    user = programmer(guarded, flow)
    api.approve(user.code(f"tools.{flow}()"))
    answer = user.code(f"tools.{flow}()\ntools.{guarded}()")
    assert [call["ok"] for call in answer["calls"]] == [True, False]
    assert answer.error["code"] == "approval_required"


MISTAKES = [
    ("x = 1\nif x\n  2", "invalid_input", 2, "Expected ':'"),
    ("```python\n1\n```", "invalid_input", 1, "without the Markdown code fence"),
    ("x = 1\nawait tools.add(a=1, b=2)", "invalid_input", 2, "Leave out async and await"),
    ("x = 1\nreturn x", "invalid_input", 2, "Leave out return"),
    ("from tools import add", "invalid_input", 1, "Leave out this import"),
    ("json.dumps(1)", "invalid_input", 1, "Write import json"),
    ("add(a=1, b=2)", "invalid_input", 1, "write tools.add(...)"),
    ("tools.add(a=true)", "invalid_input", 1, "True"),
    ("tools.add(from=1)", "invalid_input", 1, '**{"name": value}'),
    ("tools.get-user()", "invalid_input", 1, 'tools["a-name"]'),
    ("import requests", "invalid_input", 1, "A program has no network of its own. Call a tool."),
    ("import pandas", "invalid_input", 1, "pandas cannot be imported. A program has no packages."),
    ("tools.add(a='x' * 5_000_000)", "tool_error", 1, "The arguments of add are larger than"),
    ("tools.add.__globals__", "invalid_input", 1, "not available in a program"),
    ("x = 1\ntools.ad(a=1, b=2)", "unknown_tool", 2, "Did you mean add"),
    ("tools.add(1, 2)", "invalid_input", 1, "tools.add(a=..., b=...)"),
    ("tools.add(a=1)", "invalid_input", 1, "b: Required"),
    ("def f():\n    return 1 / 0\nf()", "tool_error", 2, "ZeroDivisionError"),
    ("{'total': 1}.total", "tool_error", 1, '["total"]'),
    ("tools._ask", "tool_error", 1, "private"),
    ("raise ToolError('approval_required', 'Made up.')", "tool_error", 1, "Made up."),
    ("def main():\n    return 1", "invalid_input", 1, "never calls it"),
    ("try: tools.add()\nexcept tools.ToolError: pass", "invalid_input", 2, "Write except ToolError"),
    ("const x = tools.add({a: 1});", "invalid_input", 1, "JavaScript"),
    ("search_tools(query='add')", "invalid_input", 1, "Call it by itself"),
    ("tools.search_tools(query='add')", "unknown_tool", 1, "Call it by itself"),
    ("tools.invoke('add')", "unknown_tool", 1, "Find tools with search_tools"),
    ("'add' in tools", "tool_error", 1, "Find them with search_tools"),
    ("tools.add(a=1, b=2)['sum']", "tool_error", 1, "from add, was of type int"),
    ("def f():\n    return f\nf()", "invalid_output", 3, "cannot be sent as JSON"),
    ("def f():\n    return f()\nf()", "resource_limit", 2, "recursed too deeply"),
    ("for n in (1, 2**31):\n    y = 'a' * n\n    z = 1", "resource_limit", 2, "needed more than"),
    ("tools.add", "invalid_output", 1, "cannot be sent as JSON"),
    ("x = 1\ny = 'a' * 2**31", "resource_limit", 2, "The program needed more than"),
]


def test_each_mistake_is_told_with_its_line_and_its_remedy(programmer):
    user = programmer("add")
    for code, expected, line, remedy in MISTAKES:
        error = user.code(code).error
        assert error["code"] == expected, code
        assert error["line"] == line, code
        assert remedy in error["message"], code


ENDINGS = [
    "def main():\n    return tools.add(a=1, b=2)\nif __name__ == '__main__':\n    main()",
    "result = tools.add(a=1, b=2)",
    "result: int = 3",
    "if False: 1\nelif False: 2\nelse: 3",
    "try: tools.add()\nexcept ToolError: 3\nfinally: 4",
    "try: 1\nexcept ToolError: 2\nelse: 3",
    "import io\nwith io.StringIO('abc') as text: len(text.read())",
    "match 1:\n    case 1: 3",
    "import enum\nclass Size(enum.Enum):\n    'Doc.'\n    BIG = 3\n@dataclass\nclass Box:\n    size: Size\nBox(Size.BIG).size.value",
]


def test_the_result_is_the_value_that_the_program_ends_with(programmer):
    user = programmer("add")
    for code in ENDINGS:
        assert user.code(code).result == 3, code


def test_a_wrong_guess_at_a_result_is_told_its_keys(api, programmer):
    rows = api.tool("def f(): return [{'id': 1, 'cents': 2}]")
    message = programmer(rows).code(f"tools.{rows}()[0]['amount']").error["message"]
    assert f"from {rows}, was a list whose first item is a dict with the keys 'id', 'cents'." in message


def test_a_timeout_names_a_line_of_the_loop_that_never_ended(programmer, limits):
    limits(program_seconds=1)
    error = programmer().code("def spin():\n    n = 0\n    while True:\n        n += 1\nspin()").error
    assert error["line"] == 4
    assert "near line 4" in error["message"]


@pytest.mark.parametrize("code", ["authorization_required", "denied_by_rule", "skipped", "outcome_unknown"])
def test_a_programs_own_error_does_not_pass_for_toolcribs(programmer, code):
    answer = programmer().code(f"raise ToolError('{code}', 'The call to pay has not run.')")
    assert answer.refusal == (424, "tool_error")
    assert "It raised ToolError: The call" in answer.error["message"]
    assert answer["calls"] == []


def test_a_program_cannot_pass_its_own_error_off_as_a_calls(programmer, refund):
    answer = programmer(refund).code(f"""
        class Own(ToolError): pass
        try: tools.{refund}(cents=1)
        except ToolError: pass
        error = Own("Mine.")
        error._call_index = 0
        raise error
    """)
    assert answer.refusal == (424, "tool_error")


@pytest.mark.parametrize(
    ("raised", "told"), [("authorization_required", "authorization_required"), ("skipped", "tool_error")]
)
def test_a_tool_that_ran_is_never_said_not_to_have(api, programmer, raised, told):
    fails = api.tool(f"def f(): raise ToolError('{raised}', 'Mine.')")
    answer = programmer(fails).code(f"tools.{fails}()")
    assert answer.refusal == (424, told)
    assert f"The call to {fails} failed. Mine." in answer.error["message"]


def test_each_caller_may_send_only_so_many_programs(api, programmer, limits):
    user, other = programmer(), programmer()
    limits(max_programs_per_minute=1)
    user.code("1").expect(200)
    refused = user.code("'some code'")
    assert refused.refusal == (429, "rate_limited")
    assert 0 < int(refused.headers["Retry-After"]) <= 60
    assert "some code" not in str(api.record(refused))
    other.code("1").expect(200)


def test_a_program_as_people_save_it_runs_and_nothing_outlasts_it(programmer):
    user = programmer()
    assert user.code("\ufeffimport decimal\r\ndecimal.getcontext().prec = 3\r\n\r\n2").result == 2
    assert user.code("import decimal\ndecimal.getcontext().prec").result == 28
    assert user.code(" \n").paths == ["code"]
    assert user.code("1\0").paths == ["code"]
    assert user.code("#" * (config.max_code_bytes + 1)).refusal == (413, "too_large")


@pytest.mark.parametrize(
    ("rest", "expected", "words"),
    [
        ("while True: pass", "timeout", "within 1 s"),
        ("while True: print('x' * 30)", "resource_limit", "at most 100 bytes"),
        (
            "while True:\n  try: tools.add(a=1, b=1)\n  except BaseException: pass",
            "resource_limit",
            "3 calls",
        ),
    ],
)
def test_a_limit_ends_the_program_and_names_its_write(programmer, pay, limits, rest, expected, words):
    user = programmer(pay, "add")
    limits(
        program_seconds=1 if expected == "timeout" else 60, max_program_calls=3, max_program_output_bytes=100
    )
    answer = user.code(f"tools.{pay}(cents=1)\n{rest}")
    assert answer.refusal == (424, expected)
    assert words in answer.error["message"]
    assert answer.error["line"] >= 2
    assert answer.error["retry"] is False
    assert answer["calls"][0]["wrote"] is True
    assert len(answer["calls"]) <= 3
    assert len(answer["output"]) <= 100


def test_time_that_runs_out_during_a_write_leaves_its_outcome_unknown(programmer, pay, upstream, limits):
    user, ended = programmer(pay), threading.Event()
    upstream.answers(reply_when_set(ended))
    limits(program_seconds=1)
    answer = user.code(f"try: tools.{pay}(cents=1)\nexcept ToolError: pass")
    ended.set()
    assert answer.refusal == (424, "outcome_unknown")
    assert answer["calls"][0]["wrote"] is True


def test_a_program_is_refused_where_a_layer_of_confinement_is_missing(programmer, monkeypatch):
    user, start = programmer(), Launcher.start

    def start_without_seccomp(*arguments, **options):
        worker = start(*arguments, **options)
        worker.layers["seccomp"] = "the kernel lacks it"
        return worker

    monkeypatch.setattr(Launcher, "start", start_without_seccomp)
    answer = user.code("1")
    assert answer.refusal == (503, "unavailable")
    assert "seccomp is missing" in answer.error["message"]


def test_a_killed_worker_still_leaves_the_write_in_the_reply(api, programmer, pay, upstream):
    running = []

    def kill_the_worker(handler, request):
        running.extend(api.rows("calls", tool="run_code", outcome="running"))
        [worker] = client._pool.slots_of_busy
        os.kill(worker.process_id, signal.SIGKILL)
        reply(body={})(handler, request)

    upstream.answers(kill_the_worker)
    code = f"tools.{pay}(cents=1)\n2"
    answer = programmer(pay).code(code)
    assert answer.refusal == (424, "unavailable")
    assert answer.error["retry"] is False
    assert f"{pay} at line 1" in answer.error["message"]
    assert [record["arguments"] for record in running] == [{"code": code}]


def test_a_program_reads_passes_on_and_returns_files(api, programmer):
    make = api.tool("from toolcrib import File\ndef f(): return File(b'a,b', 'rows.csv', 'text/csv')")
    size = api.tool("from toolcrib import File\ndef f(file: File): return len(file.data)")
    answer = programmer(make, size).code(f"made = tools.{make}()\n[made.name, tools.{size}(file=made), made]")
    assert answer.result == ["rows.csv", 3, {"attachment": 0}]
    assert base64.b64decode(answer["attachments"][0]["data"]) == b"a,b"


LOGIN = """
def f(user: str, password: Annotated[str, {"writeOnly": True}]):
    return {"greeting": "Hello"}
"""


def test_a_secret_literal_reaches_no_record_however_the_program_ends(api, programmer):
    login = api.tool(LOGIN)
    user = programmer(login, "add")
    call = f"tools.{login}(user='ada', password='hunter2')"
    for code in (
        f"{call}\nprint('hunter2')",
        f"p = 'hunter2'  # It is hunter2.\nprint(p)\nint(p)\ntools.{login}(user='ada', password=p)",
        f"{call}\nif",
        f"tools.{login}('ada', 'hunter2')",
        f"tools.{login}x(user='ada', password='''hunter2''')",
        f"tools['{login[:3]}' + '{login[3:]}'](user='ada', password='hunt' 'er2')",
        f"if False: {call}",
    ):
        answer = user.code(code)
        records = [api.record(answer), *(api.record(made) for made in answer["calls"])]
        assert "hunt" not in str(records), code
        assert "tools" in records[0]["arguments"]["code"], code
    kept = api.record(user.code(f"{call}['greeting']"))["arguments"]["code"]
    assert kept == f"tools.{login}(user='ada', password='[masked]')['greeting']"
    assert "hunt" not in str(api.record(api.user_of(login).post("code", {"code": call})))


def test_a_program_that_names_an_unstored_tool_is_not_stored(api, programmer):
    private = api.tool("def f(name: str): return name", store_values=False)
    user = programmer(private)
    for code in (f"tools.{private}(name='Grace')", f"print('Grace')\n1 / 0\ntools.{private}(name='Grace')"):
        answer = user.code(code)
        assert "Grace" in answer.text
        assert "Grace" not in str(api.record(answer))


def test_the_keys_of_an_unstored_result_are_not_stored(api, programmer):
    private = api.tool("def f(): return {'Grace': 1}", store_values=False)
    answer = programmer(private).code(f"tools.{private}()['name']")
    assert "Grace" in answer.error["message"]
    assert "Grace" not in str(api.record(answer))


def test_a_long_program_is_recorded_whole(programmer):
    user = programmer()
    code = f"# {'x' * config.audit_value_bytes}\n1"
    assert user.record(user.code(code))["arguments"] == {"code": code}
