"""Refusals, in the form that OpenAI's clients read."""

import json
import logging
from typing import Any

from starlette.responses import Response

from tilewright.models.decoder import PromptTooLongError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 429: {"Retry-After": "1"}}


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        """tilewright raises these two for what a caller gave it. Any other is our fault, and is logged."""
        if isinstance(error, Refusal):
            return error
        if isinstance(error, ValueError | TypeError):
            return cls(400, str(error), "context_length_exceeded" if isinstance(error, PromptTooLongError) else None)
        logging.getLogger(__package__).error("a request failed", exc_info=error)
        return cls(500, f"the server failed with {type(error).__name__}")

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self)[:1000], "type": kind, "param": None, "code": self.code}}

    def response(self) -> Response:
        return json_response(self.body(), self.status)


def json_response(content: Any, status: int = 200) -> Response:
    """As ASCII, since a message may repeat a lone surrogate that a client sent."""
    return Response(json.dumps(content), status, _HEADERS.get(status), "application/json")
