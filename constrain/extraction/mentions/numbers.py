"""Numbers as people write them: `$1,099`, `1.234,50`, `2.5 million`, `twenty-two`.

Invariant: a numeral is read whole. `1,099` is never 1.
"""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

import regex
from babel import Locale
from babel.numbers import get_decimal_symbol, parse_decimal
from text_to_num import find_numbers, text2num

from constrain.extraction.mentions.mention import Mention, overlap

_DIGITS = r"\d{1,3}(?:[\u00a0\u202f\u2009'’]\d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,]\d+)*(?:[eE][-+]?\d{1,3}(?!\w))?"
_SIGN = r"(?P<minus>(?<![\w%)-])[-−](?:\p{Sc} ?)?)?"
_SCALE = r"(?P<short>(?:[kKMB]|bn|mn?)(?!\w))?(?: (?P<word>\p{L}+))?"
_NUMERAL = regex.compile(rf"{_SIGN}(?P<digits>{_DIGITS}|(?<![\w.])\.\d+)(?={_SCALE})")
_SPACED = regex.compile(rf"{_SIGN}(?<![\d.,])(?P<digits>\d{{1,3}}(?: \d{{3}}(?!\d))+(?:[.,]\d+)?)(?={_SCALE})")
_FRACTION = regex.compile(r"(?<![\d/.,])(?:(\d{1,9}) )?([1-9]\d?)/([1-9]\d?)(?![\d/])|(\d{1,9})? ?([¼½¾])")
_WORD = regex.compile(r"\p{L}+(?:-\p{L}+)*|\s+|.")
_CURRENCY_BEFORE = regex.compile(r"(?r)\p{Sc} ?$")
_WELL_FORMED = {
    ".": regex.compile(r"(?:\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d+)?(?:[eE][-+]?\d+)?"),
    ",": regex.compile(r"(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?"),
}
"""By the decimal mark."""

_LOCALE_OF_MARK = {".": "en", ",": "de"}
_POWERS = {"k": 3, "K": 3, "M": 6, "m": 6, "mn": 6, "B": 9, "bn": 9}
_QUARTERS = {"¼": 1, "½": 2, "¾": 3}
_LANGUAGES_OF_WORDS = "en", "de", "fr", "es", "it", "nl", "pt"
_MOST_DIGITS = 100


def numbers_in(text: str, locale: Locale | None) -> list[Mention]:
    """`1.234` is settled by the locale, or else by the text's other numerals, such as `0,5`."""
    language = locale.language if locale and locale.language in _LANGUAGES_OF_WORDS else "en"
    numerals = [each for each in _NUMERAL.finditer(text) if len(each["digits"]) <= _MOST_DIGITS]
    seen = {marks[0] for each in numerals if len(marks := _decimal_marks(each["digits"])) == 1}
    usual = {get_decimal_symbol(locale)} if locale else seen
    mentions = [mention for each in numerals for mention in _read(each, usual, language)]
    for each in _SPACED.finditer(text):  # "2 100" may as well be two numbers.
        is_doubtful = locale is None and "," not in each["digits"]
        mentions += [one._replace(is_ambiguous=is_doubtful) for one in _read(each, usual, language)]
    for each in _FRACTION.finditer(text):
        above, below = (each[2], each[3]) if each[2] else (_QUARTERS[each[5]], 4)
        value = int(each[1] or each[4] or 0) + round(Decimal(above) / Decimal(below), 12)
        mentions.append(Mention((each.end() - len(each[0].lstrip()), each.end()), (_spelt(value.normalize()),)))
    ends = {mention.span[1] for mention in mentions}
    return mentions + [each for each in _in_words(text, language) if each.span[1] not in ends]


def _decimal_marks(digits: str) -> list[str]:
    plain = regex.sub(r"[\s'’]", "", digits)
    return [mark for mark, form in _WELL_FORMED.items() if form.fullmatch(plain)]


def _read(found: regex.Match[str], usual: set[str], language: str) -> Iterator[Mention]:
    text, (start, end) = found.string, found.span()
    if not (marks := _decimal_marks(found["digits"])):  # Such as 21.11.2024, or 1,2,3.
        for part in regex.finditer(r"\d+\.\d+(?=,|$)(?<=,.*|(?=,))|\d+", found["digits"]):
            offset = found.start("digits")
            yield Mention((offset + part.start(), offset + part.end()), (_spelt(Decimal(part[0])),))
        return
    currency = _CURRENCY_BEFORE.search(text, max(0, found.start("digits") - 3), found.start("digits"))
    settled = [mark for mark in marks if mark in usual] if len(usual) == 1 else []
    marks = settled or (["."] if currency and currency[0][0] in "$£" and "." in marks else marks)
    plain = regex.sub(r"[\s'’]", "", found["digits"])
    values = [parse_decimal(plain, _LOCALE_OF_MARK[mark]) for mark in marks]
    if found["short"] and (found["short"] in ("k", "K", "bn", "mn") or currency or found["short"] == "M"):
        values, end = [value.scaleb(_POWERS[found["short"]]) for value in values], found.end("short")
    elif found["word"] and (scale := _scale(found["word"], language)):
        values, end = [value * scale for value in values], found.end("word")
    if found["minus"]:
        values = [value.copy_negate() for value in values]
    elif text[: currency.start() if currency else start][-1:] == "(" and text[end : end + 1] == ")":
        is_amount = bool(currency) or not plain.isdigit()
        values += [value.copy_negate() for value in values] * is_amount  # As accounts write a loss.
    readings = tuple(dict.fromkeys(map(_spelt, values)))
    yield Mention((start, end), readings, len(readings) > 1)


def _scale(word: str, language: str) -> int | None:
    with suppress(ValueError):
        if (value := text2num(word.lower(), language)) in (10**2, 10**3, 10**6, 10**9, 10**12):
            return int(value)
    return None


def _spelt(value: Decimal) -> str:
    if abs(value.adjusted()) > 30 and len(value.as_tuple().digits) < 30:
        return f"{value:e}"
    return str(int(value)) if value == int(value) else f"{value:f}"


class _Word:
    """A token as `text_to_num` asks for one. The names of the methods are its own."""

    def __init__(self, found: regex.Match[str]) -> None:
        self._text, self.span = found[0], found.span()

    def text(self) -> str:
        return self._text

    def nt_separated(self, previous: object) -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return False


def _in_words(text: str, language: str) -> Iterator[Mention]:
    words = list(map(_Word, _WORD.finditer(text)))
    for each in find_numbers(words, language, 0):
        start, end = words[each.start].span[0], words[each.end - 1].span[1]
        value = Decimal(repr(each.value))
        if sign := regex.search(r"(?i)\b(?:minus|negative) $", text[max(0, start - 10) : start]):
            start, value = start - len(sign[0]), -value
        yield Mention((start, end), (_spelt(value),))


def without_parts(mentions: list[Mention]) -> list[Mention]:
    """Those that no longer one overlaps."""
    kept: list[Mention] = []
    for mention in sorted(mentions, key=lambda each: (each.span[0], -each.span[1])):
        if not kept or kept[-1].span == mention.span or not overlap(kept[-1].span, mention.span):
            kept.append(mention)
    return kept
