"""Databases for SQL tools to read and change."""

import contextlib
from types import SimpleNamespace

import psycopg

SETUP = (
    "CREATE TABLE scratch (id INTEGER, name TEXT); INSERT INTO scratch VALUES (1, 'a'), (2, 'b'), (3, 'c')"
)


def database_at(api, url, execute, **connection_fields):
    """Makes a connection to the database. `execute` runs SQL on it directly, bypassing the product."""
    connection = api.connection("sql", url, **connection_fields)

    def tool(query, fields=None, **spec):
        return api.define("sql", {"connection": connection, "query": query, **spec}, **(fields or {})).expect(
            201
        )["name"]

    def run_untyped(query, **arguments):
        """Runs the query as a tool whose parameters take any JSON value."""
        parameters = {"type": "object", "properties": {name: {} for name in arguments}}
        return api.call(tool(query, {"parameters": parameters}), arguments)

    def statement(text, fields=None, **spec):
        spec = {"connection": connection, "statement": text, **spec}
        return api.define("sql", spec, **(fields or {})).expect(201)["name"]

    def write(text, max_affected_rows=1, **arguments):
        """Runs the statement as a tool whose parameters take any JSON value."""
        parameters = {"type": "object", "properties": {name: {} for name in arguments}}
        return api.call(
            statement(text, {"parameters": parameters}, max_affected_rows=max_affected_rows), arguments
        )

    whole_query_tools = []

    def ask(query):
        """Runs the query through `query_from`."""
        if not whole_query_tools:
            spec = {"connection": connection, "query_from": "sql"}
            whole_query_tools.append(api.define("sql", spec).expect(201)["name"])
        return api.call(whole_query_tools[0], {"sql": query})

    return SimpleNamespace(
        url=url,
        connection=connection,
        tool=tool,
        execute=execute,
        run=lambda query, arguments=None, **spec: api.call(tool(query, **spec), arguments),
        run_untyped=run_untyped,
        ask=ask,
        statement=statement,
        write=write,
    )


@contextlib.contextmanager
def postgres_at(api, url, setup=SETUP, **connection_fields):
    with psycopg.connect(url, autocommit=True, client_encoding="UTF8", prepare_threshold=None) as connection:

        def execute(query):
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else []

        execute(setup)
        yield database_at(
            api, url.replace("postgresql:", "postgresql+psycopg:"), execute, **connection_fields
        )


def first_column(answer):
    return [next(iter(row.values())) for row in answer.result["rows"]]
