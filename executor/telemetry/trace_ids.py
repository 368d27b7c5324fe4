"""Ids for traces and spans. This imports OpenTelemetry's SDK, so it is loaded only if there is an exporter."""

import secrets

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator


class SystemIdGenerator(RandomIdGenerator):
    """The SDK's own generator draws from `random`, which a function tool may seed. Zero is not a valid id."""

    def generate_span_id(self) -> int:
        return secrets.randbits(64) or 1

    def generate_trace_id(self) -> int:
        return secrets.randbits(128) or 1
