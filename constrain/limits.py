"""Every size and search budget, in one record."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Budgets for compiling and matching. Work past one of them raises `LimitError`."""

    size: int = 32 << 20
    """About the bytes of a constraint's text."""

    depth: int = 5_000
    """Levels to which a schema, its references or a combination of constraints nests."""

    seconds: float = 20.0
    """Processor time for one step: to read or compile a constraint, or for one mask, token or ending.

    A large constraint gets as much again for every 2 MiB of its size.
    """

    search_steps: int = 200_000
    """Steps of one search for a valid ending. A step takes some microseconds."""

    automaton_states: int = 50_000
    """States that one search of a regular language visits, or one mask needs."""

    pattern_states: int = 2_000
    """States within ten characters of the start, for a schema's pattern with lookarounds or a combination of them."""

    instance_length: int = 2_000_000
    """Characters in the shortest valid form of one JSON value."""

    cache_entries: int = 200_000
    """Transitions that a compiled constraint keeps. Past that it forgets them, which changes no answer.

    A large constraint gets as many again for every MiB of its size.
    """

    cache_bytes: int = 256 << 20
    """About how much memory a vocabulary's scans may fill. Past that it forgets them, which changes no answer."""

    precomputed_bytes: int = 64 << 20
    """About how much memory `compile(..., precompute=True)` may fill. The remaining masks wait for their first use."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kinds, wanted = ((int, float), "number") if field.type is float else ((int,), "integer")
            if type(value) not in kinds or not value > 0:
                raise ValueError(f"Limits.{field.name} must be a positive {wanted}, not {value!r}")


DEFAULT_LIMITS = Limits()


def checked_limits(limits: object) -> Limits:
    if limits is not None and not isinstance(limits, Limits):
        raise TypeError(f"limits: {limits!r:.60} is the wrong type. Pass constrain.Limits(...).")
    return limits or DEFAULT_LIMITS
