"""RestrictedPython: ordinary code works, and the rest is refused with its line and an alternative."""

import textwrap

import pytest

ORDINARY = {
    "augmented assignment": (
        """
        class Box: size = 2
        def twice(v): return v * Box.size
        def run():
            a, b = 1, 2; a += b; d = {"k": 1}; d["k"] += a; box = Box(); box.size *= 5
            return [twice(v) for k, v in d.items()] + [box.size]
        """,
        [8, 10],
    ),
    "annotations and private names": (
        """
        _RATE: float = 0.5
        def _half(n): return n * _RATE
        def run():
            printed: list[float] = [_half(n) for _, n in enumerate([2])]
            return printed
        """,
        [1.0],
    ),
    "classes": (
        """
        import abc, functools
        class Shape(abc.ABC):
            def __init__(self, side): self._side = side
            @property
            def side(self): return self._side
            def __repr__(self): return f"{type(self).__name__}({self._side})"
            def __add__(self, other): return type(self)(self._side + other._side)
        class Square(Shape):
            def __init__(self, side): super().__init__(side)
            @functools.cached_property
            def area(self): return self.side ** 2
        def run(): return [repr(Square(1) + Square(2)), Square(3).area, isinstance(Square, type)]
        """,
        ["Square(3)", 9, True],
    ),
    "dataclasses and named tuples": (
        """
        import collections, dataclasses
        @dataclasses.dataclass(frozen=True, order=True, slots=True)
        class P:
            x: int
            tags: list = dataclasses.field(default_factory=list)
        Pair = collections.namedtuple("Pair", "a b")
        def run(): return [dataclasses.asdict(max(P(1), P(2))), Pair(1, 2)._replace(b=3)._asdict()]
        """,
        [{"x": 2, "tags": []}, {"a": 1, "b": 3}],
    ),
    "postponed annotations and frozen fields": (
        """
        from __future__ import annotations
        import enum, ipaddress, typing
        @dataclass(frozen=True)
        class A:
            n: typing.ClassVar[int] = 3
            d: int = 1
            def __post_init__(self): object.__setattr__(self, "d", self.d * 2)
        class E(enum.Enum):
            X = 1
            @classmethod
            def _missing_(cls, value): return cls.X
        Kind = type[int] | None
        def run(): return [A(5), E(9), isinstance(A, (type, str)), ipaddress.ip_network("10.0.0.0/8")]
        """,
        [{"d": 10}, 1, True, "10.0.0.0/8"],
    ),
    "match": (
        """
        import enum
        class Size(enum.Enum): S = 1
        @dataclass
        class P: x: int
        def _name(value):
            match value:
                case Size.S: return "small"
                case P(0) | None: return "nothing"
                case P(x=x) if x > 1: return x
                case {"k": str(text), **rest}: return [text, rest]
                case [first, *others]: return others
                case _: return "other"
        def run(): return [_name(v) for v in (Size.S, P(0), P(2), {"k": "v", "z": 1}, [1, 2], 5)]
        """,
        ["small", "nothing", 2, ["v", {"z": 1}], [2], "other"],
    ),
    "formatting": (
        """
        import datetime
        def run():
            day = datetime.datetime.strptime("2030-01-02", "%Y-%m-%d")
            return ["{} {:>{w}.1f} {d.year}".format("a", 2, w=4, d=day), str.format("{0[k]}", {"k": 1}),
                    "{k}".format_map({"k": 2}), f"{day:%A} {1000:,}", "%03d" % 7, day.strftime("%b")]
        """,
        ["a  2.0 2030", "1", "2", "Wednesday 1,000", "007", "Jan"],
    ),
    "closures, decorators and generators": (
        """
        import functools
        def _counted(function):
            calls = 0
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                nonlocal calls
                calls += 1
                return calls, function(*args, **kwargs)
            return wrapper
        @_counted
        def _evens(n): yield from (i for i in range(n) if not i % 2)
        def run():
            pending = [1, 2]
            a = (b, c) = pending.pop(), 0
            try: {}["x"]
            except KeyError as error: missing = str(error)
            return [_evens(3), _evens.__name__, a, pending, missing, (y := 2) + y]
        if __name__ == "__main__":
            run()
        """,
        [[1, [0, 2]], "_evens", [2, 0], [1], "'x'", 4],
    ),
    "builtins": (
        """
        def run():
            return [sorted(set("bab")), list(zip(*[(1, 2)])), sum(map(abs, filter(None, [0, -2]))), any([]),
                    dict(a=1), bytes([65]).decode(), round(2.345, 1), divmod(7, 2), type(1) is int,
                    getattr("a", "upper")(), hasattr("a", "nope"), next(iter(reversed([1, 2])))]
        """,
        [["a", "b"], [[1], [2]], 2, False, {"a": 1}, "A", 2.3, [3, 1], True, "A", False, 2],
    ),
    "standard modules": (
        """
        import base64, collections, csv, datetime, decimal, hashlib, io, itertools, json, math, random, re
        import statistics, textwrap, typing, urllib.parse, uuid, zoneinfo
        from collections.abc import Mapping
        from urllib.parse import quote
        def run():
            counts = collections.defaultdict(int); counts["a"] += 1
            decimal.getcontext().prec = 3
            out = io.StringIO(); csv.writer(out).writerow(["a,b", 1])
            noon = datetime.datetime(2030, 7, 1, 12, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"))
            return [base64.b64encode(b"a").decode(), counts, decimal.Decimal(1) / 3, out.getvalue(), noon,
                    hashlib.md5(b"").hexdigest()[:4], list(itertools.pairwise("ab")), json.loads("[1]"),
                    math.isqrt(17), random.Random(1).randint(5, 5), re.sub(r"(a)", r"\\1\\1", "a"),
                    statistics.median([1, 3]), textwrap.wrap("a b", 1), urllib.parse.urlsplit("//h/p").path,
                    quote("é"), uuid.uuid4().version, isinstance({}, Mapping), typing.cast(int, 1),
                    "é".encode("cp1252")[0]]
        """,
        [
            *(
                "YQ==",
                {"a": 1},
                "0.333",
                '"a,b",1\r\n',
                "2030-07-01T12:00:00+02:00",
                "d41d",
                [["a", "b"]],
                [1],
            ),
            *(4, 5, "aa", 2.0, ["a", "b"], "/p", "%C3%A9", 4, True, 1, 233),
        ],
    ),
}

