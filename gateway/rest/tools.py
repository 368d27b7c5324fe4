"""The routes that list, save, publish and test tools."""

import functools
import re
from collections.abc import Callable
from typing import Any

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from administration import listing, trials
from administration.access_explanation import explain
from administration.actions import tools as actions
from administration.actions import versions as version_actions
from administration.actions.bulk_policy import set_policies
from administration.actions.canaries import publish_canary
from administration.actions.toolsets import find_toolset
from administration.monitoring.canaries import compare, latest_canary
from administration.publishing.advice import advise
from administration.publishing.saved_tests import run_saved_tests, trial_document
from administration.rule_explanation import CallDetails
from administration.rule_replay import replay_rules
from executor.call.request import Call
from executor.catalog.declarations import ToolDeclaration, declarations_for
from executor.catalog.lookup import current_catalog
from executor.catalog.search import search
from executor.connections.providers import PROVIDERS
from executor.core.errors import Failure, invalid_input, mistake
from executor.guards.toolsets import narrow_to_toolset
from gateway import http
from gateway.providers.exchange import export_tools, export_warnings
from gateway.rest import shapes
from gateway.rest.base import MAX_PAGE_SIZE, Route
from gateway.rest.invoke import invoke_tool
from gateway.rest.openapi import PAGING, operation
from registry.definitions import EFFECTS
from registry.identity import Identity
from registry.models import Tool

_DEFAULT_SEARCH_LIMIT = 20
_IF_MATCH = {"If-Match": "The ETag that the edit started from."}
_CALL_HEADERS = {
    "Toolcrib-User": "The end user.",
    "Toolcrib-Session": "The conversation.",
    "Idempotency-Key": "Lets the call run at most once.",
    "Toolcrib-Idempotency": "With writes, the key is ignored for a call that only reads.",
    "X-Request-ID": "Kept in the audit record, and sent back.",
    "Prefer": "With respond-async, the call is queued and the answer is its address.",
    "traceparent": "The trace that the call continues.",
}


def _response_with_etag(document: dict[str, Any], status: int = 200) -> Response:
    headers = {"ETag": f'"{document["revision"]}"'} if "revision" in document else {}
    return Response(document, status, headers=headers)


def _expected_revision(request: Request) -> int | None:
    """Returns the revision that an edit starts from: 0 if the tool must not exist yet, and None if any will do."""
    if request.headers.get("If-None-Match") == "*":
        return 0
    sent = request.headers.get("If-Match", "*").strip()
    if sent == "*":
        return None
    # A proxy that compresses replies may have put W/ before the tag.
    tag = re.fullmatch(r'(?:W/)?"?([1-9][0-9]{0,17})"?', sent)
    if tag is None:
        raise Failure("stale_edit", "If-Match must hold the ETag that GET returned for this tool.")
    return int(tag[1])


