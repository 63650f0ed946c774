"""A vocabulary small enough to list every filling of a canvas, and masked models over it."""

import itertools
import zlib

import numpy as np

import constrain
from constrain.engine.compiled import dfa_of
from constrain.infilling.canvas import MASK, PAD, Canvas
from constrain.infilling.witnesses import Witnesses
from tokenizer_index import Vocabulary


def vocabulary_of(pieces, **options):
    """Some tokens of text, then EOS and the mask."""
    tokens = [piece if isinstance(piece, bytes) else piece.encode() for piece in pieces]
    return Vocabulary([*tokens, None, None], eos_ids=[len(tokens)], **options)


BYTES = vocabulary_of([*(bytes([byte]) for byte in range(256)), '{"', '":', '", "', "ab", "));", "select "])


def witnesses_of(constraint, vocabulary, **limits):
    return Witnesses(dfa_of(constrain.compile(constraint, vocabulary, limits=constrain.Limits(**limits))))


def text_of(slots, vocabulary):
    return vocabulary.decode(slot for slot in slots if slot >= 0).decode(errors="surrogateescape")


def random_canvas(rng, vocabulary, most_masked):
    """One to three holes, with tokens before, between and after them, and some inside."""
    slots, holes, tokens = [], [], range(len(vocabulary) - 2)
    for _ in range(rng.randint(1, 3)):
        slots += rng.choices(tokens, k=rng.randint(bool(slots), 2))
        start = len(slots)
        for _ in range(rng.randint(1, 3)):
            slots.append(MASK if slots.count(MASK) < most_masked and rng.random() < 0.9 else rng.choice(tokens))
        holes.append(range(start, len(slots)))
    return Canvas((*slots, *rng.choices(tokens, k=rng.randint(0, 2))), tuple(holes))


def fillings(canvas, vocabulary):
    """Every way to put a token or padding in each masked slot."""
    choices = [[*range(len(vocabulary) - 2), PAD] if slot == MASK else [slot] for slot in canvas.slots]
    return itertools.product(*choices)


def pads_only_at_ends(slots, canvas):
    return not any(slots[at] == PAD != slots[at + 1] for hole in canvas.holes for at in hole[:-1])


def masked_model(vocabulary, logits, **options):
    return constrain.load(logits, vocabulary, mask_id=len(vocabulary) - 1, **options)


def noise_model(vocabulary, seed=0, calls=None):
    """Its scores depend on all that it reads. `calls` collects that."""

    def logits(ids):
        if calls is not None:
            calls.append(ids)
        return 3 * np.random.default_rng([seed, zlib.crc32(bytes(str(ids), "ascii"))]).normal(
            size=(len(ids), len(vocabulary))
        )

    return masked_model(vocabulary, logits)


def table_model(vocabulary, probabilities):
    """A fixed distribution over text and EOS for each slot."""
    with np.errstate(divide="ignore"):
        table = np.log(np.pad(np.array(probabilities, float), [(0, 0), (0, 1)]))
    return masked_model(vocabulary, lambda ids: table + 5)
