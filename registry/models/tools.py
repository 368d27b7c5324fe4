"""Tools and their versions."""

import copy
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from django.db import models
from django.db.models import Exists, F, OuterRef, Q
from django.db.models.functions import Cast, Concat
from django.db.models.lookups import IContains
from django.utils import timezone

from registry import jsontext
from registry.definitions import EFFECTS, Definition, Plan
from registry.fields import JSONTextField
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models.access import Role
from registry.models.canaries import FAILED, Canary
from registry.models.ownership import OwnedQuerySet
from registry.models.toolsets import Toolset
from registry.names import TOOL_NAME

ISOLATIONS = ("user", "tool")  # What one sandbox worker serves: one caller and user, or all of a tool's.


def _has_tag(tag: str) -> Q:
    """Searches the list's text. The character before the tag keeps a tag such as a comma from matching every list."""
    text, quoted = Cast("tags", models.TextField()), jsontext.dumps(tag)
    return Q(IContains(text, f"[{quoted}")) | Q(IContains(text, f",{quoted}"))


class ToolQuerySet(OwnedQuerySet["Tool"]):
    name_pattern = TOOL_NAME

    def current(self) -> Self:
        """Return the tools that are not archived."""
        return self.filter(archived_at=None)

    def live(self) -> Self:
        """Return the tools that someone may call."""
        return self.current().filter(enabled=True, published__isnull=False)

    def callable_by(self, identity: Identity) -> Self:
        """Return the tools that this identity may call. Every listing and every call uses this one rule."""
        live = self.live()
        visibility = identity.visibility
        if visibility.toolset is not None:
            toolset = Toolset.objects.named(visibility.toolset).first()
            live = live.chosen_by(toolset) if toolset else live.none()
        if visibility.admin:
            return live
        granted = Tool.roles.through.objects.filter(tool=OuterRef("pk"), role__name__in=visibility.roles)
        return live.filter(Q(requires_auth=False) | Exists(granted))

    def managed_by(self, identity: Identity) -> Self:
        return self.covered_by(identity, *TOOL_PERMISSIONS)

    def tagged(self, tag: str) -> Self:
        return self.filter(_has_tag(tag))

    def chosen_by(self, toolset: Toolset) -> Self:
        """Return the tools that the toolset names or that have one of its tags, whoever may call them."""
        return self.filter(Q(Q(name__in=toolset.tools), *map(_has_tag, toolset.tags), _connector=Q.OR))

    def count_chosen_by(self, toolsets: Iterable[Toolset]) -> list[int]:
        """Count the tools of several toolsets, with one query however many names they list."""
        names: set[str] = set()
        names_by_tag = defaultdict(set)
        for name, tags in self.values_list("name", "tags"):
            names.add(name)
            for tag in tags:
                names_by_tag[tag.lower()].add(name)
        return [
            len(names.intersection(each.tools).union(*(names_by_tag[tag.lower()] for tag in each.tags)))
            for each in toolsets
        ]

    def mentioning(self, words: str) -> Self:
        """Return the tools whose name or description contains each of the first ten words."""
        tools = self
        for word in words.split()[:10]:
            tools = tools.filter(
                Q(name__icontains=word)
                | Q(published__description__icontains=word)
                | Q(published=None, latest__description__icontains=word)
            )
        return tools

    def with_effect(self, effect: str) -> Self:
        """Return the tools whose shown version has this effect.

        A search of the JSON text decides, unless a schema or a test happens to spell out the other effect too.
        """
        shown = Q(pk=F("tool__published")) | Q(tool__published=None, pk=F("tool__latest"))
        text = Concat(Cast("written", models.TextField()), Cast("derived", models.TextField()))
        versions = (
            ToolVersion.objects.filter(shown).alias(text=text).filter(text__contains=f'"effect":"{effect}"')
        )
        [other] = set(EFFECTS) - {effect}
        doubtful = versions.filter(text__contains=f'"effect":"{other}"')
        wrong = [version.pk for version in doubtful if version.definition.effect != effect]
        return self.filter(pk__in=versions.exclude(pk__in=wrong).values("tool"))

    def with_rules_mentioning(self, word: str) -> Self:
        return self.alias(rules_text=Cast("rules", models.TextField())).filter(rules_text__contains=word)

    def of_kind(self, kind: str) -> Self:
        return self.filter(published__kind=kind)

    def with_details(self) -> Self:
        return self.select_related("owner", "published", "latest").prefetch_related("roles")


