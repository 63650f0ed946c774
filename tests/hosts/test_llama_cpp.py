"""The real llama-cpp-python runs SmolLM2, and a random network on Mistral's SentencePiece vocabulary."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import lark
import numpy as np
import pytest
from gguf import TokenType
from gguf_files import write_from_transformers, write_random
from llama_cpp import Llama, LlamaGrammar, LlamaRAMCache
from llama_cpp.llama_speculative import LlamaDraftModel, LlamaPromptLookupDecoding

import constrain
from constrain import BudgetError, Choice, JsonSchema, LimitError, OutputError, Regex
from constrain.engine import Cursor
from constrain.integrations.llama_cpp import LogitsProcessor, create_chat_completion, create_completion
from tokenizer_index import Vocabulary

ROOT = Path(__file__).parents[2]
PATTERN = r"<[a-z]{3,}=[0-9]+>"
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0, "maximum": 120}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
MESSAGES = [{"role": "user", "content": "Give the name and age as JSON: Maria Lopez is 34 years old."}]
LONG_PIECE = "▁" + "long" * 10
ADDED = [
    ("<think>", TokenType.USER_DEFINED),
    ("[CALL]", TokenType.CONTROL),
    ("<spare>", TokenType.UNUSED),
    (LONG_PIECE, TokenType.NORMAL),
    ("THE_END", TokenType.NORMAL),
]
THINK, CALL, SPARE, LONG, END_OF_TURN = range(32000, 32005)
SAMPLERS = {
    "greedy": {"temperature": 0},
    "default": {},
    "hot": {"temperature": 3, "top_k": 0, "top_p": 1, "min_p": 0},
    "typical": {"typical_p": 0.5},
    "penalties": {"repeat_penalty": 2, "frequency_penalty": 1, "presence_penalty": 1},
    "mirostat 1": {"mirostat_mode": 1},
    "mirostat 2": {"mirostat_mode": 2},
}

# This is how pytest reports an exception that a ctypes callback has swallowed.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def open_llama(path, n_ctx=256, **options):
    return Llama(str(path), n_ctx=n_ctx, n_threads=1, n_threads_batch=1, seed=0, verbose=False, **options)


@pytest.fixture(scope="module")
def smollm2_path(tmp_path_factory, smollm2_model):
    path = tmp_path_factory.mktemp("smollm2") / "smollm2-135m-instruct.gguf"
    write_from_transformers(path, smollm2_model.network, smollm2_model.tokenizer)
    return path


@pytest.fixture(scope="module")
def smollm2(smollm2_path):
    return open_llama(smollm2_path)


@pytest.fixture(scope="module")
def random_path(tmp_path_factory, mistral_tokenizer):
    path = tmp_path_factory.mktemp("random") / "random.gguf"
    write_random(path, mistral_tokenizer, added=ADDED, end_of_turn=END_OF_TURN)
    return path


@pytest.fixture(scope="module")
def llama(random_path):
    return open_llama(random_path, chat_format="mistral-instruct")


@pytest.fixture
def printed(monkeypatch):
    """The exceptions that ctypes prints in place of raising them."""
    errors = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: errors.append(report.exc_value))
    return errors


def text_of(response):
    if not isinstance(response, dict):
        return "".join(map(text_of, response))
    (choice,) = response["choices"]
    return choice["text"] if "text" in choice else (choice.get("message") or choice["delta"]).get("content", "")


def run_bare(llama, processor, prompt="x", max_tokens=12, **options):
    return text_of(llama.create_completion(prompt, logits_processor=[processor], max_tokens=max_tokens, **options))


def favouring(*tokens):
    """A processor that makes each token in turn the likeliest, and then the last of them."""
    waiting = list(tokens)

    def favour(input_ids, scores):
        scores[waiting.pop(0) if len(waiting) > 1 else waiting[0]] = 100
        return scores

    return favour


def test_the_vocabulary_of_smollm2_is_that_of_transformers(smollm2, smollm2_vocabulary):
    vocabulary = Vocabulary.from_llama_cpp(smollm2)
    # The binding leaves a token of more than 32 bytes out of a text, so such a token has to be masked.
    assert vocabulary.tokens == tuple(each if len(each or b"") <= 32 else None for each in smollm2_vocabulary.tokens)
    assert vocabulary.control == smollm2_vocabulary.control
    assert {vocabulary.control["<|im_end|>"], vocabulary.control["<|endoftext|>"]} <= set(vocabulary.eos_ids)
    assert vocabulary.control["<|im_start|>"] not in vocabulary.eos_ids


def test_a_sentencepiece_vocabulary(random_path, mistral_vocabulary):
    vocabulary = Vocabulary.from_llama_cpp(open_llama(random_path, vocab_only=True))
    assert vocabulary.tokens == (*mistral_vocabulary.tokens, b"<think>", None, None, None, None)
    assert {bytes([byte]) for byte in range(256)} <= set(vocabulary.tokens)
    assert vocabulary.control == {**mistral_vocabulary.control, "[CALL]": CALL}
    assert vocabulary.eos_ids == (2, END_OF_TURN)


def test_a_llama_keeps_its_vocabulary(llama):
    assert Vocabulary.from_llama_cpp(llama) is Vocabulary.from_llama_cpp(llama)
    other = Vocabulary.from_llama_cpp(llama, eos_ids=[2])
    assert (other.eos_ids, other.tokens[END_OF_TURN]) == ((2,), None)


def test_a_closed_llama_and_other_objects_are_refused(random_path):
    closed = open_llama(random_path)
    closed.close()
    with pytest.raises(ValueError, match="llama: it is closed"):
        Vocabulary.from_llama_cpp(closed)
    with pytest.raises(TypeError, match="str is the wrong type"):
        Vocabulary.from_llama_cpp(str(random_path))


def test_the_dummy_space_is_part_of_the_text(llama, mistral_tokenizer):
    spaced = mistral_tokenizer.piece_to_id("▁yes")
    assert run_bare(llama, favouring(spaced), max_tokens=1) == " yes"
    assert Vocabulary.from_llama_cpp(llama).decode([spaced]) == b" yes"
    for pattern, text in ("yes", "yes"), (" ?yes", " yes"):
        assert text_of(create_completion(llama, Regex(pattern), "x", logit_bias={spaced: 100})) == text


def test_a_token_that_the_host_would_leave_out_is_masked(llama):
    wanted = LONG_PIECE.replace("▁", " ")
    assert run_bare(llama, favouring(LONG), max_tokens=1) == ""
    assert text_of(create_completion(llama, Choice([wanted]), "x", logit_bias={LONG: 100})) == wanted


@pytest.mark.parametrize("stream", [False, True])
def test_smollm2_extracts_a_record(smollm2, stream):
    reply = create_chat_completion(smollm2, JsonSchema(PERSON), MESSAGES, max_tokens=40, temperature=0, stream=stream)
    assert json.loads(text_of(reply)) == {"name": "Maria Lopez", "age": 34}


def test_smollm2_writes_what_it_writes_in_transformers(smollm2, smollm2_model):
    prompt, constraint = smollm2.tokenize(b"The days of the week are"), Regex(r"( [A-Z][a-z]+,){4}")
    expected = constrain.generate(smollm2_model, constraint, prompt, max_tokens=20).text
    assert text_of(create_completion(smollm2, constraint, prompt, max_tokens=20, temperature=0)) == expected


def test_smollm2_follows_a_grammar(smollm2):
    parser = lark.Lark((ROOT / "grammars" / "arithmetic.lark").read_text())
    for seed in range(3):
        reply = create_completion(smollm2, constrain.bundled("arithmetic"), "A long sum: ", max_tokens=10, seed=seed)
        assert parser.parse(text_of(reply))


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("stream", [False, True])
def test_one_processor_serves_completions_and_chats(llama, sampler, stream):
    processor = LogitsProcessor(Regex(PATTERN), llama, 12)
    for seed in range(5):
        options = {"logits_processor": [processor], "max_tokens": 12, "seed": seed, "stream": stream}
        for create, prompt in (llama.create_completion, "x"), (llama.create_chat_completion, MESSAGES):
            text = text_of(create(prompt, **options, **SAMPLERS[sampler]))
            assert re.fullmatch(PATTERN, text)
            processor.check(text)


@pytest.mark.parametrize("stream", [False, True])
def test_json_closes_in_time_at_every_budget(llama, stream):
    with pytest.raises(BudgetError, match="Pass max_tokens=") as error:
        create_completion(llama, JsonSchema(PERSON), "x", max_tokens=1, stream=stream)
    for budget in range(error.value.needed, error.value.needed + 8):
        reply = create_completion(llama, JsonSchema(PERSON), "x", max_tokens=budget, seed=budget, stream=stream)
        jsonschema.validate(json.loads(text_of(reply)), PERSON)
        assert stream or reply["usage"]["completion_tokens"] <= budget


@pytest.mark.parametrize("max_tokens", [None, 500])
def test_the_context_is_a_budget(llama, max_tokens):
    prompt = [5] * (llama.n_ctx() - 14)
    reply = create_completion(llama, JsonSchema(PERSON), prompt, max_tokens=max_tokens)
    jsonschema.validate(json.loads(text_of(reply)), PERSON)
    assert reply["usage"]["total_tokens"] == llama.n_ctx()
    with pytest.raises(BudgetError, match="leaves room for 4, but the output needs"):
        create_completion(llama, JsonSchema(PERSON), prompt + [5] * 10, max_tokens=max_tokens)


@pytest.mark.parametrize("has_cache", [False, True])
def test_a_cached_prompt_changes_nothing(smollm2_path, has_cache):
    llama = open_llama(smollm2_path)
    if has_cache:
        llama.set_cache(LlamaRAMCache())
    processor = LogitsProcessor(Regex(r" [A-Z][a-z]+\."), llama, 4)
    prompts = [f"The capital of {country} is" for country in ("France", "France", "Italy", "France")]
    texts = [run_bare(llama, processor, prompt, 4, temperature=0) for prompt in prompts]
    assert texts == [" Paris.", " Paris.", " Rome.", " Paris."]
    assert not has_cache or llama.cache.cache_size > 0


@pytest.mark.parametrize("more", [0, 1, 2, 3])
def test_a_prompt_that_holds_the_last_output_starts_afresh(llama, mistral_tokenizer, more):
    processor, letter = LogitsProcessor(Regex("x{3,}"), llama, 12), mistral_tokenizer.piece_to_id("x")
    assert re.fullmatch("x{3,}", run_bare(llama, processor, [1, 5]))
    prompt = llama.input_ids[: llama.n_tokens].tolist() + [letter] * more
    reply = llama.create_completion(prompt, logits_processor=[favouring(2), processor], max_tokens=12, temperature=0)
    assert re.fullmatch("x{3,}", text_of(reply))


def test_a_stream_that_is_left_leaves_the_processor_usable(llama):
    processor = LogitsProcessor(Regex(PATTERN), llama, 12)
    next(llama.create_completion("x", logits_processor=[processor], max_tokens=12, stream=True))
    assert re.fullmatch(PATTERN, run_bare(llama, processor))


class Foresight(LlamaDraftModel):
    """Drafts two right tokens and then a wrong one."""

    def __init__(self, tokens):
        self.tokens = tokens

    def __call__(self, input_ids, /, **options):
        return np.array([*self.tokens[len(input_ids) : len(input_ids) + 2], 5], dtype=np.intc)


def test_drafts_change_nothing(llama, random_path):
    options = {"max_tokens": 24, "temperature": 0}
    expected = text_of(create_completion(llama, Regex("(<[ab]=[01]>){3,}"), "<a=0><b=1>", **options))
    for drafter in LlamaPromptLookupDecoding(), Foresight(llama.input_ids[: llama.n_tokens].tolist()):
        drafting = open_llama(random_path, draft_model=drafter)
        assert text_of(create_completion(drafting, Regex("(<[ab]=[01]>){3,}"), "<a=0><b=1>", **options)) == expected


def test_a_loop_over_sample(random_path):
    llama = open_llama(random_path)
    processor = LogitsProcessor(Regex(PATTERN), llama, 12)
    for _ in range(2):
        llama.reset()
        llama.eval([1, 5])
        while (token := llama.sample(logits_processor=[processor])) not in (2, END_OF_TURN):
            llama.eval([token])
        assert re.fullmatch(PATTERN, llama.detokenize(llama.input_ids[2 : llama.n_tokens].tolist()).decode())


def test_characters_are_spelt_in_byte_tokens(llama):
    for stream in False, True:
        assert text_of(create_completion(llama, Choice(["<🦜 é>"]), "x", stream=stream)) == "<🦜 é>"


def test_every_end_of_generation_token_waits_for_the_end(llama):
    for token in 2, END_OF_TURN:
        reply = create_completion(llama, Regex("[xy]{5,}"), "x", max_tokens=30, logit_bias={token: 100})
        assert re.fullmatch("[xy]{5,}", text_of(reply))
        assert reply["usage"]["completion_tokens"] <= 5


def test_a_control_token_is_required_but_is_not_in_the_text(llama):
    assert text_of(create_completion(llama, Regex("x") + "[CALL]", "x", max_tokens=2)) == "x"
    reply = create_completion(llama, "[CALL]" + Regex("x"), "x")
    assert (text_of(reply), reply["usage"]["completion_tokens"]) == ("x", 2)


def test_biases_and_other_processors_choose_among_the_allowed_tokens(llama, mistral_tokenizer):
    for letter in "xyz":
        token = mistral_tokenizer.piece_to_id(letter)
        for options in {"logit_bias": {str(token): 100}}, {"logits_processor": [favouring(token)]}:
            text = text_of(create_completion(llama, Regex("[xy]{4}"), "x", **options))
            assert re.fullmatch("[xy]{4}" if letter == "z" else letter * 4, text)


def test_the_constraint_wins_when_every_token_is_banned(llama):
    reply = create_completion(llama, Regex(PATTERN), "x", logits_processor=[lambda ids, scores: scores - np.inf])
    assert re.fullmatch(PATTERN, text_of(reply))


def test_a_limit_forces_the_kept_ending(llama, monkeypatch):
    def fail(self, row):
        raise LimitError.exceeded("search_steps", 1, "masking")

    monkeypatch.setattr(Cursor, "fill_bitmask", fail)
    with pytest.warns(RuntimeWarning, match="search_steps"):
        assert re.fullmatch(PATTERN, text_of(create_completion(llama, Regex(PATTERN), "x")))


def fail_third_mask(monkeypatch, error):
    fill, calls = Cursor.fill_bitmask, []

    def fail(self, row):
        calls.append(row)
        if len(calls) == 3:
            raise error
        fill(self, row)

    monkeypatch.setattr(Cursor, "fill_bitmask", fail)


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
@pytest.mark.parametrize("stream", [False, True])
def test_an_exception_in_the_callback_reaches_the_caller(llama, monkeypatch, error, stream):
    fail_third_mask(monkeypatch, error)
    with pytest.raises(error):
        text_of(create_chat_completion(llama, Regex("[0-9]{5}"), MESSAGES, stream=stream))
    assert re.fullmatch("[0-9]{5}", text_of(create_chat_completion(llama, Regex("[0-9]{5}"), MESSAGES)))


def test_a_bare_processor_that_fails_ends_the_output_and_says_so(llama, monkeypatch, printed):
    fail_third_mask(monkeypatch, MemoryError)
    processor = LogitsProcessor(Regex("[0-9]{5}"), llama, 12)
    text = run_bare(llama, processor)
    assert re.fullmatch("[0-9]{2}", text)
    assert list(map(type, printed)) == [MemoryError]
    with pytest.raises(MemoryError):
        processor.check(text)
    processor.check(run_bare(llama, processor))


@pytest.mark.parametrize("score", [np.nan, np.inf])
def test_scores_that_cannot_be_sampled_from_raise(llama, score):
    with pytest.raises(ValueError, match=f"logits: an allowed token scores {score}"):
        create_completion(llama, Regex(PATTERN), "x", logits_processor=[lambda ids, scores: scores + score])


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_inside_the_output_raises(llama, stream):
    with pytest.raises(OutputError, match="stop string") as error:
        text_of(create_completion(llama, Choice(["<abc=1>"]), "x", stop=["="], stream=stream))
    assert error.value.text == "<abc"


def test_a_stream_from_which_the_host_drops_a_character_raises(smollm2):
    # It holds the character back for a token too long, and at the end decodes each token alone.
    tokens = Vocabulary.from_llama_cpp(smollm2).tokens
    tail = next(each for each in tokens if each and re.fullmatch(rb"[\x80-\xbf]{2}", each))
    pieces = b"the", b"\xe5", tail
    text = b"".join(pieces).decode()

    def complete(**options):
        options |= {"logits_processor": [favouring(*map(tokens.index, pieces))]}
        return text_of(create_completion(smollm2, Choice([text]), "x", **options))

    assert complete() == text
    with pytest.raises(OutputError):
        complete(stream=True)


@pytest.mark.parametrize("mistake", [{"max_tokens": 3}, {"logit_bias": {5: 1.0}}, {"stop": "="}])
def test_check_finds_what_the_host_does_to_a_bare_processor(llama, mistake):
    processor = LogitsProcessor(Regex("<[0-9]{4}=>"), llama, 12)
    processor.check(run_bare(llama, processor))
    text = run_bare(llama, processor, **mistake)
    assert not re.fullmatch("<[0-9]{4}=>", text)
    with pytest.raises(OutputError):
        processor.check(text)


def test_a_later_processor_that_overrules_the_mask_is_reported(llama, printed):
    processor = LogitsProcessor(Regex("xxx"), llama, 12)
    options = {"logits_processor": [processor, favouring(5)], "max_tokens": 12, "temperature": 0}
    text = text_of(llama.create_completion("x", **options))
    assert ["took token 5, which was masked" in str(error) for error in printed] == [True]
    with pytest.raises(OutputError, match="took token 5"):
        processor.check(text)


def test_misuse(llama):
    grammar = LlamaGrammar.from_string('root ::= "a"', verbose=False)
    for options in {"echo": True}, {"grammar": grammar}, {"logit_bias": {-1: 1.0}}, {"max_tokens": 0}:
        with pytest.raises(ValueError, match=f"^{next(iter(options))}: "):
            create_completion(llama, Regex("x"), "x", **options)
    with pytest.raises(ValueError, match=r"^response_format: "):
        create_chat_completion(llama, Regex("x"), MESSAGES, response_format={"type": "json_object"})
    with pytest.raises(TypeError, match="constraint: pass a Regex"):
        LogitsProcessor(PERSON, llama)
    with pytest.raises(constrain.UnsupportedError, match="Check"):
        LogitsProcessor(constrain.Check(complete=str.isupper), llama)


def test_neither_torch_nor_transformers_is_imported(random_path):
    script = f"""
import sys
import constrain
assert "llama_cpp" not in sys.modules
from constrain.integrations.llama_cpp import create_completion
from llama_cpp import Llama
reply = create_completion(Llama({str(random_path)!r}, n_threads=1, verbose=False), constrain.Choice(["yes"]), "x")
print(reply["choices"][0]["text"], {{"torch", "transformers"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "yes set()\n"


def test_the_manual(smollm2_path, monkeypatch, capsys):
    monkeypatch.chdir(smollm2_path.parent)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "llama-cpp.md").read_text(), re.DOTALL):
        exec(snippet, names)
    first, person, streamed, primes = capsys.readouterr().out.splitlines()
    assert first == person == "Person(name='Maria Lopez', age=34)"
    assert re.fullmatch(r"[A-Z][a-z ]{10,60}\.", streamed)
    jsonschema.validate(json.loads(primes), {"type": "array", "items": {"type": "integer"}})
