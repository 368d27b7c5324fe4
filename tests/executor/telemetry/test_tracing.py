"""How the export of spans is set up."""

import pytest

from executor.telemetry import tracing


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({}, "toolcrib"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "team=data"}, "toolcrib"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "team=data,service.name=tools%20eu"}, "tools eu"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=tools", "OTEL_SERVICE_NAME": "registry"}, "registry"),
    ],
)
def test_the_service_keeps_the_name_that_it_is_given(monkeypatch, upstream, variables, name):
    for variable, value in (variables | {"OTEL_EXPORTER_OTLP_ENDPOINT": upstream.url}).items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(tracing, "_provider", None)
    monkeypatch.setattr(tracing, "_tracer", None)
    tracing.start()
    span = tracing.Span("call", None).otel_span
    tracing._provider.shutdown()
    assert span.resource.attributes["service.name"] == name
