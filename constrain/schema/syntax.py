"""The other ways than JSON in which chat templates write an object: the arguments of a tool call.

<parameter=city>Oslo</parameter>        a tag for each argument
city='Oslo', days=[1, 2]                a Python call
city:<|"|>Oslo<|"|>,days:[1,2]          Gemma's
"""

import re
from typing import NamedTuple

KEY = "\ue000"
"""Stands for the key in a `Wrapping`."""

BARE_KEY = r"[\w$@.-]+(?: [\w$@.-]+)*"
"""What can be a key without quotes, unless the schema declares it."""

MARKER = r"<[^<>\n]*>|\[/?[A-Z_ ]+\]"


class Wrapping(NamedTuple):
    """What stands around a value."""

    before: str
    after: str
    end: str = ""
    """The `stop`, where it is not the first marker."""

    @property
    def stop(self) -> str:
        """What ends a raw string, which therefore cannot hold it."""
        marker = re.search(MARKER, self.after)
        return self.end or self.after[: marker.end() if marker else None].strip()


class Syntax(NamedTuple):
    raw: tuple[Wrapping, ...]
    """For a string that is written as it is. With none, a string is a literal like any other value."""

    literal: tuple[tuple[int, Wrapping], ...]
    """For the other values, each with the kinds that it is for."""

    separator: str

    quote: str
    """Of strings within literals: `"` for JSON, `'` for Python, or a marker, beside which keys are bare."""

    takes_python_words: bool = True
    """Whether `True` and `None` may stand for JSON's. Jinja writes them wherever a template forgets `tojson`."""

    item: "Syntax | None" = None
    """For the items of an array. With it, arrays and objects nest as tags, and are no literals."""

    excluded: tuple[str, ...] = ()
    """What no string may hold."""

    def texts(self) -> list[str]:
        wrappings = [*self.raw, *(wrapping for _, wrapping in self.literal)]
        own = [self.separator, self.quote, *(text for wrapping in wrappings for text in wrapping)]
        return [*own, *(self.item.texts() if self.item else ())]
