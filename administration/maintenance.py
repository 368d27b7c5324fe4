"""The periodic tasks that every server process and Celery worker runs."""

import time
from datetime import timedelta

from django.contrib.sessions.models import Session
from django.utils import timezone

from administration import building
from administration.actions import environments, links, oauth_grants
from administration.audit import pruning, verdicts
from administration.import_export.mcp.checking import check_due_servers
from administration.monitoring.canaries import judge_canaries
from administration.single_sign_on.confirming import confirm_due_people
from executor.alerts import outbox, sending
from executor.audit import leases, overloads, records, rollups, sealing
from executor.background import dispatching, runner
from executor.connections.pool import close_unused_connections
from executor.core.config import config
from executor.guards import approval_review, approvals
from executor.limits import concurrency
from executor.sandbox import client
from executor.storage import shared_redis, vault
from executor.storage.group_commit import abort_stalled_connections
from executor.storage.periodic import run_periodically
from executor.telemetry import metrics
from registry.identity import RETENTION
from registry.models import IdempotencyKey, LongCall, McpCancellation, RateWindow, RecentTag, SessionState

_MAX_RETENTION_DAYS = 100_000  # A much larger number would overflow a date.


def clean_up() -> None:
    """Close idle connections, and delete the rows and stored arguments that have expired."""
    # Cache this key early: once the secret key is rotated, a running process can no longer decrypt it.
    vault.lasting_key()
    close_unused_connections()
    now = time.time()
    SessionState.objects.filter(expires_at__lt=now, leased_until__lt=now).delete()
    RateWindow.objects.filter(ends_at__lt=now).delete()
    RecentTag.objects.filter(expires_at__lt=now).delete()
    IdempotencyKey.objects.filter(expires_at__lt=now, abandoned_after__lt=now).delete()
    LongCall.objects.filter(expires_at__lt=now).delete()
    McpCancellation.objects.filter(expires_at__lt=now).delete()
    Session.objects.filter(expire_date__lt=timezone.now()).delete()
    approvals.forget_arguments()
    sending.prune()
    links.end_lapsed()  # Links outlast the settings of single sign-on.


def apply_retention() -> None:
    """Prune the calls that are older than the audit log's retention period, if one is set."""
    if config.audit_retention_days:
        days = min(config.audit_retention_days, _MAX_RETENTION_DAYS)
        pruning.prune(RETENTION, timezone.now() - timedelta(days=days))


def update_gauges() -> None:
    """Copy the present state of this process into its metrics."""
    client.update_worker_metrics()
    metrics.gauge("requests_in_progress", len(concurrency.requests_in_progress))
    metrics.gauge("long_calls_running", len(runner.in_progress))
    metrics.gauge("redis_down", shared_redis.is_down)


def start() -> None:
    """Start each task on a thread of its own. The numbers are intervals in seconds."""
    run_periodically(dispatching.dispatch, 1, wake_up=runner.work_to_do)
    run_periodically(dispatching.end_overdue, 2)
    run_periodically(runner.notice_cancellations, 0.25)
    run_periodically(client.stop_unused_workers, 1)
    run_periodically(update_gauges, 1)
    run_periodically(abort_stalled_connections, 1)
    run_periodically(clean_up, 30)
    run_periodically(approval_review.mark_out_of_date, 30)
    run_periodically(records.store_delayed_records, 1)
    run_periodically(sealing.seal_all, 1)
    run_periodically(overloads.store_overload_counts, 1)
    run_periodically(leases.mark_abandoned_calls, leases.RENEWAL_SECONDS + 1)
    run_periodically(judge_canaries, 1)
    run_periodically(sending.send_due_deliveries, sending.polling_seconds, wake_up=outbox.work_to_do)
    run_periodically(verdicts.verify_if_due, min(30, config.verify_seconds))
    run_periodically(apply_retention, 3600)
    run_periodically(oauth_grants.prune, 600)
    run_periodically(rollups.delete_old_tallies, 600)
    run_periodically(check_due_servers, min(30, config.mcp_check_seconds))
    run_periodically(building.start_builds, 1, wake_up=environments.build_requested)
    run_periodically(building.remove_unused_builds, 60)
    # A removal binds this much later than the bound, so a short bound is watched more closely.
    link_seconds = min(5, max(0.25, config.oidc_confirm_seconds / 1000))
    if config.issuer:
        run_periodically(links.end_lapsed, link_seconds)
    if config.oidc_client_id:
        run_periodically(confirm_due_people, link_seconds)
