"""Each model provider's way of declaring tools, asking for calls and hearing results."""

from executor.connections.providers import anthropic, gemini, openai_chat, openai_responses
from executor.connections.providers.base import Provider

PROVIDERS: dict[str, Provider] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
    "gemini": gemini,
}
