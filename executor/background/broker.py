"""Celery. A message holds only a call's id, so the broker never sees an argument and cannot forge a call."""

import logging
import socket
import ssl
from typing import Any
from urllib.parse import urlsplit

from celery import Celery
from django.db import Error as DatabaseError
from kombu.exceptions import OperationalError
from redis import RedisError

from executor.background import scheduling
from executor.core.config import config
from executor.core.errors import Failure
from executor.storage.namespace import namespace

logger = logging.getLogger(__name__)


def _tls_options(url: str) -> dict[str, Any] | None:
    """By itself, Celery accepts any certificate from Redis, and one for any host from RabbitMQ."""
    address = urlsplit(url)
    if address.scheme == "rediss":
        return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    if address.scheme == "amqps":
        return {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": address.hostname}
    return None


application = Celery("toolcrib", broker=config.broker_url, set_as_current=False, fixups=[])
application.conf.update(
    accept_content=["json"],
    task_ignore_result=True,
    task_publish_retry_policy={"max_retries": 1},
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_use_ssl=_tls_options(config.broker_url),
    broker_transport_options={
        "socket_timeout": 5,
        "socket_connect_timeout": 5,
        # A waiting worker only listens, so it would never learn that the broker's machine has vanished.
        "socket_keepalive": True,
        "socket_keepalive_options": {socket.TCP_KEEPIDLE: 10} if hasattr(socket, "TCP_KEEPIDLE") else {},
        # An acknowledgement that fails to reach Redis would keep its place in the worker's prefetch count for
        # ever. None needs to reach it, since an id is published again until its call starts.
        "ack_emulation": False,
    },
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
)


@application.task(name="toolcrib.call", shared=False)  # type: ignore[untyped-decorator]
def _run_call(call_id: str) -> None:
    try:
        # The message only says that there is work. The broker's order would let one caller hold up the others.
        scheduling.run_until_idle()
    except DatabaseError as error:  # It is still queued, and will be published again.
        logger.warning("A long call could not be started: %s", error)


def queue_name() -> str:
    return f"toolcrib-{namespace()}"


def is_reachable() -> bool:
    try:
        with application.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except (OperationalError, RedisError, OSError):
        return False
    return True


def publish(call_id: str) -> None:
    """Tells the Celery workers that this call is waiting."""
    try:
        _run_call.apply_async([call_id], queue=queue_name())
    except (OperationalError, RedisError, OSError) as error:
        raise Failure("unavailable", f"The broker cannot be reached, so long calls wait: {error}") from None
