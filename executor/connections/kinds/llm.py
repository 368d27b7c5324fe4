"""A connection to a language model, for the agent to ask."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from executor.connections.kinds.base import (
    NETWORK_FIELDS,
    URL,
    ConnectionField,
    ConnectionKind,
    FieldValues,
    ProbeResult,
)
from executor.connections.open_connection import ConnectionAddress, ConnectionCredential, OpenConnection
from executor.connections.providers import PROVIDERS
from executor.connections.providers.base import Provider
from executor.connections.providers.errors import ProviderError
from executor.connections.providers.probing import ask_for_one_word
from executor.core.deadline import Deadline
from executor.schemas.builders import LABEL

_OPTIONAL_TEXT = {"type": ["string", "null"], "default": None}


@dataclass(frozen=True, kw_only=True)
class ModelAddress(ConnectionAddress):
    provider: Provider
    model: str
    api_version: str | None  # Only Azure OpenAI has one.


class ModelConnection(OpenConnection):
    address: ModelAddress


class LlmConnectionKind(ConnectionKind):
    name = "llm"
    title = "LLM"
    form_template = "connection_kinds/llm.html"
    probe_seconds = 60  # A local model may first have to load, and a hosted one to think.

    @property
    def fields(self) -> Mapping[str, ConnectionField]:  # type: ignore[override]
        recommended_first = sorted(PROVIDERS, key=lambda name: not PROVIDERS[name].is_recommended)
        return {
            "provider": ConnectionField({"enum": recommended_first}, required=True, secret=False),
            "model": ConnectionField(LABEL, required=True, secret=False),
            "api_version": ConnectionField(
                LABEL | _OPTIONAL_TEXT | {"description": "For Azure OpenAI."}, secret=False
            ),
            "url": ConnectionField(URL.schema | _OPTIONAL_TEXT, secret=False),
            "api_key": ConnectionField(
                {"type": ["string", "null"], "pattern": r"^[\x21-\x7e]*$", "default": None}
            ),
            **NETWORK_FIELDS,
        }

    def default_url(self, values: FieldValues) -> str:
        return PROVIDERS[values["provider"]].default_url

    def address(self, values: FieldValues) -> ModelAddress:
        return ModelAddress(
            **dataclasses.asdict(super().address(values)),
            provider=PROVIDERS[values["provider"]],
            model=values["model"],
            api_version=values.get("api_version"),
        )

    def credential(self, values: FieldValues) -> ConnectionCredential:
        provider = PROVIDERS[values["provider"]]
        api_key = values["api_key"]
        headers = provider.key_headers(api_key, values.get("api_version")) if api_key else {}
        return dataclasses.replace(super().credential(values), headers=headers)

    def open(self, name: str, values: FieldValues) -> ModelConnection:
        return ModelConnection(name, self.name, self.address(values), self.credential(values), self.pool_size)

    def probe(self, connection: OpenConnection, deadline: Deadline) -> ProbeResult:
        assert isinstance(connection, ModelConnection)
        address = connection.address
        api = address.provider.model_api
        try:
            ask_for_one_word(connection, api, address.model, address.api_version, deadline)
        except ProviderError as error:
            return ProbeResult(False, connection.scrubber.text(f"It {error.described}"))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return ProbeResult(
                False, f"Its reply is not in the form of {address.provider.name}. Check the url."
            )
        return ProbeResult(True, f"The model {address.model} answered.")
