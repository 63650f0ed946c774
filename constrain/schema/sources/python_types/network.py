"""Rules for URLs, email addresses and IP addresses."""

from __future__ import annotations

import re

from constrain.automata import ANYTHING, NOTHING, Term, any_text, chars, python_regex, repeat, union
from constrain.schema.formats import hosts, uris
from constrain.schema.formats.base import characters, many, optional, sequence, word_except
from constrain.schema.sources.hints import Language
from constrain.schema.sources.python_types.place import TypePlace

IP_KINDS = "address", "network", "interface"

_URL_CHARACTERS = "A-Za-z0-9._~!$&()*+,;=:@/?-"  # The parser neither minds nor escapes these.
_LENIENT_CHARACTERS = r" -~"
# pydantic's limit on a URL counts bytes. With few characters that take several, it can be kept by counting characters.
_MOST_WIDE, _SPARE_BYTES, _ROOMY = 100, 400, 2000


def url(place: TypePlace) -> None:
    core, (low, high) = place.core, place.lengths
    is_measured_again = bool(place.pushed("max_length"))  # After pydantic has escaped it, and added a slash or a port.
    is_wide = not is_measured_again and (high is None or high >= _ROOMY)
    schemes = tuple(core.get("allowed_schemes") or ())
    needs_host = bool(core.get("host_required")) and not core.get("default_host")
    has_hosts, is_lenient = core["type"] == "multi-host-url", place.is_lax and not is_measured_again
    usual = Language.of("a valid URL", _urls, schemes, needs_host, has_hosts, is_lenient, is_wide)
    place.drop_format("uri")
    if schemes and "pattern" not in place.schema:
        place.schema["pattern"] = f"^({'|'.join(map(re.escape, schemes))})://"
        place.replace(pattern=None)
    if low:
        place.require("minLength", low)
    room = {}
    if high is not None:
        place.require("maxLength", high)
        added = 2 + sum(len(str(core.get(f"default_{part}", ""))) for part in ("host", "port", "path"))
        room["maxLength"] = max(high - (_SPARE_BYTES if is_wide else added if is_measured_again else 0), 0)
    place.enforce(room | {"allOf": [usual]}, Language.of(usual.name, _possible_urls, schemes))


def _in_any_case(words: tuple[str, ...] | list[str]) -> Term:
    return python_regex(f"(?ai:{'|'.join(map(re.escape, words))})") if words else NOTHING


def _possible_urls(schemes: tuple[str, ...]) -> Term:
    scheme = _in_any_case(schemes) if schemes else python_regex("[A-Za-z][A-Za-z0-9+.-]*")
    return sequence(python_regex(r"[\x00- ]*"), scheme, ":", ANYTHING)


def _urls(schemes: tuple[str, ...], needs_host: bool, has_hosts: bool, is_lenient: bool, is_wide: bool) -> Term:
    """What the WHATWG parser takes. Unless pydantic is strict, it escapes a space or a bracket by itself."""
    escape = python_regex("%[0-9A-Fa-f]{2}")
    plain = chars(characters(_LENIENT_CHARACTERS)) if is_lenient else union(chars(characters(_URL_CHARACTERS)), escape)
    wide = chars(uris.INTERNATIONAL) if is_wide else NOTHING
    text = sequence(many(plain), repeat(sequence(wide, many(plain)), 0, _MOST_WIDE))
    fragment = sequence("#", many(plain))
    rest = optional(union(sequence(python_regex("[/?]"), text, optional(fragment)), sequence("#", text)))
    if is_lenient:
        rest = optional(python_regex("[/?#]"), text)

    name = repeat(union(chars(characters("A-Za-z0-9._~!$&'()*+" + ";=" * is_lenient + "-")), escape), 1, None)
    user = optional(union(sequence(name, optional(":", optional(name))), sequence(":", name)), "@")
    domain = union(uris.web_domain(), hosts.international_domain() if is_wide else NOTHING)
    server = sequence(union(domain, hosts.ipv4().exact, sequence("[", hosts.ipv6().exact, "]")), uris.port())
    authority = sequence(user, server)
    if has_hosts:
        authority = sequence(authority, many(",", authority))

    special = [*uris.WEB_SCHEMES, "file"]
    others = word_except(characters("A-Za-z"), characters("A-Za-z0-9+.-"), special)
    if schemes:
        others = _in_any_case([scheme for scheme in schemes if scheme not in special])
    web = _in_any_case([scheme for scheme in uris.WEB_SCHEMES if not schemes or scheme in schemes])
    file = _in_any_case(["file"] if not schemes or "file" in schemes else [])
    ways = [sequence(union(web, others), "://", authority, rest)]
    if not needs_host:
        ways.append(sequence(file, "://", optional(uris.web_domain()), "/", text))
    if not needs_host and not has_hosts:
        opaque = sequence(chars(characters("A-Za-z0-9+")), text)  # As after `mailto:` or `urn:`.
        ways.append(sequence(others, ":", union(opaque, sequence("///", text))))
    return union(*ways)


