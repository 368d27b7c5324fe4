"""Finds and expands {{steps.ID.result.PATH}} and {{input.PATH}} inside a step's arguments."""

import re
from collections.abc import Iterator
from typing import Any

from executor.core.config import config
from executor.core.errors import Failure, printable
from executor.kinds.json_paths import MissingPath, pick
from registry import jsontext

# Other text in double braces, such as a template for an e-mail, is left alone.
_REFERENCE = re.compile(r"\{\{\s*+((?:steps|input)(?:[.\[](?:\s*+[^{}\s])*+)?)\s*+\}\}")
STEP_PATH = re.compile(r"steps\.([\w-]+)\.result(?:[.\[].*)?")
_ABSENT: Any = object()  # Stands for an optional input that was left out.


def references_in(value: Any) -> Iterator[str]:
    """The path of each reference, at any depth."""
    if isinstance(value, str):
        yield from _REFERENCE.findall(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


class Expander:
    """Replaces references by their values. It makes one pass, so text inside a result is never expanded."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope = scope
        self.expanded_size = 0

    def expand(self, template: Any) -> Any:
        value = self._expand(template)
        return None if value is _ABSENT else value

    def _expand(self, template: Any) -> Any:
        if isinstance(template, dict):
            return {
                key: value for key, item in template.items() if (value := self._expand(item)) is not _ABSENT
            }
        if isinstance(template, list):
            return [self.expand(item) for item in template]
        if not isinstance(template, str):
            return template
        if whole := _REFERENCE.fullmatch(template):
            # Going through JSON text makes a copy, which is needed because repair changes arguments in place.
            text = self._json_at(whole[1])
            return _ABSENT if text is None else jsontext.loads(text)
        return _REFERENCE.sub(self._as_text, template)

    def _as_text(self, reference: re.Match[str]) -> str:
        """Inside other text, a string stands without its quotes, and any other value as JSON."""
        text = self._json_at(reference[1]) or ""
        return str(jsontext.loads(text)) if text.startswith('"') else text

    def _json_at(self, path: str) -> str | None:
        """The value at this path as JSON text, or None for an optional input that was left out."""
        try:
            text = jsontext.dumps(pick(self.scope, path))
        except MissingPath as missing:
            if path.startswith("input"):
                return None
            shown = "{{" + printable(path, 200) + "}}"
            raise Failure("invalid_input", f"{shown} leads nowhere: there is no {missing}") from None
        self.expanded_size += len(text)
        if self.expanded_size > config.max_result_bytes:
            raise Failure(
                "too_large", f"The references expand to more than {config.max_result_bytes:,} bytes."
            )
        return text
