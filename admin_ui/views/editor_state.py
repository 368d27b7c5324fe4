"""The tool that an editor has open, and what its form holds."""

import re
from typing import Any

from admin_ui import tool_form
from admin_ui.tool_form import FormValues, ParsedForm
from admin_ui.views.pages import PageRequest
from administration import listing
from administration.changes import require_somewhere
from executor.core.errors import Failure
from executor.kinds import starters
from registry.identity import Identity
from registry.models import Role, Tool


class EditorState:
    tool: Tool  # A new tool has no primary key yet.
    kind: str
    written: dict[str, Any]  # The edit starts from this document, which is a stored version or a starter.

    def __init__(self, request: PageRequest, name: str | None) -> None:
        """Opens the tool with this name, or a new tool if the name is None."""
        self.form = request.POST
        if name is None:
            self._open_new(request.actor, request.GET.get("kind", next(iter(starters()))))
        else:
            self._open_stored(request.actor, name, request.GET.get("kind", ""))
        self.name = name or self.form.get("name", "").strip()
        self.fields = tool_form.definition_fields(self.kind)

    def _open_new(self, actor: Identity, kind: str) -> None:
        require_somewhere(actor, "edit_tools", "Creating a tool")
        teams = set() if actor.may_everywhere("edit_tools") else actor.owners("edit_tools")
        self.tool = Tool(owner=Role.objects.filter(name__in=teams).order_by("name").first())
        if kind not in starters():
            raise Failure("not_found", "There is no such kind of tool.")
        self.kind = kind
        self.written = starters()[kind].document

    def _open_stored(self, actor: Identity, name: str, new_kind: str) -> None:
        """Opens the draft if there is one. With another kind, that kind's starter replaces the spec."""
        self.tool = listing.managed_tool(actor, name)
        self.written = self.tool.next_to_edit.written
        self.kind = self.written["kind"]
        available = starters()
        if self.kind in available and new_kind in available and new_kind != self.kind:
            self.kind = new_kind
            self.written = self.written | {"kind": new_kind, "spec": available[new_kind].document["spec"]}

    @property
    def base(self) -> str:
        """Identifies the versions that an edit starts from. It ignores the policy, whose change is no conflict."""
        return f"{self.tool.latest_id}:{self.tool.published_id}:{bool(self.tool.archived_at)}"

    @property
    def is_outdated(self) -> bool:
        """Tells whether the tool was saved, published or archived after the form was opened."""
        return self.form.get("base") != self.base

    def posted_definition(self) -> ParsedForm:
        values = tool_form.values_from_form(self.form, self.fields)
        parsed = tool_form.parse_values(values, self.fields, self.written["spec"])
        definition = {"kind": self.kind, "spec": {}} | parsed.document
        self._restore_untouched_fields(definition, values)
        return ParsedForm(definition, parsed.mistakes)

    def _restore_untouched_fields(self, definition: dict[str, Any], posted_values: FormValues) -> None:
        """Gives each untouched field its stored value, which the field's text may not show exactly."""
        original_values = tool_form.values_from_document(self.written, self.fields)
        for field in self.fields:
            original = original_values[field.path]
            if isinstance(original, str):
                original = re.sub(r"\r\n?", "\n", original)  # A browser changes line breaks in this way.
            key = tool_form.key_of(field)
            stored = tool_form.container_of(self.written, field)
            posted = tool_form.container_of(definition, field)
            if posted_values[field.path] == original and stored and key in stored and posted is not None:
                posted[key] = stored[key]
