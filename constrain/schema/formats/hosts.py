"""IP addresses, host names and email addresses.

Invariant: `exact` takes a name outside ASCII only if it passes IDNA 2008 whatever its letters are. Whether a label
that starts with "xn--" decodes to such a name is not a regular question, so only `is_valid` takes those.
"""

import unicodedata
from functools import cache, reduce
from operator import or_

from constrain.automata import EMPTY, NOTHING, CharSet, Term, any_text, chars, deferred, python_regex, repeat, union
from constrain.automata.charset import one_of
from constrain.schema.formats.base import Format, characters, many, optional, sequence, word_except

_MAX_LABEL, _MAX_HOSTNAME, _MAX_LOCAL_PART, MAX_EMAIL = 63, 253, 64, 254
_ALPHANUMERIC = CharSet.of((ord(first), ord(last)) for first, last in ("09", "AZ", "az"))
_ATOM_TEXT = _ALPHANUMERIC | one_of("!#$%&'*+-/=?^_`{|}~")
_BY_OCTETS = (_ATOM_TEXT, *(CharSet.of([span]) for span in ((0x80, 0x7FF), (0x800, 0xFFFF), (0x10000, 0x10FFFF))))
_SPECIAL_USE_DOMAINS = ("arpa", "invalid", "local", "localhost", "onion", "test")  # pydantic's EmailStr refuses them.
_INTERNATIONAL_TOP_LEVELS = ("рф", "укр", "срб", "бг", "ελ", "中国", "香港", "台灣", "한국")
_RIGHT_TO_LEFT = ("R", "AL", "AN")


@cache
def ipv4() -> Format:
    octet = python_regex("25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9]")
    return Format.regular(sequence(octet, repeat(sequence(".", octet), 3, 3)))


@cache
def ipv6() -> Format:
    group = python_regex("[0-9A-Fa-f]{1,4}")
    before_colon = sequence(group, ":")
    forms = [sequence(repeat(before_colon, 6, 6), union(sequence(before_colon, group), ipv4().exact))]
    for leading in range(8):
        room = 7 - leading  # "::" stands for one group at least.
        start = sequence(repeat(before_colon, leading, leading), ":") if leading else sequence("::")
        in_groups = sequence(repeat(before_colon, 0, room - 1), group)
        forms.append(
            sequence(start, union(EMPTY, in_groups, sequence(repeat(before_colon, 0, room - 2), ipv4().exact)))
        )
    return Format.regular(union(*forms))


def label(letters: CharSet = _ALPHANUMERIC, longest: int | None = _MAX_LABEL) -> Term:
    """Letters with hyphens inside, but not at both the third and the fourth place, which IDNA reserves."""
    letter, inner = chars(letters), chars(letters | one_of("-"))
    middle = union(sequence(letter, inner), sequence("-", letter))
    long_end = sequence(inner, middle, repeat(inner, 0, longest and longest - 5), letter)
    return sequence(letter, union(optional(repeat(inner, 0, 2), letter), long_end))


@cache
def hostname() -> Format:
    exact = sequence(label(), many(".", label()))
    any_label = python_regex("[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?")
    return Format(exact, exact, sequence(any_label, many(".", any_label)), _MAX_HOSTNAME, _passes_idna)


@cache
def idn_hostname() -> Format:
    left_to_right = union(label(), _international_label())
    # Beside a right-to-left label, the others may not start with a digit.
    beside_right_to_left = python_regex("[\u05d0-\u05ea]{1,14}|[\u0621-\u063a\u0641-\u064a]{1,14}|[a-z]{1,63}")
    top_level = optional(".", python_regex("[a-z]{1,61}"))
    names = [
        sequence(part, repeat(sequence(".", part), 0, 2), top_level) for part in (left_to_right, beside_right_to_left)
    ]
    exact = union(hostname().exact, *names)
    possible = python_regex(r"[A-Za-z0-9\x80-\U0010ffff](?:[-.A-Za-z0-9\x80-\U0010ffff]*[A-Za-z0-9\x80-\U0010ffff])?")
    return Format(exact, exact, possible, _MAX_HOSTNAME, _passes_idna)


@cache
def _alphabets() -> tuple[CharSet, ...]:
    """Latin, Greek and Cyrillic in lower case, and then the East Asian scripts."""
    latin = characters("a-z0-9ß-öø-ÿ") | one_of("".join(filter(_is_stable_lowercase, map(chr, range(0x100, 0x180)))))
    east_asian = characters("a-z0-9\u3041-\u3096\u30a1-\u30fa\u30fc\u4e00-\u9fa5\uac00-\ud7a3")
    return latin, characters("0-9ά-ώ"), characters("0-9а-џґ"), east_asian


def _international_label() -> Term:
    # The lengths are those at which punycode cannot pass 63 characters: it spends at most four on a letter from a
    # small alphabet, and seven on one from anywhere.
    *small, large = _alphabets()
    return union(*[label(letters, 14) for letters in small], label(large, 8))


