"""What `validate` returns."""

from dataclasses import dataclass

from constrain.schema.sources.json_text import Lines


@dataclass(frozen=True, kw_only=True)
class Violation:
    """One thing that is wrong with a text."""

    message: str
    line: int
    column: int
    """Lines and columns count characters, from 1."""

    path: str = ""
    """The JSON path of the value, such as `$.people[2].age`. Empty where the text is not meant to be JSON."""

    truncated: bool = False
    """The text ends here, and too early."""

    def __str__(self) -> str:
        path = f"{self.path}: " if self.path else ""
        return f"line {self.line}, column {self.column}: {path}{self.message}"


@dataclass(frozen=True)
class Report:
    """The verdict on a text: truthy if it is valid."""

    errors: list[Violation]
    """In the order of the text."""

    @property
    def truncated(self) -> bool:
        """The text ends too early, and nothing else was found wrong."""
        return bool(self.errors) and all(error.truncated for error in self.errors)

    def __bool__(self) -> bool:
        return not self.errors

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors)) or "valid"


def report_after(before: str, message: str, truncated: bool = False) -> Report:
    """One error, at the place that follows a text."""
    line, column = Lines(before).place(len(before))
    return Report([Violation(message=message, line=line, column=column, truncated=truncated)])
