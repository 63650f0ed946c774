"""What keeps a decoder's work for one token from growing with the output."""

import random
import re
import tracemalloc

import numpy as np
import pytest

import constrain
from constrain import FunctionModel, Regex
from constrain.decoders import Beam, BestFirst, Cars, Speculative
from constrain.decoders.drafters.protocol import DraftNode
from constrain.decoders.drafters.transcript import Transcript
from constrain.engine import Cursor
from tokenizer_index import Vocabulary

PIECES = Vocabulary([b"a", b"B", b"b", b"ab", b"bab", b"a" * 40, None], eos_ids=[6])


@pytest.mark.parametrize("decoder", [Beam(2), BestFirst(), Cars(), Speculative()], ids=lambda each: type(each).__name__)
def test_memory_grows_as_the_output_does(decoder):
    def peak(length):
        rows = np.where(np.eye(len(PIECES)), 0.0, -40.0)
        model = FunctionModel(PIECES, lambda ids: rows[5 if len(ids) < length else 6], reads_trees=True)
        tracemalloc.start()
        try:
            result = constrain.generate(model, Regex("[ab]*"), decoder=decoder, max_tokens=length + 5, seed=0)
            assert result.text == "a" * 40 * length
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(5)
    assert peak(600) < 5.5 * peak(150)


def test_a_transcript_finds_what_a_plain_search_does():
    rng, prompt = random.Random(0), b"AbbabaaB"
    start = Cursor.start(constrain.compile(Regex("[abB]*"), PIECES), None)
    transcript, nodes = Transcript(prompt, start.alphabet), [DraftNode((), b"", start)]
    for _ in range(300):
        nodes.append(node := rng.choice(nodes[-4:] + nodes[:1] * (rng.random() < 0.1)).child(rng.randrange(5)))
        transcript.follow(node)
        whole, sign = prompt + b"\xfe" + node.text, bytes(rng.choices(b"ab", k=rng.randint(1, 7)))
        places = [found.start() for found in re.finditer(b"(?=%b.)" % sign, whole.lower())]
        assert list(transcript.occurrences(sign)) == places[::-1]
        assert transcript.last_written(sign) == whole.lower().rfind(sign, len(prompt))
        assert transcript.source == whole
        assert transcript.token_at(len(whole) - len(PIECES.tokens[node.output[-1]])) == node.output[-1]
