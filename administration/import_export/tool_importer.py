"""What every import shares: naming the tools, previewing them, and saving them one at a time."""

import abc
import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from administration.actions import tools
from administration.actions.connections import find_connection
from administration.actions.policy import role_mistakes
from administration.changes import Consequence, Severity, require_somewhere
from administration.impact.report import assessing
from administration.publishing.definitions import check_definition
from executor.core.errors import Failure, invalid_input, summarize
from registry.identity import Identity
from registry.models import Tool, ToolVersion
from registry.names import TOOL_NAME

_MAX_NAME_LENGTH = 64


@dataclass(frozen=True, kw_only=True)
class ImportedPolicy:
    """The owner goes to new tools only. The roles and tags are added to any that a tool has."""

    owner: str | None = None
    roles: Sequence[str] = ()
    tags: Sequence[str] = ()

    def fields_for(self, existing: Tool | None) -> dict[str, Any]:
        before = existing.policy() if existing else {"roles": [], "tags": []}
        added = {"roles": self.roles, "tags": self.tags}
        fields: dict[str, Any] = {
            name: list(dict.fromkeys([*before[name], *names])) for name, names in added.items() if names
        }
        return fields | {"owner": self.owner} if self.owner and not existing else fields


@dataclass(kw_only=True)
class Candidate:
    """Something that can be imported, and the tool that it becomes."""

    identifier: str  # The source knows it by this.
    label: str  # A person knows it by this, such as "GET /pets".
    name: str = ""  # The name of its tool.
    definition: dict[str, Any] | None = None
    problem: str | None = None  # Why it cannot be imported.
    notes: list[str] = field(default_factory=list)  # What to know about its tool before importing it.
    existing: Tool | None = None  # The tool that an earlier import made from it.
    outcome: str = "found"  # Importing makes this "created", "updated", "unchanged" or "held back".
    warnings: list[str] = field(default_factory=list)  # What its tool breaks, or would break once published.

    @property
    def aliases(self) -> set[str]:
        """The names by which a person can choose it."""
        return {self.name, self.identifier, self.label}

    def stem(self, prefix: str) -> str:
        """If its identifier is no valid name, its tool's name is made from this."""
        return prefix + self.identifier

    @property
    def summary(self) -> str:
        """A command prints this beside the tool's name."""
        return self.label

    @property
    def choice(self) -> str:
        """The import page sends this, which holds no space, if it is ticked."""
        return self.name


SomeCandidate = TypeVar("SomeCandidate", bound=Candidate)


class _HeldBack(Exception):
    """Its arguments are the warnings."""


def _hold_back(consequences: Sequence[Consequence]) -> None:
    if warnings := [each.message for each in consequences if each.severity is not Severity.NOTE]:
        raise _HeldBack(*warnings)