class Tools(Route):
    open_to_anonymous = ("GET",)

    @operation(
        "list_tools",
        "List the tools that you may call, or with `managed`, those that you manage.",
        {
            200: {
                "anyOf": [
                    shapes.page_of("Tool"),
                    shapes.reference("ProviderTools"),
                    shapes.page_of("BriefTool"),
                ]
            }
        },
        query={
            "provider": shapes.PROVIDER,
            "strict": shapes.FLAG,
            "q": shapes.TEXT,
            "tag": shapes.TEXT,
            "toolset": shapes.TEXT,
            "effect": {"enum": list(EFFECTS)},
            "brief": shapes.FLAG,
            "public": shapes.FLAG,
            "managed": shapes.FLAG,
            "archived": shapes.FLAG,
            **PAGING,
        },
    )
    def get(self, request: Request) -> Response:
        viewer = narrow_to_toolset(current_catalog(), self.actor, self.query_toolset())
        tools = Tool.objects.with_details()
        managing = self.query_flag("managed") or self.query_flag("archived")
        if managing:
            tools = tools.managed_by(self.actor).filter(archived_at__isnull=not self.query_flag("archived"))
            if viewer.toolset:
                tools = tools.chosen_by(find_toolset(viewer, viewer.toolset))
        else:
            tools = tools.callable_by(viewer)
        if self.actor.anonymous and not tools.exists():
            raise self.missing_key_failure()
        if tag := self.query_text("tag"):
            tools = tools.tagged(tag)
        if effect := self.query_choice("effect", EFFECTS):
            tools = tools.with_effect(effect)
        query = self.query_text("q").strip()
        provider = self.query_choice("provider", PROVIDERS)
        strict = self.query_flag("strict")
        brief = self.query_flag("brief")
        if brief and provider:
            raise invalid_input(
                [mistake("brief", "A model needs the parameters. Leave out brief or provider.")]
            )
        describe = listing.brief_document if brief else functools.partial(listing.document_for, self.actor)
        if self.query_flag("public") and not brief:
            describe = listing.public_document
        if managing or not (query or provider):
            return self.paginated(tools.mentioning(query), ("name",), describe)
        declarations = self.declarations(
            viewer, query, set(tools.values_list("name", flat=True)) if tag or effect else None
        )
        if provider:
            return Response(export_tools(provider, declarations, strict=strict))
        by_name = Tool.objects.with_details().in_bulk(
            [declaration.name for declaration in declarations], field_name="name"
        )
        return Response(
            {
                "results": [describe(by_name[declaration.name]) for declaration in declarations],
                "next": None,
            }
        )

    @operation(
        "set_policies",
        "Change the policy of many tools: all, or none.",
        {200: "BulkChange"},
        body="BulkPolicy",
    )
    def patch(self, request: Request) -> Response:
        return Response(set_policies(self.actor, self.body())._asdict())

    def declarations(
        self, viewer: Identity, query: str, filtered_names: set[str] | None
    ) -> list[ToolDeclaration]:
        """Returns the callable tools, ranked by the query if there is one."""
        catalog = current_catalog()
        limit = self.query_number("limit", MAX_PAGE_SIZE) or (_DEFAULT_SEARCH_LIMIT if query else None)
        everything = declarations_for(catalog, viewer)
        # The filters are applied after the search, which must then rank every tool.
        depth = limit if limit and filtered_names is None else len(everything)
        declarations = search(catalog, viewer, query, depth) if query else everything.values()
        return [
            declaration
            for declaration in declarations
            if filtered_names is None or declaration.name in filtered_names
        ][:limit]


class OneTool(Route):
    open_to_anonymous = ("GET",)

    @operation("get_tool", "Read a tool.", {200: "Tool"}, query={"version": shapes.INTEGER})
    def get(self, request: Request, name: str) -> Response:
        if self.actor.anonymous and not Tool.objects.callable_by(self.actor).named(name).exists():
            raise self.missing_key_failure()
        if number := self.query_number("version", 2**31 - 1):
            tool = listing.managed_tool(self.actor, name)
            return _response_with_etag(listing.full_document(tool, listing.numbered_version(tool, number)))
        return _response_with_etag(listing.document_for(self.actor, listing.visible_tool(self.actor, name)))

    @operation(
        "save_tool",
        "Create or replace a tool, and publish it unless `draft` is set.",
        {200: "Tool", 201: "Tool"},
        body="ToolDefinition",
        query={"draft": shapes.FLAG},
        headers=_IF_MATCH,
    )
    def put(self, request: Request, name: str) -> Response:
        saved = actions.save_tool(
            self.actor,
            name,
            self.body(),
            draft=self.query_flag("draft"),
            revision=_expected_revision(request),
        )
        definition = saved.version.definition
        notes = {
            "warnings": saved.warnings + export_warnings(name, definition),
            "advice": advise(self.actor, name, definition, saved.version.parsed_plan),
        }
        document = listing.full_document(saved.tool, saved.version) | notes
        return _response_with_etag(document, 201 if saved.created else 200)

    @operation("set_policy", "Change a tool's policy alone.", {200: "Tool"}, body="Policy", headers=_IF_MATCH)
    def patch(self, request: Request, name: str) -> Response:
        tool = actions.set_policy(self.actor, name, self.body(), revision=_expected_revision(request))
        return _response_with_etag(listing.full_document(tool))

    @operation(
        "archive_tool", "Archive a tool. Its versions and records stay.", {204: None}, headers=_IF_MATCH
    )
    def delete(self, request: Request, name: str) -> Response:
        actions.archive(self.actor, name, revision=_expected_revision(request))
        return Response(status=204)


class Versions(Route):
    @operation(
        "list_versions", "List a tool's versions, newest first.", {200: shapes.page_of("Tool")}, query=PAGING
    )
    def get(self, request: Request, name: str) -> Response:
        tool = listing.managed_tool(self.actor, name)
        return self.paginated(
            tool.versions.all(),
            ("-number",),
            lambda version: listing.version_document(tool, version) | version.history(),
        )


