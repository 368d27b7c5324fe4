"""How a tool's result or failure reaches its caller."""

import pytest


def test_the_reply(admin):
    answer = admin.call("add", {"a": 2, "b": 3}, headers={"X-Request-ID": "trace-1"})
    assert list(answer.body) == ["ok", "call_id", "tool", "version", "result", "cached", "duration_ms"]
    assert answer["ok"] is True
    assert answer["tool"] == "add"
    assert answer["version"] == 1
    assert answer["result"] == 5
    assert answer["cached"] is False
    assert answer.headers["X-Request-ID"] == "trace-1"


def test_how_python_values_become_json(api):
    code = """
        import collections, datetime as dt, decimal, uuid
        @dataclass
        class Point:
            x: int
        def values():
            return [dt.date(2030, 1, 2), dt.datetime(2030, 1, 2, 3, tzinfo=dt.UTC), dt.timedelta(minutes=90),
                    decimal.Decimal("2.50"), uuid.UUID(int=10), b"\\xff", {3, 1}, (1, 2), Point(1),
                    {1: 2, None: 3, dt.date(2030, 1, 2): 4}, collections.Counter("aa"), range(2)]
    """
    assert api.run(code).result == [
        *(
            "2030-01-02",
            "2030-01-02T03:00:00+00:00",
            "PT1H30M",
            "2.50",
            "00000000-0000-0000-0000-00000000000a",
        ),
        *("/w==", [1, 3], [1, 2], {"x": 1}, {"1": 2, "null": 3, "2030-01-02": 4}, {"a": 2}, [0, 1]),
    ]


def test_non_finite_floats_are_text(admin):
    answer = admin.run('def ratio(): return {"r": float("nan"), "top": float("inf"), "low": -float("inf")}')
    assert answer.result == {"r": "NaN", "top": "Infinity", "low": "-Infinity"}
    assert admin.record(answer)["result"] == {"r": "NaN", "top": "Infinity", "low": "-Infinity"}


def test_integers_are_exact_at_any_size(admin):
    answer = admin.run('def serial(n: int): return {"id": n + 2}', {"n": "1152921504606846977"})
    assert '"id":1152921504606846979' in answer.text
    name = admin.tool("def huge(): return [10 ** 5000 + 1]", cache={"ttl_seconds": 60})
    for _ in range(2):
        assert f'"result":[1{"0" * 4999}1]' in admin.call(name).text
    assert f'"result":[1{"0" * 4999}1]' in admin.get("calls", tool=name).text


def test_non_ascii_is_not_escaped(admin):
    assert '"größe 倉庫"' in admin.run('def sign(): return {"t": "größe 倉庫"}').text


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("object()", "holds a object"),
        ("'\\ud83d'", "surrogate"),
        ("{1: 0, '1': 0}", "keys"),
        ("_loop()", "itself"),
    ],
)
def test_a_result_that_cannot_be_json(api, expression, cause):
    answer = api.run(f"def _loop():\n  a = []\n  a.append(a)\n  return a\ndef f(): return {expression}")
    assert answer.refusal == (424, "invalid_output")
    assert cause in answer.error["message"]


@pytest.mark.parametrize(("expression", "advice"), [("Table()", "list(x)"), ("io.StringIO()", "getvalue()")])
def test_an_object_that_merely_iterates_is_refused(api, expression, advice):
    table = "import io\nclass Table:\n  def __iter__(self): return iter(['sku'])"
    answer = api.run(f"{table}\ndef f(): return {expression}")
    assert answer.refusal == (424, "invalid_output")
    assert advice in answer.error["message"]


def test_views_and_iterators_are_arrays(api):
    code = "import collections\ndef f(): return [{1: 2}.values(), {1: 2}.items(), collections.deque([1]), zip('a')]"
    assert api.run(code).result == [[2], [[1, 2]], [1], [["a"]]]


def test_results_are_checked_against_returns(api):
    returns = {"type": "object", "properties": {"n": {"type": "integer"}}}
    name = api.tool("def f(n): return {'n': n}", returns=returns)
    assert api.call(name, {"n": 1}).result == {"n": 1}
    answer = api.call(name, {"n": "1"})
    assert answer.refusal == (424, "invalid_output")
    assert answer.paths == ["n"]
    assert answer.error["fault"] == "tool"


def test_result_size_limit(api):
    name = api.tool("def f(n: int): return 'x' * n")
    assert len(api.call(name, {"n": 4 * 2**20 - 2}).result) == 4 * 2**20 - 2
    for size in (4 * 2**20, 30 * 2**20):
        assert api.call(name, {"n": size}).refusal == (424, "resource_limit")


@pytest.mark.parametrize(
    ("raised", "code", "retry"),
    [
        ("'not_found', 'No such thing.'", "not_found", False),
        ("'out_of_stock', 'No such thing.', retry=True", "out_of_stock", True),
        ("'unavailable', 'No such thing.'", "unavailable", True),
        ("'No such thing.'", "tool_error", False),
        *[
            (f"'{code}', 'No such thing.'", "tool_error", False)
            for code in ("forbidden", "rate_limited", "ok", "a b")
        ],
    ],
)
def test_a_tools_own_errors(api, raised, code, retry):
    answer = api.run(f"def f(): raise ToolError({raised})")
    assert answer.refusal == (424, code)
    assert answer.error["retry"] == retry
    assert answer.error["message"] == "No such thing."
    assert api.record(answer)["outcome"] == code


def test_tracebacks_and_prints_are_for_auditors_not_callers(admin):
    role = admin.role()
    name = admin.tool("def f():\n    print('inner detail')\n    return 1 / 0  # inner detail", roles=[role])
    app = admin.caller(role)
    answer = app.call(name)
    assert answer.refusal == (424, "tool_error")
    assert "ZeroDivisionError" in answer.error["message"]
    assert "inner detail" not in answer.text + str(app.record(answer))
    record = admin.record(answer)
    assert record["traceback"].startswith("line 3, in f\n    return 1 / 0")
    assert record["output"] == "inner detail\n"
