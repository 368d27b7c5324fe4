"""Sends one request to a sandbox worker, and handles its messages. Nothing that a worker sends is trusted."""

import logging
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure, too_big_a_result
from executor.limits.concurrency import overloaded
from executor.sandbox.builds import Build
from executor.sandbox.frames import FrameTooLarge
from executor.sandbox.launcher import Launcher, Worker
from executor.sandbox.packages.launcher import EnvironmentLauncher, EnvironmentLaunchers
from executor.sandbox.packages.protocol import MAX_FILES, AfterCall
from executor.sandbox.pool import Pool, PoolBusy, WorkerKey
from executor.sdk.attachments import pack, unpack
from executor.telemetry import metrics
from registry import jsontext

logger = logging.getLogger(__name__)

_ENVELOPE_BYTES = 65536  # How much larger than the largest result a frame may be.
# After a quick call a worker is pinned to the server's cores, and after a slow one it is released.
_QUICK_SECONDS = 0.001
_SLOW_SECONDS = 0.02

_launcher = Launcher(config.worker_memory_mb * 2**20)
_environments = EnvironmentLaunchers(config.worker_memory_mb * 2**20, config.worker_disk_mb * 2**20)
_pool = Pool(config.sandbox_workers, config.idle_workers_mb * 2**20)


class Source(NamedTuple):
    name: str
    code: str


# Compiled code, as a worker packed it, for later workers of the same tool. Compiling is half the cost of a
# new worker. The server only passes this text on, and never loads it.
_packed_code: dict[Source, str] = {}
_MAX_PACKED_ENTRIES = 1000
_MAX_PACKED_LENGTH = 60_000


def shut_down() -> None:
    _launcher.close()
    _environments.close()


def stop_unused_workers() -> None:
    _pool.stop_idle_workers()
    _environments.stop_idle()


def update_worker_metrics() -> None:
    metrics.gauge("sandbox_workers", _pool.busy_count, "busy")
    metrics.gauge("sandbox_workers", len(_pool.idle), "idle")
    metrics.gauge("sandbox_waiting", _pool.waiting)


def probe_confinement() -> dict[str, str | None]:
    """Start a worker, and map each layer of its confinement to why it is missing, or to None if it is in force."""
    worker = _launcher.start(cpu_seconds=1)
    _launcher.stop(worker)
    return worker.layers


@dataclass(slots=True)
class WorkerRequest:
    """A request for a worker, and the callbacks for what the worker sends before its last message."""

    worker_key: WorkerKey
    source: Callable[[], Source]  # The code, for a worker that does not have it yet.
    request: dict[str, Any]
    deadline: Deadline
    on_print: Callable[[str], None]
    on_chunk: Callable[[Any], None] | None = None
    on_ask: Callable[[str, Any], list[Any]] | None = None  # Answers a request of the tool's Context.
    # Stored code is waiting for this call, directly or through other tools.
    parent_holds_worker: bool = False
    waits_for_worker: bool = False  # If the pool is full, wait until the deadline and not just briefly.
    reuse: bool = True  # Keep the worker for later calls.
    build: Build | None = None  # The packages that the code may import.
    needs_confinement: bool = False  # Refuse where a layer is missing, whatever the operator allows.


def exchange(work: WorkerRequest) -> list[Any]:
    """Send a request and return the worker's last message. Raises TimeoutError at the deadline."""
    launcher = _launcher
    if work.build:
        work.worker_key = work.worker_key._replace(build=work.build)
        launcher = _wait_for_environment(work, work.build)
    worker_key = work.worker_key
    worker, source = _send(work, launcher)
    try:
        message = _receive_outcome(worker, work, source)
    except (EOFError, ConnectionError):
        raise _worker_died(_pool.discard(worker_key, worker)) from None
    except BaseException:
        _pool.discard(worker_key, worker)
        raise
    seconds = time.monotonic() - worker.used_at
    worker.busy_seconds += seconds
    if not _QUICK_SECONDS < seconds < _SLOW_SECONDS:
        worker.launcher.pin(worker, to_server_cores=seconds < _SLOW_SECONDS)
    after_call = AfterCall.KEEP
    if work.reuse and isinstance(worker.launcher, EnvironmentLauncher):
        after_call = worker.launcher.end_call(worker)
    if work.reuse and after_call is AfterCall.KEEP and message[0] not in ("exhausted", "refused"):
        _pool.give_back(worker_key, worker)
    else:
        _pool.discard(worker_key, worker)
    if message[0] == "exhausted":
        raise _out_of_resources(recursion=message[1:] == ["recursion"])
    if after_call is AfterCall.OVER_QUOTA and message[0] == "crashed":
        limits = f"{config.worker_disk_mb} MiB or {MAX_FILES} files"
        raise Failure(
            "resource_limit", f"The tool wrote more than {limits} to its temporary folder.", started=True
        )
    return message


def _wait_for_environment(work: WorkerRequest, build: Build) -> Launcher:
    """Wait until the packages are imported. It takes no place in the pool, so other tools are not held up."""
    try:
        launcher = _environments.get(build)
        launcher.wait_until_ready(work.deadline)
    except TimeoutError:
        if work.deadline.cancelled:
            raise
        message = f"The environment {build.environment} is still loading its packages, so nothing was run."
        raise Failure("unavailable", message, retry_after=2) from None
    except OSError as error:
        logger.error("The environment %s is unavailable: %s", build.environment, error)
        message = f"The sandbox of the environment {build.environment} could not be started."
        raise Failure("unavailable", message, retry_after=1) from None
    _refuse_if_unconfined(launcher.layers)
    return launcher


def _send(work: WorkerRequest, launcher: Launcher) -> tuple[Worker, Source | None]:
    """Take a worker and send it the request. Return the worker, and the source if the worker has to compile it."""
    worker_key = work.worker_key
    deadline = work.deadline
    while True:
        try:
            worker = _pool.take(
                worker_key,
                launcher,
                deadline,
                parent_holds_worker=work.parent_holds_worker,
                waits_for_worker=work.waits_for_worker,
            )
        except PoolBusy:
            raise overloaded("No sandbox worker is free for this call.") from None
        except OSError as error:
            logger.error("The sandbox is unavailable: %s", error)
            raise Failure("unavailable", "The sandbox could not be started.", retry_after=1) from None
        was_warm = worker.has_code
        try:
            if not was_warm and (config.require_confinement or work.needs_confinement):
                _refuse_if_unconfined(worker.layers)
            source_to_compile = None
            request = work.request
            if not was_warm:
                source = work.source()
                if work.reuse and not work.build and (packed := _packed_code.get(source)):
                    request = request | {"packed": packed}
                else:
                    source_to_compile = source
                    request = request | {
                        "name": source.name,
                        "code": source.code,
                        "packed_limit": _MAX_PACKED_LENGTH,
                    }
            worker.used_at = time.monotonic()
            worker.channel.send(jsontext.dumps(request).encode(), deadline)
            worker.has_code = True
            return worker, source_to_compile
        except ConnectionError:
            # A worker that died while idle never saw the request, so another may take it.
            exit_code = _pool.discard(worker_key, worker)
            if not was_warm:
                raise _worker_died(exit_code) from None
        except BaseException:
            _pool.discard(worker_key, worker)
            raise


def _refuse_if_unconfined(layers: dict[str, str | None]) -> None:
    if missing := [f"{layer} is missing: {reason}" for layer, reason in layers.items() if reason]:
        message = f"The sandbox could not be confined, so nothing was run. {'; '.join(missing)}."
        raise Failure("unavailable", message)


def _receive_outcome(worker: Worker, work: WorkerRequest, compiling: Source | None) -> list[Any]:
    """Handle the worker's prints, chunks and requests, and return the first message that is none of these."""
    output_bytes = 0
    while True:
        try:
            frame = worker.channel.receive(config.max_result_bytes + _ENVELOPE_BYTES, work.deadline)
            message = jsontext.loads(frame.decode())
            if frame.startswith(b'["with_files",'):
                message = unpack(message[1])
        except FrameTooLarge:
            raise too_big_a_result(config.max_result_bytes) from None
        except (ValueError, RecursionError):
            raise malformed_message() from None
        match message:
            case ["print", str(text)]:
                output_bytes += len(frame)
                if output_bytes > config.max_output_bytes:
                    reason = f"The tool printed more than {config.max_output_bytes:,} bytes and was stopped."
                    raise Failure("resource_limit", reason, started=True)
                work.on_print(text)
            case ["chunk", chunk] if work.on_chunk:
                work.on_chunk(chunk)
            case ["ask", str(service), request] if work.on_ask:
                answer = _answer_text(work.on_ask(service, request))
                worker.channel.send(answer.encode("utf-8", "backslashreplace"), work.deadline)
            case ["compiled", str() | None as packed] if compiling:
                # Only the first such message is trusted, because it is sent before any stored code has run.
                # In an environment, the packages' code has run by then.
                if not work.build:
                    _remember_packed_code(compiling, packed)
                compiling = None
            case ["retire"] if work.build:
                work.reuse = False
            case ["chunk" | "ask" | "compiled", *_]:
                raise malformed_message()
            case [str(), *_]:
                return list(message)
            case _:
                raise malformed_message()
        if (
            time.monotonic() - worker.used_at > _SLOW_SECONDS
        ):  # It is never silent for long enough to be let go.
            worker.launcher.pin(worker, to_server_cores=False)


def _answer_text(answer: list[Any]) -> str:
    try:
        return jsontext.dumps(answer)
    except TypeError:
        return jsontext.dumps(["with_files", pack(answer)])


def _remember_packed_code(source: Source, packed: str | None) -> None:
    if len(_packed_code) >= _MAX_PACKED_ENTRIES:
        _packed_code.clear()
    if packed:
        _packed_code[source] = packed


def malformed_message() -> Failure:
    return Failure("tool_error", "The tool's process sent a message that makes no sense.", started=True)


def _out_of_resources(recursion: bool) -> Failure:
    if recursion:
        return Failure("resource_limit", "The tool recursed too deeply.", started=True)
    reason = f"The tool needed more than its {config.worker_memory_mb} MiB of memory."
    return Failure("resource_limit", reason, started=True)


def _worker_died(exit_code: int | None) -> Failure:
    if exit_code in (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT):
        reason = "The tool crashed its process, probably by nesting too deeply or running out of memory."
        return Failure("resource_limit", reason, started=True)
    return Failure(
        "unavailable",
        "The tool's process was killed before it answered.",
        started=True,
        delivery=Delivery.INTERRUPTED,
    )