def version_route(action: Callable[..., Tool], summary: str) -> type[Route]:
    class VersionRoute(Route):
        @operation(f"{action.__name__}_tool", summary, {200: "Tool"}, body="VersionChoice", headers=_IF_MATCH)
        def post(self, request: Request, name: str) -> Response:
            number = self.body(shapes.VERSION_CHOICE).get("version")
            tool = action(self.actor, name, number and int(number), revision=_expected_revision(request))
            return _response_with_etag(listing.full_document(tool) | {"warnings": []})

    return VersionRoute


class Publish(Route):
    @operation(
        "publish_tool",
        "Publish a version, to everyone or as a canary: by default, the canary or else the draft.",
        {200: "Tool"},
        body="VersionChoice",
        headers=_IF_MATCH,
    )
    def post(self, request: Request, name: str) -> Response:
        body = self.body(shapes.PUBLICATION)
        number = body.get("version") and int(body["version"])
        revision = _expected_revision(request)
        if "canary" in body:
            percent = int(body["canary"]["percent"])
            saved = publish_canary(self.actor, name, number, percent=percent, revision=revision)
        else:
            saved = version_actions.publish(self.actor, name, number, revision=revision)
        return _response_with_etag(listing.full_document(saved.tool) | {"warnings": saved.warnings})


class LatestCanary(Route):
    @operation("get_canary", "Compare the two versions of a tool's latest canary.", {200: "Canary"})
    def get(self, request: Request, name: str) -> Response:
        canary = latest_canary(listing.managed_tool(self.actor, name))
        if canary is None:
            raise Failure("not_found", f"{name} has never had a canary.")
        return Response(compare(canary).document())


Rollback = version_route(
    version_actions.rollback,
    "Stop a canary, or return to an earlier version. The one that is left is withdrawn.",
)
Withdraw = version_route(version_actions.withdraw, "Stop callers from pinning an earlier version.")


class ToolCache(Route):
    @operation("clear_cache", "Forget a tool's cached results, in every process.", {204: None})
    def delete(self, request: Request, name: str) -> Response:
        actions.clear_cache(self.actor, name)
        return Response(status=204)


class Explanation(Route):
    @operation(
        "explain_tool",
        "Whether a caller could call this tool now, and why.",
        {200: "Explanation"},
        query=dict.fromkeys(("caller", "toolset", *CallDetails._fields), shapes.TEXT),
    )
    def get(self, request: Request, name: str) -> Response:
        details = CallDetails(*(request.query_params.get(field) or None for field in CallDetails._fields))
        return Response(explain(self.actor, name, self.query_text("caller"), self.query_toolset(), details))


class RuleReplay(Route):
    @operation(
        "replay_rules",
        "What rules would have decided about the tool's recent calls. By default they are its own.",
        {200: "RuleReplay"},
        body="RulesToReplay",
    )
    def post(self, request: Request, name: str) -> Response:
        return Response(replay_rules(self.actor, name, self.body()).document())


class Trial(Route):
    @operation(
        "test_tool",
        "Run a version's saved tests, or with `arguments`, run it once.",
        {200: "TrialResult"},
        body="Trial",
    )
    def post(self, request: Request, name: str) -> Response:
        body = self.body(shapes.TRIAL)
        call = Call(self.actor, name, body.get("arguments"), trials.DOOR, self.credential.key_id)
        call.request_id = http.request_id_of(request)
        call.trial = trials.saved_definition(self.actor, name, body.get("version"))
        http.read_call_context(call, request, body)
        if "arguments" in body:
            return Response(trial_document(trials.try_call(call)))
        return Response(run_saved_tests(call))


class Invoke(Route):
    """`gateway.fast_path` normally answers this route before Django sees it."""

    def initial(self, request: Request, *arguments: Any, **keywords: Any) -> None:
        """Skips the framework's authentication, because `invoke_tool` reads the key itself."""

    @operation(
        "invoke_tool",
        "Call a tool.",
        {200: "Success", 202: "Accepted"},
        body="Invocation",
        headers=_CALL_HEADERS,
    )
    def post(self, request: Request, name: str) -> HttpResponseBase:
        return http.for_django(invoke_tool(request, name))
