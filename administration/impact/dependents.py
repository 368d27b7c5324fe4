"""Who depends on a tool: other tools, their drafts, and those who have called it lately."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sized
from datetime import timedelta
from functools import cached_property

from django.db.models import QuerySet
from django.utils import timezone

from administration.changes import Consequence
from registry.identity import Identity
from registry.models import Caller, CallRecord, Tool, Toolset, ToolVersion
from registry.models.audit import TRIAL_DOORS

_RECENT = timedelta(days=7)
_MAX_RECENT_CALLS = 10_000  # This bounds the time for which the change holds its lock.
_MAX_NAMES = 10


def listed(names: Collection[str]) -> str:
    """Joins names for a sentence, and counts those past the first ten."""
    *rest, last = sorted(names)
    if len(names) > _MAX_NAMES:
        rest, last = rest[:_MAX_NAMES], f"{len(names) - _MAX_NAMES:,} more"
    return f"{', '.join(rest)} and {last}" if rest else last


def counted(items: Sized, noun: str) -> str:
    return f"{len(items):,} {noun}{'' if len(items) == 1 else 's'}"


class Dependents:
    """The tools that call each tool, and the toolsets, read once for a change that touches many."""

    def __init__(self, reader: Identity) -> None:
        self.reader = reader

    @cached_property
    def toolsets(self) -> list[Toolset]:
        return list(Toolset.objects.all())

    @cached_property
    def _versions_by_callee(self) -> dict[str, list[ToolVersion]]:
        versions = defaultdict(list)
        for version in (
            ToolVersion.objects.in_use().calling_tools().select_related("tool").defer("written", "derived")
        ):
            for name in version.parsed_plan.tools:
                versions[name].append(version)
        return versions

    def of(self, tool: Tool, fate: str, *, directly: bool = False) -> Iterator[Consequence]:
        """Names the live tools and the drafts that call this one. `fate` ends the sentence about them."""
        live, drafts = set[str](), set[str]()
        unvisited = [tool.name]
        while unvisited:
            for version in self._versions_by_callee.get(unvisited.pop(), ()):
                name = version.tool.name
                if not version.is_live_in(version.tool):
                    drafts.add(name)
                elif version.tool.enabled and name not in live:
                    live.add(name)
                    unvisited += [] if directly else [name]
        if callers := self.readable(live - {tool.name}):
            yield Consequence(tool.name, f"It is called by {callers}, which {fate}.")
        if callers := self.readable(drafts - live - {tool.name}):
            yield Consequence(tool.name, f"It is called by the draft of {callers}, which {fate}.")

    def readable(self, names: set[str]) -> str:
        """A tool that the reader may not see is counted, but not named."""
        if not names:
            return ""
        tools = Tool.objects.filter(name__in=names)
        shown = set(
            (tools.managed_by(self.reader) | tools.callable_by(self.reader)).values_list("name", flat=True)
        )
        parts = [listed(shown)] if shown else []
        if hidden := names - shown:
            parts.append(f"{counted(hidden, 'tool')} of other teams")
        return ", and ".join(parts)


def recent_names(calls: QuerySet[CallRecord], column: str) -> set[str]:
    """Returns that column of the calls that succeeded lately."""
    latest = calls.filter(started_at__gte=timezone.now() - _RECENT).order_by("-started_at")[
        :_MAX_RECENT_CALLS
    ]
    rows = latest.values_list(column, "outcome", "door")
    return {name for name, outcome, door in rows if outcome == "ok" and door not in TRIAL_DOORS}


def recent_callers(tool: Tool) -> list[Identity]:
    """Those who are still enabled, with the roles that they have now. All who sent no key count as one."""
    names = recent_names(CallRecord.objects.filter(tool=tool.name), "caller")
    if not names:
        return []
    callers = Caller.objects.filter(name__in=names, is_active=True).prefetch_related("roles", "group_roles")
    identities = [caller.identity() for caller in callers]
    if any(map(Identity.is_anonymous_name, names)):
        identities.append(Identity("callers without a key", anonymous=True))
    return identities


def recent_tools(caller_name: str) -> set[str]:
    return recent_names(CallRecord.objects.filter(caller=caller_name), "tool")
