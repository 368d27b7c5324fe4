"""Each `assert` in the tests states one fact, so that its failure explains itself."""

import ast

import pytest

from tests.servers import ROOT


def states_several_facts(condition):
    match condition:
        case ast.BoolOp(op=ast.And()):
            return True
        case ast.Compare(ops=[ast.Eq(), ast.Eq(), *_]):
            return True
        case ast.Compare(left=ast.Tuple(elts=[_, _, *_]) | ast.List(elts=[_, _, *_]), ops=[ast.Eq()]):
            return True
    return False


@pytest.mark.parametrize("condition", ["a and b", "a == b == c", "(a, b) == (1, 2)", "[a, b] == expected"])
def test_several_facts_are_noticed(condition):
    assert states_several_facts(ast.parse(condition, mode="eval").body)


def test_each_assert_states_one_fact():
    to_split = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in sorted((ROOT / "tests").rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Assert) and states_several_facts(node.test)
    ]
    assert to_split == []
