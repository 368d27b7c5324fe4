"""Finds and expands {{steps.ID.result.PATH}} and {{input.PATH}} inside a step's arguments."""

import re
from collections.abc import Iterator
from typing import Any

from executor.core.config import config
from executor.core.errors import Failure, printable
from executor.kinds.json_paths import MissingPath, pick
from executor.sdk.attachments import copied
from executor.sdk.file_arguments import inlined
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

    def __init__(self, scope: dict[str, Any], *, keeps_files: bool = False) -> None:
        """With `keeps_files` it builds a result. Otherwise it builds arguments, in which a file is plain JSON."""
        self.scope = scope
        self.keeps_files = keeps_files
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
            return self._copy_at(whole[1])
        return _REFERENCE.sub(self._as_text, template)

    def _copy_at(self, path: str) -> Any:
        """The value is copied, because repair changes arguments in place."""
        value = self._value_at(path)
        if value is _ABSENT:
            return value
        try:
            return jsontext.loads(self._counted(jsontext.dumps(value)))
        except TypeError:  # It holds files.
            as_arguments = inlined(value)
            self._counted(jsontext.dumps(as_arguments))
            return copied(value) if self.keeps_files else as_arguments

    def _as_text(self, reference: re.Match[str]) -> str:
        """Inside other text, a string stands without its quotes, and any other value as JSON."""
        value = self._value_at(reference[1])
        if value is _ABSENT:
            return ""
        try:
            text = self._counted(jsontext.dumps(value))
        except TypeError:
            message = (
                f"{_shown(reference[1])} holds a file, which cannot stand inside text. "
                "Make the reference the whole value, or add .name, .media_type or .data to it."
            )
            raise Failure("invalid_input", message) from None
        return value if isinstance(value, str) else text

    def _value_at(self, path: str) -> Any:
        try:
            return pick(self.scope, path)
        except MissingPath as missing:
            if path.startswith("input"):
                return _ABSENT
            raise Failure("invalid_input", f"{_shown(path)} leads nowhere: there is no {missing}") from None

    def _counted(self, text: str) -> str:
        self.expanded_size += len(text)
        if self.expanded_size > config.max_result_bytes:
            raise Failure(
                "too_large", f"The references expand to more than {config.max_result_bytes:,} bytes."
            )
        return text


def _shown(path: str) -> str:
    return "{{" + printable(path, 200) + "}}"
