"""What can go wrong with a constraint. Every error names a place, a problem and a remedy."""


class ConstraintError(ValueError):
    """The base of every error that a constraint, or its use, can cause."""

    def __init__(self, where: str, problem: str, remedy: str) -> None:
        super().__init__(where, problem, remedy)  # Keeps it picklable.
        self.where, self.problem, self.remedy = where, problem, remedy

    def __str__(self) -> str:
        return f"{self.where}: {self.problem}. {self.remedy}."


class InvalidError(ConstraintError):
    """The constraint is malformed."""


class UnsupportedError(ConstraintError):
    """The constraint is well formed, but cannot be enforced exactly."""


class UnsatisfiableError(ConstraintError):
    """No output satisfies the constraint."""


class LimitError(ConstraintError):
    """The work would exceed one of the `Limits`."""

    @classmethod
    def exceeded(cls, limit: str, value: float, doing: str) -> "LimitError":
        return cls(
            f"Limits.{limit}",
            f"{doing} takes more than {value:,}",
            f"Simplify the constraint, or pass a larger Limits({limit}=...)",
        )


class BudgetError(ConstraintError):
    """No known valid output fits in the tokens that are available."""

    def __init__(self, where: str, problem: str, remedy: str, needed: int = 0) -> None:
        super().__init__(where, problem, remedy)
        self.needed = needed


def placed_in(place: str, error: ConstraintError) -> ConstraintError:
    """The same error, for a part of something larger."""
    return type(error)(f"{place}, {error.where}", error.problem, error.remedy)
