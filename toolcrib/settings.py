"""Django's settings, which are all derived from `executor.core.config`."""

import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ

from executor.core.config import config
from executor.storage.pooled import PooledConnection
from toolcrib.data_folder import DATA_DIR, secret_keys

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the templates and examples inside the package; a checkout has them at its top.
BUNDLED_DIR = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

DEBUG = False
SECRET_KEY, *FORMER_SECRET_KEYS = secret_keys()
_PUBLIC_URL = urlsplit(config.public_url)
ALLOWED_HOSTS = [host.strip() for host in config.allowed_hosts.split(",")] + [
    "localhost",
    "127.0.0.1",
    "[::1]",
]
if config.public_url:
    _PUBLIC_HOST = (_PUBLIC_URL.hostname or "").removesuffix(".")
    ALLOWED_HOSTS.append(f"[{_PUBLIC_HOST}]" if ":" in _PUBLIC_HOST else _PUBLIC_HOST)
    CSRF_TRUSTED_ORIGINS = [f"{_PUBLIC_URL.scheme}://{_PUBLIC_URL.netloc.lower()}"]
if _PUBLIC_URL.scheme == "https":
    SESSION_COOKIE_SECURE = True
    CSRF_COOKIE_SECURE = True
    SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = _PUBLIC_URL.netloc
    # A redirect would lose a program's request body, and would come too late to protect its key.
    SECURE_REDIRECT_EXEMPT = ["^api/", "^mcp", "^oauth/(register|token|revoke)$"]
    SECURE_HSTS_SECONDS = 365 * 86400
    SECURE_HSTS_INCLUDE_SUBDOMAINS = True
    SECURE_HSTS_PRELOAD = True
ROOT_URLCONF = "toolcrib.urls"
APPEND_SLASH = False
USE_I18N = False
TIME_ZONE = "UTC"
DATA_UPLOAD_MAX_MEMORY_SIZE = config.max_request_bytes
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "registry",
    "admin_ui",
    "toolcrib",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "admin_ui.middleware.browser_protections",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "admin_ui.views.errors.DatabaseFailures",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BUNDLED_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": [
                "django.templatetags.static",
                "admin_ui.template_tags",
                "admin_ui.permission_tags",
                "admin_ui.forms.controls",
            ],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # Served from the packages, so there is nothing to collect.

AUTH_USER_MODEL = "registry.Caller"
LOGIN_URL = "/sign-in"
SESSION_COOKIE_NAME = "toolcrib_session"
CSRF_COOKIE_NAME = "toolcrib_csrf"
SESSION_COOKIE_AGE = 7 * 86400
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "admin_ui.views.errors.csrf_failure"
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"


def _database() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        database = environ.Env.db_url_config(config.database_url) if config.database_url else {}
    engine = database.get("ENGINE")
    if engine == "django.db.backends.postgresql":
        pool = {"min_size": 1, "max_size": 8, "timeout": 5, "connection_class": PooledConnection}
        options = {
            "pool": pool,
            "connect_timeout": 5,
            "tcp_user_timeout": 10_000,
            "keepalives_idle": 10,
        } | database.get("OPTIONS", {})
        return {**database, "OPTIONS": options, "CONN_HEALTH_CHECKS": True}
    if config.database_url and (engine != "django.db.backends.sqlite3" or database["NAME"] == ":memory:"):
        raise SystemExit(
            "toolcrib: TOOLCRIB_DATABASE_URL must begin with postgresql:// or name a sqlite:/// file."
        )
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": database.get("NAME") or str(DATA_DIR / "toolcrib.sqlite3"),
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 10,
            "init_command": "PRAGMA synchronous = FULL",
        },
    }


def _cache() -> dict[str, Any]:
    if not config.redis_url:
        return {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 2000}}
    if not config.redis_url.startswith(("redis://", "rediss://", "unix://")):
        raise SystemExit("toolcrib: TOOLCRIB_REDIS_URL must begin with redis://, rediss:// or unix://.")
    options = {
        "SERIALIZER": "django_redis.serializers.json.JSONSerializer",
        "SOCKET_CONNECT_TIMEOUT": 1,
        "SOCKET_TIMEOUT": 1,
        # This is enough for every thread. An exhausted pool would look like an outage, and then rate
        # limits would be counted partly in Redis and partly in the database.
        "CONNECTION_POOL_KWARGS": {"max_connections": config.threads * 16},
    }
    return {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": config.redis_url, "OPTIONS": options}


DATABASES = {"default": _database()}
CACHES = {"default": _cache() | {"KEY_PREFIX": "toolcrib"}}

REST_FRAMEWORK = {
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "UNAUTHENTICATED_USER": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Toolcrib",
    "DESCRIPTION": "Call tools, manage them, and read the audit log.",
    "VERSION": version("toolcrib"),
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "POSTPROCESSING_HOOKS": ["gateway.rest.openapi.add_components"],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": "plain"},
        "discard": {"class": "logging.NullHandler"},
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"level": "ERROR"},  # Refused calls are in the audit log.
        "django.security.DisallowedHost": {"level": "CRITICAL"},  # The reply says what to set.
        # With ANTHROPIC_LOG or OPENAI_LOG set, an SDK may log whole conversations.
        **{name: {"handlers": ["discard"], "propagate": False} for name in ("anthropic", "openai", "httpx2")},
    },
}
