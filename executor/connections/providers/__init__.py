"""The table of model providers: how each declares tools, asks for calls and is told their results."""

from executor.connections.providers.anthropic import Anthropic
from executor.connections.providers.base import Provider
from executor.connections.providers.gemini import Gemini
from executor.connections.providers.openai_chat import OpenAIChat
from executor.connections.providers.openai_responses import OpenAIResponses

PROVIDERS: dict[str, Provider] = {
    provider.name: provider
    for provider in (
        OpenAIChat(),
        OpenAIResponses(),
        Anthropic(),
        Gemini(),
    )
}
