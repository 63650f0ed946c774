"""A subschema that asks more of generated output than of text that is only validated."""

from typing import Any


class Hinted(dict[str, Any]):
    """The generating reading also enforces `hint`. As it is no key, prompts and validation never see it."""

    hint: dict[str, Any]