class ToolImporter(abc.ABC, Generic[SomeCandidate]):
    """Names all the candidates, which is quick. The rest is done for one candidate at a time."""

    connection_kind: str
    identifier_field: str  # The field of a tool's spec that holds its candidate's identifier.
    candidates: list[SomeCandidate]

    def __init__(
        self, actor: Identity, connection_name: str, prefix: str, policy: ImportedPolicy | None
    ) -> None:
        require_somewhere(actor, "edit_tools", "Importing tools")
        self.actor = actor
        self.connection = find_connection(actor, connection_name)
        self.prefix = prefix
        self.policy = policy or ImportedPolicy()
        if (kind := self.connection.kind) != self.connection_kind:
            raise Failure(
                "invalid_input",
                f"{connection_name} is of kind {kind}; importing needs an {self.connection_kind} connection.",
            )
        if prefix and not (len(prefix) <= 30 and TOOL_NAME.fullmatch(prefix)):
            raise Failure(
                "invalid_input", "The prefix must be a letter, then up to 29 letters, digits, _ or -."
            )
        if self.policy.roles or self.policy.tags:
            require_somewhere(actor, "set_policy", "Giving tools roles or tags")
        if mistakes := role_mistakes({"roles": self.policy.roles}):
            raise invalid_input(mistakes)

    @abc.abstractmethod
    def define(self, candidate: SomeCandidate, earlier: dict[str, Any] | None, /) -> None:
        """Set the candidate's definition or its problem. `earlier` is the definition of its existing tool."""

    def unknown_among(self, only: Collection[str]) -> list[str]:
        return sorted(set(only).difference(*(candidate.aliases for candidate in self.candidates)))

    def chosen(self, only: Collection[str] | None) -> list[SomeCandidate]:
        """None chooses all."""
        wanted = set(only or ())
        return [candidate for candidate in self.candidates if only is None or candidate.aliases & wanted]

    def preview(self, candidate: SomeCandidate) -> None:
        """Set the candidate's definition or its problem. Nothing is saved."""
        self._define(candidate, publish=False)
        if not candidate.problem:
            try:
                mistakes = check_definition(candidate.name, candidate.definition).mistakes
                candidate.problem = summarize(mistakes) or None
            except Failure as failure:
                candidate.problem = failure.message

    def save(self, candidate: SomeCandidate, *, publish: bool, may_break: bool = True) -> None:
        """Save the candidate as a tool, and set its outcome or its problem.

        Without `may_break`, a tool that would break something is held back, with its warnings.
        """
        self._define(candidate, publish=publish)
        if candidate.problem or not candidate.definition:
            return
        document = candidate.definition | self.policy.fields_for(candidate.existing)
        try:
            with assessing(lambda: self.actor, None if may_break else _hold_back) as impact:
                saved = tools.save_tool(self.actor, candidate.name, document, draft=not publish)
        except _HeldBack as held:
            candidate.outcome = "held back"
            candidate.warnings = list(held.args)
            return
        except Failure as failure:
            candidate.problem = failure.message
            return
        candidate.warnings = impact.warnings(about=candidate.name) + saved.warnings
        if saved.created:
            candidate.outcome = "created"
        elif candidate.existing and candidate.existing.revision == saved.tool.revision:
            candidate.outcome = "unchanged"
        else:
            candidate.outcome = "updated"

    def _define(self, candidate: SomeCandidate, *, publish: bool) -> None:
        tool = candidate.existing
        if tool and tool.archived_at:
            candidate.problem = f"Its tool, {candidate.name}, is archived. Publish that again to update it."
        if not candidate.problem:
            # What is published at once starts from the published version, so that no unfinished edit goes live.
            earlier = tool and (tool.shown if publish else tool.next_to_edit)
            self.define(candidate, earlier.written if earlier else None)

    def assign_names(self) -> None:
        """Give each candidate a tool name. One that was imported before keeps the name that it got then."""
        imported = self._imported_tools()
        taken = set(Tool.objects.values_list("name", flat=True))

        def needs_rewriting(candidate: Candidate) -> bool:
            return not TOOL_NAME.fullmatch(self.prefix + candidate.identifier)

        # Identifiers that are valid names go first, so that a rewritten one cannot take their name.
        for candidate in sorted(self.candidates, key=needs_rewriting):
            candidate.existing = imported.get(candidate.identifier)
            candidate.name = (
                candidate.existing.name if candidate.existing else self._new_name(candidate, taken)
            )
            taken.add(candidate.name)

    def _imported_tools(self) -> dict[str | None, Tool]:
        """Return the actor's tools on this connection and under this prefix, by what they were made from."""
        return {
            version.written["spec"].get(self.identifier_field): version.tool
            for version in ToolVersion.objects.using_connection(self.connection.name)
            if version.pk == version.tool.latest_id
            and self.actor.may("edit_tools", version.tool.owner_name)
            and version.tool.name.startswith(self.prefix)
        }

    def _new_name(self, candidate: Candidate, taken: set[str]) -> str:
        """Make a valid tool name. One that is taken or too long gets a hash at its end."""
        name = self.prefix + candidate.identifier
        if not TOOL_NAME.fullmatch(name):
            name = re.sub(r"[^A-Za-z0-9-]+", "_", candidate.stem(self.prefix)).strip("_-")
            if not name[:1].isalpha():
                name = f"op_{name}".rstrip("_")
        while name in taken or len(name) > _MAX_NAME_LENGTH:
            digest = hashlib.sha256(
                ascii([self.connection.name, candidate.identifier, name]).encode()
            ).hexdigest()
            suffix = f"_{digest[:8]}"
            name = name[: _MAX_NAME_LENGTH - len(suffix)] + suffix
        return name
