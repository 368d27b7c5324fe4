"""One request to a worker, from the server's side. Nothing that a worker sends is trusted."""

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
from executor.sandbox.frames import FrameTooLarge
from executor.sandbox.launcher import Launcher, Worker
from executor.sandbox.pool import Pool, PoolBusy, WorkerKey
from executor.telemetry import metrics
from registry import jsontext

logger = logging.getLogger(__name__)

_ENVELOPE_BYTES = 65536
_QUICK_SECONDS, _SLOW_SECONDS = 0.001, 0.02

_pool = Pool(Launcher(config.worker_memory_mb * 2**20), config.sandbox_workers)


class Source(NamedTuple):
    name: str
    code: str


# Compiling is half the cost of a new worker. The server only passes this text on, and never loads it.
_packed: dict[Source, str] = {}
_MOST_PACKED, _LARGEST_PACKED = 1000, 60_000


def shut_down() -> None:
    _pool.launcher.close()


def stop_unused_workers() -> None:
    _pool.stop_the_unused()


def update_worker_metrics() -> None:
    metrics.gauge("sandbox_workers", _pool.busy_total, "busy")
    metrics.gauge("sandbox_workers", len(_pool.by_age), "idle")
    metrics.gauge("sandbox_waiting", _pool.waiting)


def probe_confinement() -> dict[str, str | None]:
    """Each layer of the process wall, and why it is missing; None where it holds."""
    worker = _pool.launcher.start(cpu_seconds=1)
    _pool.launcher.stop(worker)
    return worker.layers


@dataclass(slots=True)
class WorkerRequest:
    worker_key: WorkerKey
    source: Callable[[], Source]  # The code, for a worker that does not have it yet.
    request: dict[str, Any]
    deadline: Deadline
    on_print: Callable[[str], None]
    on_chunk: Callable[[Any], None] | None = None
    on_ask: Callable[[str, Any], list[Any]] | None = None
    nested: bool = False
    waits_for_worker: bool = False
    reuse: bool = True


def exchange(errand: WorkerRequest) -> list[Any]:
    """Send a request and return the worker's last message. Raises TimeoutError at the deadline."""
    worker_key, (worker, source) = errand.worker_key, _deliver(errand)
    try:
        message = _listen(worker, errand, source)
    except (EOFError, ConnectionError):
        raise _died(_pool.discard(worker_key, worker)) from None
    except BaseException:
        _pool.discard(worker_key, worker)
        raise
    seconds = time.monotonic() - worker.used_at
    worker.busy_seconds += seconds
    if not _QUICK_SECONDS < seconds < _SLOW_SECONDS:
        _pool.launcher.place(worker, near=seconds < _SLOW_SECONDS)
    if errand.reuse and message[0] not in ("exhausted", "refused"):
        _pool.give_back(worker_key, worker)
    else:
        _pool.discard(worker_key, worker)
    if message[0] == "exhausted":
        raise _exhausted(message[1:] == ["recursion"])
    return message


def _deliver(errand: WorkerRequest) -> tuple[Worker, Source | None]:
    """The worker, and the source if it was given that to compile."""
    worker_key, request, deadline = errand.worker_key, errand.request, errand.deadline
    while True:
        try:
            worker = _pool.take(
                worker_key, deadline, nested=errand.nested, waits_for_worker=errand.waits_for_worker
            )
        except PoolBusy:
            raise overloaded("Every sandbox worker is busy.") from None
        except OSError as error:
            logger.error("The sandbox is unavailable: %s", error)
            raise Failure("unavailable", "The sandbox could not be started.", retry_after=1) from None
        was_warm = worker.has_code
        try:
            if not was_warm and config.require_confinement and any(worker.layers.values()):
                raise Failure("unavailable", "The sandbox could not be confined, so nothing was run.")
            source, code = None, {}
            if not was_warm:
                source = errand.source()
                code = {"name": source.name, "code": source.code, "packed_limit": _LARGEST_PACKED}
                if errand.reuse and (packed := _packed.get(source)):
                    source, code = None, {"packed": packed}
            worker.used_at = time.monotonic()
            worker.channel.send(jsontext.dumps(request | code).encode(), deadline)
            worker.has_code = True
            return worker, source
        except ConnectionError:
            # A worker that died while idle never saw the request, so another may take it.
            exit_code = _pool.discard(worker_key, worker)
            if not was_warm:
                raise _died(exit_code) from None
        except BaseException:
            _pool.discard(worker_key, worker)
            raise


def _listen(worker: Worker, errand: WorkerRequest, compiling: Source | None) -> list[Any]:
    output_bytes = 0
    while True:
        try:
            frame = worker.channel.receive(config.max_result_bytes + _ENVELOPE_BYTES, errand.deadline)
            message = jsontext.loads(frame.decode())
        except FrameTooLarge:
            raise too_big_a_result(config.max_result_bytes) from None
        except (ValueError, RecursionError):
            raise malformed_message() from None
        match message:
            case ["print", str(text)]:
                output_bytes += len(frame)
                if output_bytes > config.max_output_bytes:
                    flood = f"The tool printed more than {config.max_output_bytes:,} bytes and was stopped."
                    raise Failure("resource_limit", flood, started=True)
                errand.on_print(text)
            case ["chunk", chunk] if errand.on_chunk:
                errand.on_chunk(chunk)
            case ["ask", str(service), request] if errand.on_ask:
                answer = jsontext.dumps(errand.on_ask(service, request))
                worker.channel.send(answer.encode("utf-8", "backslashreplace"), errand.deadline)
            case ["compiled", str() | None as packed] if compiling:
                # Believed once, because the worker sends it before any stored code has run.
                _keep_packed(compiling, packed)
                compiling = None
            case ["chunk" | "ask" | "compiled", *_]:
                raise malformed_message()
            case [str(), *_]:
                return list(message)
            case _:
                raise malformed_message()


def _keep_packed(source: Source, packed: str | None) -> None:
    if len(_packed) >= _MOST_PACKED:
        _packed.clear()
    if packed:
        _packed[source] = packed


def malformed_message() -> Failure:
    return Failure("tool_error", "The tool's process sent a message that makes no sense.", started=True)


def _exhausted(recursion: bool) -> Failure:
    memory = f"The tool needed more than its {config.worker_memory_mb} MiB of memory."
    return Failure("resource_limit", "The tool recursed too deeply." if recursion else memory, started=True)


def _died(exit_code: int | None) -> Failure:
    if exit_code in (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT):
        crash = "The tool crashed its process, probably by nesting too deeply or running out of memory."
        return Failure("resource_limit", crash, started=True)
    return Failure(
        "unavailable",
        "The tool's process was killed before it answered.",
        started=True,
        delivery=Delivery.INTERRUPTED,
    )
