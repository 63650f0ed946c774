"""Refusals, in the shape of OpenAI's errors."""

import logging
import re
from typing import Any

from constrain.errors import ConstraintError, LimitError

_log = logging.getLogger("constrain")
_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}


class RefusedError(Exception):
    def __init__(self, where: str, problem: str, remedy: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(f"{where}: {problem}. {remedy}.")
        self.where, self.status, self.code = where, status, code

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.where, "code": self.code}}


def as_refusal(error: Exception) -> RefusedError:
    """Any other error is the server's own, and its details go to the log alone."""
    if isinstance(error, RefusedError):
        return error
    if not isinstance(error, ConstraintError):
        _log.error("A request failed", exc_info=error)
        return RefusedError("server", f"it failed with {type(error).__name__}", "Its log has the cause", 500)
    remedy = re.sub(
        r"pass a larger Limits\((\w+)=\.\.\.\)", r"start the server with a larger --limit \1=N", error.remedy
    )
    remedy = remedy.replace(", leave the schema out with schema_in_prompt=False", "")
    status = 413 if isinstance(error, LimitError) and error.where.endswith("Limits.size") else 400
    return RefusedError(
        error.where, error.problem, remedy, status, "context_length_exceeded" * (error.where == "prompt") or None
    )
