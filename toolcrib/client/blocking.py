"""The client for code without an event loop."""

import contextlib
import time
from collections.abc import Generator
from typing import Any, Self, Unpack

import httpx2

from toolcrib.client import steps
from toolcrib.client.events import Event, read_event
from toolcrib.client.operations import (
    Arguments,
    CallOptions,
    LongCall,
    OpenStream,
    Operations,
    ProgramOptions,
    Reply,
)
from toolcrib.client.retries import RetryPolicy
from toolcrib.client.steps import Lost, Pause, Request, Result, Steps


class Client:
    """Calls the tools of the Toolcrib at `url`. Threads may share one.

    `timeout` is the seconds for which one attempt waits. A request is repeated at most `retries` times, and not if the
    server asks for a longer pause than `max_retry_wait` seconds.
    """

    def __init__(
        self,
        url: str,
        key: str | None,
        *,
        timeout: float = steps.DEFAULT_TIMEOUT,
        retries: int = steps.DEFAULT_RETRIES,
        max_retry_wait: float = steps.DEFAULT_MAX_RETRY_WAIT,
    ) -> None:
        self._operations = Operations(RetryPolicy(retries, max_retry_wait, timeout))
        self._http = httpx2.Client(**steps.http_options(steps.api_address(url), key, timeout))

    def list_tools(self, provider: str | None = None, *, toolset: str | None = None) -> list[dict[str, Any]]:
        """Return the tools that this key may call. With a provider, the list is ready for that SDK's `tools`."""
        return self._run(self._operations.list_tools(provider, toolset))

    def call(self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Reply:
        """Call a tool, and return its reply. Look at its `ok`."""
        return self._run(self._operations.call(name, arguments, options))

    def stream(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Generator[Event, None, None]:
        """Call a tool, and yield its events as they come. Closing the generator early stops the tool."""
        opened = self._run(self._operations.stream(name, arguments, options))
        if not isinstance(opened, OpenStream):
            yield Event("complete", opened)
            return
        with contextlib.closing(opened.response), contextlib.suppress(httpx2.RequestError):
            for sent in httpx2.EventSource(opened.response, max_event_size=None):
                if event := read_event(sent):
                    yield event
                    if event.type == "complete":
                        return
        raise opened.broken()

    def run_code(self, code: str, **options: Unpack[ProgramOptions]) -> Reply:
        """Run a Python program that calls tools, and return its reply."""
        return self._run(self._operations.run_code(code, options))

    def start(self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Reply:
        """Queue a long call. Pass what this returns, or its `call_id`, to `poll`, `wait` or `cancel`."""
        return self._run(self._operations.start(name, arguments, options))

    def poll(self, call: LongCall) -> Reply | None:
        """Return a long call's reply, or None if it has not ended."""
        return self._run(self._operations.poll(call))

    def wait(self, call: LongCall, timeout: float | None = None) -> Reply:
        """Return a long call's reply once it has ended. After `timeout` seconds, raise TimeoutError."""
        return self._run(self._operations.wait(call, timeout))

    def cancel(self, call: LongCall) -> bool:
        """Stop a long call. Return False if it had ended in another way."""
        return self._run(self._operations.cancel(call))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<toolcrib.Client for {self._http.base_url}>"

    def _run(self, operation: Steps[Result]) -> Result:
        outcome = None
        while True:
            try:
                step = operation.send(outcome)
            except StopIteration as done:
                result: Result = done.value
                return result
            if isinstance(step, Pause):
                time.sleep(step.seconds)
                outcome = None
            else:
                outcome = self._send(step)

    def _send(self, request: Request) -> httpx2.Response | Lost:
        try:
            response = self._http.send(request.build(self._http), stream=True)
            if not request.is_streamed_in(response):
                with contextlib.closing(response):
                    response.read()
        except httpx2.RequestError as error:
            return Lost.through(error)
        return response
