"""Fits a prompt into a model's context, whose size is learned only from the provider's refusals."""

from executor.catalog.declarations import ToolDeclaration
from executor.core.errors import Failure, printable
from gateway.agent import history
from gateway.agent.prompts import Prompt
from gateway.agent.tool_selection import MAX_OFFERED
from gateway.agent.transcript import AssistantMessage, TranscriptEntry
from registry import jsontext

_SHRINK_FACTOR = 4
_FEWEST_TOOLS = 3


class ContextOverflow(Failure):
    """The provider refused a prompt as too long. The message assumes that nothing more can be left out."""

    def __init__(self, connection: str, prompt: Prompt, complaint: str) -> None:
        if any(entry.calls for entry in prompt.transcript if isinstance(entry, AssistantMessage)):
            problem = (
                f"The conversation is too long for the model {connection}, even with its results shortened."
            )
        else:
            problem = f"The input is too long for the model {connection}."
        advice = "Shorten the input, or use a model with a larger context."
        super().__init__("too_large", printable(f"{problem} {advice} Its provider said: {complaint}", 700))


class ContextWindow:
    """How much one run shows its model. It starts at the usual limits, and only shrinks."""

    def __init__(self) -> None:
        self.max_tools = MAX_OFFERED
        self._characters: int | None = None

    def fit(self, transcript: list[TranscriptEntry]) -> list[TranscriptEntry]:
        if self._characters is None:
            return history.within_budget(transcript)
        return history.squeezed(transcript, self._characters)

    def shrink(self, refused: Prompt) -> bool:
        """Cuts the larger of the conversation and the tools, or else the other. Returns False if neither can be."""
        steps = [self._shorten_transcript, self._offer_fewer_tools]
        if sum(map(_size, refused.tools)) > history.size(refused.transcript):
            steps.reverse()
        return any(step(refused) for step in steps)

    def _shorten_transcript(self, refused: Prompt) -> bool:
        size = history.size(refused.transcript)
        characters = size if self._characters is None else min(size, self._characters)
        while characters:
            characters //= _SHRINK_FACTOR
            if history.size(history.squeezed(refused.transcript, characters)) < size:
                self._characters = characters
                return True
        return False

    def _offer_fewer_tools(self, refused: Prompt) -> bool:
        fewer = max(len(refused.tools) // _SHRINK_FACTOR, _FEWEST_TOOLS)
        if fewer + 1 >= len(refused.tools):  # The tool that searches for the others takes a place too.
            return False
        self.max_tools = fewer
        return True


def _size(tool: ToolDeclaration) -> int:
    return len(tool.description) + len(jsontext.dumps(tool.parameters))
