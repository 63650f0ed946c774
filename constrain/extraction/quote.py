"""The mark that says whether a field's value is taken from the text."""

from dataclasses import dataclass
from typing import Any

KEYWORD = "x-quote"


@dataclass(frozen=True)
class Quote:
    """In `Annotated`, for `extract`. With `Quote(False)` the model writes the value itself, as for a summary.

    It holds for all that is inside the field. In a JSON Schema, write `"x-quote": false`.
    """

    is_quoted: bool = True

    def __post_init__(self) -> None:
        if type(self.is_quoted) is not bool:
            raise TypeError(f"Quote: {self.is_quoted!r:.60} is not True or False. Pass one of those.")

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> dict[str, Any]:
        return {**handler(core), KEYWORD: self.is_quoted}
