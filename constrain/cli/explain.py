"""Show where the constraint fought the model: each token, coloured by the probability that the mask removed there."""

import codecs
from collections.abc import Iterator

import typer

from constrain.api.explain import CONTESTED
from constrain.api.generation import Generation
from constrain.cli.output import printable, with_layout
from constrain.engine.alphabet import Alphabet
from tokenizer_index import Vocabulary

_SHADES = ((0.9, "red"), (0.5, "yellow"), (CONTESTED, "cyan"))
_LISTED = 10
_EOS = "<EOS>"


def show_removed_mass(generation: Generation, vocabulary: Vocabulary) -> None:
    """The list says the same in figures, for a log or a reader who cannot see the colours."""
    assert generation.removed_mass is not None
    assert generation.wanted_tokens is not None
    tokens = list(zip([*_pieces(generation, vocabulary), _EOS], generation.removed_mass, strict=True))
    legend = " ".join(_shaded(f"{least:.0%}+", least) for least, _ in reversed(_SHADES))
    lines = [f"Probability that the mask removed: {legend}", "".join(_shaded(with_layout(t), m) for t, m in tokens)]
    fought = [index for index, (_, mass) in enumerate(tokens) if mass >= _SHADES[-1][0]]
    for index in sorted(sorted(fought, key=lambda index: -tokens[index][1])[:_LISTED]):
        piece, mass = tokens[index]
        before = "".join(piece for piece, _ in tokens[:index])[-30:]
        line = f"{mass:7.1%} at token {index + 1}: {printable(before)}{_shaded(f'«{printable(piece)}»', mass)}"
        wanted = generation.wanted_tokens[index]
        is_taken = wanted.token_id in (generation.token_ids[index : index + 1] or vocabulary.eos_ids)
        lines.append(
            line if is_taken else f"{line}, where it wanted «{printable(wanted.text)}» ({wanted.probability:.1%})"
        )
    if len(fought) > _LISTED:
        lines.append(f"and {len(fought) - _LISTED} more of {_SHADES[-1][0]:.0%} or above")
    typer.echo("\n".join(lines), err=True)


def _pieces(generation: Generation, vocabulary: Vocabulary) -> Iterator[str]:
    """A character that several tokens spell goes to the last of them."""
    alphabet, characters = Alphabet(vocabulary), codecs.getincrementaldecoder("utf-8")("replace")
    return (characters.decode(alphabet.text([token])) for token in generation.token_ids)


def _shaded(text: str, mass: float) -> str:
    colour = next((colour for least, colour in _SHADES if mass >= least), None)
    return typer.style(text, fg="black", bg=colour) if colour else text
