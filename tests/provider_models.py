"""The rules that only some models have. Each model may refuse a request, and add its reasoning to a turn."""

import hashlib
import json

from tests.provider_rules import require


class Refused(Exception):
    """A refusal that no client can foresee. Unlike a malformed request, it does not fail the test by itself."""

    def __init__(self, message, status=400, **fields):
        self.status = status
        self.error = {"message": message, **fields}


class Model:
    def check(self, body):
        pass

    def add_reasoning(self, body, turn):
        pass


class Claude(Model):
    """Signs its thinking with all that it has read, and takes it back only after the very same."""

    def __init__(self, max_tokens=128_000, takes_forced_choice=True):
        self.max_tokens = max_tokens
        self.takes_forced_choice = takes_forced_choice

    def check(self, body):
        if body["max_tokens"] > self.max_tokens:
            raise Refused(
                f"max_tokens: {body['max_tokens']} > {self.max_tokens}, which is the maximum allowed"
            )
        if body.get("tool_choice") == {"type": "any"} and not self.takes_forced_choice:
            raise Refused('tool_choice: type "tool" and "any" are not supported for this model.')
        for index, message in enumerate(body["messages"]):
            for block in thinking_in(message):
                is_bound = block["signature"] == _signature(body, body["messages"][:index])
                require(is_bound, "The block is bound to a different conversation.")

    def add_reasoning(self, body, turn):
        signature = _signature(body, body["messages"])
        turn["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": signature})


def thinking_in(message):
    blocks = message["content"] if isinstance(message["content"], list) else []
    return [block for block in blocks if block["type"] == "thinking"]


class ClaudeBehindOpenRouter(Model):
    def check(self, body):
        for index, message in enumerate(body["messages"]):
            for detail in message.get("reasoning_details", ()):
                is_bound = detail["signature"] == _signature(body, body["messages"][:index])
                require(is_bound, "The block is bound to a different conversation.")

    def add_reasoning(self, body, turn):
        detail = {"format": "anthropic-claude-v1", "signature": _signature(body, body["messages"])}
        turn["choices"][0]["message"]["reasoning_details"] = [detail]


def _signature(body, messages):
    prefix = json.dumps([body.get("system"), body.get("tools"), messages], sort_keys=True)
    return hashlib.sha256(prefix.encode()).hexdigest()


class Reasoner(Model):
    """Wants a field of its own back with each call of the current exchange, as OpenRouter's models do."""

    def __init__(self, field, value):
        self.field = field
        self.value = value

    def check(self, body):
        for message in _calling_messages(body):
            require(message.get(self.field) == self.value, f"{self.field} must be passed back")

    def add_reasoning(self, body, turn):
        turn["choices"][0]["message"][self.field] = self.value


class DeepSeek(Reasoner):
    """Also wants the field, with any value, in the turns of earlier exchanges."""

    def __init__(self):
        super().__init__("reasoning_content", "Hm.")

    def check(self, body):
        super().check(body)
        if any(each["role"] == "assistant" and self.field not in each for each in body["messages"]):
            raise Refused("The reasoning_content in the thinking mode must be passed back to the API.")


class GeminiOverChat(Model):
    """Signs the first call of each turn."""

    def check(self, body):
        for message in _calling_messages(body):
            call = message["tool_calls"][0]
            if "extra_content" not in call:
                raise Refused("Function call is missing a thought_signature in functionCall parts.")
            signature = call["extra_content"]["google"]["thought_signature"]
            require(
                signature in (f"signed {call['id']}", "skip_thought_signature_validator"), "a bad signature"
            )

    def add_reasoning(self, body, turn):
        for call in turn["choices"][0]["message"].get("tool_calls", [])[:1]:
            call["extra_content"] = {"google": {"thought_signature": f"signed {call['id']}"}}


def _calling_messages(body):
    messages = body["messages"]
    last_input = max(index for index, message in enumerate(messages) if message["role"] == "user")
    return [message for message in messages[last_input:] if message.get("tool_calls")]


class Gpt(Model):
    """Over Responses. It stores nothing when told not to, so reasoning must come back with its content."""

    def __init__(self, reasons=True):
        self.reasons = reasons

    def check(self, body):
        if body.get("include") and not self.reasons:
            raise Refused("Encrypted content is not supported with this model.", param="include")
        for item in body["input"]:
            if item.get("type") == "reasoning" and body.get("store") is False:
                require(item.get("encrypted_content"), "Items are not persisted when store is false.")

    def add_reasoning(self, body, turn):
        if self.reasons:
            content = {"encrypted_content": "c2VjcmV0"} if body.get("include") else {}
            turn["output"].insert(0, {"type": "reasoning", "id": "rs_1", "summary": []} | content)


class Mistral(Model):
    def check(self, body):
        roles = [message["role"] for message in body["messages"]]
        require("tool user" not in " ".join(roles), "Unexpected role 'user' after role 'tool'")


class Small(Model):
    """Holds so many characters. It refuses more in llama.cpp's words, unless it is given others."""

    def __init__(self, characters, refusal=None):
        self.characters = characters
        self.refusal = refusal or Refused(
            "request (5210 tokens) exceeds the available context size (4096 tokens), try increasing it",
            type="exceed_context_size_error",
        )

    def check(self, body):
        if len(json.dumps(body)) > self.characters:
            raise self.refusal


USUAL_MODELS = {"anthropic": Claude(), "openai-responses": Gpt(), "gemini-chat": GeminiOverChat()}