class Tool(models.Model):
    """A name, its policy, and pointers into its versions."""

    name = models.CharField(max_length=64, unique=True)
    published = models.ForeignKey("ToolVersion", models.PROTECT, null=True, related_name="+")
    latest = models.ForeignKey("ToolVersion", models.PROTECT, null=True, related_name="+")
    canary = models.ForeignKey(Canary, models.PROTECT, null=True, related_name="+")
    revision = models.PositiveIntegerField(default=0)  # Rises with every change; the ETag.
    updated_at = models.DateTimeField(default=timezone.now)
    archived_at = models.DateTimeField(null=True)
    cache_epoch = models.PositiveIntegerField(default=0)  # Part of each cached result's key.
    function_missing = models.BooleanField(default=False)  # Disabled by sync, which may enable it again.

    enabled = models.BooleanField(default=True)
    owner = models.ForeignKey(Role, models.PROTECT, null=True, related_name="owned_tools")
    roles = models.ManyToManyField(Role, related_name="tools")
    requires_auth = models.BooleanField(default=True)
    rate_limit = models.CharField(max_length=32, blank=True)
    role_rate_limits = JSONTextField(default=dict)
    total_rate_limit = models.CharField(max_length=32, blank=True)
    quota = models.CharField(max_length=32, blank=True)
    requires_approval = models.BooleanField(default=False)
    rules = JSONTextField(default=list, db_default=[])
    store_values = models.BooleanField(default=True)
    redact = JSONTextField(default=dict, db_default={})  # Empty if nothing is redacted.
    isolation = models.CharField(max_length=8, default="user", db_default="user")
    tags = JSONTextField(default=list)

    objects = ToolQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @property
    def owner_name(self) -> str | None:
        return self.owner.name if self.owner else None

    @property
    def newest(self) -> "ToolVersion":
        """The same as `latest`, with a type that excludes None."""
        assert self.latest, "a tool is stored together with its first version"
        return self.latest

    @property
    def shown(self) -> "ToolVersion":
        """The version that stands for the tool: the published one, or else the newest."""
        return self.published or self.newest

    @property
    def draft(self) -> "ToolVersion | None":
        return self.newest if self.newest.is_draft_of(self) else None

    @property
    def canary_version(self) -> "ToolVersion | None":
        return self.canary.version if self.canary else None

    @property
    def next_to_edit(self) -> "ToolVersion":
        """The version from which an edit starts."""
        return self.draft or self.canary_version or self.shown

    @property
    def next_to_publish(self) -> "ToolVersion":
        """A canary comes before a later draft, so that completing it never releases untried code."""
        return self.canary_version or self.draft or self.shown

    def with_canary_published(self) -> "Tool":
        """A copy, not to be saved, of the tool as those on its canary have it."""
        tool = copy.copy(self)
        tool.published = self.canary_version
        return tool

    def failed_canary(self, digest: str) -> Canary | None:
        """The last canary with this definition, if Toolcrib rolled it back."""
        ended = Canary.objects.filter(version__tool=self, version__digest=digest).exclude(ended_at=None)
        last = ended.order_by("pk").last()
        return last if last and last.ending == FAILED else None

    def is_managed_by(self, identity: Identity) -> bool:
        return any(identity.may(permission, self.owner_name) for permission in TOOL_PERMISSIONS)

    def policy(self) -> dict[str, Any]:
        return {
            "enabled": self.enabled,
            "owner": self.owner_name,
            "roles": sorted(role.name for role in self.roles.all()) if self.pk else [],
            "requires_auth": self.requires_auth,
            "rate_limit": self.rate_limit or None,
            "role_rate_limits": self.role_rate_limits,
            "total_rate_limit": self.total_rate_limit or None,
            "quota": self.quota or None,
            "requires_approval": self.requires_approval,
            "rules": self.rules,
            "store_values": self.store_values,
            "redact": self.redact or None,
            "isolation": self.isolation,
            "tags": self.tags,
        }