REFUSED = [
    ("import os", "no files"),
    ("import requests", "no network"),
    ("import ctypes", "These can: "),
    ("import yaml", "Add the package pyyaml to an environment"),
    ("from bs4 import BeautifulSoup", "Add the package beautifulsoup4 to an environment"),
    ("import acme.billing", "Add the package that provides acme to an environment"),
    ("from json import scanner", "json.scanner is not available"),
    ("import xml.dom.pulldom", "These can: xml.dom, xml.dom.minidom"),
    ("import http.client", "no network"),
    ("from zipfile import Path", "namelist"),
    ("from math import *", "only allowed at module level"),
    ("from operator import attrgetter", "lambda"),
    ("import string; string.Formatter", "f-string"),
    ("from pydantic import BaseModel", "dataclass"),
    ("open('x')", "no files"),
    ("eval('1')", "json.loads"),
    ("globals()", "dict"),
    ("__import__('os')", "import statement"),
    ("().__class__", "type(x)"),
    ("run.__globals__", "double underscores"),
    ("(x for x in ()).gi_frame", "exposes the interpreter"),
    ("_getattr_ = 1", "_getattr"),
    ("(lambda _write_: 1)", "_write"),
    ("class A(metaclass=int): pass", "base class"),
    ("async def other(): pass", "plain def"),
    ("math.pi", "Write import math."),
    ("lenn([])", "Did you mean len?"),
    ("x = (", "never closed"),
]

STOPPED_WHEN_RUN = [
    "getattr((), '__cl' + 'ass__')",
    "'{0.__class__}'.format(())",
    "str.format('{0:{0.__class__}}', ())",
    "getattr('{0.__class__}', 'format')(())",
    "collections.Counter()._keep_positive",
    "type('A', (), {})",
    "type(int)('A', (), {})",
    "setattr(collections.Counter, 'total', None)",
    "setattr(collections, 'Counter', None)",
    "getattr(collections, 'sys')",
]


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_python_works(api, case):
    code, expected = ORDINARY[case]
    assert api.run(code).result == expected


def test_prints_are_captured_from_every_scope(api):
    answer = api.run(
        "print('top')\ndef _inner(): print({'k': 4}, end='')\ndef run(): print(1, 2, sep='-'); _inner()"
    )
    assert api.record(answer)["output"] == "top\n1-2\n{'k': 4}"


@pytest.mark.parametrize(("statement", "advice"), REFUSED)
def test_refused_when_saved(api, statement, advice):
    answer = api.save(f"def run():\n    pass\n    {statement}\n")
    assert answer.refusal == (422, "invalid_definition")
    [detail] = answer.error["details"]
    assert detail["field"] == "spec.code"
    assert detail["line"] == 3
    assert advice in detail["message"]


@pytest.mark.parametrize("expression", STOPPED_WHEN_RUN)
def test_names_built_at_run_time_meet_the_same_rules(api, expression):
    assert api.run(f"import collections\ndef run(): return repr({expression})").refusal == (424, "tool_error")


def test_patterns_and_quoted_annotations_meet_the_same_rules(api):
    assert (
        api.save("def run(x):\n  match x:\n    case object(__class__=c): pass").error["details"][0]["line"]
        == 3
    )
    assert "__class__" in api.save("def run(x: '().__class__'): pass").error["message"]


def test_code_that_fails_or_hangs_while_loading_is_refused(api):
    [detail] = api.save("x = 1\ny = x / 0\ndef run(): pass").error["details"]
    assert detail["line"] == 2
    assert "ZeroDivisionError" in detail["message"]
    assert "Move the work into the function" in api.save("while True: pass\ndef run(): pass").error["message"]
    assert api.save("def run(): return " + "-" * 100_000 + "1").refusal == (422, "invalid_definition")
    assert api.save("def run(): pass\n#" + "x" * 300_000).refusal == (413, "too_large")


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_code_as_editors_save_it(api, ending):
    code = "\ufeff\n" + textwrap.dedent('def run():\n\t"""Say.\n\n\tTwice."""\n\treturn """a\nb"""\n\n')
    tool = api.put("tools/saved-code", {"kind": "python", "spec": {"code": code.replace("\n", ending)}})
    assert tool["description"] == "Say.\n\nTwice."
    assert api.call("saved-code").result == "a\nb"


def test_every_call_gets_fresh_globals(api):
    code = """
        import calendar, decimal, random
        seen = []
        def run(memo=[]):
            seen.append(1); memo.append(1)
            state = [len(seen), len(memo), decimal.getcontext().prec + calendar.firstweekday(), random.random()]
            decimal.getcontext().prec = 2; random.seed(1)
            decimal.DefaultContext.prec -= 1; calendar.setfirstweekday(6)
            return state
    """
    name = api.tool(code)
    results = [api.call(name).result for _ in range(3)]
    assert [result[:3] for result in results] == [[1, 1, 28]] * 3
    assert len({result[3] for result in results}) == 3
