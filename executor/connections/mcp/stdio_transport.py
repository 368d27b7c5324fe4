"""Runs a stdio server for the SDK's client.

The SDK's own transport holds a line of any length in memory, and leaves a server's children running, or the
server itself if Toolcrib is killed.
"""

import asyncio
import contextlib
import json
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from executor.connections.http_transport import too_large_a_reply
from executor.connections.mcp.servers_file import StdioServer
from executor.connections.mcp.tracking import current_request
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.errors import Failure, printable

_GRACE_SECONDS = 1
# This leads the server's process group. Its input closes however Toolcrib ends, and it then ends the group.
_WATCHDOG = f"trap '' TERM; read line; kill -s TERM 0; sleep {_GRACE_SECONDS}; kill -s KILL 0"


class _Input:
    """The server's standard input, as the stream that the SDK writes to."""

    def __init__(self, process: Process) -> None:
        assert process.stdin
        self._process = process
        self._pipe = process.stdin

    async def send(self, item: SessionMessage, /) -> None:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        has_ended = self._process.returncode is not None or self._pipe.is_closing()
        if has_ended or not current_request.get().begin_sending():
            raise anyio.BrokenResourceError
        try:
            self._pipe.write(f"{line}\n".encode())
            await self._pipe.drain()
        except OSError:
            raise anyio.BrokenResourceError from None

    async def aclose(self) -> None:
        self._pipe.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()


class StdioTransport:
    def __init__(self, connection: OpenConnection, server: StdioServer, on_end: Callable[[], None]) -> None:
        self._connection = connection
        self._server = server
        self._on_end = on_end
        self._printed: deque[str] = deque(maxlen=20)
        self._exit_code: int | None = None
        self.failure: Failure | None = None  # This ended the server, and with it every request in progress.

    @property
    def ending(self) -> str:
        return "" if self._exit_code is None else f"The server's process ended with status {self._exit_code}."

    @property
    def printed(self) -> str:
        """The last lines that were not messages. Once a tool has been called, they may quote its arguments."""
        return "\n".join(self._printed)

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        watchdog = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _WATCHDOG), stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, process_group=0
        )
        try:
            process = await self._start(group=watchdog.pid)
            to_client, from_server = anyio.create_memory_object_stream[SessionMessage | Exception]()
            reading = asyncio.create_task(self._read_messages(process, to_client))
            tasks = [
                reading,
                asyncio.create_task(self._read_errors(process)),
                asyncio.create_task(self._notice_exit(process, reading)),
            ]
            try:
                yield from_server, _Input(process)
            finally:
                with anyio.CancelScope(shield=True):
                    await self._stop(process, group=watchdog.pid)
                for task in tasks:
                    task.cancel()
                from_server.close()
        finally:
            _signal_group(watchdog.pid, signal.SIGKILL)
            with anyio.CancelScope(shield=True):
                await watchdog.wait()

    async def _start(self, group: int) -> Process:
        server = self._server
        try:
            process = await asyncio.create_subprocess_exec(
                *server.command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env=server.environment,
                cwd=server.folder,
                process_group=group,
                limit=config.max_upstream_bytes,
            )
        except (OSError, ValueError) as error:
            raise self._connection.unreachable(f"Its command cannot be started: {error}") from None
        if hasattr(
            os, "sched_setaffinity"
        ):  # This process may be pinned to one core, which children inherit.
            with contextlib.suppress(OSError):
                os.sched_setaffinity(process.pid, os.sched_getaffinity(os.getppid()))
        return process

    async def _read_messages(
        self, process: Process, to_client: MemoryObjectSendStream[SessionMessage | Exception]
    ) -> None:
        assert process.stdout
        with to_client, contextlib.suppress(anyio.BrokenResourceError):
            try:
                while line := await process.stdout.readline():
                    try:
                        message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                    except ValueError:
                        if error := _error_for_malformed_reply(line):
                            await to_client.send(SessionMessage(error))
                        else:  # Many servers print a banner, though they should not.
                            await self._note_printed(line)
                    else:
                        await to_client.send(SessionMessage(message))
                await _wait_for_exit(process, 0.2)
            except ValueError:  # This is how `readline` reports a line over the limit.
                self.failure = too_large_a_reply()
            finally:
                self._exit_code = process.returncode
                self._on_end()

    async def _read_errors(self, process: Process) -> None:
        assert process.stderr
        while not process.stderr.at_eof():
            with contextlib.suppress(ValueError):
                await self._note_printed(await process.stderr.readline())

    async def _note_printed(self, line: bytes) -> None:
        # It is masked before it is cut to its final length, so that no part of a secret is left.
        text = self._connection.scrubber.text(line[:20_000].decode(errors="replace").rstrip())
        if text:
            self._printed.append(printable(text, 300))
        await asyncio.sleep(0)  # Reading a line that has already arrived lets no other task run.

    async def _notice_exit(self, process: Process, reading: asyncio.Task[None]) -> None:
        """The output does not end with the server if one of its children has inherited it."""
        while process.returncode is None:
            await asyncio.sleep(0.5)
        self._on_end()
        await asyncio.sleep(0.5)
        reading.cancel()

    async def _stop(self, process: Process, group: int) -> None:
        """Follows MCP's order: close the input, then ask the server to end. What is left is killed afterwards."""
        await _Input(process).aclose()
        await _wait_for_exit(process, _GRACE_SECONDS)
        for ending in (signal.SIGTERM, signal.SIGKILL):
            _signal_group(group, ending)
            await _wait_for_exit(process, _GRACE_SECONDS)


def _error_for_malformed_reply(line: bytes) -> JSONRPCError | None:
    """If the line says which request it answers, that request need not wait until its deadline."""
    with contextlib.suppress(ValueError, RecursionError):
        reply = json.loads(line.decode(errors="replace"))
        if isinstance(reply, dict) and {"jsonrpc", "id"} <= reply.keys() and "method" not in reply:
            error = ErrorData(code=PARSE_ERROR, message="The reply is malformed.")
            return JSONRPCError(jsonrpc="2.0", id=reply["id"], error=error)
    return None


async def _wait_for_exit(process: Process, seconds: float) -> None:
    """Unlike `Process.wait`, this does not wait for children that hold the pipes."""
    with anyio.move_on_after(seconds):
        while process.returncode is None:
            await asyncio.sleep(0.01)


def _signal_group(group: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
