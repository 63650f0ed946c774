"""Vocabularies are compared with the tokenizers' own decoders."""

import copy
import gc
import pickle
import random
import shutil
import weakref
from importlib.resources import files

import pytest
import tiktoken
import transformers
from tokenizers import Regex, Tokenizer, decoders, models
from transformers.tokenization_utils_sentencepiece import SentencePieceBackend

from tokenizer_index import Vocabulary

MISTRAL_DATA = files("mistral_common") / "data"
NAMES = ["smollm2", "gpt2", "llama3", "mistral", "t5"]
TEXTS = ["Hello, world", " one space", "  two", '{"a": [1, "é"]}\n\t', "日本語 🦜 \x00\x7f", "a . b 's", "<0x41>"]


def is_text(spelling):
    return spelling is not None and spelling.decode(errors="ignore").encode() == spelling


def assert_every_token_decodes_alike(vocabulary, decode):
    letter = vocabulary.tokens.index(b"x")
    for token, spelling in enumerate(vocabulary.tokens):
        if is_text(spelling):
            assert decode([letter, token, letter]) == f"x{spelling.decode()}x", token
        elif spelling is not None:
            assert "\ufffd" in decode([letter, token, letter]), token


def small_tokenizer(decoder, pieces=("</s>", "a", "▁a", "b"), **options):
    backend = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    backend.decoder = decoder
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **{"eos_token": "</s>", **options})


@pytest.fixture(params=NAMES)
def pair(request):
    return tuple(request.getfixturevalue(f"{request.param}_{kind}") for kind in ("tokenizer", "vocabulary"))


def test_every_token_decodes_as_in_its_tokenizer(pair):
    tokenizer, vocabulary = pair
    assert_every_token_decodes_alike(vocabulary, tokenizer.decode)


def test_sequences_decode_as_in_their_tokenizer(pair):
    tokenizer, vocabulary = pair
    rng = random.Random(0)
    whole = [token for token, spelling in enumerate(vocabulary.tokens) if is_text(spelling)]
    encoded = [[token for token in tokenizer.encode(text) if vocabulary.tokens[token]] for text in TEXTS]
    for ids in [*encoded, *(rng.choices(whole, k=5) for _ in range(300))]:
        assert vocabulary.decode(ids).decode() == tokenizer.decode(ids)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "mistral"])
def test_characters_split_into_single_bytes(request, name):
    tokenizer, vocabulary = (request.getfixturevalue(f"{name}_{kind}") for kind in ("tokenizer", "vocabulary"))
    token_of = {spelling: token for token, spelling in enumerate(vocabulary.tokens)}
    text = "x" + "".join(map(chr, [*range(0x800), *range(0x800, 0xD000, 0x7FF), *range(0x10000, 0x110000, 0xFFFF)]))
    assert tokenizer.decode([token_of[bytes([byte])] for byte in text.encode()]) == text


def test_control_tokens_are_named_and_are_not_text(smollm2_vocabulary, llama3_vocabulary, mistral_vocabulary):
    assert smollm2_vocabulary.eos_ids == (2,)
    assert smollm2_vocabulary.control["<|im_start|>"] == 1
    assert smollm2_vocabulary.tokens[:17] == (None,) * 17
    assert sorted(llama3_vocabulary.eos_ids) == [128001, 128008, 128009]
    assert llama3_vocabulary.tokens[128000:] == (None,) * 256
    assert mistral_vocabulary.control == {"<unk>": 0, "<s>": 1, "</s>": 2}


def test_sentencepiece_with_and_without_byte_fallback(mistral_vocabulary, t5_vocabulary):
    assert mistral_vocabulary.tokens.count(b"{") == 2
    assert not any(b"{" in spelling for spelling in t5_vocabulary.tokens if spelling)
    assert t5_vocabulary.tokens[t5_vocabulary.control["<unk>"]] is None
    assert mistral_vocabulary.strips_leading_space
    assert t5_vocabulary.strips_leading_space


def test_a_sentencepiece_model_by_path(mistral_vocabulary):
    assert Vocabulary.from_sentencepiece(MISTRAL_DATA / "tokenizer.model.v1").tokens == mistral_vocabulary.tokens


@pytest.mark.parametrize("prefix_space", [True, False])
def test_sentencepiece_converted_by_transformers(tmp_path, mistral_vocabulary, prefix_space):
    shutil.copy(MISTRAL_DATA / "tokenizer.model.v1", tmp_path / "tokenizer.model")
    tokenizer = transformers.LlamaTokenizer.from_pretrained(tmp_path, add_prefix_space=prefix_space)
    vocabulary = Vocabulary.from_transformers(tokenizer)
    assert vocabulary.tokens == mistral_vocabulary.tokens
    assert vocabulary.strips_leading_space == prefix_space
    ids = [vocabulary.tokens.index(b" the")] * 2
    assert vocabulary.decode(ids).decode() == tokenizer.decode(ids)


def test_sentencepiece_wrapped_by_transformers(mistral_vocabulary):
    tokenizer = SentencePieceBackend(vocab_file=str(MISTRAL_DATA / "tokenizer.model.v1"), eos_token="</s>")
    tokenizer.add_tokens(["zyzzy"])
    vocabulary = Vocabulary.from_transformers(tokenizer)
    assert vocabulary.tokens == (*mistral_vocabulary.tokens, b"zyzzy")
    assert vocabulary.strips_leading_space


