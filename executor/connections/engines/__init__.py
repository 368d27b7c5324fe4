"""The table of SQL engines."""

from executor.connections.engines.base import Engine
from executor.connections.placeholders import likely_mysql_dialect

ENGINES = {
    "sqlite": Engine(
        url_pattern=r"sqlite(\+\w+)?:///[^?]",
        url_example="sqlite:///FILE",
        telemetry_name="sqlite",
        driver_module="executor.connections.engines.sqlite",
        writer_module="executor.connections.engines.sqlite_writes",
    ),
    "postgres": Engine(
        url_pattern=r"postgres(ql)?(\+\w+)?://",
        url_example="postgresql://USER:PASSWORD@HOST/DATABASE",
        telemetry_name="postgresql",
        driver_module="executor.connections.engines.postgres",
        writer_module="executor.connections.engines.postgres_writes",
    ),
    "mysql": Engine(
        url_pattern=r"(mysql|mariadb)(\+\w+)?://",
        url_example="mysql://USER:PASSWORD@HOST/DATABASE",
        telemetry_name="mysql",
        driver_module="executor.connections.engines.mysql",
        writer_module="executor.connections.engines.mysql_writes",
        dialect_of=likely_mysql_dialect,
    ),
}


def engine_for(url: str) -> Engine | None:
    """Returns the engine that a URL in SQLAlchemy's form names. Any +driver in the URL is ignored."""
    for engine in ENGINES.values():
        if engine.accepts(url):
            return engine
    return None
