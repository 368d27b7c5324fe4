"""Keeps secret arguments out of the code that a program's record holds.

A program may end before the call that would show which of its literals is a secret, or may put a secret together
from parts. So if it names a tool that takes secrets, only the literals that are known to be public are kept.
The code is read with a pattern and not parsed, because it may not be valid, and because only a worker parses code.
"""

import re
from collections.abc import Iterator
from typing import Any

from executor.audit.masking import masked_arguments
from executor.call.request import Call
from executor.call.state import CallState, Privacy
from executor.catalog.lookup import Catalog
from executor.pipeline.privacy import note_privacy
from executor.pipeline.redaction import extend_trail
from executor.pipeline.resolution import resolve
from executor.schemas.masking import MASK
from registry.models import Tool

_TOKEN = re.compile(
    r"""
    (?P<comment>\#[^\n]*)
    | (?P<quote>'''|\"\"\")(?P<long>(?:\\.|(?!(?P=quote)).)*+)(?:(?P=quote))?
    | (?P<mark>['"])(?P<short>(?:\\.|(?!(?P=mark))[^\n])*+)(?P=mark)?
    | (?P<number>\d[\w.]*+)
    | \w++
    """,
    re.VERBOSE | re.DOTALL,
)
_TOOL_ATTRIBUTE = re.compile(r"""\btools(?:\.|\[["'])([\w-]++)""")
_QUOTED_OR_CALLED = re.compile(r"""(?<![\w-])([\w-]++)["'(]""")
_BEFORE_A_KEY = re.compile(r"[\w)\]]\[")
_MAX_UNKNOWN_NAMES = 10
_MAX_PLAIN_DIGITS = 2  # Such a number is an index or a count, unless a call shows it to be a secret.


class ProgramPrivacy:
    def __init__(self, catalog: Catalog, state: CallState, code: str) -> None:
        self.state = state
        self.code = code
        self.seen_tools: set[str] = set()
        self.public: set[str] = set()
        self.takes_secrets = False
        self.unreached: set[str] = set()  # These take secrets, and no call has shown which ones.
        names = catalog.remember(("every name",), lambda: set(Tool.objects.values_list("name", flat=True)))
        attributes = dict.fromkeys(_TOOL_ATTRIBUTE.findall(code))
        misspelt = [name for name in attributes if name not in names][:_MAX_UNKNOWN_NAMES]
        for name in (*misspelt, *names.intersection([*attributes, *_QUOTED_OR_CALLED.findall(code)])):
            self.note_tool(catalog, name)

    def note_tool(self, catalog: Catalog, name: str) -> None:
        """Takes over what a call to this name would keep out of its record."""
        if name in self.seen_tools:
            return
        self.seen_tools.add(name)
        call = Call(self.state.call.identity, name, None, "nested")
        resolution = resolve(catalog, call)
        privacy = Privacy()
        note_privacy(catalog, call, resolution, privacy)
        extend_trail(self.state.privacy, privacy.trail)
        if privacy.reaches_unstored_tool or not resolution.stores_values:
            self.state.privacy.reaches_unstored_tool = True
        if resolution.entry:
            self.public.add(name)
        for version in privacy.versions_with_secrets:
            self.takes_secrets = True
            self.unreached.add(name)
            self.public.update(version.parameters.outline.all("properties"))

    def note_call(self, nested: CallState) -> None:
        """What the call's own record shows is public."""
        if not nested.may_store_values:
            self.state.privacy.reaches_unstored_tool = True
        self.takes_secrets |= bool(nested.privacy.versions_with_secrets or nested.privacy.secrets)
        if nested.arguments.are_valid:
            self.unreached.discard(nested.call.tool)
            if self.takes_secrets:
                self.public.update(_texts_in(masked_arguments(nested).value))

    def mask_code(self) -> set[str]:
        """Sets the code as it may be stored now, and returns the literals that were taken out."""
        hidden: set[str] = set()

        def masked(token: re.Match[str]) -> str:
            if token["comment"]:
                return f"# {MASK}"
            part = next((part for part in ("long", "short", "number") if token[part]), None)
            if part is None or self._is_public(token, part):
                return token[0]
            hidden.add(token[part])
            before, after = (
                self.code[token.start() : token.start(part)],
                self.code[token.end(part) : token.end()],
            )
            return before + MASK + "\n" * token[part].count("\n") + after  # The lines keep their numbers.

        code = _TOKEN.sub(masked, self.code) if self.takes_secrets else self.code
        self.state.arguments.values = {"code": code}
        self.state.privacy.is_known = True
        return hidden

    def finish(self) -> None:
        hidden = self.mask_code()
        if self.unreached:  # Any of them may be the secret, which a print or an error may repeat.
            self.state.privacy.secrets |= hidden
            self.state.arguments.are_valid = False

    def _is_public(self, token: re.Match[str], part: str) -> bool:
        text = token[part]
        if text in self.state.privacy.secrets:
            return False
        if text in self.public or (part == "number" and len(text) <= _MAX_PLAIN_DIGITS):
            return True
        is_subscript = _BEFORE_A_KEY.fullmatch(self.code[max(token.start() - 2, 0) : token.start()])
        return bool(is_subscript) and self.code.startswith("]", token.end())


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    else:
        yield str(value)
