"""Finds out whether a statement on PostgreSQL can make a change that a rollback does not undo."""

import re

from executor.connections.engines.postgres_types import Session
from executor.connections.engines.writes import Unsupported

LASTING_FUNCTIONS = {
    *("setval", "dblink", "dblink_exec", "dblink_send_query", "lo_export", "pg_file_write"),
    *("pg_cancel_backend", "pg_terminate_backend"),
}
# A write to a table can lead to its partitions, and by a cascade to the tables that refer to it.
_TABLES = """WITH RECURSIVE links(source, target) AS (
    SELECT inhparent, inhrelid FROM pg_catalog.pg_inherits
    UNION ALL SELECT confrelid, conrelid FROM pg_catalog.pg_constraint
        WHERE contype = 'f' AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r'))
    UNION ALL SELECT r.ev_class, d.refobjid FROM pg_catalog.pg_rewrite AS r JOIN pg_catalog.pg_depend AS d
        ON d.objid = r.oid AND d.classid = 'pg_catalog.pg_rewrite'::regclass
        AND d.refclassid = 'pg_catalog.pg_class'::regclass
), reached(oid) AS (
    SELECT c.oid FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace
        WHERE c.relname = ANY(%(tables)s) AND n.nspname = coalesce(%(schema)s, n.nspname)
    UNION SELECT target FROM links JOIN reached ON source = oid
) SELECT c.relname, c.relkind = 'f', p.prosrc FROM reached JOIN pg_catalog.pg_class AS c USING (oid)
    LEFT JOIN pg_catalog.pg_trigger AS t ON t.tgrelid = c.oid AND NOT t.tgisinternal
    LEFT JOIN pg_catalog.pg_proc AS p ON p.oid = t.tgfoid"""
_FUNCTIONS = """SELECT pg_catalog.pg_get_functiondef(oid) FROM pg_catalog.pg_proc
    WHERE proname = ANY(%s) AND provolatile = 'v' AND prokind IN ('f', 'p')"""
_NAME = r'(?:"[^"]++"|\w++)'
_WRITTEN = re.compile(
    rf"\b(?:INTO|UPDATE|DELETE\s++FROM|TRUNCATE(?:\s++TABLE)?)\s++(?:ONLY\s++)?(?:{_NAME}\.)?({_NAME})",
    re.IGNORECASE,
)
_CALLED = re.compile(rf"(?<!\w)({_NAME})\s*+\(")


def refuse_lasting_changes(
    database: Session, schema: str, table: str, statement: str, *, is_trial: bool
) -> None:
    """Follows triggers and functions by the names in their source. SQL that they put together is not seen.

    A trigger that calls one of LASTING_FUNCTIONS stops only a trial, since its author meant it for real writes.
    """
    if not is_trial and not database.execute("SELECT FROM pg_catalog.pg_foreign_table LIMIT 1").rowcount:
        return
    seen_tables, seen_functions = set[str](), set[str]()
    sources = _trigger_sources(database, {table}, schema)
    functions = _names(_CALLED, [statement])
    while sources or functions:
        tables = _names(_WRITTEN, sources) - seen_tables
        functions = (functions | _names(_CALLED, sources)) - seen_functions
        if is_trial and (lasting := functions & LASTING_FUNCTIONS):
            raise Unsupported(f"It leads to a call of {min(lasting)}, which a rollback cannot undo.")
        seen_tables |= tables
        seen_functions |= functions
        sources = _trigger_sources(database, tables, None)
        sources += [source for [source] in database.execute(_FUNCTIONS, [list(functions)])]
        functions = set()


def _names(pattern: re.Pattern[str], sources: list[str]) -> set[str]:
    found = (name for source in sources for name in pattern.findall(source))
    return {name.strip('"') if name.startswith('"') else name.lower() for name in found}


def _trigger_sources(database: Session, tables: set[str], schema: str | None) -> list[str]:
    sources = []
    for name, is_foreign, source in database.execute(_TABLES, {"tables": list(tables), "schema": schema}):
        if is_foreign:
            raise Unsupported(
                f"It can change {name}, a foreign table, which this database cannot promise to roll back. "
                "Connect to the database that holds it."
            )
        if source:
            sources.append(source)
    return sources
