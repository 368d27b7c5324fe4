"""OpenTelemetry spans. With no exporter the SDK is never imported, and an incoming trace is only passed on."""

import os
import re
from contextvars import ContextVar
from importlib.metadata import version
from types import TracebackType
from typing import Any

from executor.core.errors import Failure

Trace = dict[str, str]  # The headers that name a span: traceparent, and perhaps tracestate.

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{0,200})?"
)
_TRACESTATE = re.compile(r"[\x20-\x7e]{1,512}")
_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
_provider: Any = None
_tracer: Any = None


def start() -> None:
    """Set up the export of spans, if an OTLP endpoint is configured."""
    global _provider, _tracer
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT")):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        from executor.telemetry.trace_ids import SystemIdGenerator

        # The detector reads both variables that can name the service.
        service = {
            "service.name": OTELResourceDetector().detect().attributes.get("service.name") or "toolcrib"
        }
        _provider = TracerProvider(
            resource=Resource.create(service), shutdown_on_exit=False, id_generator=SystemIdGenerator()
        )
        _provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        _tracer = _provider.get_tracer("toolcrib", version("toolcrib"))


def flush() -> None:
    if _provider:
        _provider.force_flush()


def incoming(traceparent: str | None, tracestate: str | None) -> Trace | None:
    """Return the trace that a request's headers name. A malformed header is ignored, as the standard asks."""
    if not (isinstance(traceparent, str) and _TRACEPARENT.fullmatch(traceparent)):
        return None
    trace = {"traceparent": traceparent}
    if isinstance(tracestate, str) and _TRACESTATE.fullmatch(tracestate.strip()):
        trace["tracestate"] = tracestate.strip()
    return trace


def current() -> Trace | None:
    """Return the headers that name the innermost span that this thread has entered."""
    return _current.get()


class Span:
    """A span, as a context manager. Without an exporter, `otel_span` is None and `trace` is the parent's."""

    __slots__ = ("otel_span", "token", "trace")

    def __init__(self, name: str, parent: Trace | None, kind: str = "INTERNAL") -> None:
        self.trace = parent
        self.otel_span: Any = None
        if _tracer:
            from opentelemetry import trace
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            propagator = TraceContextTextMapPropagator()
            self.otel_span = _tracer.start_span(name, propagator.extract(parent or {}), trace.SpanKind[kind])
            self.trace = {}
            propagator.inject(self.trace, trace.set_span_in_context(self.otel_span))

    def set_attributes(self, attributes: dict[str, Any]) -> None:
        if self.otel_span:
            self.otel_span.set_attributes(
                {name: value for name, value in attributes.items() if value is not None}
            )

    def fail(self, code: str) -> None:
        """Mark the span as failed. It gets only the error's code, because the message may quote arguments."""
        if self.otel_span:
            from opentelemetry.trace import StatusCode

            self.otel_span.set_attribute("error.type", code)
            self.otel_span.set_status(StatusCode.ERROR)

    def __enter__(self) -> "Span":
        self.token = _current.set(self.trace)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        _current.reset(self.token)
        if self.otel_span:
            if error:
                self.fail(error.code if isinstance(error, Failure) else type(error).__name__)
            self.otel_span.end()
