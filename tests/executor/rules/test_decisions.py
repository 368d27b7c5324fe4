"""What a tool's rules decide, at every door."""


def test_a_rule_denies_by_the_arguments(api):
    rules = [{"when": "arguments.amount > 100", "then": "deny"}]
    name = api.tool("def f(amount: float = 500): return amount", rules=rules)
    assert api.call(name, {"amount": 5}).result == 5
    assert api.call(name).refusal == (403, "denied_by_rule")
