"""SQL tools that return a column as an attachment."""

import pytest

from tests.executor.pipeline.test_attachments import CHART, FIGURES, PDF, PNG, encoded


def binary(database, data):
    return f"decode('{data.hex()}', 'hex')" if database.url.startswith("postgres") else f"x'{data.hex()}'"


def test_a_binary_column_becomes_a_file_with_its_name_and_type(api, database):
    query = (
        f"SELECT {binary(database, PDF)} AS scan, '2027/q3.pdf' AS name, 'application/pdf' AS mime "
        f"UNION ALL SELECT {binary(database, PNG)}, NULL, 'a picture' UNION ALL SELECT NULL, 'gone.txt', NULL"
    )
    name = database.tool(query, attachments={"scan": {"name_from": "name", "media_type_from": "mime"}})
    answer = api.call(name)
    assert [row["scan"] for row in answer.result["rows"]] == [{"attachment": 0}, {"attachment": 1}, None]
    assert answer["attachments"] == [FIGURES, CHART]


def test_a_column_of_text_is_read_as_base64(api, lite):
    answer = api.call(lite.tool(f"SELECT '{encoded(PNG)}' AS scan", rows="one", attachments={"scan": {}}))
    assert answer.result == {"scan": {"attachment": 0}}
    assert answer["attachments"] == [CHART]


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("SELECT 'Dear Ada,' AS scan, 'a' AS name", "Cast it to a binary type"),
        ("SELECT 5 AS scan, 'a' AS name", "Cast it to a binary type"),
        ("SELECT x'00' AS scan", "no column name"),
        ("SELECT 'a' AS name", "no column scan"),
    ],
)
def test_a_column_that_is_missing_or_no_file_is_the_tools_mistake(api, lite, query, advice):
    error = api.call(lite.tool(query, attachments={"scan": {"name_from": "name"}})).error
    assert error["code"] == "tool_error"
    assert advice in error["message"]


def test_a_statement_cannot_have_attachments(api, lite):
    spec = {"connection": lite.connection, "statement": "DELETE FROM scratch", "attachments": {"name": {}}}
    assert "spec.attachments" in api.define("sql", spec).paths
