"""Runs a function on a thread of its own, so that the call can end at its deadline even if the function does not."""

import asyncio
import contextlib
import inspect
import queue
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure, invalid_input, raised_by_tool
from executor.kinds.functions.discovery import Function
from executor.sdk.authoring import Context, ToolError, connect, save_session
from executor.sdk.results import NotJSON, to_json
from executor.sdk.signatures.convert import BadArgument, convert_arguments

_MOST_OVERDUE = 32
_overdue: Counter[str] = Counter()
_lock = threading.Lock()


class _Run:
    """Everything that the function yields, asks or returns goes as a message to the call's own thread."""

    def __init__(
        self, function: Function, arguments: dict[str, Any], context: Context, deadline: Deadline
    ) -> None:
        self.function, self.arguments, self.deadline = function, arguments, deadline
        self.context = connect(context, self.ask)
        self.messages: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self.abandoned = self.finished = False

    def ask(self, *request: Any) -> Any:
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.messages.put((answers, *request))
        while not self.abandoned:
            with contextlib.suppress(queue.Empty):
                return answers.get(timeout=0.2)
        raise ToolError("cancelled", "The call is over.")

    def work(self) -> None:
        try:
            result = self.result()
            save_session(self.context)
            self.messages.put((None, result, None))
        except BaseException as error:
            self.messages.put((None, None, error))
        finally:
            with _lock:
                self.finished = True
                _overdue[self.function.name] -= self.abandoned

    def result(self) -> Any:
        function = self.function.instantiate()
        arguments = convert_arguments(function, self.arguments, self.function.evaluate)
        outcome = function(
            **arguments, **dict.fromkeys(self.function.described["context_parameters"], self.context)
        )
        if inspect.isawaitable(outcome) or inspect.isasyncgen(outcome):
            outcome = asyncio.run(self.until_abandoned(outcome))
        elif self.function.described["streams"]:
            with contextlib.closing(outcome):
                for chunk in outcome:
                    self.emit(chunk)
            return None
        return to_json(outcome, config.max_nesting)

    def emit(self, chunk: Any) -> None:
        self.ask("chunk", to_json(chunk, config.max_nesting - 1))

    async def until_abandoned(self, outcome: Any) -> Any:
        async def drain() -> None:
            async with contextlib.aclosing(outcome):
                async for chunk in outcome:
                    self.emit(chunk)

        task = asyncio.ensure_future(drain() if inspect.isasyncgen(outcome) else outcome)
        while not task.done() and not self.abandoned:
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        return await task


def run(
    function: Function,
    arguments: dict[str, Any],
    context: Context,
    deadline: Deadline,
    emit: Callable[[Any], None],
    relay: Callable[[str, Any], list[Any]],
) -> Any:
    if _overdue[function.name] >= _MOST_OVERDUE:
        raise Failure(
            "unavailable",
            "Too many earlier calls to this tool are still stuck. Try again later.",
            retry_after=5,
        )
    state = _Run(function, arguments, context, deadline)
    threading.Thread(target=state.work, name=f"tool {function.name}", daemon=True).start()
    try:
        while True:
            try:
                answers, first, second = state.messages.get(timeout=deadline.next_wait())
            except queue.Empty:
                continue
            if answers is not None and first == "chunk":
                emit(second)
                answers.put(None)
            elif answers is not None:
                answers.put(relay(first, second))
            elif second is not None:
                raise _failure(second)
            else:
                return first
    finally:
        with _lock:
            state.abandoned = True
            _overdue[function.name] += not state.finished


def _failure(error: BaseException) -> Failure:
    if isinstance(error, BadArgument):
        return invalid_input([{"path": error.path, "message": str(error)}])
    if isinstance(error, NotJSON):
        return Failure("invalid_output", f"The result cannot be sent as JSON: {error}.", started=True)
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, ToolError):
        return raised_by_tool(str(error.code), str(error.message), error.retry, trace)
    # Its text stays in the record: unlike stored code, this code holds secrets that Toolcrib does not know.
    return raised_by_tool("tool_error", f"The tool failed with {type(error).__name__}.", False, trace)
