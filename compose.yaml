# A server and a Celery worker, on PostgreSQL and Redis. See docs/deployment.md.
x-toolcrib: &toolcrib
  build: .
  environment:
    TOOLCRIB_DATABASE_URL: postgresql://toolcrib:${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in a file named .env}@postgres/toolcrib
    TOOLCRIB_REDIS_URL: redis://redis/0
    TOOLCRIB_BROKER_URL: redis://redis/1
    TOOLCRIB_PUBLIC_URL: ${TOOLCRIB_PUBLIC_URL:-}
    TOOLCRIB_TRUSTED_PROXIES: ${TOOLCRIB_TRUSTED_PROXIES:-}
    TOOLCRIB_OIDC_ISSUER: ${TOOLCRIB_OIDC_ISSUER:-}
    TOOLCRIB_OIDC_CLIENT_ID: ${TOOLCRIB_OIDC_CLIENT_ID:-}
    TOOLCRIB_OIDC_CLIENT_SECRET: ${TOOLCRIB_OIDC_CLIENT_SECRET:-}
    TOOLCRIB_OIDC_GROUPS_CLAIM: ${TOOLCRIB_OIDC_GROUPS_CLAIM:-}
    TOOLCRIB_OIDC_AUDIENCE: ${TOOLCRIB_OIDC_AUDIENCE:-}
    TOOLCRIB_OIDC_SCOPES: ${TOOLCRIB_OIDC_SCOPES:-}
    TOOLCRIB_OIDC_CONFIRM_SECONDS: ${TOOLCRIB_OIDC_CONFIRM_SECONDS:-}
    UV_DEFAULT_INDEX: ${UV_DEFAULT_INDEX:-} # Environments are built from this index, or else from PyPI.
  volumes: [data:/data] # Shared, so that both have the generated secret key.
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}
  init: true
  read_only: true
  tmpfs: ["/tmp:size=1g"] # Tools with packages write here. Without a size, they could fill half of the memory.
  cap_drop: [ALL]
  stop_grace_period: 45s
  restart: unless-stopped

services:
  server:
    <<: *toolcrib
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *toolcrib
    command: [worker, --port, "8000"]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: toolcrib
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, toolcrib]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:8
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, noeviction]
    restart: unless-stopped

volumes:
  data:
  postgres:
