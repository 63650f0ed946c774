"""XGrammar's structural tags: the formats that name tokens, nested tags, and its own forms of tool calls."""

import random
import re

import pytest

import constrain
from constrain.integrations.structural_tags import read_structural_tag
from support.positions import consistent_walk
from support.reference import BYTES, allowed
from tokenizer_index import Vocabulary

END, OPEN, SHUT, CALL, AB = range(256, 261)
CONTROL = {"<|end|>": END, "<|open|>": OPEN, "<|shut|>": SHUT, "<|call|>": CALL}
MARKED = Vocabulary([*BYTES.tokens[:256], None, None, None, None, b"ab"], eos_ids=[END, CALL], control=CONTROL)
FAMILIES = """llama kimi kimi_k3 deepseek_r1 deepseek_v3_1 qwen_3_5 qwen_3_coder mimo qwen_3 harmony deepseek_v3_2
minimax minimax_m3 glm_4_7 gemma_4 deepseek_v4 deepseek_v4_1 cohere exaone"""
ONE = {"type": "const_string", "value": "1"}
ITEMS = {"type": "array", "items": {"type": "object", "properties": {"k": {"type": "integer"}}, "required": ["k"]}}
ARGUMENTS = {"type": "object", "properties": {"a": {"type": "string"}, "n": ITEMS}, "required": ["a"]}


def tag(form):
    return read_structural_tag({"type": "structural_tag", "format": form}, CONTROL, constrain.Limits())


def between(content):
    opener, closer = ({"type": "token", "token": token} for token in (OPEN, "<|shut|>"))
    return {"type": "tag", "begin": opener, "content": content, "end": closer}


def takes(constraint, tokens):
    matcher = constrain.compile(constraint, MARKED).matcher()
    return all(token in allowed(matcher, MARKED) and matcher.advance(token) for token in [*tokens, END])


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        ({"type": "token", "token": "<|open|>"}, [OPEN], [*b"<|open|>"]),
        ({"type": "exclude_token", "exclude_tokens": [OPEN]}, [SHUT], [OPEN]),
        (between({"type": "any_tokens"}), [OPEN, AB, OPEN, SHUT], [OPEN, SHUT, SHUT]),
        ({"type": "any_tokens", "max_tokens": 2}, [AB, AB], [AB, AB, AB]),
        ({"type": "any_text", "max_tokens": 2}, [AB, AB], [*b"aba"]),
        ({"type": "any_text", "max_chars": 2}, [*"éa".encode()], [AB, AB]),
        (
            {"type": "token_triggered_tags", "trigger_tokens": [OPEN], "tags": [between(ONE)]},
            [AB, OPEN, *b"1", SHUT, *b"x"],
            [AB, OPEN, *b"2", SHUT],
        ),
        ({"type": "token_dispatch", "rules": [[OPEN, ONE]]}, [AB, OPEN, *b"1x", OPEN, *b"1"], [OPEN, *b"x"]),
        ({"type": "dispatch", "rules": [["<", ONE]], "loop": False}, [*b"x<1"], [*b"x<1x"]),
        (
            {"type": "json_schema", "json_schema": {"type": "string"}, "excludes": ["ab"]},
            [*b'"ba"'],
            [*b'"', AB, *b'"'],
        ),
    ],
)
def test_a_format(form, good, bad):
    assert takes(tag(form), good)
    assert not takes(tag(form), bad)
    consistent_walk(tag(form), MARKED, random.Random(0), 4)


def test_a_call_may_end_in_an_eos():
    call = tag({"type": "tag", "begin": "<|open|>", "content": ONE, "end": "<|call|>"})
    matcher = constrain.compile(call, MARKED).matcher()
    assert all(map(matcher.advance, [OPEN, *b"1"]))
    assert CALL in allowed(matcher, MARKED)


@pytest.mark.parametrize(
    ("style", "text"),
    [
        (
            "cohere_xml",
            (
                '\n<cofl:value name="a" type="raw">x</cofl:value><cofl:value name="n" type="list">'
                '<cofl:value type="dict"><cofl:value name="k" type="json">7</cofl:value></cofl:value></cofl:value>'
            ),
        ),
        ("minimax_m3_xml", re.sub("<", "]<]minimax[>[<", "\n<a>x</a><n><item><k>7</k></item></n>")),
    ],
)
def test_a_style_that_nests(style, text):
    arguments = tag({"type": "json_schema", "json_schema": ARGUMENTS, "style": style})
    assert takes(arguments, text.encode())
    assert not takes(arguments, text.replace("7", "7.5").encode())


@pytest.mark.parametrize("family", FAMILIES.split())
def test_xgrammar_takes_what_is_written_under_its_own_forms(family):
    xgrammar = pytest.importorskip("xgrammar", reason="it is in the peers extra")
    tools = [{"type": "function", "function": {"name": "f", "parameters": ARGUMENTS | {"required": ["a", "n"]}}}]
    source = xgrammar.get_model_structural_tag(family, tools, "required", "disabled").model_dump_json()
    theirs = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([])).compile_structural_tag(source)
    ours = constrain.compile(read_structural_tag(source, (), constrain.Limits()), BYTES)
    for seed in range(3):
        draws, matcher, text = random.Random(seed), ours.matcher(), b""
        for _ in range(400):
            offered = [token for token in allowed(matcher, BYTES) if token < 128]
            if not offered or not (rest := matcher.completion()):
                break
            token = draws.choice(offered) if draws.random() < 0.4 else rest[0]
            matcher.advance(token)
            text += bytes([token])
        judge = xgrammar.GrammarMatcher(theirs, terminate_without_stop_token=True)
        text += matcher.completion()
        assert judge.accept_string(text), text
        assert judge.is_terminated(), text