@pytest.mark.parametrize("file", ["tekken_240911.json", "mistral_instruct_tokenizer_240323.model.v3"])
def test_mistral_common_wrapped_by_transformers(file):
    tokenizer = transformers.MistralCommonBackend(str(MISTRAL_DATA / file))
    vocabulary = Vocabulary.from_transformers(tokenizer)
    assert vocabulary.eos_ids == (2,)
    assert vocabulary.control["[INST]"] == 3
    for text in TEXTS:
        assert vocabulary.decode(tokenizer.encode(text)).decode() == text


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_added_tokens(request, name):
    tokenizer = copy.deepcopy(request.getfixturevalue(f"{name}_tokenizer"))
    before = Vocabulary.from_transformers(tokenizer)
    tokenizer.add_tokens(["<think>", "two words", "日本語"])
    tokenizer.add_tokens(["<|tool|>"], special_tokens=True)
    vocabulary = Vocabulary.from_transformers(tokenizer)
    assert vocabulary.tokens == (*before.tokens, b"<think>", b"two words", "日本語".encode(), None)
    assert vocabulary.control["<|tool|>"] == len(vocabulary) - 1
    added = list(range(len(before), len(vocabulary)))
    assert vocabulary.decode(added).decode() == tokenizer.decode(added, skip_special_tokens=True)


def test_a_text_token_used_for_padding_stays_text():
    tokenizer = small_tokenizer(decoders.Metaspace())
    tokenizer.pad_token = "b"
    assert Vocabulary.from_transformers(tokenizer).tokens == (None, b"a", b" a", b"b")


def test_tiktoken_with_unused_ids_and_an_unusual_eos():
    encoding = tiktoken.Encoding("toy", pat_str=".", mergeable_ranks={b"a": 0, b"b": 2}, special_tokens={"<stop>": 4})
    with pytest.raises(ValueError, match="Pass eos_ids"):
        Vocabulary.from_tiktoken(encoding)
    assert Vocabulary.from_tiktoken(encoding, eos_ids=[4]).tokens == (b"a", None, b"b", None, None)


def test_a_transformers_tokenizer_without_eos():
    tokenizer = small_tokenizer(decoders.Fuse(), eos_token=None)
    with pytest.raises(ValueError, match="Pass eos_ids"):
        Vocabulary.from_transformers(tokenizer)
    assert Vocabulary.from_transformers(tokenizer, eos_ids=[0, 3]).tokens == (None, b"a", "▁a".encode(), None)


@pytest.mark.parametrize(
    ("decoder", "named"),
    [
        (decoders.WordPiece(), "WordPiece"),
        (decoders.BPEDecoder(), "BPEDecoder"),
        (decoders.CTC(), "CTC"),
        (decoders.Replace(Regex("a+"), "b"), "Regex"),
        (decoders.Sequence([decoders.Fuse(), decoders.Replace("ab", "")]), "Replace"),
        (decoders.Sequence([decoders.Fuse(), decoders.Strip(" ", 0, 1)]), "Strip"),
        (decoders.Strip(" ", 1, 0), "Strip"),
        (None, "missing"),
    ],
)
def test_other_decoders_are_refused(decoder, named):
    with pytest.raises(ValueError, match=rf"{named}.*Vocabulary\(tokens"):
        Vocabulary.from_transformers(small_tokenizer(decoder))


def test_a_tokenizer_that_rewrites_its_text_is_refused():
    tokenizer = small_tokenizer(decoders.Fuse(), pieces=("</s>", "e", "l"))
    decode = tokenizer.decode
    tokenizer.decode = lambda ids, **options: decode(ids, **options).upper()
    with pytest.raises(ValueError, match="decodes 'ELL"):
        Vocabulary.from_transformers(tokenizer)


def test_a_tokenizer_written_in_python_is_refused():
    with pytest.raises(ValueError, match=r"ByT5Tokenizer: .*unknown"):
        Vocabulary.from_transformers(transformers.ByT5Tokenizer())


@pytest.mark.parametrize(
    "load", [Vocabulary.from_transformers, Vocabulary.from_tiktoken, Vocabulary.from_sentencepiece]
)
def test_the_wrong_type_is_refused(load):
    with pytest.raises(TypeError, match="dict is the wrong type"):
        load({"a": 0})


def test_a_tokenizer_keeps_its_vocabulary(gpt2_tokenizer, gpt2_vocabulary, llama3_tokenizer, mistral_tokenizer):
    assert Vocabulary.from_transformers(gpt2_tokenizer) is gpt2_vocabulary
    assert Vocabulary.from_transformers(gpt2_tokenizer, eos_ids=[50256]) is gpt2_vocabulary
    assert Vocabulary.from_transformers(gpt2_tokenizer, eos_ids=[50256, 198]).eos_ids == (50256, 198)
    assert Vocabulary.from_tiktoken(llama3_tokenizer) is Vocabulary.from_tiktoken(llama3_tokenizer)
    assert Vocabulary.from_sentencepiece(mistral_tokenizer) is Vocabulary.from_sentencepiece(mistral_tokenizer)


def test_a_vocabulary_is_freed_with_its_tokenizer():
    vocabulary = weakref.ref(Vocabulary.from_transformers(small_tokenizer(decoders.Fuse())))
    gc.collect()
    assert vocabulary() is None


def test_a_vocabulary_can_be_pickled(t5_vocabulary):
    twin = pickle.loads(pickle.dumps(t5_vocabulary))
    assert (twin.tokens, twin.eos_ids, twin.strips_leading_space) == (t5_vocabulary.tokens, (1,), True)
