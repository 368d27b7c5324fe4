"""Tools' schemas as typed Python."""

import ast
import random

from executor.catalog.declarations import ToolDeclaration
from executor.catalog.signatures import signature_of
from registry.definitions import Definition
from tests.client import unique

PARAMETERS = {
    "type": "object",
    "properties": {
        "state": {"enum": ["open", "shut"], "description": "Which\nones."},
        "limit": {"type": ["integer", "null"], "default": 5},
        "tree": {"$ref": "#/$defs/node"},
        "from": {"type": "string"},
    },
    "required": ["state", "from"],
    "$defs": {
        "node": {
            "type": "object",
            "properties": {"id": {"type": "number"}, "children": {"items": {"$ref": "#/$defs/node"}}},
            "required": ["id"],
        }
    },
}
EXPECTED = '''class FindAllNode(TypedDict):
    id: float
    children: NotRequired[list[FindAllNode]]
FindAllOthers = TypedDict("FindAllOthers", {
    "from": str,
})
class FindAllResultItem(TypedDict):
    ok: NotRequired[bool]
# tools["find-all"](state=..., limit=..., tree=..., **{"from": ...}) only reads.
def find_all(
    *,
    state: Literal["open", "shut"],  # Which ones.
    limit: int | None = ...,  # (default: 5)
    tree: FindAllNode = ...,
    **others: Unpack[FindAllOthers],
) -> list[FindAllResultItem]:
    """Find them."""'''


def written(name, parameters, description="Find them.", returns=None):
    return signature_of(ToolDeclaration(name, Definition(description, parameters, "read", returns=returns)))


def test_a_signature_has_nested_types_enums_and_the_result():
    returns = {"type": "array", "items": {"properties": {"ok": {"type": "boolean"}}}}
    assert written("find-all", PARAMETERS, returns=returns) == EXPECTED


def test_whatever_an_author_writes_stays_text():
    generator = random.Random(1)
    pieces = [
        '"""',
        "'",
        '"',
        "\\",
        "\n",
        "\r",
        "\0",
        "\u2028",
        "#",
        "import os",
        "class",
        "é",
        "-",
        "a",
        "_",
    ]

    def text():
        return "".join(generator.choices(pieces, k=generator.randint(1, 6)))

    for _ in range(300):
        leaf = {"enum": [text(), 1], "description": text(), "default": text()}
        inner = {"type": "object", "properties": {text(): leaf, "others": leaf}}
        parameters = {"type": "object", "properties": {text(): inner, "others": inner}}
        source = written(generator.choice(["a-b", "class", "f"]), parameters, text(), inner)
        compile(source, "signature", "exec")
        *types, function = ast.parse(source).body
        assert all(isinstance(node, ast.ClassDef | ast.Assign) for node in types), source
        assert [type(node.value) for node in function.body] == [ast.Constant], source


def test_references_that_multiply_give_a_small_signature():
    definitions = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(30)}
    parameters = {"type": "object", "properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": definitions}
    assert "a: Any" in written("f", parameters)


def test_a_caller_gets_only_its_tools_and_can_call_them_as_shown(api, programmer):
    name = unique("get-it")
    parameters = {"type": "object", "properties": {"from": {"type": "string"}, "me": {"type": "string"}}}
    api.tool("def f(**values): return values['from']", name, parameters=parameters, bind={"me": "caller"})
    user = programmer(name)
    text = user.get("code/signatures")["signatures"]
    assert f'# tools["{name}"](**{{"from": ...}})' in text
    assert text.count("def ") == 1
    assert user.code(f'tools["{name}"](**{{"from": "here"}})').result == "here"
    assert name in user.get("code/signatures", q="zzzz")["signatures"]
