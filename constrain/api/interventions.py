"""What was done to an output against the model's will: where, why, and what the caller can do about it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from constrain.api.outline import Outline
from constrain.decoders.protocol import Decoded, Finish, Overruled
from constrain.engine.alphabet import Alphabet
from constrain.models.prompts import shared_length


@dataclass(frozen=True)
class Intervention:
    """A place where the output is not what the model set out to write."""

    path: str
    """A JSON Pointer into `Generation.value`, with keys as they are written. Empty for the whole."""

    cause: str
    wanted: str
    """The text that the model wanted there."""


class Cause(NamedTuple):
    finish: Finish
    """What it makes of `Generation.finish`. Anything but "complete" is reported as a forced ending."""

    where: str
    problem: str
    """`{tokens}` stands for the length of the output."""

    remedy: str


_FORCED = (
    "forced the ending of this {tokens}-token output or ruled out a likelier one, "
    "so a string may be cut short or a field may hold a placeholder"
)

CAUSES = {
    "budget": Cause(
        "budget",
        "max_tokens",
        f"the token budget {_FORCED}",
        "Allow more tokens, or bound the schema's strings and arrays",
    ),
    "limit": Cause(
        "limit",
        "limits",
        f"a search limit {_FORCED}",
        "Simplify the schema, or raise the Limits or BestFirst's max_nodes",
    ),
    "loop": Cause(
        "budget",
        "loops",
        "the model repeated itself until the token budget ran out, so a value was closed after its first round",
        'If the repetition is right, allow more tokens or pass loops="keep"; if not, try a frequency penalty',
    ),
    "retry": Cause("complete", "retries", "a validator refused a value, which was written again", "Nothing is needed"),
    "reasoning": Cause("complete", "reasoning_tokens", "the reasoning was cut off", "Allow it more tokens"),
    "digits": Cause(
        "limit",
        "output",
        "a number reached the most digits that are generated, and was ended there",
        "Bound it if the model ran on. If the digits are right, make it a string or use JsonSchema.exact",
    ),
    "number": Cause(
        "limit",
        "output",
        "the model began a number that is out of range, or spelt as none is generated, so it wrote another",
        "If its number is right, widen the field's type or bounds, or use JsonSchema.exact",
    ),
    "string": Cause(
        "limit",
        "output",
        "the model wanted text on which validators differ, or a needless escape, so it wrote another string",
        "Use JsonSchema.exact, or loosen the field's pattern or format",
    ),
    "type": Cause(
        "limit",
        "output",
        "the model wanted a kind of value that the schema allows but does not speak of, so it wrote another",
        'State the "type" that the field should have',
    ),
    "key_order": Cause(
        "limit",
        "key_order",
        "the model wanted a key that is declared later, and had no value of its own for this one",
        'Make the field optional, or pass JsonSchema(..., key_order="any")',
    ),
    "reordered": Cause("complete", "key_order", "a key came before one that the model wanted", "Nothing is needed"),
    "rewritten": Cause("complete", "sketch", "an invalid value was written again", "Nothing is needed"),
    "added": Cause("complete", "sketch", "a missing value was written", "Nothing is needed"),
    "dropped": Cause("complete", "sketch", "a value that has no place was left out", "Nothing is needed"),
    "truncated": Cause("complete", "sketch", "the sketch was cut off, and has been closed", "Nothing is needed"),
    "extra_keys": Cause("complete", "extra_keys", "a key that is not declared was left out", "Nothing is needed"),
    "other_key": Cause(
        "limit",
        "extra_keys",
        "the model wanted a key that is not declared, so this optional one may hold a guess or that key's value",
        "Declare that key, or pass JsonSchema(..., extra_keys=True)",
    ),
    "layout": Cause(
        "limit",
        "whitespace",
        "the model wanted other whitespace, and without it wrote something else",
        'Pass JsonSchema(..., whitespace="flexible")',
    ),
    "whitespace": Cause(
        "limit",
        "max_whitespace",
        "a run of whitespace reached its cap, and was ended there",
        "Raise max_whitespace if the output nests deeply",
    ),
}


class Departure(NamedTuple):
    """Where the text parts from a token that the model wanted."""

    overruled: Overruled
    offset: int
    """In characters. The text has the start of the wanted token, if any of it, before this."""

    wanted: str
    """The whole token. EOS is empty."""

    cut: int
    """The same place in bytes."""

    rest: bytes
    """Of the token, from there on."""


def departures(
    overruled: Iterable[Overruled], tokens: Sequence[int], text: str, alphabet: Alphabet
) -> Iterator[Departure]:
    """Lengths are counted from the end, as the first token may lose a space or bytes that belong to the prompt."""
    data, read, characters = text.encode(), 0, 0
    position, start = 0, len(data) - len(alphabet.text(tokens))
    for each in overruled:
        start += len(alphabet.text(tokens[position : each.position]))
        is_token = each.token < len(alphabet.vocabulary)  # A network may have logits to spare.
        position, wanted = each.position, alphabet.text([each.token] * is_token)
        at = max(0, start)
        characters += sum(byte & 0xC0 != 0x80 for byte in data[read:at])
        shared = data[at : at + shared_length(wanted[at - start :], data[at : at + len(wanted)])]
        read = at
        offset, cut = characters + len(shared.decode(errors="ignore")), at + len(shared)
        yield Departure(each, offset, wanted.decode(errors="replace"), cut, wanted[cut - start :])


def forced_fields(
    decoded: Decoded, text: str, alphabet: Alphabet, outline: Callable[[], Outline]
) -> list[Intervention]:
    """One for each value in which the budget or a limit overruled the model."""
    forced = [each for each in decoded.overruled if each.cause != "constraint"]
    found: dict[str, Intervention] = {}
    for overruled, offset, wanted, *_ in departures(forced, decoded.token_ids, text, alphabet) if forced else ():
        path = outline().pointer_at(offset)
        found.setdefault(path, Intervention(path, overruled.cause, wanted))
    return list(found.values())


def finish_of(finish: Finish, interventions: Iterable[Intervention]) -> Finish:
    """The decoder's own, unless that is "complete" and something may have cut or changed a value."""
    finishes = [finish, *(CAUSES[each.cause].finish for each in interventions)]
    return next((each for each in finishes if each != "complete"), "complete")
