"""A list as the argument of `IN (:name)`, on every database."""

import pytest

from executor.connections.engines.lists import MAX_LIST_VALUES
from tests.databases import first_column


@pytest.fixture(params=["lite", pytest.param("shared_pg", marks=pytest.mark.slow)])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("condition", "items", "ids"),
    [
        ("name IN (:items)", ["a", "c"], [1, 3]),
        ("name NOT IN (:items)", ["a", "c"], [2]),
        ("name IN (:items)", [], []),
        ("name NOT IN (:items)", [], [1, 2, 3]),
        ("NOT id IN (:items)", [], [1, 2, 3]),
        ("nullif(id, 2) NOT IN (:items)", [], [1, 2, 3]),
        ("name not /* , */ in( -- )\r\n :items\n)", ["b"], [1, 3]),
        ("name not /* , */ in( -- )\r\n :items\n)", [], [1, 2, 3]),
        ("name IN (:items)", "b", [2]),
        ("name IN (:items)", ["a,b", "c') OR ('1'='1", ":items", "{a}"], []),
        ("id IN (:items)", [1, "2", 2.5, 2**40, None], [1, 2]),
        ("id NOT IN (:items)", [1, None], []),
        ("name IN (:items, lower('B'))", ["a"], [1, 2]),
        ("name IN (:items, coalesce(NULL, 'b'), :items)", [], [2]),
        ("name IN (:items, :items)", [], []),
        ("id IN (SELECT id FROM scratch WHERE name IN (:items))", ["b"], [2]),
        ("id IN (1, CASE WHEN 'b' IN (:items) THEN 2 END)", ["b"], [1, 2]),
        ("(id, name) IN (:items)", [[1, "a"], [2, "c"], [3, "c"]], [1, 3]),
        ("(id, name) NOT IN (:items)", [], [1, 2, 3]),
        (":items IS NULL OR name IN (:items)", None, [1, 2, 3]),
        (":items IS NULL OR name IN (:items)", ["c"], [3]),
        (":items IS NULL OR name IN (:items)", [], []),
    ],
)
def test_a_list_stands_for_its_items(database, condition, items, ids):
    answer = database.run_untyped(f"SELECT id FROM scratch WHERE {condition} ORDER BY id", items=items)
    assert first_column(answer) == ids


@pytest.mark.parametrize(
    "item", ["(:items)", "CAST(:items AS varchar(9))", ":items::text", "lower(trim(:items))"]
)
def test_a_list_inside_an_item_is_refused_and_not_taken_for_one_text(database, item):
    answer = database.run_untyped(f"SELECT id FROM scratch WHERE name NOT IN ({item})", items=["a"])
    assert "write IN (:items)" in answer.error["message"]


@pytest.mark.parametrize(
    "condition", ["ARRAY[name] IN (:items::text[])", "jsonb_build_array(name) IN (:items::jsonb)"]
)
def test_a_list_that_is_cast_to_an_array_or_json_stays_whole(shared_pg, condition):
    assert first_column(shared_pg.run_untyped(f"SELECT id FROM scratch WHERE {condition}", items=["b"])) == [
        2
    ]


def test_an_items_name_never_clashes_with_another_argument(database):
    query = "SELECT id FROM scratch WHERE id IN (:a) OR id IN (:a_, :a_0, :a__0) ORDER BY id"
    assert first_column(database.run_untyped(query, a=[1], a_=[7], a_0=2, a__0=3)) == [1, 2, 3]


def test_a_list_must_be_declared(lite):
    assert lite.run("SELECT id FROM scratch WHERE name IN (:names)", {"names": ["a"]}).paths == ["names"]


def test_one_list_may_be_both_items_and_a_whole(lite, shared_pg):
    for database, whole in ((shared_pg, "= ANY(:ids)"), (lite, "IN (SELECT value FROM json_each(:ids))")):
        query = f"SELECT id FROM scratch WHERE id IN (:ids) AND id + 1 {whole}"
        assert first_column(database.run_untyped(query, ids=[2, 3])) == [2]


def test_the_longest_list(database):
    query = "SELECT id FROM scratch WHERE id IN (:ids) AND name <> :name"
    ids = list(range(2, MAX_LIST_VALUES + 2))
    assert first_column(database.run_untyped(query, ids=ids, name="b")) == [3]
    refused = database.run_untyped(query, ids=[0, *ids], name="b").error
    assert refused["fault"] == "caller"
    assert f"at most {MAX_LIST_VALUES:,} values" in refused["message"]


@pytest.mark.parametrize("items", [[[1, "a"], [2]], [[1, "a"], 2], [[]]])
def test_rows_of_unlike_lengths_are_the_callers_mistake(database, items):
    refused = database.run_untyped("SELECT id FROM scratch WHERE (id, name) IN (:items)", items=items).error
    assert refused["fault"] == "caller"
    assert "lists of one length" in refused["message"]


def test_a_python_tool_may_pass_a_list(api, lite):
    code = f"""
from toolcrib import Context

def f(context: Context):
    return context.sql("{lite.connection}", "SELECT id FROM scratch WHERE name IN (:names)", {{"names": ("b",)}})
"""
    name = api.define("python", {"code": code, "connections": [lite.connection]}).expect(201)["name"]
    assert first_column(api.call(name)) == [2]
