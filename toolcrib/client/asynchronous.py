"""The client for code that runs under asyncio."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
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


class AsyncClient:
    """Has the methods of `Client`, as coroutines. The tasks of one event loop may share one."""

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
        self._http = httpx2.AsyncClient(**steps.http_options(steps.api_address(url), key, timeout))

    async def list_tools(
        self, provider: str | None = None, *, toolset: str | None = None
    ) -> list[dict[str, Any]]:
        """Return the tools that this key may call. With a provider, the list is ready for that SDK's `tools`."""
        return await self._run(self._operations.list_tools(provider, toolset))

    async def call(self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Reply:
        """Call a tool, and return its reply. Look at its `ok`."""
        return await self._run(self._operations.call(name, arguments, options))

    async def stream(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> AsyncGenerator[Event, None]:
        """Call a tool, and yield its events as they come. Closing the generator early stops the tool."""
        opened = await self._run(self._operations.stream(name, arguments, options))
        if not isinstance(opened, OpenStream):
            yield Event("complete", opened)
            return
        async with contextlib.aclosing(opened.response):
            with contextlib.suppress(httpx2.RequestError):
                async for sent in httpx2.EventSource(opened.response, max_event_size=None):
                    if event := read_event(sent):
                        yield event
                        if event.type == "complete":
                            return
        raise opened.broken()

    async def run_code(self, code: str, **options: Unpack[ProgramOptions]) -> Reply:
        """Run a Python program that calls tools, and return its reply."""
        return await self._run(self._operations.run_code(code, options))

    async def start(self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Reply:
        """Queue a long call. Pass what this returns, or its `call_id`, to `poll`, `wait` or `cancel`."""
        return await self._run(self._operations.start(name, arguments, options))

    async def poll(self, call: LongCall) -> Reply | None:
        """Return a long call's reply, or None if it has not ended."""
        return await self._run(self._operations.poll(call))

    async def wait(self, call: LongCall, timeout: float | None = None) -> Reply:
        """Return a long call's reply once it has ended. After `timeout` seconds, raise TimeoutError."""
        return await self._run(self._operations.wait(call, timeout))

    async def cancel(self, call: LongCall) -> bool:
        """Stop a long call. Return False if it had ended in another way."""
        return await self._run(self._operations.cancel(call))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<toolcrib.AsyncClient for {self._http.base_url}>"

    async def _run(self, operation: Steps[Result]) -> Result:
        outcome = None
        while True:
            try:
                step = operation.send(outcome)
            except StopIteration as done:
                result: Result = done.value
                return result
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
                outcome = None
            else:
                outcome = await self._send(step)

    async def _send(self, request: Request) -> httpx2.Response | Lost:
        try:
            response = await self._http.send(request.build(self._http), stream=True)
            if not request.is_streamed_in(response):
                async with contextlib.aclosing(response):
                    await response.aread()
        except httpx2.RequestError as error:
            return Lost.through(error)
        return response
