"""A function tool runs in the server's process, and may seed the generator of `random`."""

import random
import uuid

import pytest

from executor.call.ids import new_id
from executor.telemetry import tracing


@pytest.fixture(autouse=True)
def restore_the_generator():
    state = random.getstate()
    yield
    random.setstate(state)


def after_seeding(draw, count):
    drawn = []
    for _ in range(count):
        random.seed(42)
        drawn.append(draw())
    return drawn


def test_ids_stay_unique_when_random_is_seeded():
    ids = after_seeding(new_id, 2400)
    assert len(set(ids)) == 2400
    assert {uuid.UUID(each).version for each in ids} == {7}


def test_trace_ids_stay_unique_when_random_is_seeded(monkeypatch, upstream):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", upstream.url)
    monkeypatch.setattr(tracing, "_provider", None)
    monkeypatch.setattr(tracing, "_tracer", None)
    tracing.start()
    parents = after_seeding(lambda: tracing.Span("call", None).trace["traceparent"].split("-"), 20)
    tracing._provider.shutdown()
    assert len({trace_id for _, trace_id, _, _ in parents}) == 20
    assert len({span_id for _, _, span_id, _ in parents}) == 20
