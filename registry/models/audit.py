"""The audit log: records of calls and of changes, the seals that chain them, and the latest verification."""

from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.db.models.functions import Cast
from django.utils import timezone

from registry.fields import LogJSONField
from registry.identity import RUN_CODE, Identity
from registry.models import log_rows
from registry.models.access import ApiKey
from registry.models.connections import Connection
from registry.models.environments import Environment
from registry.models.log_rows import Column, LogRow, is_duration, is_id, is_list_of_objects
from registry.models.tools import Tool
from registry.models.toolsets import Toolset
from registry.models.webhooks import Webhook

RUNNING = "running"
# In one tool's part of a change to many, this is the first key of `after`. It holds the id of the whole step.
PART_OF = "part_of"
TRIAL_DOORS = ("console", "test")  # These are an editor's runs and saved tests, and not real traffic.
NOT_ERRORS = ("ok", "dry_run", "replayed", RUNNING)
# The charts do not count these as errors either, since they say nothing of the tool or of how it was called.
_NOT_FAILURES = (*NOT_ERRORS, "skipped", "approval_required", "authorization_required")
_DRY_RUN_ERROR = ',"dry_run":true}'  # The stored error of a dry run that was refused ends with this.


def is_traffic(door: str, outcome: str, error_text: str) -> bool:
    """Whether the charts count an ended call. `CallQuerySet.traffic` finds the same calls."""
    return door not in TRIAL_DOORS and outcome != "dry_run" and not error_text.endswith(_DRY_RUN_ERROR)


def is_failure(outcome: str) -> bool:
    return outcome not in _NOT_FAILURES


