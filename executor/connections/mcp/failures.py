"""Turns what went wrong with an MCP server into a Failure that says whether the request may be repeated."""

import httpx2
import mcp_types
from mcp import MCPError
from mcp.client import InputRequiredRoundsExceededError
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from executor.connections import http_replies
from executor.connections.http_transport import Response, interrupted, too_large_a_reply
from executor.connections.mcp.stdio_transport import StdioTransport
from executor.connections.mcp.tracking import TrackedRequest
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure, printable

_INPUT_REQUESTS = {
    "sampling/createMessage": "sampling (an answer from the client's model)",
    "elicitation/create": "elicitation (an answer from the client's user)",
    "roots/list": "roots (the client's folders)",
}
_NEEDS_INPUT = (mcp_types.MISSING_REQUIRED_CLIENT_CAPABILITY, mcp_types.URL_ELICITATION_REQUIRED)
_NOT_SUPPORTED = (
    "which Toolcrib does not pass on. Call it with arguments that need none, or use another tool."
)


def input_request_refusal(method: str) -> str:
    return f"The tool asked for {_INPUT_REQUESTS.get(method, method)}, {_NOT_SUPPORTED}"


def of_start(
    connection: OpenConnection, error: BaseException, handshake: TrackedRequest, stdio: StdioTransport | None
) -> Failure:
    """The failure of every call that waited for a session which could not be opened."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Failure):
        failure = error
    elif stdio:
        cause = stdio.ending or "The server's process did not answer as an MCP server does."
        failure = connection.unreachable(f"{cause}\n{stdio.printed}".strip())
    elif isinstance(error, TimeoutError):
        failure = connection.unreachable("The server did not finish opening a session in time.")
    else:
        failure = of_request(connection, error, handshake, None)
    failure.delivery = Delivery.NEVER_SENT
    return failure.without_frames()


def of_request(
    connection: OpenConnection, error: BaseException, tracked: TrackedRequest, stdio: StdioTransport | None
) -> Failure:
    if isinstance(error, Failure):
        return error
    was_sent = tracked.abandon()
    if failure := tracked.failure:
        if not was_sent:
            failure.delivery = Delivery.NEVER_SENT
        elif failure.delivery is Delivery.NEVER_SENT:  # It was the attempt to resume the reply that failed.
            return interrupted(connection, failure.traceback or "")
        else:
            failure.delivery = Delivery.INTERRUPTED
        return failure
    if tracked.refusal and not (isinstance(error, MCPError) and _holds_rpc_error(tracked.refusal)):
        return _of_status(connection, tracked.refusal, resendable=tracked.resendable)
    if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
        # The SDK makes up an error with this code for a reply that holds no message.
        if tracked.reply_held_no_message and error.code == mcp_types.INVALID_REQUEST:
            return _not_mcp(connection, "It is neither JSON nor a stream of events. Check the address.")
        return _of_rpc_error(connection, error)
    if isinstance(error, ValidationError):
        return _not_mcp(connection, _first_problem(error))
    if isinstance(error, InputRequiredRoundsExceededError | RuntimeError):
        return _not_mcp(connection, str(error).partition(";")[0])
    cause = (stdio and stdio.ending) or str(error.__cause__ or error) or "The connection closed."
    if not was_sent:
        return connection.unreachable(cause)
    if (stdio and stdio.failure) or isinstance(error, httpx2.SSEError):
        failure = too_large_a_reply()
        failure.delivery = Delivery.INTERRUPTED
        return failure
    return interrupted(connection, cause)


def _holds_rpc_error(response: Response) -> bool:
    """With these statuses MCP sends an error of its own. The others speak of the address, or of our credentials."""
    try:
        mcp_types.JSONRPCError.model_validate_json(response.body)
    except ValueError:
        return False
    return response.status in (400, 404)


def _of_status(connection: OpenConnection, response: Response, *, resendable: bool) -> Failure:
    if response.status < 400:
        return connection.misconfigured(
            f"its server answered HTTP {response.status}, a redirect that is not followed. Give the final address."
        )
    failure = http_replies.status_failure(connection, response, Deadline(5), None, safe=resendable)
    if failure.fault == "caller":  # The caller chooses neither the address nor the form of the request.
        return connection.misconfigured(f"no MCP server accepts requests at its address. {failure.message}")
    if response.status == 401:
        failure.delivery = Delivery.NEVER_SENT
    return failure


def _of_rpc_error(connection: OpenConnection, error: MCPError) -> Failure:
    if (
        error.code == mcp_types.PARSE_ERROR
    ):  # The SDK's message quotes a piece of the reply, cut at any point.
        return _not_mcp(connection, "It is not a JSON-RPC message.")
    said = printable(connection.scrubber.text(error.message), 2000)
    if error.code in _NEEDS_INPUT:
        message = f"The tool asked for sampling or elicitation, {_NOT_SUPPORTED} The server said: {said}"
        return Failure("upstream_error", message, started=True)
    if error.code == mcp_types.CONNECTION_CLOSED and said.startswith("SSE stream failed"):
        return _not_mcp(connection, said)
    return Failure(
        "upstream_error",
        f"The MCP server answered with the error {error.code}: {said}",
        fault="caller" if error.code == mcp_types.INVALID_PARAMS else "upstream",
        started=True,
        delivery=Delivery.SERVER_ERROR if error.code == mcp_types.INTERNAL_ERROR else None,
    )


def _not_mcp(connection: OpenConnection, problem: str) -> Failure:
    message = f"The reply of the server behind {connection.name} is not valid MCP. {problem}"
    return Failure("upstream_error", printable(message, 1000), started=True, delivery=Delivery.INTERRUPTED)


def _first_problem(error: ValidationError) -> str:
    problem = error.errors(include_input=False)[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}."
