"""Requests for a person to approve a call before it runs."""

from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from registry.fields import JSONTextField
from registry.identity import Identity
from registry.models.audit import without_conditions
from registry.models.tools import Tool

PENDING = "pending"
APPROVED = "approved"
DENIED = "denied"
USED = "used"
EXPIRED = "expired"  # This one is never stored. It follows from `expires_at` and `out_of_date`.
STATES = (PENDING, APPROVED, DENIED, USED, EXPIRED)


class ApprovalQuerySet(models.QuerySet["Approval"]):
    def in_state(self, state: str) -> Self:
        is_usable = Q(expires_at__gt=timezone.now(), out_of_date="")
        if state == EXPIRED:
            return self.filter(~is_usable, state__in=(PENDING, APPROVED))
        return self.filter(is_usable if state in (PENDING, APPROVED) else Q(), state=state)

    def within_authority_of(self, identity: Identity) -> Self:
        """Return the requests that this identity may approve or deny.

        It needs the permission for every tool in `guarded`. Otherwise a team could wrap another team's tool in
        one of its own, and approve the call itself.
        """
        if identity.may_everywhere("approve"):
            return self.all()
        if not identity.may_somewhere("approve"):
            return self.none()
        return self.exclude(guarded__in=Tool.objects.exclude(owner__name__in=identity.owners("approve")))

    def readable_by(self, identity: Identity) -> Self:
        own = self.filter(scope=identity.scope)
        if identity.fixed_user_id:
            own = own.filter(user_id=identity.fixed_user_id)
        if identity.toolset:
            own = own.filter(tool__in=Tool.objects.callable_by(identity).values("name"))
        return own | self.filter(pk__in=self.within_authority_of(identity).values("pk"))


class Approval(models.Model):
    id = models.CharField(max_length=36, primary_key=True)
    # A hash of all that the approval is valid for: the caller, the user, the versions and the arguments.
    fingerprint = models.CharField(max_length=64, db_index=True)
    # A copy of the fingerprint until the request is used or expires. Being unique, it prevents duplicates.
    standing = models.CharField(max_length=64, unique=True, null=True)  # noqa: DJ001
    state = models.CharField(max_length=8, default=PENDING)
    scope = models.CharField(max_length=128)  # The caller's `Identity.scope`.
    caller = models.CharField(max_length=128)
    user_id = models.CharField(max_length=256, blank=True)
    session_id = models.CharField(max_length=256, blank=True)
    tool = models.CharField(max_length=64)
    version = models.PositiveIntegerField(null=True)
    arguments = JSONTextField()
    # If set, the arguments are erased when the request closes.
    forgetful = models.BooleanField(default=False)
    covers = JSONTextField()  # The other tools that the call can reach.
    rules = JSONTextField(default=list, db_default=[])  # The rules of its tool that ask for it.
    guarded = models.ManyToManyField(Tool, related_name="+")  # The tools in the call that require approval.
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    decided_at = models.DateTimeField(null=True)
    decided_by = models.CharField(max_length=128, blank=True)
    reason = models.TextField(blank=True)
    used_by = models.CharField(max_length=36, blank=True)  # The id of the call that used it.
    announce_at = models.DateTimeField(null=True)  # Set until it is queued for the approval webhook.
    host = models.CharField(max_length=300, blank=True, db_default="")  # The caller reached Toolcrib here.
    pinned = models.BooleanField(db_default=False)  # The call named its version.
    # The caller acted in this role alone.
    only_role = models.CharField(max_length=64, blank=True, db_default="")
    definition = models.TextField(blank=True, db_default="")  # What an editor asked to run, as JSON.
    out_of_date = models.TextField(blank=True, db_default="")  # Why no call could use it any more.

    objects = ApprovalQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=["state", "expires_at"], name="approval_by_state")]

    def __str__(self) -> str:
        return self.id

    @property
    def status(self) -> str:
        """The stored state, or `EXPIRED` if its time has passed or it is out of date."""
        is_over = self.out_of_date or self.expires_at <= timezone.now()
        return EXPIRED if is_over and self.state in (PENDING, APPROVED) else self.state

    @property
    def why_out_of_date(self) -> str | None:
        return self.out_of_date if self.out_of_date and self.status == EXPIRED else None

    def document(self, reader: Identity | None = None) -> dict[str, Any]:
        """Only a reader who may decide it sees the conditions of its rules."""
        rules = self.rules
        if rules and not (reader and Approval.objects.within_authority_of(reader).contains(self)):
            rules = without_conditions(rules)
        optional = ("user_id", "session_id", "decided_by", "reason", "used_by")
        time_fields = ("created_at", "expires_at", "decided_at")
        return {
            "id": self.id,
            "status": self.status,
            **{name: getattr(self, name) for name in ("tool", "version", "caller", "arguments", "covers")},
            **{name: getattr(self, name) or None for name in optional},
            **{name: getattr(self, name) and getattr(self, name).isoformat() for name in time_fields},
            "out_of_date": self.why_out_of_date,
            **({"rules": rules} if rules else {}),
        }
