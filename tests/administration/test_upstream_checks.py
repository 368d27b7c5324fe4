"""A query is shown to its database before it goes live."""

import pytest

from tests.servers import free_port

GOOD = {"connection": "catalog", "query": "SELECT id FROM courses"}
BAD_QUERIES = ["SELEC id FROM courses", "SELECT nope FROM courses", "UPDATE courses SET weeks = 1"]


@pytest.mark.parametrize("query", BAD_QUERIES)
def test_a_rejected_query_does_not_replace_one_that_works(api, query):
    tool = api.define("sql", GOOD)["name"]
    refused = api.define("sql", GOOD | {"query": query}, tool)
    assert refused.refusal == (422, "invalid_definition")
    assert refused.paths == ["spec.query"]
    api.put(
        f"tools/{tool}",
        {"kind": "sql", "description": "A draft.", "spec": GOOD | {"query": query}},
        draft="true",
    ).expect(200)
    assert api.post(f"tools/{tool}/publish", {}).paths == ["spec.query"]
    assert api.call(tool).status == 200


def test_a_tool_may_be_published_ahead_of_its_table_with_a_warning(api):
    first = api.define("sql", GOOD | {"query": "SELECT 1 FROM later"}).expect(201)
    second = api.define("sql", GOOD | {"query": "SELECT 2 FROM later"}, first["name"]).expect(200)
    assert first["warnings"] == ["Every call will fail. The database says: no such table: later."]
    assert second["warnings"] == first["warnings"]


def test_a_database_that_is_down_gives_a_warning(api):
    connection = api.connection("sql", f"postgresql://nobody@127.0.0.1:{free_port()}/none")
    [warning] = api.define("sql", GOOD | {"connection": connection}).expect(201)["warnings"]
    assert warning.startswith("It could not be checked.")
