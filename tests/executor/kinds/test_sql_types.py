"""PostgreSQL's types as results and as arguments, compared with what psql shows."""

import random
import re
import subprocess
from types import SimpleNamespace

import pytest

from tests.databases import first_column, postgres_at

pytestmark = pytest.mark.slow

SETUP = """
CREATE TYPE wood AS ENUM ('oak', 'raw pine', 'NULL');
CREATE TYPE plank AS (length integer, wood wood, note text);
CREATE TYPE float_range AS RANGE (subtype = float8, multirange_type_name = float_multirange);
CREATE DOMAIN positive AS integer CHECK (VALUE > 0);
CREATE DOMAIN small_positive AS positive CHECK (VALUE < 10);
CREATE DOMAIN document AS jsonb;
CREATE DOMAIN frame AS box;
CREATE DOMAIN woods AS wood[];
CREATE TABLE sample (id integer, name text);
"""
# The result is the very text that psql shows.
AS_SHOWN = {
    '"char"': ["a"],
    "aclitem": ["postgres=r/postgres"],
    "bit(3)": ["101"],
    "box": ["(1,2),(3,4)"],
    "char(4)": ["ab"],
    "cid": ["7"],
    "cidr": ["10.1/16", "::ffff:1.2.3.0/120"],
    "circle": ["<(1,2),3>"],
    "date": ["2030-01-02", "0044-03-15 BC", "10000-01-01", "-infinity"],
    "datemultirange": ["{[2030-01-02,2030-02-01), [2031-01-01,)}"],
    "daterange": ["[2030-01-02,infinity)"],
    "float_multirange": ["{[1.5,2]}"],
    "float_range": ["[1.5,2]"],
    "frame": ["(1,2),(3,4)"],
    "inet": ["10.0.0.1", "10.0.0.1/8", "::ffff:1.2.3.4"],
    "int2vector": ["1 2"],
    "int4multirange": ["{}", "{[1,3), [5,7)}"],
    "int4range": ["[1,3)", "empty", "(,)"],
    "int8multirange": ["{(,3)}"],
    "int8range": ["[9007199254740993,)"],
    "jsonpath": ['$.a[*] ? (@ == "b")'],
    "line": ["{1,2,3}"],
    "lseg": ["[(1,2),(3,4)]"],
    "macaddr": ["08-00-2B-01-02-03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "money": ["1234.5"],
    "name": ["lamp"],
    "numeric": ["2.50", "0.00000001", "0.00000000", "1e40", "NaN", "-Infinity"],
    "nummultirange": ["{[1.50,2]}"],
    "numrange": ["(0.00000001,2.50]"],
    "oidvector": ["1 2"],
    "path": ["[(1,2),(3,4)]"],
    "pg_lsn": ["16/B374D848"],
    "pg_snapshot": ["10:20:14,15"],
    "plank": ['(3,"raw pine","a ""b"", c")', "(,,)"],
    "point": ["(1.5,2)"],
    "polygon": ["((0,0),(1,1),(2,0))"],
    "refcursor": ["portal"],
    "regclass": ["sample"],
    "regcollation": ['"C"'],
    "regconfig": ["english"],
    "regdictionary": ["simple"],
    "regnamespace": ["public"],
    "regoper": ["||/"],
    "regoperator": ["+(integer,integer)"],
    "regproc": ["now"],
    "regprocedure": ["abs(integer)"],
    "regrole": ["postgres"],
    "regtype": ["int4"],
    "sample": ["(1,a)"],
    "text": ["", "NULL", ' a,"b" \\ {c};\n\té😀 '],
    "tid": ["(1,2)"],
    "time": ["03:04:05", "24:00"],
    "timestamp": ["infinity", "0044-03-15 10:00 BC", "10000-01-01"],
    "timestamptz": ["-infinity", "0044-03-15 10:00Z BC"],
    "timetz": ["24:00+02"],
    "tsmultirange": ["{[2030-01-02 03:04,)}"],
    "tsquery": ["oak & !pine"],
    "tsrange": ["[2030-01-02 03:04,infinity]"],
    "tstzmultirange": ["{[2030-01-02 03:04+02,)}"],
    "tstzrange": ["[2030-01-02 03:04+02,)"],
    "tsvector": ["oak:1 pine:2A"],
    "txid_snapshot": ["10:20:14,15"],
    "uuid": ["00000000-0000-4000-8000-00000000000A"],
    "varbit": ["0010"],
    "varchar(9)": ["lamp "],
    "wood": ["oak", "raw pine", "NULL"],
    "xid": ["7"],
    "xid8": ["7"],
    "xml": ['<a b="c">é</a>'],
}
# JSON has a form of its own for these. Each is the type, what psql shows, and the result.
AS_JSON = [
    ("bool", "t", True),
    ("bytea", r"\x00ff", "AP8="),
    ("document", '{"a": 1}', {"a": 1}),
    ("float4", "0.1", 0.1),
    ("float4", "NaN", "NaN"),
    ("float8", "0.30000000000000004", 0.30000000000000004),
    ("float8", "-Infinity", "-Infinity"),
    ("int2", "-32768", -32768),
    ("int4", "2147483647", 2147483647),
    ("int8", "9223372036854775807", 9223372036854775807),
    ("interval", "1 year 1 mon -2 days +03:00:00.5", "P1Y1M-2DT3H0.5S"),
    ("json", '{"b": "é", "a": null}', {"b": "é", "a": None}),
    ("jsonb", '{"a": [1.5, true, 9007199254740993]}', {"a": [1.5, True, 9007199254740993]}),
    ("oid", "4294967295", 4294967295),
    ("positive", "3", 3),
    ("small_positive", "3", 3),
    ("time", "03:04:05.5", "03:04:05.500000"),
    ("timestamp", "2030-01-02 03:04:05.5", "2030-01-02T03:04:05.500000"),
    ("timestamptz", "2030-01-02 03:04:05+05:30", "2030-01-02T03:04:05+05:30"),
    ("timestamptz", "1800-01-02 03:04:05+05:53:28", "1800-01-02T03:04:05+05:53:28"),
    ("timetz", "03:04:05+02", "03:04:05+02:00"),
]
CASES = [(name, text, None) for name, texts in AS_SHOWN.items() for text in texts] + AS_JSON


def psql(url, expressions):
    command = ["psql", url, "-XAt", "--field-separator-zero", "-c", f"SELECT {', '.join(expressions)}"]
    return subprocess.check_output(command, encoding="utf-8").removesuffix("\n").split("\0")


def by_case(values):
    """Labels the values, so that a failure names the type."""
    return {f"{name} {text}": value for (name, text, _), value in zip(CASES, values, strict=True)}


@pytest.fixture(scope="module")
def types(in_process_server, postgres):
    url = postgres.new_database()
    zone = f"ALTER DATABASE {url.rpartition('/')[2]} SET TimeZone = 'Asia/Kolkata'"
    with postgres_at(in_process_server.admin, url, SETUP + zone) as database:
        literals = [f"$${text}$$::{name}" for name, text, _ in CASES]
        shown = psql(f"{url}?client_encoding=UTF8", literals)

        def select(expressions, **arguments):
            [row] = database.run_untyped(f"SELECT {', '.join(expressions)}", **arguments).result["rows"]
            return by_case(row.values())

        yield SimpleNamespace(
            database=database,
            literals=literals,
            shown=shown,
            results=[text if case[2] is None else case[2] for case, text in zip(CASES, shown, strict=True)],
            select=select,
        )


def test_the_cases_cover_every_built_in_type(types):
    # The types without an array are the planner's own, and cannot be written as a literal.
    built_in = """SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace
        AND typtype IN ('b', 'r', 'm') AND typarray <> 0 AND typname <> 'gtsvector'"""
    covered = ", ".join(f"pg_typeof({literal})" for literal in types.literals)
    assert types.database.execute(f"{built_in} AND oid NOT IN ({covered})") == []


def test_a_json_form_stands_for_what_psql_shows(types):
    assert types.shown[-len(AS_JSON) :] == [text for _, text, _ in AS_JSON]


def test_each_type_as_a_result(types):
    assert types.select(types.literals) == by_case(types.results)


def test_an_array_of_each_type_as_a_result(types):
    arrays = [f"ARRAY[[{literal}, NULL], [NULL, {literal}]]" for literal in types.literals]
    assert types.select(arrays) == by_case([[value, None], [None, value]] for value in types.results)


def test_a_domain_over_each_type_as_a_result(types):
    types.database.execute(";".join(f"CREATE DOMAIN d{n} AS {case[0]}" for n, case in enumerate(CASES)))
    domains = [f"{literal}::d{n}" for n, literal in enumerate(types.literals)]
    assert types.select(domains) == by_case(types.results)
    assert types.select(f"ARRAY[{domain}]" for domain in domains) == by_case([v] for v in types.results)


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("'{}'::wood[]", []),
        ("'[0:1]={oak,\"raw pine\"}'::wood[]", ["oak", "raw pine"]),
        ("ARRAY['{oak}'::woods, '{}'::woods]", [["oak"], []]),
        ("ROW(1, 'a \"b\"', NULL)", ["1", 'a "b"', None]),
        ("to_jsonb('(3,oak,)'::plank)", {"length": 3, "wood": "oak", "note": None}),
        ("'[0.0, 3.3333333333333333, 1e300]'::json", [0, 10 / 3, 1e300]),
        ("'[12345678901234567.89, 1e400, 1e-400]'::json", ["12345678901234567.89", "1e400", "1e-400"]),
        pytest.param("'1e5000'::jsonb", "1" + "0" * 5000, id="long integer"),
        ("ROW(NULL)", [None]),
        ("ARRAY[ROW(1, 'a')]", [["1", "a"]]),
        ("pg_sleep(0)", ""),
    ],
)
def test_other_results(types, expression, result):
    assert first_column(types.database.ask(f"SELECT {expression}")) == [result]


