"""A text, with its words and its mentions of numbers and times."""

import datetime as dt
from bisect import bisect_left
from typing import NamedTuple

import regex
from babel import Locale, UnknownLocaleError

from constrain.errors import InvalidError
from constrain.extraction.mentions import numbers, times
from constrain.extraction.mentions.mention import Mention, Span

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"(?V1)(?:[\p{{L}}--[{_UNSPACED}]]\p{{M}}*)+|\p{{N}}+(?:[.,]\p{{N}}+)*|(?=\S)\X")
"""Letters, a numeral, or any one other character. A quote begins and ends where one of these does."""

_JOINT = regex.compile(r"\w[-/@]\w")


class Conventions(NamedTuple):
    """What settles the meaning of `03/04/2024`, `1.234` and `tomorrow`."""

    locale: Locale | None = None
    today: dt.date | None = None

    @staticmethod
    def of(locale: object, today: object) -> "Conventions":
        if today is not None and not isinstance(today, dt.date):
            raise InvalidError("today", f"{today!r:.60} is not a date", "Pass a datetime.date")
        try:
            parsed = None if locale is None else Locale.parse(str(locale).replace("-", "_"))
        except (ValueError, UnknownLocaleError):
            raise InvalidError("locale", f"{locale!r:.60} is not known", "Pass one such as en_GB or de_DE") from None
        return Conventions(parsed, today.date() if isinstance(today, dt.datetime) else today)


class SourceText:
    def __init__(self, text: str, conventions: Conventions) -> None:
        self.text, self._conventions = text, conventions
        self.words: list[Span] = [each.span() for each in WORD.finditer(text)]
        self._mentions: dict[str, list[Mention]] = {}

    def __getitem__(self, span: Span) -> str:
        return self.text[span[0] : span[1]]

    def word_before(self, start: int) -> str:
        index = bisect_left(self.words, (start, start))
        return self[self.words[index - 1]] if index else ""

    def splits_a_compound(self, span: Span) -> bool:
        """As `77` does in `NM-77`."""
        return bool(_JOINT.search(self.text, max(0, span[0] - 2), span[0] + 1) or _JOINT.match(self.text, span[1] - 1))

    def mentions(self, kind: str) -> list[Mention]:
        """Of several with one span, the first that the schema takes counts."""
        if kind not in self._mentions:
            self._mentions[kind] = self._find(kind)
        return self._mentions[kind]

    def _find(self, kind: str) -> list[Mention]:
        locale, today = self._conventions
        match kind:
            case "number":
                return numbers.numbers_in(self.text, locale)
            case "date":
                return times.dates_in(self.text, locale, today)
            case "time":
                return times.times_in(self.text, locale)
            case "date-time":
                return times.moments_in(self.text, locale, today)
            case "duration":
                return times.durations_in(self.text, self.mentions("number"))
        return []


def one_line(text: str) -> str:
    return " ".join(text.split())
