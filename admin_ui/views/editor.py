"""The page on which a tool is written, saved and published."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui import tool_form
from admin_ui.bound_fields import BoundField, bind_fields
from admin_ui.diff_table import DiffRow, side_by_side
from admin_ui.example_arguments import example_for
from admin_ui.forms.submissions import report_done
from admin_ui.tool_form import POLICY_FIELDS, FormValues
from admin_ui.views.editor_state import EditorState
from admin_ui.views.pages import PageRequest, page, query_text, render_form
from admin_ui.views.tool_page import tool_context
from administration.actions import tools as actions
from administration.changes import Severity
from administration.publishing.saved_tests import masked_arguments, test_from_record
from executor.connections.providers import PROVIDERS
from executor.core.errors import Detail, Failure, invalid_definition, mistake
from executor.kinds import KINDS, starters
from executor.kinds.editor import FormField
from gateway.rest.audit import readable_call
from registry import jsontext
from registry.identity import Identity
from registry.models import Tool


@page("GET", "POST")
def edit(request: PageRequest, name: str | None = None) -> HttpResponse:
    editor = EditorState(request, name)
    values = tool_form.values_from_document(
        editor.written | editor.tool.policy(), editor.fields + POLICY_FIELDS
    )
    if request.method == "GET":
        return _render_editor(request, editor, values)
    editable = editor.fields + _editable_policy_fields(request.actor, editor.tool)
    values |= tool_form.values_from_form(request.POST, editable)
    try:
        return _save(request, editor, values)
    except Failure as failure:
        return _render_editor(request, editor, values, failure=failure)


def _editable_policy_fields(actor: Identity, tool: Tool) -> list[FormField]:
    """Only a new tool's policy is set in the editor. Its author always chooses the team that owns it."""
    if tool.pk:
        return []
    return [
        field for field in POLICY_FIELDS if field.path == "owner" or actor.may("set_policy", tool.owner_name)
    ]


def _is_publishing(request: PageRequest) -> bool:
    return request.POST.get("action") == "publish" or "confirmed" in request.POST


def _save(request: PageRequest, editor: EditorState, values: FormValues) -> HttpResponse:
    """Saves the form, unless there is a conflicting edit to show first."""
    actor = request.actor
    tool = editor.tool
    definition = editor.posted_definition()
    policy = tool_form.parse_values(values, _editable_policy_fields(actor, tool))
    document = definition.document | policy.document
    publishing = _is_publishing(request)

    if editor.is_outdated and tool.pk:
        unsaved = actions.check_tool(actor, editor.name, document).written
        return _render_editor(request, editor, values, conflict=side_by_side(editor.written, unsaved))
    if mistakes := definition.mistakes + policy.mistakes + _leftover_description(editor, document):
        raise invalid_definition(mistakes + actions.check_tool(actor, editor.name, document).mistakes)

    # The editor opens on the draft, so replacing that is what the author means to do.
    request.confirmation.severities.discard(Severity.SETS_DRAFT_ASIDE)
    saved = actions.save_tool(actor, editor.name, document, draft=not publishing, revision=tool.revision)
    if publishing:
        message = f"Published version {saved.version.number}."
    elif saved.tool.draft:
        message = f"Saved version {saved.version.number} as a draft."
    else:
        message = "Saved."
    report_done(request, message, "saved")  # The tag makes drafts.js drop its copy.
    return redirect("versions" if request.POST.get("action") == "canary" else "edit", editor.name)


def _leftover_description(editor: EditorState, document: dict[str, Any]) -> list[Detail]:
    """A starter's description would tell a model about the example, and not about the tool that replaced it."""
    starter = KINDS[editor.kind].starter
    if starter is None or editor.tool.pk or not document.get("description"):
        return []
    is_rewritten = any(
        document["spec"].get(name) != value for name, value in starter.document["spec"].items()
    )
    if is_rewritten and document["description"] == starter.document.get("description"):
        return [mistake("description", "This still describes the example. Say what your own tool does.")]
    return []


@dataclass(frozen=True)
class _ConsoleDefaults:
    arguments: Any
    user_id: str | None = ""
    session_id: str | None = ""
    secrets: Sequence[str] = ()  # The record masked these arguments, so the author must enter them again.


def _console_defaults(request: PageRequest, editor: EditorState) -> _ConsoleDefaults:
    """Fills the console from the call that is being rerun, or else the first saved test, or else an example."""
    tool = editor.tool
    if not tool.pk:
        return _ConsoleDefaults(starters()[editor.kind].arguments)
    definition = tool.next_to_edit.definition
    secrets = []
    if call_id := query_text(request, "call"):
        test = test_from_record(readable_call(request.actor, call_id), definition.bind)
        secrets = masked_arguments(test)
        arguments = {name: value for name, value in test["arguments"].items() if name not in secrets}
    elif definition.tests:
        test = definition.tests[0]
        arguments = test.get("arguments", {})
    else:
        return _ConsoleDefaults(example_for(definition, may_read_tests=True).arguments)
    return _ConsoleDefaults(
        arguments, user_id=test.get("user_id", ""), session_id=test.get("session_id", ""), secrets=secrets
    )


def _render_editor(
    request: PageRequest,
    editor: EditorState,
    values: FormValues,
    *,
    failure: Failure | None = None,
    conflict: list[DiffRow | None] | None = None,
) -> HttpResponse:
    actor = request.actor
    form = request.POST
    kind = KINDS[editor.kind]
    context = tool_context(actor, editor.tool)
    console = _console_defaults(request, editor)
    editable = _editable_policy_fields(actor, editor.tool)
    if context["may_edit"]:
        editable += editor.fields

    def bind(fields: list[FormField]) -> list[BoundField]:
        return bind_fields(actor, fields, values, failure.details if failure else [], editable=editable)

    advanced_fields = bind(tool_form.ADVANCED_FIELDS)
    context |= {
        "editor": editor,
        "main_fields": bind([*kind.form_fields, *tool_form.MAIN_FIELDS]),
        "parameter_fields": bind([tool_form.PARAMETERS_FIELD]),
        "execution_fields": bind(tool_form.EXECUTION_FIELDS),
        "advanced_fields": advanced_fields,
        "advanced_open": any(bound.mistakes or bound.value for bound in advanced_fields),
        "policy_fields": [] if editor.tool.pk else bind(POLICY_FIELDS),
        "base": form.get("base", editor.base),
        "starters": starters(),
        "starter": kind.starter,
        "kind_template": kind.editor_template,
        "providers": PROVIDERS,
        "failure": failure,
        "not_done": "Nothing was published." if _is_publishing(request) else "Nothing was saved.",
        "verb": "Publish",
        "confirms_form": "editor",
        "arguments": form.get("arguments", jsontext.pretty(console.arguments)),
        "user_id": form.get("user_id", console.user_id),
        "session_id": form.get("session_id", console.session_id),
        "secrets": console.secrets,
    }
    if conflict is not None:
        # The author has now seen the other edit, so the next save may replace it.
        context |= {"diff": conflict, "base": editor.base}
        return render(request, "tools/editor.html", context, status=409)
    return render_form(request, "tools/editor.html", context)
