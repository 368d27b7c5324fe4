"""The requests that a tool makes, with their answers, as they are kept for its record."""

import json
import threading
from collections.abc import Callable
from typing import Any

from executor.call.state import Exchange, OmittedRequests
from executor.core.config import config
from executor.core.errors import Failure
from executor.sdk.attachments import RichResult, detach
from executor.sdk.files import File


def _as_text(value: Any) -> str:
    if isinstance(value, File | RichResult):
        raise TypeError("A file is not JSON.")
    return str(value)


class ExchangeRecorder:
    """Keeps no more than one result may hold, however many requests the tool makes.

    A value is kept whole or not at all. It is masked only at the end, and half of a secret would not be recognised.
    """

    def __init__(self, exchanges: list[Exchange | OmittedRequests]) -> None:
        self._exchanges = exchanges
        self._lock = threading.Lock()  # The steps of a workflow report here from several threads.
        self._kept_bytes = 0
        self._omitted_requests = OmittedRequests(omitted="requests", count=0)

    def record(self, target: str, request: dict[str, Any], perform: Callable[[], Any]) -> Any:
        """Makes a request by calling `perform`, and returns its answer."""
        exchange = Exchange(to=target, request=request)
        if not self._make_room_for(exchange):
            self._count_omitted_request()
            return perform()
        self._exchanges.append(exchange)
        try:
            result = perform()
        except Failure as failure:
            if self._make_room_for(failure.message):
                exchange["error"] = failure.code
                exchange["message"] = failure.message
            else:
                exchange["omitted"] = "answer"
            raise
        try:
            self._keep_answer(exchange, result, [])
        except TypeError:  # It holds files, whose bytes are never recorded.
            plain, attachments = detach(result)
            self._keep_answer(exchange, plain, [file.summary() for file in attachments.files])
        return result

    def _keep_answer(self, exchange: Exchange, result: Any, summaries: list[dict[str, Any]]) -> None:
        if not self._make_room_for([result, summaries] if summaries else result):
            exchange["omitted"] = "answer"
            return
        exchange["result"] = result
        if summaries:
            exchange["attachments"] = summaries

    def _make_room_for(self, part: Any) -> bool:
        size = len(json.dumps(part, ensure_ascii=False, default=_as_text))
        with self._lock:
            if self._kept_bytes + size > config.max_result_bytes:
                return False
            self._kept_bytes += size
            return True

    def _count_omitted_request(self) -> None:
        with self._lock:
            if not self._omitted_requests["count"]:
                self._exchanges.append(self._omitted_requests)
            self._omitted_requests["count"] += 1
