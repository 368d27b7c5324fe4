"""The chores of each server process and Celery worker."""

import time
from datetime import timedelta

from django.utils import timezone

from administration.audit import pruning
from executor.audit import leases, rollups, sealing
from executor.background import dispatching, runner
from executor.connections.pool import close_unused_connections
from executor.core.config import config
from executor.guards import approvals, webhook
from executor.limits import concurrency
from executor.sandbox import client
from executor.storage import shared_redis, vault
from executor.storage.group_commit import abort_stalled_connections
from executor.storage.periodic import run_periodically
from executor.telemetry import metrics
from registry.identity import RETENTION
from registry.models import IdempotencyKey, LongCall, RateWindow, SessionState


def tidy() -> None:
    vault.lasting_key()  # Read now, while the secret key is sure to be the right one.
    close_unused_connections()
    now = time.time()
    SessionState.objects.filter(expires_at__lt=now, leased_until__lt=now).delete()
    RateWindow.objects.filter(ends_at__lt=now).delete()
    IdempotencyKey.objects.filter(expires_at__lt=now, abandoned_after__lt=now).delete()
    LongCall.objects.filter(expires_at__lt=now).delete()
    approvals.forget_arguments()


def apply_retention() -> None:
    if config.audit_retention_days:
        pruning.prune(RETENTION, timezone.now() - timedelta(min(config.audit_retention_days, 100_000)))


def update_gauges() -> None:
    client.update_worker_metrics()
    metrics.gauge("requests_in_progress", len(concurrency.requests_in_progress))
    metrics.gauge("long_calls_running", len(runner.in_progress))
    metrics.gauge("redis_down", shared_redis.is_down)


def start() -> None:
    run_periodically(dispatching.dispatch, 1, wake_up=runner.work_to_do)
    run_periodically(dispatching.end_overdue, 2)
    run_periodically(runner.notice_cancellations, 0.25)
    run_periodically(client.stop_unused_workers, 1)
    run_periodically(update_gauges, 1)
    run_periodically(abort_stalled_connections, 1)
    run_periodically(tidy, 30)
    run_periodically(sealing.seal_all, 1)
    run_periodically(leases.mark_abandoned_calls, leases.RENEWAL_SECONDS + 1)
    run_periodically(apply_retention, 3600)
    run_periodically(rollups.delete_old_tallies, 600)
    if config.approval_webhook_url:
        run_periodically(webhook.announce_requests, 1)
