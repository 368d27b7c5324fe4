"""A tool's Policy tab, from which its cache is also cleared and the tool is archived."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from admin_ui import rule_form, tool_form
from admin_ui.bound_fields import bind_fields
from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed
from admin_ui.forms.submissions import report_done
from admin_ui.views.pages import PageRequest, failure_page, form_is_on, number_or_zero, page, render_form
from admin_ui.views.redaction import redaction_context
from admin_ui.views.tool_page import tool_context
from administration import listing
from administration.access_explanation import describe_caching
from administration.actions import tools as actions
from administration.rule_replay import replay_rules
from executor.core.errors import Detail, Failure, invalid_definition
from executor.kinds import KINDS
from executor.kinds.editor import FormField
from executor.rules.conditions import VARIABLES
from registry.models import Tool


@page("GET", "POST")
def policy(request: PageRequest, name: str) -> HttpResponse:
    tool = listing.managed_tool(request.actor, name)
    if request.method == "GET":
        return _policy_page(request, tool)
    fields = _fields_of(tool)
    stored_values = tool_form.values_from_document(tool.policy(), fields)
    values = tool_form.values_from_form(request.POST, fields)
    # Only touched fields are saved, so that a value which the form cannot show exactly stays as it is.
    touched = [field for field in fields if values[field.path] != stored_values[field.path]]
    parsed = tool_form.parse_values(values, touched)
    try:
        if parsed.mistakes:
            raise invalid_definition(parsed.mistakes)
        refuse_if_changed(request.POST, tool.policy())
        actions.set_policy(request.actor, name, parsed.document, revision=tool.revision)
    except Failure as failure:
        return _policy_page(request, tool, failure, values=values)
    report_done(request, "Saved the policy. It applies from the next call.")
    return redirect("policy", name)


@form_is_on("policy")
@page("POST")
def save_rules(request: PageRequest, name: str) -> HttpResponse:
    tool = listing.managed_tool(request.actor, name)
    rules = rule_form.without_blanks(rule_form.rules_from_form(request.POST))
    try:
        refuse_if_changed(request.POST, {"rules": tool.rules})
        actions.set_policy(request.actor, name, {"rules": rules}, revision=tool.revision)
    except Failure as failure:
        return _policy_page(request, tool, failure, rules=rules)
    report_done(request, "Saved the rules. They apply from the next call.")
    return redirect("policy", name)


@page("POST")
def edit_rules(request: PageRequest, name: str) -> HttpResponse:
    """Redraws the rule editor with a rule more or less, or with a replay. It saves nothing."""
    actor = request.actor
    tool = listing.managed_tool(actor, name)
    context = tool_context(actor, tool)
    # The controls of someone who may only look are disabled, so their browser sends none.
    rules = rule_form.rules_from_form(request.POST) if context["may_set_policy"] else list(tool.rules)
    mistakes = []
    if title := request.GET.get("add"):
        examples = {example.title: example.rule() for example in rule_form.examples(tool.shown)}
        rules.append(examples.get(title, rule_form.BLANK))
        context["is_added"] = True
    elif number := number_or_zero(request.GET.get("remove")):
        del rules[number - 1 : number]
    else:
        rules = rule_form.without_blanks(rules)
        try:
            context["replay"] = replay_rules(actor, name, {"rules": rules})
        except Failure as failure:
            mistakes = failure.details
            if not any(row.mistakes for row in rule_form.rows(rules, mistakes)):
                context["replay_failure"] = failure
    return render(request, "tools/rules.html", context | _rules_context(tool, rules, mistakes))


def _fields_of(tool: Tool) -> list[FormField]:
    uses_workers = KINDS[tool.shown.kind].holds_worker
    return [*tool_form.POLICY_FIELDS, tool_form.ISOLATION_FIELD] if uses_workers else tool_form.POLICY_FIELDS


def _policy_page(
    request: PageRequest,
    tool: Tool,
    failure: Failure | None = None,
    *,
    values: tool_form.FormValues | None = None,
    rules: list[dict[str, Any]] | None = None,
) -> HttpResponse:
    """`values` or `rules` are what a refused form held. The other form shows what is stored."""
    context = tool_context(request.actor, tool) | {"failure": failure, "verb": "Save"}
    mistakes = failure.details if failure else []
    fields = _fields_of(tool)
    values = values or tool_form.values_from_document(tool.policy(), fields)
    editable = fields if context["may_set_policy"] else []
    context |= {
        "seen": fingerprint(tool.policy()),
        "rules_seen": fingerprint({"rules": tool.rules}),
        "caching": describe_caching(tool.shown.definition, tool.shown.parsed_plan),
        "redaction": redaction_context(request.actor, tool),
        "policy_fields": bind_fields(request.actor, fields, values, mistakes, editable=editable),
    }
    context |= _rules_context(tool, tool.rules if rules is None else rules, mistakes)
    return render_form(request, "tools/policy.html", context)


def _rules_context(tool: Tool, rules: list[dict[str, Any]], mistakes: list[Detail]) -> dict[str, Any]:
    return {
        "rule_rows": rule_form.rows(rules, mistakes),
        "rule_examples": rule_form.examples(tool.shown),
        "rule_variables": VARIABLES,
        "has_unsaved_rules": rules != tool.rules,
    }


@page("POST")
def clear_cache(request: PageRequest, name: str) -> HttpResponse:
    actions.clear_cache(request.actor, name)
    report_done(request, "Cleared the cache.")
    return redirect("policy", name)


@form_is_on("policy")
@page("POST")
def archive(request: PageRequest, name: str) -> HttpResponse:
    try:
        actions.archive(request.actor, name)
    except Failure as failure:
        return failure_page(request, failure, verb="Archive", cancel_url=reverse("policy", args=[name]))
    report_done(request, f"Archived {name}. Publishing it again brings it back.")
    return redirect("tools")
