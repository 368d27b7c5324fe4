"""The tool that an editor has open, and what its form holds."""

import re
from typing import Any

from admin_ui import tool_form
from admin_ui.views.pages import PageRequest
from administration import listing
from administration.changes import require_somewhere
from executor.core.errors import Detail, Failure
from executor.kinds import starters
from registry.models import Role, Tool


class EditorState:
    def __init__(self, request: PageRequest, name: str | None) -> None:
        actor, self.form = request.actor, request.POST
        offered = starters()
        if name is None:
            require_somewhere(actor, "edit_tools", "Creating a tool")
            teams = set() if actor.may_everywhere("edit_tools") else actor.owners("edit_tools")
            self.tool = Tool(owner=Role.objects.filter(name__in=teams).order_by("name").first())
            self.kind = request.GET.get("kind", "python")
            if self.kind not in offered:
                raise Failure("not_found", "There is no such kind of tool.")
            self.written = offered[self.kind].document
        else:
            self.tool = listing.managed_tool(actor, name)
            self.written = (self.tool.draft or self.tool.shown).written
            self.kind, wanted = self.written["kind"], request.GET.get("kind", "")
            if self.kind in offered and wanted in offered and wanted != self.kind:
                self.kind, self.written = (
                    wanted,
                    self.written | {"kind": wanted, "spec": offered[wanted].document["spec"]},
                )
        self.name = name or self.form.get("name", "").strip()
        self.inputs = tool_form.definition_fields(self.kind)

    @property
    def base(self) -> str:
        """The versions that an edit starts from. A change of policy meanwhile is no conflict."""
        return f"{self.tool.latest_id}:{self.tool.published_id}:{bool(self.tool.archived_at)}"

    @property
    def is_outdated(self) -> bool:
        return self.form.get("base") != self.base

    def posted(self) -> tuple[dict[str, Any], list[Detail]]:
        texts = tool_form.posted_texts(self.form, self.inputs)
        definition, mistakes = tool_form.document_of(texts, self.inputs, self.written["spec"])
        definition = {"kind": self.kind, "spec": {}} | definition
        # A field that was not touched keeps its value, which its text may not show exactly.
        for path, text in tool_form.texts_of(self.written, self.inputs).items():
            parent, _, name = path.rpartition(".")
            stored, posted = (each.get(parent) if parent else each for each in (self.written, definition))
            shown = re.sub(r"\r\n?", "\n", text) if isinstance(text, str) else text
            if texts[path] == shown and stored and name in stored and posted is not None:
                posted[name] = stored[name]
        return definition, mistakes
