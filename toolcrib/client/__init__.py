"""The Python client of the REST API. It imports neither Django nor any of the server's packages.

`operations` and `retries` hold all the logic, and do no I/O. `blocking` and `asynchronous` carry out their steps.
"""

from toolcrib.client.asynchronous import AsyncClient
from toolcrib.client.blocking import Client
from toolcrib.client.errors import ClientError, NoReply, Refused
from toolcrib.client.events import Event
from toolcrib.client.files import Attachment, attachments

__all__ = ["AsyncClient", "Attachment", "Client", "ClientError", "Event", "NoReply", "Refused", "attachments"]
