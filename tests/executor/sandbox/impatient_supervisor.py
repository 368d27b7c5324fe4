"""The unrestricted worker, under a supervisor that soon gives up on an import."""

from executor.sandbox.packages import supervisor
from tests.unrestricted_worker import serve

__all__ = ["serve"]

supervisor._IMPORT_SECONDS = 1
