"""The tool that an editor has open, and what its form holds."""

from typing import Any

from admin_ui import tool_form
from admin_ui.starters import STARTERS
from admin_ui.views.pages import PageRequest
from executor import listing
from executor.actions.changes import require_somewhere
from executor.errors import Detail, Failure
from registry.models import Role, Tool


class Editing:
    def __init__(self, request: PageRequest, name: str | None) -> None:
        actor, self.form = request.actor, request.POST
        if name is None:
            require_somewhere(actor, "edit_tools", "Creating a tool")
            teams = set() if actor.may_everywhere("edit_tools") else actor.owners("edit_tools")
            self.tool = Tool(owner=Role.objects.filter(name__in=teams).order_by("name").first())
            self.kind = request.GET.get("kind", "python")
            if self.kind not in STARTERS:
                raise Failure("not_found", "There is no such kind of tool.")
            self.written = STARTERS[self.kind].definition
        else:
            self.tool = listing.managed_tool(actor, name)
            self.written = (self.tool.draft or self.tool.shown).written
            self.kind = self.written["kind"]
        self.name = name or self.form.get("name", "").strip()
        self.inputs = tool_form.definition_inputs(self.kind)

    @property
    def base(self) -> str:
        """The versions that an edit starts from. A change of policy meanwhile is no conflict."""
        return f"{self.tool.latest_id}:{self.tool.published_id}"

    @property
    def is_outdated(self) -> bool:
        return self.form.get("base") != self.base

    def posted(self) -> tuple[dict[str, Any], list[Detail]]:
        texts = tool_form.posted_texts(self.form, self.inputs)
        definition, mistakes = tool_form.document_of(texts, self.inputs, self.written["spec"])
        return {"kind": self.kind, "spec": {}} | definition, mistakes
