"""The health checks for load balancers, and the metrics for Prometheus."""

from django.http import HttpRequest, HttpResponse

from administration import maintenance
from administration.monitoring import readiness
from executor.background.dispatching import count_queued
from executor.catalog.lookup import current_catalog
from executor.core.errors import Failure
from executor.guards.authentication import missing_key
from executor.telemetry import metrics
from gateway import http
from registry import jsontext


def healthz(request: HttpRequest) -> HttpResponse:
    return http.json_response('{"ok":true}')


def readyz(request: HttpRequest) -> HttpResponse:
    checks = readiness.run_checks()
    failing = [name for name, passed in checks.items() if not (passed or name in readiness.optional_checks)]
    if not failing:
        return http.json_response(jsontext.dumps({"ok": True, "checks": checks}))
    failure = Failure("unavailable", f"Not ready. These checks fail: {', '.join(failing)}.", retry_after=1)
    body = {"ok": False, "checks": checks, "error": failure.document()}
    return http.json_response(jsontext.dumps(body), failure.status, failure)


def prometheus_metrics(request: HttpRequest) -> HttpResponse:
    try:
        identity = http.identify(request, current_catalog()).identity
        if identity.anonymous:
            raise missing_key(http.address_of(request))
        if not identity.may_everywhere("read_audit"):
            raise Failure("forbidden", "Reading the metrics needs a role with read_audit and the scope all.")
        maintenance.update_gauges()
        metrics.gauge("long_calls_queued", count_queued())
        return HttpResponse(metrics.exposition(), metrics.CONTENT_TYPE)
    except Exception as error:
        return http.failure_response(http.as_failure(error))


# Monitors request these by IP address, so they are answered for any Host. They are answered in an overload too.
ROUTES = {"/healthz": healthz, "/readyz": readyz, "/metrics": prometheus_metrics}
