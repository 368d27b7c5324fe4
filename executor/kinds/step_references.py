"""{{steps.ID.result.PATH}} and {{input.PATH}} inside a step's arguments."""

import re
from collections.abc import Iterator
from typing import Any

from executor.core.config import config
from executor.core.errors import Failure, printable
from executor.kinds.json_paths import Missing, pick
from registry import jsontext

# Other text in double braces, such as a template for an e-mail, is left alone.
_REFERENCE = re.compile(r"\{\{\s*+((?:steps|input)(?:[.\[](?:\s*+[^{}\s])*+)?)\s*+\}\}")
STEP_PATH = re.compile(r"steps\.([\w-]+)\.result(?:[.\[].*)?")
_ABSENT: Any = object()


def references_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from _REFERENCE.findall(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


class Expander:
    """One pass over the template, so that text inside a result is never expanded."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope, self.size = scope, 0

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
            text = self._json(whole[1])
            return (
                _ABSENT if text is None else jsontext.loads(text)
            )  # A copy: repair changes arguments in place.
        return _REFERENCE.sub(self._as_text, template)

    def _as_text(self, found: re.Match[str]) -> str:
        text = self._json(found[1]) or ""
        return str(jsontext.loads(text)) if text[:1] == '"' else text

    def _json(self, path: str) -> str | None:
        """None for an optional input that was left out."""
        try:
            text = jsontext.dumps(pick(self.scope, path))
        except Missing as missing:
            if path.startswith("input"):
                return None
            raise Failure(
                "invalid_input", f"{{{{{printable(path, 200)}}}}} leads nowhere: there is no {missing}"
            ) from None
        self.size += len(text)
        if self.size > config.max_result_bytes:
            raise Failure(
                "too_large", f"The references expand to more than {config.max_result_bytes:,} bytes."
            )
        return text
