"""Runs a function on a thread of its own, so that the call can end at its deadline even if the function does not."""

import asyncio
import contextlib
import inspect
import queue
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from executor.core.config import config
from executor.core.errors import Failure, invalid_input, raised_by_tool
from executor.kinds.functions.discovery import Function
from executor.kinds.job import Job
from executor.limits.concurrency import overloaded
from executor.sdk.authoring import ToolError, connect, save_session
from executor.sdk.results import NotJSON, to_json
from executor.sdk.signatures.convert import BadArgument, convert_arguments

# A thread cannot be killed, so a tool with this many still running past their deadline is refused.
_MAX_OVERDUE_THREADS = 32
_overdue_threads: Counter[str] = Counter()
_lock = threading.Lock()


class _Question(NamedTuple):
    """A chunk or a request to the Context. The function's thread waits for the answer."""

    service: str
    request: Any
    answers: queue.SimpleQueue[Any]


class _Returned(NamedTuple):
    result: Any


class _FunctionThread:
    """Runs the function. Whatever that yields, asks, returns or raises goes as a message to the call's thread."""

    def __init__(self, function: Function, job: Job) -> None:
        self.function = function
        self.arguments = job.arguments
        self.context = connect(job.context, self.ask)
        self.messages: queue.SimpleQueue[_Question | _Returned | BaseException] = queue.SimpleQueue()
        self.abandoned = False  # The call is over, and nobody reads the messages.
        self.finished = False

    def ask(self, service: str, request: Any) -> Any:
        question = _Question(service, request, queue.SimpleQueue())
        self.messages.put(question)
        while not self.abandoned:
            with contextlib.suppress(queue.Empty):
                return question.answers.get(timeout=0.2)
        raise ToolError("cancelled", "The call is over.")

    def run(self) -> None:
        try:
            result = self.call_function()
            save_session(self.context)
            self.messages.put(_Returned(result))
        except BaseException as error:
            self.messages.put(error)
        finally:
            with _lock:
                self.finished = True
                if self.abandoned:
                    _overdue_threads[self.function.name] -= 1

    def abandon(self) -> None:
        with _lock:
            self.abandoned = True
            if not self.finished:
                _overdue_threads[self.function.name] += 1

    def call_function(self) -> Any:
        """The result as a JSON value, or None after the last chunk of a generator."""
        target, signature = self.function.instantiate(), self.function.signature
        arguments = convert_arguments(target, self.arguments, self.function.evaluate)
        outcome = target(**arguments, **dict.fromkeys(signature.context_parameters, self.context))
        if inspect.isawaitable(outcome) or inspect.isasyncgen(outcome):
            outcome = asyncio.run(self.await_until_abandoned(outcome))
        elif signature.streams:
            with contextlib.closing(outcome):
                for chunk in outcome:
                    self.emit(chunk)
            return None
        return to_json(outcome, config.max_nesting)

    def emit(self, chunk: Any) -> None:
        # The result is the list of chunks, which adds one level of nesting.
        self.ask("chunk", to_json(chunk, config.max_nesting - 1))

    async def await_until_abandoned(self, outcome: Any) -> Any:
        """Unlike a thread, a coroutine can be cancelled once the call is over."""

        async def emit_all() -> None:
            async with contextlib.aclosing(outcome):
                async for chunk in outcome:
                    self.emit(chunk)

        task = asyncio.ensure_future(emit_all() if inspect.isasyncgen(outcome) else outcome)
        while not task.done() and not self.abandoned:
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        return await task


def run_in_thread(function: Function, job: Job, answer: Callable[[str, Any], list[Any]]) -> Any:
    """Returns the function's result. `answer` serves its requests to the Context, on the calling thread."""
    if _overdue_threads[function.name] >= _MAX_OVERDUE_THREADS:
        raise overloaded("Too many earlier calls to this tool are still stuck.", retry_after=5)
    thread = _FunctionThread(function, job)
    threading.Thread(target=thread.run, name=f"tool {function.name}", daemon=True).start()
    try:
        while True:
            try:
                event = thread.messages.get(timeout=job.deadline.next_wait())
            except queue.Empty:
                continue
            if isinstance(event, _Returned):
                return event.result
            if isinstance(event, BaseException):
                raise _as_failure(event)
            if event.service == "chunk":
                job.emit(event.request)
                event.answers.put(None)
            else:
                event.answers.put(answer(event.service, event.request))
    finally:
        thread.abandon()


def _as_failure(error: BaseException) -> Failure:
    if isinstance(error, BadArgument):
        return invalid_input([{"path": error.path, "message": str(error)}])
    if isinstance(error, NotJSON):
        return Failure("invalid_output", f"The result cannot be sent as JSON: {error}.", started=True)
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, ToolError):
        return raised_by_tool(str(error.code), str(error.message), error.retry, trace)
    # The caller is not told the error's text, because this code may hold secrets that Toolcrib cannot mask.
    return raised_by_tool("tool_error", f"The tool failed with {type(error).__name__}.", False, trace)
