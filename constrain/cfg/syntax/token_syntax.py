"""Tokens in a grammar: `<|eot_id|>` by name, and `<[5]>`, `<[5-9,12]>`, `<[^5]>` or `<[*]>` by id."""

import re

from constrain.cfg.grammar import Expression, Inner, Repetition, TokenSet
from constrain.cfg.source import Site
from constrain.cfg.syntax.rule_options import embedded

TOKEN = r"<[^<>\s]+>"
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def token_set(text: str, site: Site) -> TokenSet:
    if not (text.startswith("<[") and text.endswith("]>")):
        return TokenSet((text,))
    if text == "<[*]>":
        return TokenSet((), is_negated=True)
    ranges = []
    for part in text[2:-2].removeprefix("^").rstrip(",").split(","):
        if not (found := _RANGE.fullmatch(part)) or int(found[2] or found[1]) < int(found[1]):
            raise site.invalid(f"{part!r:.40} is not a range of token ids", "Write <[5]>, <[5-9,12]>, <[^5]> or <[*]>")
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return TokenSet(tuple(ranges), is_negated=text[2] == "^")


def repeated(body: Expression, low: int, high: int | None, inner: dict[str, tuple[Inner, Site]]) -> Expression:
    """A run of any tokens but some is read as text, and not as each way to cut that text into tokens."""
    part, site = inner.get(getattr(body, "name", ""), (None, None))
    if not (site and isinstance(part, TokenSet) and part.is_negated and part.most == 1 and low <= 1 and high != 0):
        return Repetition(body, low, high)
    return Repetition(embedded("tokens", site, part._replace(most=high), inner), low, 1)