@pytest.mark.parametrize("depth", [300, 3000])
def test_json_that_is_too_deep_is_an_error(types, depth):
    refused = types.database.ask(f"SELECT (repeat('[', {depth}) || repeat(']', {depth}))::json")
    assert "nested too deeply" in refused.error["message"]


def test_what_psql_shows_as_an_argument(types):
    casts = [f":a{n}::{case[0]}" for n, case in enumerate(CASES)]
    assert types.select(casts, **{f"a{n}": text for n, text in enumerate(types.shown)}) == by_case(
        types.results
    )


def test_a_result_as_an_argument_and_in_a_list(types):
    # Nothing tells base64 from other text, so a query has to decode it.
    given = [
        shown if name == "bytea" else result
        for (name, _, _), shown, result in zip(CASES, types.shown, types.results, strict=True)
    ]
    casts = [f":a{n}::{case[0]}" for n, case in enumerate(CASES)]
    assert types.select(casts, **{f"a{n}": value for n, value in enumerate(given)}) == by_case(types.results)
    lists = {f"a{n}": [value, None, value] for n, value in enumerate(given)}
    assert types.select((f"{cast}[]" for cast in casts), **lists) == by_case(
        [v, None, v] for v in types.results
    )


DAY = "date '2030-01-02'"
PLACES = [
    ("'oak lamp' LIKE CONCAT('%', :a, '%')", {"a": "lamp"}, True),
    (f"concat(:a, :b), {DAY} = :c", {"a": "x", "b": None, "c": "2030-01-02"}, "x"),
    (f"concat(:a) = '2030-1-2' AND {DAY} = :a", {"a": "2030-1-2"}, True),
    ("concat(:a) <> '' AND gen_random_uuid() <> :b", {"a": "x", "b": "0" * 32}, True),
    ("concat(:a) FROM (VALUES (1)) AS one(n) GROUP BY n", {"a": "x"}, "x"),
    ("concat(:a, n) FROM (VALUES (1)) AS one(n) GROUP BY concat(:a, n)", {"a": "x"}, "x1"),
    ("'1'::text = :a AND 1 = :a", {"a": "1"}, True),
    ("format('%s-%s', :a, :b)", {"a": "x", "b": 2}, "x-2"),
    ("jsonb_build_object(:a, :b, 'c', :c)", {"a": "k", "b": "1", "c": ["x"]}, {"k": "1", "c": ["x"]}),
    ("(:a) IS NULL", {"a": None}, True),
    ("""'{"k": 1}'::jsonb ->> :a IS NOT NULL""", {"a": "k"}, True),
    ("""'{"k": 1}'::jsonb -> :a IS NULL""", {"a": "x"}, True),
    (
        f"ARRAY[to_jsonb({DAY} = :a), to_jsonb(:b), to_jsonb(:c)]",
        {"a": "2030-1-2", "b": "1", "c": "x"},
        [True, "1", "x"],
    ),
    ("'a'::char(3) = :a AND to_jsonb(:b) = '\"x\"'", {"a": "a ", "b": "x"}, True),
    (":a", {"a": ["x", "y,z"]}, ["x", "y,z"]),
    (":a", {"a": []}, []),
    (":a", {"a": [[1, 2], [3, None]]}, [[1, 2], [3, None]]),
    (":a", {"a": [{"k": 1}, 2]}, [{"k": 1}, 2]),
    (":a", {"a": 10**30}, str(10**30)),
    (":a::numeric", {"a": 0.12345678901234568}, "0.12345678901234568"),
    ("'1' IN (:a) AND to_jsonb(:b) = '\"x\"'", {"a": list(map(str, range(200))), "b": "x"}, True),
    ("cardinality(:a) = 0 OR 1 = ANY(:a)", {"a": []}, True),
    ("cardinality(:a)", {"a": ["x", "y"]}, 2),
    (f"x FROM unnest(:a) AS x WHERE {DAY} = ANY(:b)", {"a": ["x"], "b": ["2030-1-2"]}, "x"),
    ("2 = ANY(:a)", {"a": [1.5, 2, 2**40]}, True),
    ("2 = ANY(:a)", {"a": [1, "2"]}, True),
    ("2 = ANY(:a)", {"a": []}, False),
    ("ARRAY[1, 2]::int8[] @> :a", {"a": [2]}, True),
    ("'{oak}'::woods && :a", {"a": ["oak"]}, True),
    ("'oak'::wood IN (:a)", {"a": ["oak", "raw pine"]}, True),
    (":a::jsonb", {"a": []}, []),
    (":a::document", {"a": [1, 2]}, [1, 2]),
    ("'[\"x\", 1]'::jsonb @> :a AND '[\"x\", 1]'::jsonb @> :b", {"a": ["x"], "b": [1]}, True),
    ('\'{"x": 1, "y": 2}\'::jsonb - :a', {"a": ["x"]}, {"y": 2}),
    ("json_typeof(:a)", {"a": {"k": 1}}, "object"),
    ("jsonb_populate_record(NULL::plank, :a)", {"a": {"length": 3, "wood": "oak"}}, "(3,oak,)"),
    ("decode(:a, 'base64')", {"a": "AP8="}, "AP8="),
]


