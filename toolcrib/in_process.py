"""Lets a Python program call tools without HTTP. It uses the same settings and database as the commands.

Imports are inside the functions, because `import toolcrib` must not load Django.
"""

import atexit
import copy
import functools
import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

_SETTINGS = "toolcrib.settings"
_set_up_lock = threading.Lock()


@functools.cache
def _set_up() -> None:
    import django

    if os.environ.setdefault("DJANGO_SETTINGS_MODULE", _SETTINGS) != _SETTINGS:
        raise RuntimeError(
            "toolcrib.call cannot share a process with another Django project. Use the REST API."
        )
    django.setup()
    from administration.actions.sync import sync_functions
    from executor.core.config import config
    from toolcrib import installation

    installation.prepare()
    atexit.register(installation.finish)
    if config.tool_modules:
        sync_functions()


def _run_with_django(work: Callable[[], Result]) -> Result:
    """Set Django and the database up if that has not been done, and return the result of `work`."""
    import asyncio

    def set_up_and_work() -> Result:
        with _set_up_lock:
            _set_up()
        return work()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return set_up_and_work()
    # Django refuses to use the database on a thread that runs an event loop, as a notebook's does.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(set_up_and_work).result()


def _identity(catalog: Any, caller: str, toolset: str | None) -> Any:
    identity = catalog.caller(caller)
    if identity is None:
        raise LookupError(
            f"There is no enabled caller named {caller!r}. Create one: toolcrib key create {caller}"
        )
    if toolset is None:
        return identity
    if toolset not in catalog.toolsets():
        raise LookupError(f"There is no toolset named {toolset!r}.")
    return identity.in_toolset(toolset)


def call(
    name: str,
    arguments: dict[str, Any] | str | None = None,
    *,
    caller: str,
    user_id: str | None = None,
    session_id: str | None = None,
    idempotency_key: str | None = None,
    toolset: str | None = None,
) -> dict[str, Any]:
    """Call a tool as that caller, and return the reply that REST would send. Look at its `ok`."""

    def work() -> dict[str, Any]:
        from executor.call.request import Call
        from executor.catalog.lookup import current_catalog
        from executor.core.config import config
        from executor.core.errors import Failure
        from executor.pipeline.stages import invoke
        from executor.sdk.file_arguments import inlined
        from executor.sdk.results import NotJSON, to_json
        from gateway.http import validate_idempotency_key, validate_label

        catalog = current_catalog()
        request = Call(_identity(catalog, caller, toolset), name, None, "python")
        try:
            checked_user_id = validate_label("user_id", user_id)
            checked_session_id = validate_label("session_id", session_id)
            request.user_id = checked_user_id  # A refused call's record has neither id unless both are valid.
            request.session_id = checked_session_id
            request.idempotency_key = validate_idempotency_key(idempotency_key)
            request.arguments = inlined(to_json(arguments, config.max_nesting))
        except NotJSON as error:
            request.refusal = Failure("invalid_input", f"The arguments cannot be sent as JSON: {error}.")
        except Failure as failure:
            request.refusal = failure
        return invoke(catalog, request).document()

    return _run_with_django(work)


def list_tools(
    caller: str, provider: str | None = None, *, toolset: str | None = None
) -> list[dict[str, Any]]:
    """The name, description and parameters of each tool that this caller may call.

    With a provider, the list is ready for that SDK's `tools`. With a toolset, it has only that one's tools.
    """

    def work() -> list[dict[str, Any]]:
        from administration.listing import public_document
        from executor.catalog.declarations import declarations_for
        from executor.catalog.lookup import current_catalog
        from executor.connections.providers import PROVIDERS
        from executor.storage.group_commit import release_connection
        from gateway.providers.exchange import export_tools
        from registry.models import Tool

        if provider is not None:
            if provider not in PROVIDERS:
                raise ValueError(f"provider must be one of {', '.join(PROVIDERS)}.")
            catalog = current_catalog()
            exported = export_tools(
                provider, list(declarations_for(catalog, _identity(catalog, caller, toolset)).values())
            )
            for warning in exported["warnings"]:
                warnings.warn(warning, stacklevel=2)
            return copy.deepcopy(list(exported["tools"]))
        identity = _identity(current_catalog(), caller, toolset)
        tools = Tool.objects.callable_by(identity).with_details().order_by("name")
        try:
            return [public_document(tool) for tool in tools]
        finally:
            release_connection()

    return _run_with_django(work)
