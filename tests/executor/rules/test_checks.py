"""Rules are checked when they are saved, and when a version goes live."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from administration.publishing.rule_checks import rule_mistakes
from executor.rules.conditions import CannotEvaluate, InvalidCondition, compile_condition
from executor.rules.decisions import holds, holds_by_library
from executor.rules.facts import Facts
from executor.rules.rule import Rule
from executor.schemas.outline import Outline
from registry.definitions import Plan
from tests.client import python_tool
from tests.executor.rules.policies import DENIED, deny

LINE = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
PARAMETERS = {
    "type": "object",
    "properties": {
        "amount": {"type": "number"},
        "currency": {"type": "string", "enum": ["EUR", "USD"]},
        "note": {"type": "string"},
        "reply-to": {"type": "string"},
        "limit": {"type": ["integer", "null"], "default": None},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "extra": {"type": "object", "additionalProperties": True},
    },
    "required": ["amount", "currency", "lines", "extra"],
    "$defs": {"line": LINE},
}


def mistakes_in(when):
    return " ".join(each["message"] for each in rule_mistakes([deny(when)], PARAMETERS, Plan()))


@pytest.mark.parametrize(
    ("when", "advice"),
    [
        (" ", "Write a condition"),
        ("arguments.amout > 1", "Did you mean amount?"),
        ("has(arguments.amout)", "Did you mean amount?"),
        ('arguments.lines.all(l, l.skew == "a")', "no l.skew"),
        ("amount > 1", "Did you mean arguments.amount?"),
        ('"a" in role', "Did you mean roles?"),
        ('caller.startswith("a")', "Did you mean startsWith?"),
        ("len(roles) > 1", "Did you mean size?"),
        ('arguments.note == "a"', "has(arguments.note) &&"),
        ('has(arguments.note) || arguments.note == "a"', "has(arguments.note) &&"),
        ('arguments["reply-to"] == "a"', '"reply-to" in arguments &&'),
        ("arguments.limit > 1", "arguments.limit != null"),
        ('arguments.amount > "100"', 'arguments.amount (double) with "100" (string)'),
        ("arguments.amount == user_id", "with user_id (string)"),
        ("arguments.amount * 2 > 1", "Write 2.0"),
        ('arguments.amount.contains("1")', "contains() needs string"),
        ('arguments.currency in ["EUR", "usd"]', 'never "usd"'),
        ("arguments.amount", "needs bool"),
        ("caller", "true or false"),
        ("caller > 1", "> does not work on (string, int)"),
        ("arguments.amount > 1 and true", "&&"),
        ("arguments.amount = 1", "Compare with =="),
        ('caller.matches("(")', "Not a regular expression"),
        ("caller.matches(user_id)", "written in the rule"),
        ('now.getHours("Mars") > 1', "not a time zone"),
        ('now > timestamp("tomorrow")', "not a timestamp"),
        ('"Untrusted" in recent_tags', 'Write "untrusted"'),
        ('caller.replace("", caller) == ""', "cannot use replace()"),
        ("roles.exists(a, [a + a].exists(b, b == a))", "Within a loop"),
        (" || ".join(["roles.all(r, true)"] * 5), "5 loops"),
        ("(" * 99 + "true" + ")" * 99, "nested too deeply"),
    ],
)
def test_a_mistake_is_told_how_to_mend(when, advice):
    assert advice in mistakes_in(when)


@pytest.mark.parametrize(
    "when",
    [
        'arguments.amount > 100 && arguments.currency != "EUR"',
        '!has(arguments.note) || arguments.note.matches("^a")',
        'arguments.note == "a" && has(arguments.note)',
        '"reply-to" in arguments ? arguments["reply-to"] != user_id : false',
        "arguments.limit == null || arguments.limit + 1 > 2",
        "has(arguments.limit) && arguments.limit > 1",
        'size(arguments.lines.filter(l, l.sku.endsWith("@" + caller)).map(l, l.sku)) > 2',
        'arguments.lines.exists_one(l, l.sku in {"a": 1}) && arguments.lines[0].sku != ""',
        "has(arguments.extra.anything) && arguments.extra.anything.deeper > 1",
        'now - duration("1h") > timestamp("2020-01-01T00:00:00Z") // A comment.',
        " || ".join(["arguments.amount == 1"] * 60),
    ],
)
def test_a_sound_rule_passes(when):
    assert mistakes_in(when) == ""


_ATOMS = st.sampled_from(
    [
        "arguments",
        "arguments.amount",
        "arguments.lines",
        "x",
        "roles",
        "now",
        "1u",
        "-1",
        "''",
        "b'a'",
        "null",
        "{}",
    ]
)
_FORMS = st.sampled_from(
    [
        "A + B",
        "A == B",
        "A in B",
        "A[B]",
        "has(A.b)",
        "A.exists(x, B)",
        "A.map(x, B, x)",
        "A ? B : A",
        "{A: B}",
        "!A",
    ]
)
_EXPRESSIONS = st.recursive(
    _ATOMS,
    lambda inner: st.builds(
        lambda form, a, b: form.replace("A", f"({a})").replace("B", f"({b})"), _FORMS, inner, inner
    ),
    max_leaves=5,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(_EXPRESSIONS | st.text(max_size=20))
def test_any_text_is_either_refused_or_gives_a_verdict(when):
    if not mistakes_in(when):
        with contextlib.suppress(CannotEvaluate):
            assert compile_condition(when).holds({"arguments": {"amount": 1.0, "lines": []}}) in (True, False)


def test_no_way_of_saving_stores_a_rule_that_does_not_fit(api):
    name = api.tool("def f(amount: int): return 1")
    wrong = {"rules": [deny("true"), deny("arguments.amout > 1")]}
    document = python_tool("def f(amount: int): return 1", **wrong)
    assert api.patch(f"tools/{name}", wrong).paths == ["rules[1].when"]
    assert api.put(f"tools/{name}", document).paths == ["rules[1].when"]
    assert api.patch("tools", {"names": [name], "policy": wrong}).paths == [f"{name}.rules[1].when"]
    assert (
        "Did you mean amount?" in api.post("apply", {"tools": [document | {"name": name}]}).error["message"]
    )
    assert api.patch(f"tools/{name}", {"rules": [{"when": "true", "then": "allow"}]}).paths == [
        "rules[0].then"
    ]
    assert api.get(f"tools/{name}")["rules"] == []


def test_no_version_goes_live_under_a_rule_that_does_not_fit(api):
    name = api.tool("def f(sum: int): return 1")
    api.tool("def f(amount: int): return 2", name, rules=[deny("arguments.amount > 1")])
    renamed = python_tool("def f(cents: int): return 3")
    assert api.put(f"tools/{name}", renamed).paths == ["rules[0].when"]
    assert api.post(f"tools/{name}/rollback").paths == ["rules[0].when"]
    assert "no arguments.amount" in api.put(f"tools/{name}", renamed, draft="true")["warnings"][-1]
    assert api.post(f"tools/{name}/publish").paths == ["rules[0].when"]
    api.put(f"tools/{name}", renamed | {"rules": [deny("arguments.cents > 1")]}).expect(200)
    assert api.call(name, {"cents": 2}).refusal == DENIED


def test_rules_must_fit_a_canary_too(api):
    name = api.tool("def f(n: int = 1): return 1", rules=[deny("arguments.n > 1")])
    api.put(f"tools/{name}", python_tool("def f(n: int | None = None): return 2"), draft="true").expect(200)
    start = {"canary": {"percent": 50}}
    assert api.post(f"tools/{name}/publish", start).paths == ["rules[0].when"]
    api.patch(f"tools/{name}", {"rules": []}).expect(200)
    api.post(f"tools/{name}/publish", start).expect(200)
    refused = api.patch(f"tools/{name}", {"rules": [deny("arguments.n > 1")]})
    assert "In the canary, version 2" in refused.error["message"]


def test_rules_travel_through_export_and_apply(api):
    rules = [deny("arguments.n > 1", message="No.")]
    name = api.tool("def f(n: int): return 1")
    api.patch("tools", {"names": [name], "policy": {"rules": rules}}).expect(200)
    [exported] = [tool for tool in api.get("export")["tools"] if tool["name"] == name]
    assert exported["rules"] == rules
    api.patch(f"tools/{name}", {"rules": []}).expect(200)
    api.post("apply", {"tools": [exported]}).expect(200)
    assert api.call(name, {"n": 2}).refusal == DENIED


_SCALARS = st.sampled_from(
    [None, True, False, 0, 1, -1, 1.0, 1.5, 2**53, 2**53 + 1, 2.0**53, 2**70, "", "a", "A", "é", "1", "a\0"]
)
_VARIABLES = ["arguments.a", "arguments.b", 'arguments["c"]', "caller", "user_id"]
_CONSTANTS = ["null", "true", '"a"', '"é"', 'b"a"', "1", "1u", "-1", "1.0", "1.5", "9007199254740993"]
_OPERANDS = st.sampled_from(_VARIABLES) | st.sampled_from(_CONSTANTS)
_COMPARISONS = st.one_of(
    st.builds("{} {} {}".format, _OPERANDS, st.sampled_from(["==", "!=", "<", "<=", ">", ">="]), _OPERANDS),
    st.builds("{} in [{}, {}]".format, _OPERANDS, _OPERANDS, _OPERANDS),
    st.builds('"{}" in {}'.format, st.sampled_from("ab"), st.sampled_from(["roles", "recent_tags"])),
)
_CONDITIONS = st.one_of(
    _COMPARISONS, st.builds("!({}) {} {}".format, _COMPARISONS, st.sampled_from(["&&", "||"]), _COMPARISONS)
)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(_CONDITIONS, st.lists(st.dictionaries(st.sampled_from("abc"), _SCALARS), min_size=4, max_size=4))
def test_simple_comparisons_agree_with_the_library(when, calls):
    def verdict(evaluate, *arguments):
        try:
            return evaluate(*arguments)
        except CannotEvaluate as reason:
            return str(reason)

    try:
        condition = compile_condition(when)
    except InvalidCondition:
        return
    outline = Outline.of({"properties": {"a": {"type": "number"}, "b": {"default": 1}}})
    for arguments, user_id in zip(calls, (None, "a", "é", "a\0"), strict=True):
        facts = Facts(arguments, outline, {}, "a", {"a"}, user_id, lambda: ["b"])
        assert verdict(holds, Rule(1, when, "deny"), facts) == verdict(holds_by_library, condition, facts)