class VersionQuerySet(models.QuerySet["ToolVersion"]):
    def in_use(self) -> Self:
        """Return the published version, the canary and the draft of each tool that is not archived."""
        is_draft = Q(pk=F("tool__latest")) & (Q(published_at=None) | Q(tool__published=None))
        is_canary = Q(pk=F("tool__canary__version"))
        return self.filter(Q(pk=F("tool__published")) | is_canary | is_draft, tool__archived_at=None)

    def calling_tools(self) -> Self:
        return self.alias(text=Cast("plan", models.TextField())).filter(text__contains='"tools":["')

    def with_saved_tests(self) -> Self:
        """It searches the JSON text, so it may also return a version whose schema spells the same."""
        text = Concat(Cast("written", models.TextField()), Cast("derived", models.TextField()))
        return self.alias(text=text).filter(text__contains='"tests":[{')

    def using_environment(self, name: str) -> Self:
        text = f'"environment":{jsontext.dumps(name)}'
        candidates = self.alias(text=Cast("plan", models.TextField())).filter(text__contains=text)
        # An alias can spell the same, and SQLite's search ignores case.
        plans = candidates.values_list("pk", "plan")
        return self.filter(pk__in=[pk for pk, plan in plans if plan.get("environment") == name])

    def using_connection(self, name: str) -> list["ToolVersion"]:
        """Return the versions whose plan uses this connection. A search of the JSON text narrows them down
        first.
        """
        candidates = self.alias(text=Cast("plan", models.TextField())).filter(
            text__contains=jsontext.dumps(name)
        )
        return [
            version
            for version in candidates.select_related("tool")
            if name in version.parsed_plan.connections
        ]


class ToolVersion(models.Model):
    """One definition of a tool. Only `published_at` and `withdrawn_at` ever change."""

    tool = models.ForeignKey(Tool, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    written = JSONTextField()  # The definition as its author gave it, defaults filled in.
    derived = JSONTextField()  # The fields that the author left to Toolcrib.
    plan = JSONTextField()  # What the kind learned while checking, and needs in order to run.
    digest = models.CharField(max_length=64)
    kind = models.CharField(max_length=16)  # These two are repeated here so that they can be searched.
    description = models.TextField(blank=True)
    created_by = models.CharField(max_length=128)
    created_at = models.DateTimeField(default=timezone.now)
    published_at = models.DateTimeField(null=True)
    withdrawn_at = models.DateTimeField(null=True)

    objects = VersionQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tool", "number"], name="version_number_per_tool")]

    def __str__(self) -> str:
        return f"version {self.number}"

    @cached_property
    def definition(self) -> Definition:
        return Definition.from_document(self.written | self.derived)

    @property
    def parsed_plan(self) -> Plan:
        return Plan(**self.plan)

    def is_draft_of(self, tool: Tool) -> bool:
        """A tool that comes back from the archive has nothing published, so its draft may have been live once."""
        return self.pk == tool.latest_id and (self.published_at is None or tool.published_id is None)

    def is_live_in(self, tool: Tool) -> bool:
        """Whether calls run it without pinning it."""
        return self.pk == tool.published_id or (tool.canary is not None and self.pk == tool.canary.version_id)

    @property
    def is_in_use(self) -> bool:
        """Whether this is the published version, the canary or the draft of a tool that is not archived."""
        tool = self.tool
        return tool.archived_at is None and (self.is_live_in(tool) or self.is_draft_of(tool))

    def state_in(self, tool: Tool) -> str:
        if self.pk == tool.published_id:
            return "published"
        if self.is_live_in(tool):
            return "canary"
        if self.is_draft_of(tool):
            return "draft"
        if self.withdrawn_at:
            return "withdrawn"
        return "superseded" if self.published_at else "draft"

    def history(self) -> dict[str, Any]:
        times = {
            "created_at": self.created_at,
            "published_at": self.published_at,
            "withdrawn_at": self.withdrawn_at,
        }
        return {"created_by": self.created_by} | {
            name: time and time.isoformat() for name, time in times.items()
        }
