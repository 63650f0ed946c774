"""Hold a constraint's text to `Limits.size`, before any work is spent on it."""

from dataclasses import replace
from typing import Any

from constrain.errors import LimitError
from constrain.limits import Limits

_MEBIBYTE = 1 << 20
_CONTAINERS = dict, list, tuple


def least_written_size(data: Any, limits: Limits, *, with_strings: bool = False) -> int:
    """A lower bound on its bytes as JSON. Python's lists can share their items, and so double at each level."""
    size, level = 0, {id(data): (data, 1)}
    for _ in range(limits.depth):
        below: dict[int, tuple[Any, int]] = {}
        for container, uses in level.values():
            size += 2 * len(container) * uses
            for part in container.values() if isinstance(container, dict) else container:
                if isinstance(part, _CONTAINERS):
                    below[id(part)] = part, below.get(id(part), (part, 0))[1] + uses
                elif with_strings and isinstance(part, str):
                    size += len(part) * uses
        if not (level := below) or size > limits.size:
            break
    return size


def limits_for_size(size: int, limits: Limits) -> Limits:
    """Refuse a constraint that is too large. A large one gets more time, and room for the work of its first mask."""
    if size > limits.size:
        problem = f"the constraint takes more than the {limits.size:,} bytes that are allowed"
        raise LimitError("Limits.size", problem, "Leave out what is not needed, or pass a larger Limits(size=...)")
    if not (more := size // _MEBIBYTE):
        return limits
    return replace(limits, seconds=limits.seconds * (1 + more // 2), cache_entries=limits.cache_entries * (1 + more))
