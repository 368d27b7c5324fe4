"""Imports the tools of an MCP server as ordinary tools."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from administration.import_export.mcp import checking
from administration.import_export.mcp.listing import ListedTool, list_tools
from administration.import_export.tool_importer import Candidate, ImportedPolicy, ToolImporter
from executor.connections.kinds.mcp import McpConnectionKind
from executor.core.errors import printable
from registry.identity import Identity

# A model reads these, and a person does not: tag characters, selectors, zero-width spaces and changes of direction.
_INVISIBLE = re.compile("[\U000e0000-\U000e01ef\u200b\u2060-\u2064\u202a-\u202e\u2066-\u2069\ufeff]")


@dataclass(kw_only=True)
class McpCandidate(Candidate):
    listed: ListedTool

    @property
    def choice(self) -> str:
        return f"{self.name}:{self.listed.digest}"

    @property
    def summary(self) -> str:
        return f"{self.label}, {self.effect}"

    @property
    def badge(self) -> str:
        is_hint_ignored = self.listed.read_only_hint and self.effect == "write"
        return "write, though it says that it reads" if is_hint_ignored else self.effect

    @property
    def effect(self) -> str:
        return str((self.definition or {}).get("effect", "write"))

    def document(self) -> dict[str, Any]:
        """The candidate as the API reports it."""
        definition = self.definition or vars(self.listed)
        return {
            "tool": self.identifier,
            "name": self.name,
            "outcome": "skipped" if self.problem else self.outcome,
            "problem": self.problem,
            **{name: definition.get(name) for name in ("description", "parameters", "returns")},
            "effect": self.effect,
            "read_only_hint": self.listed.read_only_hint,
            "digest": self.listed.digest,
            "warnings": self.notes + self.warnings,
        }


class McpImporter(ToolImporter[McpCandidate]):
    """`accept_read_only` is true to accept every hint that a tool only reads, or names the tools to accept it for."""

    connection_kind = McpConnectionKind.name
    identifier_field = "tool"

    def __init__(
        self,
        actor: Identity,
        connection_name: str,
        prefix: str = "",
        policy: ImportedPolicy | None = None,
        accept_read_only: bool | Collection[str] = False,
        host: str = "",
    ) -> None:
        super().__init__(actor, connection_name, prefix, policy)
        self._accept_read_only = accept_read_only
        self._listed = list_tools(connection_name, actor, host)
        self.candidates = [
            McpCandidate(identifier=name, label=printable(name, 200), listed=listed)
            for name, listed in self._listed.items()
        ]
        self.assign_names()

    def define(self, candidate: McpCandidate, earlier: dict[str, Any] | None) -> None:
        accepted = self._accept_read_only
        accept_hint = (
            accepted if isinstance(accepted, bool) else bool(candidate.aliases.intersection(accepted))
        )
        candidate.definition = candidate.listed.definition(
            self.connection.name, earlier, accept_hint=accept_hint
        )
        candidate.notes = []
        if candidate.listed.needs_task:
            candidate.notes.append(
                "Its calls will fail: the server runs it only as an MCP task, which Toolcrib does not start."
            )
        if any(map(_INVISIBLE.search, _texts_in(candidate.definition))):
            candidate.notes.append(
                "Its description or schemas hold invisible characters, which a model would read."
            )

    def refuse_if_changed(self, candidate: McpCandidate, previewed_digest: str | None) -> None:
        """Keeps a server from showing one thing in the preview, and having another imported."""
        if previewed_digest != candidate.listed.digest:
            candidate.problem = "The server has changed this tool since the preview. Preview it again."

    def finish(self) -> None:
        """The person has seen the whole list, so none of it counts as new any longer."""
        checking.note_seen(self.connection, self._listed, self.actor)


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return [text for item in items for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []
