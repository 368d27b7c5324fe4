"""Statements that write, on a SQL connection that allows them. Each runs in a transaction of its own."""

from collections.abc import Callable
from typing import Any

from executor.connections.engines.writes import Unsupported, Write
from executor.connections.open_connection import OpenConnection
from executor.connections.sql import engine_of, require_runnable
from executor.core.deadline import Deadline
from executor.core.errors import NOTHING_CHANGED, Delivery, Failure, RolledBackAtDeadline
from executor.telemetry import tracing


def not_writable(name: str) -> str:
    return f"The connection {name} is not writable. An admin can mark it so."


def counted_rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def execute(
    connection: OpenConnection, write: Write, deadline: Deadline, check_result: Callable[[Any], None]
) -> dict[str, Any]:
    """Runs the statement, and commits it unless it is a trial or `check_result` raises.

    A Failure's `delivery` says whether the database is surely unchanged.
    """
    try:
        with connection.scrubbing_failures():
            return _execute(connection, write, deadline, check_result)
    except TimeoutError:
        raise RolledBackAtDeadline from None
    except Unsupported as reason:
        message = f"The statement was not run. {connection.scrubber.text(str(reason))}"
        raise Failure("tool_error", message, started=True, delivery=Delivery.ROLLED_BACK) from None
    except Failure as failure:
        if failure.delivery is not Delivery.INTERRUPTED:
            failure.delivery = Delivery.ROLLED_BACK
            failure.message = f"{failure.message} {NOTHING_CHANGED}"
        raise


def _execute(
    connection: OpenConnection, write: Write, deadline: Deadline, check_result: Callable[[Any], None]
) -> dict[str, Any]:
    if not connection.address.writable:
        raise Failure("tool_error", not_writable(connection.name), started=True)
    require_runnable(connection, write.text, write.values)
    engine = engine_of(connection)
    span = tracing.Span(f"statement {connection.name}", tracing.current(), "CLIENT")
    span.set_attributes({"db.system.name": engine.telemetry_name})
    with span, connection.pool.slot(deadline), engine.writer.change(connection, write, deadline) as change:
        if change.affected > write.max_affected_rows:
            message = (
                f"The statement would have changed {counted_rows(change.affected)}, and may change at most "
                f"{write.max_affected_rows:,}, so it was rolled back. Send arguments that match fewer rows."
            )
            raise Failure("too_many_rows", message, started=True)
        result = {"affected": change.affected, "rows": connection.scrubbed(change.rows, deadline)}
        # Whatever could still fail the call comes before the commit, so that a failure means no change.
        check_result(result)
        deadline.remaining()
        if not write.is_trial:
            change.commit()
    return result
