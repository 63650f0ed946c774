"""The real mlx-lm, with a random network on SmolLM2's tokenizer, and with SmolLM2 itself for the manual's example."""

import json
import re
from pathlib import Path

import jsonschema
import mlx.core as mx
import pytest
from mlx_lm import batch_generate, generate
from mlx_lm.models import llama
from mlx_lm.sample_utils import make_logits_processors, make_sampler
from mlx_lm.tokenizer_utils import TokenizerWrapper

from constrain import BudgetError, JsonSchema, Regex, Tools
from constrain.integrations.mlx import LogitsProcessor

PERSON = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name", "age"]}


def network(seed, dtype=mx.float32):
    mx.random.seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = llama.Model(llama.ModelArgs(model_type="llama", rms_norm_eps=1e-5, vocab_size=49216, **sizes))
    model.set_dtype(dtype)
    return model


@pytest.fixture(scope="module")
def tokenizer(smollm2_tokenizer):
    return TokenizerWrapper(smollm2_tokenizer, eos_token_ids=[0, 2])


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_one_processor_serves_many_calls_and_each_ends_in_time(tokenizer, dtype):
    model, processor = network(0, dtype), LogitsProcessor(JsonSchema(PERSON), tokenizer, max_tokens=20)
    for sampler in None, make_sampler(1.0), make_sampler(2.0, top_k=5):
        processors = [*make_logits_processors(repetition_penalty=1.5), processor]
        text = generate(model, tokenizer, "Hi\n", logits_processors=processors, sampler=sampler, max_tokens=20)
        jsonschema.validate(json.loads(text), PERSON)


def test_a_draft_model_changes_nothing(tokenizer):
    options = {"logits_processors": [LogitsProcessor(JsonSchema(PERSON), tokenizer, max_tokens=20)], "max_tokens": 20}
    plain = generate(network(0), tokenizer, "Hi", **options)
    assert generate(network(0), tokenizer, "Hi", draft_model=network(1), **options) == plain


def test_rows_of_a_batch_may_share_it(tokenizer):
    processor = LogitsProcessor(Regex("[a-z]{3}-[0-9]+"), tokenizer, max_tokens=8)
    prompts = [tokenizer.encode(text) for text in ("Hi", "Hi", "Hi there, you")]
    result = batch_generate(network(0), tokenizer, prompts, max_tokens=8, logits_processors=[processor])
    assert [bool(re.fullmatch("[a-z]{3}-[0-9]+", text)) for text in result.texts] == [True] * 3


def test_tools(tokenizer):
    tools = Tools([{"name": "add", "parameters": PERSON}], tool_choice="add")
    processor = LogitsProcessor(tools, tokenizer, max_tokens=60)
    text = generate(network(0), tokenizer, "Hi", logits_processors=[processor], max_tokens=60)
    jsonschema.validate(tools.parse(text)[0]["arguments"], PERSON)


def test_what_is_refused(tokenizer):
    with pytest.raises(BudgetError, match="max_tokens"):
        LogitsProcessor(JsonSchema(PERSON), tokenizer, max_tokens=2)
    processor = LogitsProcessor(Regex("a+"), tokenizer)
    processor(mx.array([5]), mx.zeros((1, 49152)))
    with pytest.raises(ValueError, match="Put this processor last"):
        processor(mx.array([5, 6]), mx.zeros((1, 49152)))


def test_the_manuals_example(capsys):
    page = (Path(__file__).parents[2] / "docs" / "mlx.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {"__name__": "manual"})
    assert capsys.readouterr().out.endswith("Person(name='Maria Lopez', age=34)\n")
