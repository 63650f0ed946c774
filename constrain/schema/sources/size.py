"""Hold a constraint's text to `Limits.size`, before any work is spent on it."""

from dataclasses import replace

from constrain.errors import LimitError
from constrain.limits import Limits

_MEBIBYTE = 1 << 20


def limits_for_size(size: int, limits: Limits) -> Limits:
    """Refuse a constraint that is too large. A large one gets more time, and room for the work of its first mask."""
    if size > limits.size:
        problem = f"the constraint takes more than the {limits.size:,} bytes that are allowed"
        raise LimitError("Limits.size", problem, "Leave out what is not needed, or pass a larger Limits(size=...)")
    if not (more := size // _MEBIBYTE):
        return limits
    return replace(limits, seconds=limits.seconds * (1 + more // 2), cache_entries=limits.cache_entries * (1 + more))