@pytest.mark.parametrize(("expression", "arguments", "result"), PLACES)
def test_an_argument_takes_the_type_that_its_place_needs(types, expression, arguments, result):
    assert first_column(types.database.run_untyped(f"SELECT {expression}", **arguments)) == [result]


@pytest.mark.parametrize("seed", range(175, 185))
def test_arguments_find_their_types_among_others(types, seed):
    plain = [
        place for place in PLACES if "FROM" not in place[0] and not place[0].startswith("concat(:a, :b)")
    ]
    chosen = random.Random(seed).choices(plain, k=5)
    columns = [re.sub(r"(?<!:):([abc])\b", rf":\1_{n}", place[0]) for n, place in enumerate(chosen)]
    arguments = {f"{name}_{n}": value for n, place in enumerate(chosen) for name, value in place[1].items()}
    [row] = types.database.run_untyped(f"SELECT {', '.join(columns)}", **arguments).result["rows"]
    assert list(row.values()) == [place[2] for place in chosen]


@pytest.mark.parametrize(
    ("expression", "value", "complaint"),
    [
        ("'x'::text = :a", ["x"], "text = text[]"),
        ("'x'::text = :a", 1, "text = integer"),
        ("'x' = lower(:a)", ["x"], "lower(text[]) does not exist"),
        (":a::int4range", [1, 5], "cannot cast"),
        (":a::plank", {"length": 3}, "cannot cast"),
        (":a::small_positive", 10, "violates check constraint"),
        (":a::wood[]", ["elm"], "invalid input value for enum"),
        (":a", [["x"], "y"], "malformed array"),
        (":a", ["\0"], "NUL"),
        (":a, $2", "x", "no parameter $2"),
        ("to_jsonb(:a), nope", "x", '"nope" does not exist'),
    ],
)
def test_an_argument_that_does_not_fit_is_an_error(types, expression, value, complaint):
    assert complaint in types.database.run_untyped(f"SELECT {expression}", a=value).error["message"]