@cache
def international_domain() -> Term:
    """One label that may be outside ASCII, between short ones that are not. It has at most 189 octets in any form."""
    short, letter = sequence(label(longest=24), "."), characters("A-Za-z")
    top_level = union(word_except(letter, letter, _SPECIAL_USE_DOMAINS, 24), any_text(_INTERNATIONAL_TOP_LEVELS))
    return sequence(repeat(short, 0, 2), _international_label(), ".", optional(short), top_level)


def _is_stable_lowercase(letter: str) -> bool:
    return letter == letter.casefold() == unicodedata.normalize("NFKC", letter)


def _passes_idna(name: str) -> bool:
    import idna  # Its tables are large, and few texts get this far.

    try:
        encoded = idna.encode(name)
        labels = idna.decode(encoded).split(".")
        if any(unicodedata.bidirectional(letter) in _RIGHT_TO_LEFT for letter in "".join(labels)):
            for part in filter(None, labels):
                idna.check_bidi(part, check_ltr=True)
    except ValueError:
        return False
    return all(labels) and len(encoded) <= _MAX_HOSTNAME


@cache
def email() -> Format:
    exact, possible = _mailboxes(hostname(), widest_character=1)
    agreed = sequence(_dot_string(_MAX_LOCAL_PART, _BY_OCTETS[:1]), "@", _mail_domain(_MAX_LABEL, None))
    return Format(exact, agreed, possible, MAX_EMAIL, _has_valid_parts)


@cache
def idn_email() -> Format:
    exact, possible = _mailboxes(idn_hostname(), widest_character=4)
    # Letters alone, since pydantic refuses marks and spaces. The domain is short enough for the limit in octets.
    letters = reduce(or_, _alphabets()) | characters("À-ÖØ-ÞΑ-ΡΣ-ΩЀ-ЯĀ-ıĴ-ľŁ-ňŊ-ž")
    local_part = _dot_string(_MAX_LOCAL_PART, (_ATOM_TEXT, letters & _BY_OCTETS[1], letters & _BY_OCTETS[2]))
    agreed = union(email().agreed, sequence(local_part, "@", union(_mail_domain(40, 3), international_domain())))
    return Format(union(exact, agreed), agreed, possible, MAX_EMAIL, _has_valid_parts)


def _mail_domain(longest: int, most_labels: int | None) -> Term:
    """pydantic wants a dot in it, and a letter at its end."""
    letter = characters("A-Za-z")
    top_level = word_except(letter, letter, _SPECIAL_USE_DOMAINS, longest)
    return sequence(repeat(sequence(label(longest=longest), "."), 1, most_labels), top_level)


def _mailboxes(domain: Format, widest_character: int) -> tuple[Term, Term]:
    """The `exact` and `possible` mailboxes of RFC 5321, with characters of up to so many octets."""
    beyond_ascii = chars(characters(r"^\x00-\x7f")) if widest_character > 1 else NOTHING
    atom = repeat(union(chars(_ATOM_TEXT), beyond_ascii), 1, None)
    bare, escaped = python_regex(r"[ !#-\[\]-~]"), python_regex(r"\\[!-~]")
    room = _MAX_LOCAL_PART - 2
    quoted = union(
        repeat(bare, 0, room), repeat(union(bare, escaped, beyond_ascii), 0, room // max(2, widest_character))
    )
    any_quoted = many(union(bare, escaped, beyond_ascii, python_regex(r"\\ |\t")))
    address = sequence("[", union(ipv4().exact, sequence(python_regex("[Ii][Pp][Vv]6:"), ipv6().exact)), "]")
    exact = union(_dot_string(_MAX_LOCAL_PART, _BY_OCTETS[:widest_character]), sequence('"', quoted, '"'))
    possible = union(sequence(atom, many(".", atom)), sequence('"', any_quoted, '"'))
    return sequence(exact, "@", union(domain.exact, address)), sequence(possible, "@", union(domain.possible, address))


def _dot_string(octets: int, by_octets: tuple[CharSet, ...]) -> Term:
    """Atoms with single dots between them, in at most so many octets of UTF-8. The sets are those of each width."""
    if octets < 1:
        return NOTHING
    return deferred(_unfold_dot_string, octets, by_octets, lengths=(1, octets), sets=(one_of("."), *by_octets))


def _unfold_dot_string(octets: int, by_octets: tuple[CharSet, ...]) -> Term:
    choices = []
    for width, charset in enumerate(by_octets[:octets], start=1):
        more, after_dot = (_dot_string(octets - used, by_octets) for used in (width, width + 1))
        choices.append(sequence(chars(charset), union(EMPTY, more, sequence(".", after_dot))))
    return union(*choices)


def _has_valid_parts(mailbox: str) -> bool:
    local_part, _, domain = mailbox.rpartition("@")
    if len(local_part) > _MAX_LOCAL_PART and local_part.isascii():
        return False
    return domain.startswith("[") or idn_hostname().is_valid(unicodedata.normalize("NFC", domain))
