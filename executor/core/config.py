"""Toolcrib's own settings. Each is read from the environment as TOOLCRIB_ and its name in capitals."""

import dataclasses
import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


class BadSetting(ValueError):
    pass


@dataclass(frozen=True)
class Config:
    data_dir: str = "toolcrib-data"
    database_url: str = field(default="", repr=False)
    redis_url: str = field(default="", repr=False)
    broker_url: str = field(default="", repr=False)
    secret_key: str = field(default="", repr=False)
    old_secret_key: str = field(default="", repr=False)
    admin_password: str = field(default="", repr=False)
    allowed_hosts: str = "localhost"
    public_url: str = ""
    trusted_proxies: str = ""
    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_client_secret: str = field(default="", repr=False)
    oidc_groups_claim: str = "groups"
    oidc_audience: str = ""
    oidc_scopes: str = ""
    oidc_confirm_seconds: int = 86400
    log_calls: bool = True
    approval_webhook_url: str = field(default="", repr=False)
    approval_webhook_secret: str = field(default="", repr=False)
    audit_retention_days: int | None = None
    verify_seconds: int = 86400
    tool_modules: str = ""
    require_confinement: bool = False
    threads: int = 400
    drain_seconds: int = 30
    long_call_threads: int = 32
    max_queued_calls: int = 1000
    queue_seconds: int = 3600
    reply_seconds: int = 86400
    metrics_tools: int = 200
    sandbox_workers: int = 64
    worker_memory_mb: int = 256
    idle_workers_mb: int = 128
    build_seconds: int = 600
    max_build_mb: int = 2048
    worker_disk_mb: int = 64
    max_request_bytes: int = 2**20
    max_result_bytes: int = 4 * 2**20
    max_total_result_bytes: int = 32 * 2**20
    max_output_bytes: int = 2**20
    max_code_bytes: int = 256 * 2**10
    max_upstream_bytes: int = 16 * 2**20
    max_nesting: int = 64
    max_call_depth: int = 8
    max_nested_calls: int = 256
    program_seconds: int = 60
    max_programs_per_minute: int = 600
    max_program_calls: int = 500
    max_program_output_bytes: int = 64 * 2**10
    max_batch_calls: int = 128
    max_session_bytes: int = 256 * 2**10
    session_seconds: int = 86400
    agent_history_characters: int = 100_000
    approval_seconds: int = 86400
    max_pending_approvals: int = 1000
    idempotency_seconds: int = 86400
    sql_pool_size: int = 16
    mcp_servers: str = ""
    mcp_idle_seconds: int = 300
    mcp_check_seconds: int = 3600
    audit_value_bytes: int = 16 * 2**10

    @property
    def issuer(self) -> str:
        """The OpenID provider, spelled the same whether or not the setting ends with a slash."""
        return self.oidc_issuer.rstrip("/")


def is_safe_provider_url(url: str) -> bool:
    """Whoever could change the OpenID provider's replies on their way could sign in as anyone."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return bool(parts.hostname) and (parts.scheme == "https" or (parts.scheme == "http" and is_local))


def parse_networks(text: str) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    """Parse addresses and networks that are separated by commas or spaces."""
    return [ipaddress.ip_network(network, strict=False) for network in text.replace(",", " ").split()]


def read_config(environment: Mapping[str, str]) -> Config:
    """Read the settings, taking an empty variable as unset. Raises BadSetting for the first that is wrong."""
    values: dict[str, Any] = {}
    for setting in dataclasses.fields(Config):
        variable = f"TOOLCRIB_{setting.name.upper()}"
        if text := environment.get(variable, "").strip():
            values[setting.name] = _parse_value(variable, text, setting.type)
    parsed = Config(**values)
    _check(parsed)
    _check_single_sign_on(parsed)
    return parsed


def _parse_value(variable: str, text: str, value_type: object) -> bool | int | str:
    if value_type is bool:
        if text.lower() not in _BOOLEANS:
            raise BadSetting(f"{variable} must be 1 or 0, not {text!r}.")
        return _BOOLEANS[text.lower()]
    if value_type in (int, int | None):
        if not text.isdecimal() or int(text) < 1:
            raise BadSetting(f"{variable} must be a whole number above zero, not {text!r}.")
        return int(text)
    return text


def _check(settings: Config) -> None:
    urls = {
        "TOOLCRIB_PUBLIC_URL": settings.public_url,
        "TOOLCRIB_APPROVAL_WEBHOOK_URL": settings.approval_webhook_url,
    }
    for variable, url in urls.items():
        if url and not re.match(r"https?://[^/@\s]+(/\S*)?$", url):
            raise BadSetting(f"{variable} must be an address such as https://tools.example.com.")
    if settings.approval_webhook_url and not settings.approval_webhook_secret:
        raise BadSetting(
            "TOOLCRIB_APPROVAL_WEBHOOK_URL needs TOOLCRIB_APPROVAL_WEBHOOK_SECRET, to sign with."
        )
    if settings.broker_url and not re.match(r"(rediss?|amqps?)://", settings.broker_url):
        raise BadSetting("TOOLCRIB_BROKER_URL must begin with redis://, rediss://, amqp:// or amqps://.")
    if settings.max_queued_calls > 10_000:  # Each seal of the audit log lists every queued call.
        raise BadSetting("TOOLCRIB_MAX_QUEUED_CALLS may be at most 10000.")
    try:
        parse_networks(settings.trusted_proxies)
    except ValueError as error:
        raise BadSetting(f"TOOLCRIB_TRUSTED_PROXIES must list addresses or networks: {error}.") from None


def _check_single_sign_on(settings: Config) -> None:
    issuer = settings.issuer
    if settings.oidc_confirm_seconds > 30 * 86400:
        raise BadSetting("TOOLCRIB_OIDC_CONFIRM_SECONDS may be at most 2592000, which is 30 days.")
    if not issuer:
        for name in ("client_id", "client_secret", "audience"):
            if getattr(settings, f"oidc_{name}"):
                raise BadSetting(f"TOOLCRIB_OIDC_{name.upper()} needs TOOLCRIB_OIDC_ISSUER.")
        return
    if not (is_safe_provider_url(issuer) and re.fullmatch(r"\w+://[^/@\s?#]+[^\s?#]*", issuer)):
        raise BadSetting(
            "TOOLCRIB_OIDC_ISSUER must be an address such as https://id.example.com. Only localhost may use http."
        )
    if len(issuer) > 512:
        raise BadSetting("TOOLCRIB_OIDC_ISSUER may have at most 512 characters.")
    if "/.well-known/" in issuer:
        raise BadSetting("TOOLCRIB_OIDC_ISSUER must end before /.well-known/.")
    if settings.oidc_client_secret and not settings.oidc_client_id:
        raise BadSetting("TOOLCRIB_OIDC_CLIENT_SECRET needs TOOLCRIB_OIDC_CLIENT_ID.")
    if not (settings.oidc_client_id or settings.oidc_audience):
        raise BadSetting(
            "TOOLCRIB_OIDC_ISSUER needs TOOLCRIB_OIDC_CLIENT_ID for signing in, "
            "or TOOLCRIB_OIDC_AUDIENCE for access tokens."
        )


try:
    config = read_config(os.environ)
except BadSetting as problem:
    raise SystemExit(f"toolcrib: {problem}") from None
