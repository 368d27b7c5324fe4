"""Finds the model connections that someone may use."""

from django.db.models import QuerySet

from executor.catalog.lookup import current_catalog
from executor.connections.kinds.llm import LlmConnectionKind, ModelConnection
from executor.core.errors import Failure, printable
from executor.storage.group_commit import release_connection
from registry.identity import Identity
from registry.models import Connection


def usable_models(identity: Identity) -> QuerySet[Connection]:
    return Connection.objects.usable_by(identity).filter(kind=LlmConnectionKind.name)


def find_model_connection(identity: Identity, name: str) -> ModelConnection:
    printable_name = printable(name, 80)
    try:
        if not usable_models(identity).filter(name=printable_name).exists():
            if identity.may_everywhere("manage_connections"):
                raise Failure("not_found", f"There is no llm connection named '{printable_name}'.")
            raise Failure(
                "forbidden", f"None of your roles lists an llm connection named '{printable_name}'."
            )
    finally:
        release_connection()
    connection = current_catalog().connection(name, LlmConnectionKind.name)
    assert isinstance(connection, ModelConnection)
    return connection