def email(place: TypePlace) -> None:
    place.drop_format("email")
    place.enforce({"maxLength": hosts.MAX_EMAIL, "allOf": [Language.of("a valid email", _emails)]}, _HAS_AT)


def named_email(place: TypePlace) -> None:
    place.enforce({"maxLength": hosts.MAX_EMAIL, "allOf": [Language.of("a valid email", _named_emails)]}, _HAS_AT)


def _emails() -> Term:
    return hosts.idn_email().agreed


def _named_emails() -> Term:
    word = r"[\w!#$%&'*+/=?^`{|}~-]+"
    name = python_regex(rf'(?:{word}(?: {word})*|"[^"\x00-\x1f]+") ')
    return union(_emails(), sequence(optional(name), "<", _emails(), ">"))


_HAS_AT = Language.of("a valid email", python_regex, "(?s).+@.+")


def ip(kind: str, versions: tuple[int, ...], place: TypePlace) -> None:
    if any(map(place.pushed, ("gt", "ge", "lt", "le"))):
        place.refuse("bounds on an IP address cannot be enforced", "Use Annotated[str, Regex(...)] and convert it")
    place.drop_format("ipv4", "ipv6")
    place.enforce(Language.of(f"a valid IP {kind}", _ips, kind, versions))


def _ips(kind: str, versions: tuple[int, ...]) -> Term:
    ways = []
    for version in versions:
        address = hosts.ipv4().exact if version == 4 else hosts.ipv6().exact
        if kind == "address":
            ways.append(address if version == 4 else sequence(address, python_regex("(?:%[A-Za-z0-9._-]{1,32})?")))
        elif kind == "interface":
            ways.append(sequence(address, optional(_prefix(version, 0))))
        else:
            ways += [address, _ipv4_networks() if version == 4 else _ipv6_networks()]
    return union(*ways)


def _prefix(version: int, least: int) -> Term:
    """The slash, and a count of bits. For IPv4 it may be a netmask."""
    counts = range(least, 33 if version == 4 else 129)
    masks = [".".join(map(str, (-1 << (32 - bits) & 0xFFFFFFFF).to_bytes(4))) for bits in counts if version == 4]
    return sequence("/", any_text([*map(str, counts), *masks]))


def _ipv4_networks() -> Term:
    """The bits after the prefix are zeros: some whole octets, then one that ends in so many zeros, then zeros."""
    whole = sequence(any_text(map(str, range(256))), ".")
    ways = []
    for before in range(4):
        ends = [
            sequence(
                any_text(map(str, range(0, 256, 1 << zeros))), ".0" * (3 - before), _prefix(4, 8 * before + 8 - zeros)
            )
            for zeros in range(9)
        ]
        ways.append(sequence(repeat(whole, before, before), union(*ends)))
    return union(*ways)


def _ipv6_networks() -> Term:
    """The same with groups, of which one run of zeros may be written as `::`."""
    whole, zero = python_regex("[0-9A-Fa-f]{1,4}:"), python_regex(":0{1,4}")
    ways = [sequence("::", _prefix(6, 0))]
    for before in range(8):
        after = 7 - before
        spelt = repeat(zero, after, after)
        zeros_after = union(spelt, sequence(repeat(zero, 0, after - 1), "::"))
        shortened = [
            sequence(repeat(whole, lead, lead), ":" if lead else "::", repeat(whole, 0, before - lead - 1))
            for lead in range(before)
        ]
        for head, tail in (repeat(whole, before, before), zeros_after), (union(*shortened), spelt):
            if head is not NOTHING:
                ends = [sequence(_group(zeros), tail, _prefix(6, 16 * before + 16 - zeros)) for zeros in range(17)]
                ways.append(sequence(head, union(*ends)))
    return union(*ways)


def _group(zeros: int) -> Term:
    """A group of IPv6 that ends in at least so many zero bits."""
    digits, bits = divmod(zeros, 4)
    lowest = "".join(f"{value:x}{value:X}" for value in range(0, 16, 1 << bits))
    other = f"|[0-9A-Fa-f]{{0,{3 - digits}}}[{lowest}]0{{{digits}}}" if digits < 4 else ""
    return python_regex(f"0{{1,4}}{other}")