def without_conditions(rules: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rules that decided a call, as its caller may see them."""
    return [{name: value for name, value in rule.items() if name != "when"} for rule in rules]


def _is_error(value: Any) -> bool:
    if isinstance(value, dict):
        return is_id(value.get("approval_id", ""))
    return isinstance(value, str | None)


def _are_attempts(value: Any) -> bool:
    return is_list_of_objects(value, lambda attempt: is_duration(attempt.get("duration_ms")))


def _are_exchanges(value: Any) -> bool:
    """They are a summary, and not a list, if they were too large or not valid JSON."""
    is_summary = isinstance(value, dict | str)
    return is_summary or is_list_of_objects(
        value, lambda exchange: "omitted" in exchange or isinstance(exchange.get("request"), dict)
    )


def _are_superseded_records(value: Any) -> bool:
    return value is None or is_list_of_objects(value, lambda earlier: "outcome" in earlier)


def _are_attachments(value: Any) -> bool:
    return value is None or (isinstance(value, dict) and is_list_of_objects(value.get("files"), bool))


class CallQuerySet(models.QuerySet["CallRecord"]):
    def traffic(self) -> Self:
        real = self.exclude(door__in=TRIAL_DOORS).exclude(outcome__in=("dry_run", RUNNING))
        return real.alias(error_text=Cast("error", models.TextField())).exclude(
            error_text__endswith=_DRY_RUN_ERROR
        )

    def failed(self) -> Self:
        return self.exclude(outcome__in=_NOT_FAILURES)

    def readable_by(self, identity: Identity) -> Self:
        if identity.may_everywhere("read_audit"):
            return self.all()
        # The date keeps a new caller from reading the calls of a deleted one with the same name.
        visible = Q(caller=identity.name, started_at__gte=identity.created_at)
        if identity.fixed_user_id:
            visible &= Q(user_id=identity.fixed_user_id)
        if identity.toolset:  # The caller's other keys may have fetched what this one is kept from.
            visible &= Q(key_id__in=ApiKey.objects.filter(toolset=identity.toolset).values("id"))
        if identity.may_somewhere("read_audit"):
            visible |= Q(subject__in=Tool.objects.covered_by(identity, "read_audit"))
        return self.filter(visible)


class CallRecord(LogRow):
    """One call, whatever its outcome. Names are copied into it, so it outlives the things that it mentions."""

    sequence = models.BigAutoField(primary_key=True)
    id = models.CharField(max_length=36, unique=True)
    started_at = models.DateTimeField()
    door = models.CharField(max_length=16)  # How the call arrived, such as over REST or MCP.
    tool = models.CharField(max_length=256)  # The name that was asked for, even if no tool has it.
    subject = models.ForeignKey(
        Tool, models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )
    version = models.PositiveIntegerField(null=True)
    caller = models.CharField(max_length=128)
    key_id = models.CharField(max_length=16, blank=True)
    user_id = models.CharField(max_length=256, blank=True)
    session_id = models.CharField(max_length=256, blank=True)
    request_id = models.CharField(max_length=256)
    parent_id = models.CharField(max_length=36, blank=True)  # The call whose tool made this one.
    approval_id = models.CharField(max_length=36, blank=True)
    replay_of = models.CharField(max_length=36, blank=True)  # The call whose stored reply answered this one.
    arguments = LogJSONField()
    repairs = LogJSONField()
    outcome = models.CharField(max_length=64)
    result = LogJSONField()
    error = LogJSONField()
    attempts = LogJSONField()
    exchanges = LogJSONField()  # What a write asked of other systems, and their replies.
    output = LogJSONField()
    traceback = LogJSONField()
    cached = models.BooleanField()
    duration_ms = models.FloatField(null=True)
    # The earlier records of this call, whose place this one took. It is NULL if there were none.
    superseded = LogJSONField(null=True)
    # The name, type, size and hash of each file beside the result, and any content. It is NULL if there were none.
    attachments = LogJSONField(null=True)
    # The name of the OAuth client that made the call. It is NULL for any other, as in records from before it.
    client = models.CharField(max_length=100, null=True)  # noqa: DJ001
    # The id of the environment's build that the tool ran on. It is NULL if it has none, or did not run.
    build = models.CharField(max_length=16, null=True)  # noqa: DJ001
    # The rules that refused the call or made it need approval. It is NULL if none did.
    rules = LogJSONField(null=True)
    abandoned_after = models.FloatField(null=True)  # When a running call's lease ends, in Unix time.
    signature = models.CharField(max_length=32)

    objects = CallQuerySet.as_manager()
    columns = {
        **dict.fromkeys(("door", "tool", "caller", "key_id", "user_id", "session_id"), log_rows.TEXT),
        **dict.fromkeys(("request_id", "outcome"), log_rows.TEXT),
        **dict.fromkeys(("parent_id", "approval_id", "replay_of"), log_rows.OPTIONAL_ID),
        **dict.fromkeys(("arguments", "result"), log_rows.ANY_JSON),
        **dict.fromkeys(("output", "traceback"), log_rows.OPTIONAL_TEXT),
        "id": Column(lambda value: bool(value) and is_id(value), "unreadable"),
        "started_at": log_rows.TIME,
        "subject_id": Column(lambda value: isinstance(value, int | None)),
        "version": Column(lambda value: isinstance(value, int | None)),
        "repairs": Column(lambda value: isinstance(value, list | str), ()),
        "error": Column(_is_error),
        "attempts": Column(_are_attempts, ()),
        "exchanges": Column(_are_exchanges, ()),
        "cached": Column(lambda value: isinstance(value, bool), False),
        "duration_ms": Column(lambda value: value is None or is_duration(value)),
        "superseded": Column(_are_superseded_records),
        "attachments": Column(_are_attachments),
        "rules": Column(lambda value: value is None or is_list_of_objects(value, bool)),
        **dict.fromkeys(
            ("client", "build"), Column(lambda value: value is None or log_rows.is_text(value), "unreadable")
        ),
    }

    class Meta:
        indexes = [
            # With these columns, a search for a team's calls or for failures need not read any record.
            models.Index(fields=["started_at", "subject", "caller", "outcome"], name="call_by_time"),
            models.Index(fields=["user_id", "started_at"], name="call_by_user", condition=Q(user_id__gt="")),
            models.Index(
                fields=["session_id", "started_at"], name="call_by_session", condition=Q(session_id__gt="")
            ),
            models.Index(fields=["client", "started_at"], name="call_by_client", condition=Q(client__gt="")),
            models.Index(fields=["tool", "started_at"], name="call_by_tool"),
            models.Index(fields=["caller", "started_at"], name="call_by_caller"),
            models.Index(fields=["outcome", "started_at"], name="call_by_outcome"),
            models.Index(fields=["request_id"], name="call_by_request"),
            models.Index(fields=["parent_id"], name="call_by_parent", condition=Q(door="nested")),
            models.Index(fields=["id"], name="call_superseding", condition=Q(superseded__isnull=False)),
        ]

    def __str__(self) -> str:
        return self.id

    @property
    def stored_tool(self) -> Tool | None:
        """The tool that was called. A call that ran during a restore may name one that no longer exists."""
        try:
            return self.subject
        except Tool.DoesNotExist:
            return None

    @property
    def owner_name(self) -> str | None:
        tool = self.stored_tool
        return tool.owner_name if tool else None

    @property
    def is_program(self) -> bool:
        """A stored tool may have the same name, and so may a call to a tool that does not exist."""
        return (
            self.tool == RUN_CODE
            and self.subject_id is None
            and (bool(self.attempts) or self.outcome == RUNNING)
        )

    def shows_internals_to(self, identity: Identity) -> bool:
        """Return whether a reader may see the prints, traceback and exchanges.

        They reveal a tool's code, so having made the call is not enough.
        """
        is_own_run = (self.door in TRIAL_DOORS or self.is_program) and self.caller == identity.name
        return is_own_run or identity.may("read_audit", self.owner_name)

    def document(self, reader: Identity) -> dict[str, Any]:
        document = {
            "id": self.id,
            "started_at": self.started_at.isoformat(),
            "door": self.door,
            "tool": self.tool,
            "version": self.version,
            "caller": self.caller,
            "key_id": self.key_id or None,
            "user_id": self.user_id or None,
            "session_id": self.session_id or None,
            "request_id": self.request_id,
            "parent_id": self.parent_id or None,
            "approval_id": self.approval_id or None,
            "replay_of": self.replay_of or None,
            "arguments": self.arguments,
            "repairs": self.repairs,
            "outcome": self.outcome,
            "result": self.result,
            "error": self.error,
            "attempts": self.attempts,
            "cached": self.cached,
            "duration_ms": self.duration_ms,
        }
        if self.shows_internals_to(reader):
            document |= {"exchanges": self.exchanges, "output": self.output, "traceback": self.traceback}
        if self.attachments:
            document["attachments"] = self.attachments["files"]
            if "content" in self.attachments:
                document["content"] = self.attachments["content"]
        elif "attachments" in self.unreadable:
            document["attachments"] = None
        if self.client:
            document["client"] = self.client
        if self.build:
            document["build"] = self.build
        if self.rules:
            document["rules"] = (
                self.rules if self.shows_internals_to(reader) else without_conditions(self.rules)
            )
        elif "rules" in self.unreadable and self.shows_internals_to(reader):
            document["rules"] = None
        if self.superseded:
            document["earlier_outcomes"] = [earlier["outcome"] for earlier in self.superseded]
        return self.noting_unreadable(document)


class ChangeQuerySet(models.QuerySet["Change"]):
    def whole_steps(self) -> Self:
        """Leave out each tool's part of a change to many, which has an entry of its own."""
        return self.alias(after_text=Cast("after", models.TextField())).exclude(
            subject_type="tool", after_text__isnull=False, after_text__startswith=f'{{"{PART_OF}":'
        )

    def readable_by(self, identity: Identity) -> Self:
        if identity.may_everywhere("read_audit"):
            return self.all()
        tools = Tool.objects.covered_by(identity, "read_audit")
        connections = Connection.objects.covered_by(identity, "read_audit")
        toolsets = Toolset.objects.covered_by(identity, "read_audit")
        environments = Environment.objects.covered_by(identity, "read_audit")
        webhooks = Webhook.objects.covered_by(identity, "read_audit")
        return self.filter(
            Q(subject_type="tool", subject__in=tools.values("name"))
            | Q(subject_type="connection", subject__in=connections.values("name"))
            | Q(subject_type="environment", subject__in=environments.values("name"))
            | Q(subject_type="toolset", subject__in=toolsets.values("name"))
            | Q(subject_type="webhook", subject__in=webhooks.values("name"))
        )


class Change(LogRow):
    """One change to the registry: who made it, and the subject's document before and after."""

    at = models.DateTimeField(default=timezone.now)
    actor = models.CharField(max_length=128)
    action = models.CharField(max_length=32)
    subject_type = models.CharField(max_length=16)
    subject = models.CharField(max_length=128)
    before = LogJSONField()
    after = LogJSONField()
    signature = models.CharField(max_length=32)

    objects = ChangeQuerySet.as_manager()
    columns = {
        "at": log_rows.TIME,
        **dict.fromkeys(("actor", "action", "subject_type", "subject"), log_rows.TEXT),
        **dict.fromkeys(("before", "after"), log_rows.OPTIONAL_OBJECT),
    }

    class Meta:
        indexes = [models.Index(fields=["subject_type", "subject", "id"], name="change_by_subject")]

    def __str__(self) -> str:
        return f"{self.action} {self.subject_type} {self.subject}"

    def document(self) -> dict[str, Any]:
        document = {
            "id": self.pk,
            "at": self.at.isoformat(),
            "actor": self.actor,
            "action": self.action,
            "subject_type": self.subject_type,
            "subject": self.subject,
            "before": self.before,
            "after": self.after,
        }
        return self.noting_unreadable(document)


class Seal(models.Model):
    """One step of a log's hash chain. It lists the records that have finished since the seal before it."""

    log = models.CharField(max_length=8)
    number = models.BigIntegerField()
    previous = models.CharField(max_length=32)  # The signature of the seal before it.
    entries = models.BinaryField()  # A packed `SealEntry` for each record.
    newest = models.FloatField()  # When the latest of those records began, in Unix time.
    through = models.BigIntegerField()  # The highest position of a record that the chain has passed.
    waiting = models.TextField()  # The positions up to `through` that are still to be sealed, as JSON.
    floor = models.BigIntegerField()  # The seals up to this number have been pruned.
    signature = models.CharField(max_length=32)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["log", "number"], name="seal_number_per_log")]

    def __str__(self) -> str:
        return f"{self.log} {self.number}"


class Verification(models.Model):
    """The single row that holds the latest run of `audit verify`."""

    started_at = models.DateTimeField()
    alive_at = models.DateTimeField()  # A heartbeat, which is updated while it runs.
    verdict = LogJSONField(default=None)  # None until it ends.
    signature = models.CharField(max_length=32, blank=True)

    def __str__(self) -> str:
        return f"verification of {self.started_at}"
