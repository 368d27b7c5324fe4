"""From a function to its schema, and from arguments to its annotated types."""

import pytest

DOCSTRINGS = {
    "google": "Plan a wait.\n\nSecond paragraph.\n\nArgs:\n    mins (int) : Length,\n        example: 15",
    "sphinx": "Plan a wait.\n\nSecond paragraph.\n\n:param mins: Length,\n    example: 15\n:type mins: int",
    "numpy": "Plan a wait.\n\nSecond paragraph.\n\nParameters\n----------\nmins : int\n    Length,\n    example: 15",
}


def schema_of(api, code):
    return api.save(code).expect(201)["parameters"]


@pytest.mark.parametrize("style", DOCSTRINGS)
def test_docstring_styles(api, style):
    tool = api.save(f"def wait(mins: int): {DOCSTRINGS[style]!r}; return mins")
    assert tool["description"] == "Plan a wait.\n\nSecond paragraph."
    assert tool["parameters"]["properties"] == {
        "mins": {"type": "integer", "description": "Length,\nexample: 15"}
    }


def test_no_docstring_and_no_annotations(api):
    tool = api.save("def wait(mins, unit='m'): return mins").expect(201)
    assert tool["description"] == ""
    assert tool["effect"] == "read"
    assert tool["parameters"]["properties"] == {"mins": {}, "unit": {"default": "m"}}


def test_parameters_may_be_named_like_keywords(api):
    code = "def card(title: str, type: str, default: int = 0, properties: str = '', context: str = ''): return type"
    schema = schema_of(api, code)
    assert list(schema["properties"]) == ["title", "type", "default", "properties", "context"]
    assert schema["required"] == ["title", "type"]
    assert api.run(code, {"title": "a", "type": "b"}).result == "b"


def test_literals(api):
    schema = schema_of(
        api, 'def brew(size: Literal["s", "l"], shots: Optional[Literal[1, 2]] = None): return size'
    )
    assert schema["properties"] == {
        "size": {"type": "string", "enum": ["s", "l"]},
        "shots": {"type": ["integer", "null"], "enum": [1, 2, None], "default": None},
    }
    assert schema["required"] == ["size"]


def test_annotated_bounds(api):
    code = """
        from annotated_types import Ge, Interval, Len
        from pydantic import Field
        def f(
            a: Annotated[int, Ge(1), "How many"],
            b: Annotated[list[str], Len(1, 3)],
            c: Annotated[float, Interval(gt=0, le=1)],
            d: str = Field("x", max_length=4, pattern="^x"),
        ): return d
    """
    assert schema_of(api, code)["properties"] == {
        "a": {"type": "integer", "minimum": 1, "description": "How many"},
        "b": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 3},
        "c": {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        "d": {"type": "string", "pattern": "^x", "maxLength": 4, "default": "x"},
    }
    assert api.run(code, {"a": 1, "b": ["x"], "c": 1}).result == "x"


@pytest.mark.parametrize("prelude", ["", "from __future__ import annotations"])
def test_arguments_arrive_as_their_annotated_types(api, prelude):
    code = f"""
        {prelude}
        import datetime as dt, decimal, enum, uuid
        class Colour(enum.Enum):
            RED = "red"
        @dataclass
        class Line:
            sku: str
            due: dt.date
            count: int = 1
        class Note(TypedDict):
            at: dt.datetime
            text: NotRequired[str]
        def f(lines: list[Line], note: Note, price: decimal.Decimal, colour: Colour, id: uuid.UUID,
              pair: tuple[int, float], seen: set[int], stock: dict[int, dt.timedelta], blob: bytes):
            return [repr(value) for value in (lines, note["at"].hour, price, colour, id.version, pair, seen, stock, blob)]
    """
    arguments = {
        "lines": [{"sku": "A", "due": "2030-01-02"}],
        "note": {"at": "2030-01-02T03:04:05Z"},
        "price": "19.90",
        "colour": "red",
        "id": "00000000-0000-4000-8000-00000000000a",
        "pair": [1, 2],
        "seen": [3],
        "stock": {"7": "PT1M"},
        "blob": "/w==",
    }
    assert api.run(code, arguments).result == [
        "[Line(sku='A', due=datetime.date(2030, 1, 2), count=1)]",
        *("3", "Decimal('19.90')", "<Colour.RED: 'red'>", "4", "(1, 2.0)", "{3}"),
        *("{7: datetime.timedelta(seconds=60)}", "b'\\xff'"),
    ]


def test_recursive_dataclass(api):
    code = """
        from dataclasses import field
        @dataclass
        class Crate:
            inner: list["Crate"] = field(default_factory=list)
        def depth(crate: Crate) -> int:
            return 1 + max(map(depth, crate.inner), default=0)
    """
    assert api.run(code, {"crate": {"inner": [{"inner": [{}]}]}}).result == 3
    assert api.run(code, {"crate": {"inner": [{"inner": [5]}]}}).paths == ["crate.inner[0].inner[0]"]


