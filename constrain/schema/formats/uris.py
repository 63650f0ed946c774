"""URIs and IRIs (RFC 3986 and 3987), and URI templates (RFC 6570).

Invariant: `agreed` also passes the WHATWG URL parser, which pydantic uses and which is stricter about hosts and ports.
"""

from functools import cache

from constrain.automata import EMPTY, NOTHING, CharSet, Term, chars, python_regex, repeat, union
from constrain.automata.charset import NO_CHAR, one_of
from constrain.schema.formats.base import Format, characters, many, optional, sequence, word_except
from constrain.schema.formats.hosts import international_domain, ipv4, ipv6

INTERNATIONAL = CharSet.of(
    [
        (0xA0, 0xD7FF),
        (0xF900, 0xFDCF),
        (0xFDF0, 0xFFEF),
        *((plane << 16, plane << 16 | 0xFFFD) for plane in range(1, 14)),
        (0xE1000, 0xEFFFD),
    ]
)
_PRIVATE = CharSet.of([(0xE000, 0xF8FF), (0xF0000, 0xFFFFD), (0x100000, 0x10FFFD)])
WEB_SCHEMES = ("ftp", "http", "https", "ws", "wss")


def _or_percent_encoded(charset: CharSet) -> Term:
    return union(chars(charset), python_regex("%[0-9A-Fa-f]{2}"))


class _Grammar:
    """The parts of a URI, or of an IRI, which differs only in its characters."""

    def __init__(self, international: bool) -> None:
        name = characters("A-Za-z0-9._~!$&'()*+,;=-") | (INTERNATIONAL if international else NO_CHAR)
        segment = name | one_of(":@")
        fragment = segment | one_of("/?")
        query = fragment | (_PRIVATE if international else NO_CHAR)
        path_rest = many(_or_percent_encoded(segment | one_of("/")))
        self._wide_domain = international_domain() if international else NOTHING
        self.name_character = _or_percent_encoded(name)
        self.user = optional(many(_or_percent_encoded(name | one_of(":"))), "@")
        self.path_after_authority = optional("/", path_rest)
        rootless = sequence(_or_percent_encoded(segment), path_rest)
        self.absolute_path = sequence("/", optional(rootless))
        self.path_alone = union(EMPTY, self.absolute_path, rootless)
        self.relative_path = sequence(
            repeat(_or_percent_encoded(name | one_of("@")), 1, None), optional("/", path_rest)
        )
        self.ending = sequence(
            optional("?", many(_or_percent_encoded(query))), optional("#", many(_or_percent_encoded(fragment)))
        )

    def _network_path(self) -> Term:
        future_address = python_regex(r"[Vv][0-9A-Fa-f]+\.[A-Za-z0-9._~!$&'()*+,;=:-]+")
        host = union(many(self.name_character), sequence("[", union(ipv6().exact, future_address), "]"))
        return sequence("//", self.user, host, python_regex("(?::[0-9]*)?"), self.path_after_authority)

    def absolute(self) -> Term:
        scheme = python_regex("[A-Za-z][A-Za-z0-9+.-]*:")
        return sequence(scheme, union(self._network_path(), self.path_alone), self.ending)

    def relative(self) -> Term:
        return sequence(union(EMPTY, self._network_path(), self.absolute_path, self.relative_path), self.ending)

    def agreed_absolute(self) -> Term:
        domain, bracketed = web_domain(), sequence("[", ipv6().exact, "]")
        web_authority = sequence(self.user, union(domain, self._wide_domain, ipv4().exact, bracketed), port())
        other_authority = optional(self.user, union(repeat(self.name_character, 1, None), bracketed), port())
        other_scheme = word_except(characters("A-Za-z"), characters("A-Za-z0-9+.-"), (*WEB_SCHEMES, "file"))
        start = union(
            sequence(python_regex(f"(?ai:{'|'.join(WEB_SCHEMES)})"), "://", web_authority),
            sequence(python_regex("(?ai:file)://"), optional(domain)),
            sequence(other_scheme, "://", other_authority),
        )
        without_authority = union(sequence(other_scheme, ":", self.path_alone), sequence("file:", self.absolute_path))
        return sequence(union(sequence(start, self.path_after_authority), without_authority), self.ending)


@cache
def web_domain() -> Term:
    """A host name in ASCII that WHATWG takes. After `xn--` it would have to be valid punycode."""
    inner = "[A-Za-z0-9_-]"
    any_label = (
        f"(?:[A-WYZa-wyz0-9_-]{inner}*|[Xx](?:[A-MO-Za-mo-z0-9_-]{inner}*|[Nn](?:-?(?:[A-Za-z0-9_]{inner}*)?))?)"
    )
    # A name whose last label is a number, as 1 and 0x1f are, would have to be an IPv4 address.
    last_label = "(?:[1-9][0-9]*)?[A-WYZa-wyz_][A-Za-z0-9_-]*|[Xx](?:-?[A-Za-z0-9_])*"
    return python_regex(rf"(?:{any_label}\.)*(?:{last_label})\.?")


@cache
def port() -> Term:
    """With its colon, or nothing."""
    return python_regex("(?::(?:[0-9]{1,4}|[0-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655(?:[0-2][0-9]|3[0-5])))?")


@cache
def uri(international: bool = False) -> Format:
    grammar = _Grammar(international)
    return Format.regular(grammar.absolute(), grammar.agreed_absolute())


@cache
def uri_reference(international: bool = False) -> Format:
    grammar = _Grammar(international)
    return Format.regular(union(grammar.absolute(), grammar.relative()))


@cache
def uri_template() -> Format:
    text = _or_percent_encoded(characters(r"!#$&-;=?-\[\]_a-z~") | INTERNATIONAL | _PRIVATE)
    name_character = _or_percent_encoded(characters("A-Za-z0-9_"))
    variable = sequence(name_character, many(optional("."), name_character), python_regex(r"(?::[1-9][0-9]{0,3}|\*)?"))

    def template(operators: str) -> Term:
        return many(union(text, sequence("{", optional(chars(one_of(operators))), variable, many(",", variable), "}")))

    return Format.regular(template("+#./;?&=,!@|"), template("+#./;?&"))  # The rest are reserved for extensions.
