import json

import pytest
import torch

import constrain
from constrain import Contains, JsonSchema, Text

RECORD = JsonSchema({"properties": {"city": {"type": "string"}}, "required": ["city"]})


@pytest.mark.parametrize(
    ("name", "last_line"),
    [
        ("call_tools", "It is sunny in Lisbon."),
        ("real_attributes", "checked: account.deposit_cash(50)"),
        ("think_then_answer", "Verdict(sentiment='positive')"),
    ],
)
def test_an_example(name, last_line, run_example):
    assert run_example(name)[-1] == last_line


def test_the_logits_processor_finishes_a_combination_in_time(smollm2_model):
    tokenizer, marker = smollm2_model.tokenizer, "<|im_start|>"
    processor = constrain.LogitsProcessor(Text(stop=marker) + (RECORD & Contains(["Rome"])), tokenizer, 12)
    prompt = torch.tensor([tokenizer.encode("Once upon a time")])
    output = smollm2_model.network.generate(prompt, logits_processor=[processor], max_new_tokens=12, do_sample=False)
    tokens = [token for token in output[0, prompt.shape[1] :].tolist() if token != tokenizer.eos_token_id]
    at = tokens.index(smollm2_model.vocabulary.control[marker])
    assert at > 0
    assert "Rome" in json.loads(tokenizer.decode(tokens[at + 1 :]))["city"]