def test_the_context_is_found_by_its_annotation(api):
    role = api.role()
    name = api.tool("def who(me: Context): return me", roles=[role])
    app = api.caller(role)
    assert app.get(f"tools/{name}")["parameters"]["properties"] == {}
    answer = app.call(name, user_id="ada", headers={"Toolcrib-Session": "s1", "X-Request-ID": "r1"})
    expected = {"caller": app.name, "roles": [role], "user_id": "ada", "session_id": "s1", "request_id": "r1"}
    assert answer.result == expected
    assert app.call(name, {"me": {"caller": "admin"}}).paths == ["me"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("pick-marked", "def pick_marked(): return 0\n@tool(description='d')\ndef other(): return 1"),
        ("pick-named", "def run(): return 0\ndef pick_named(): return 1"),
        ("pick-run", "def other(): return 0\ndef run(): return 1"),
        ("pick-only", "def _helper(): return 1\ndef other(): return _helper()"),
    ],
)
def test_entry_point(api, name, code):
    assert api.call(api.tool(code, name)).result == 1


def test_an_unclear_entry_point_or_annotation_is_a_mistake(api):
    assert "@tool" in api.save("def a(): pass\ndef b(): pass").error["message"]
    assert "no function" in api.save("x = 1").error["message"]
    details = api.save("class K: pass\ndef f(\n  a: K,\n  *rest,\n): pass").error["details"]
    assert [(detail["field"], detail["line"]) for detail in details] == [("spec.code", 3), ("spec.code", 4)]


def test_a_schema_given_by_hand_is_checked_against_the_signature(api):
    code = "def f(a: int, b: str, c: float = 1): return [a, b, c]"
    properties = {"a": {"type": "string"}, "z": {}, "c": {"type": "integer"}}
    refused = api.save(code, parameters={"type": "object", "properties": properties, "required": ["a"]})
    assert refused.paths == ["parameters.properties.a", "parameters.properties.z", "parameters.required"]

    schema = {"type": "object", "properties": {"a": {"maximum": 5}, "b": {}}, "required": ["a", "b"]}
    name = api.tool(code, parameters=schema)
    assert api.get(f"tools/{name}")["parameters"] == schema
    assert api.call(name, {"a": 5, "b": "x"}).result == [5, "x", 1]
    assert api.call(name, {"a": 6, "b": "x", "extra": 1}).paths == ["a", "extra"]


def test_the_rest_of_a_docstring_stays_in_the_description(api):
    text = "Pay.\n\nArgs:\n    sum: How much.\n\nNever call this twice.\n\nRaises:\n    ValueError\n\n: : x"
    tool = api.save(f"def pay(sum: int): {text!r}")
    assert tool["description"] == "Pay.\n\nNever call this twice.\n\nRaises:\n    ValueError\n\n: : x"
    assert tool["parameters"]["properties"]["sum"]["description"] == "How much."


CONVERSIONS = """
    import enum
    from datetime import date, datetime, timedelta
    from decimal import Decimal
    from annotated_types import Ge, Le
    from pydantic import Field
    class Level(enum.IntEnum): LOW = 1
    class Bare(TypedDict): id: int
    class Dated(TypedDict):
        id: int
        when: date
    def run(v: {}): return repr(v)
"""


@pytest.mark.parametrize(
    ("annotation", "sent", "arrives"),
    [
        ("str | date", "20240131", "'20240131'"),
        ("str | date", "2024-01-31", "datetime.date(2024, 1, 31)"),
        ("datetime | date", "2024-01-31", "datetime.date(2024, 1, 31)"),
        ("Decimal | str", "nan", "'nan'"),
        ("str | bytes", "test", "'test'"),
        ("Bare | Dated", {"id": 1, "when": "2020-01-01"}, "{'id': 1, 'when': datetime.date(2020, 1, 1)}"),
        ("dict[Level, str]", {"1": "a"}, "{<Level.LOW: 1>: 'a'}"),
        ("timedelta", "-PT1H0.5S", "datetime.timedelta(days=-1, seconds=82799, microseconds=500000)"),
        ("Annotated[Decimal, Ge(0), Le(100)]", "99.5", "Decimal('99.5')"),
        ("Annotated[Decimal, Ge(0), Le(100)]", "-5", None),
        ("Decimal = Field(1, gt=0)", "0", None),
        ("Decimal", 12345678901234567.89, None),
        ("Annotated[int, Field(default=3)]", None, "3"),
    ],
)
def test_conversions(api, annotation, sent, arrives):
    answer = api.run(CONVERSIONS.format(annotation), {"v": sent})
    if arrives is None:
        assert answer.paths == ["v"]
    else:
        assert answer.result == arrives


def test_an_annotation_that_a_schema_cannot_express_is_refused(api):
    assert (
        "Predicate"
        in api.save(
            "from annotated_types import Predicate\ndef f(n: Annotated[int, Predicate(bool)]): pass"
        ).text
    )
    wider = {"type": "object", "properties": {"n": {"type": ["integer", "null"]}}, "required": ["n"]}
    assert api.save("def f(n: int): pass", parameters=wider).paths == ["parameters.properties.n"]
