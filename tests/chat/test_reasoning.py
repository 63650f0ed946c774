"""The answer goes where the template puts answers, and reasoning comes before it only if that is asked for."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

import constrain
from constrain import BudgetError, Check, JsonSchema, Regex, Text, Tools, UnsupportedError
from constrain.decoders import Beam, Sample, Speculative
from support.chatting import FORMS, REAL, Chatting, needs_templates, template

THOUGHT = "<think>\n{{ m.reasoning_content }}\n</think>\n\n{{ m.content }}"
SWITCHED = "<think>\n{% if enable_thinking is false %}\n\n</think>\n\n{% endif %}"
CHANNELS = "{% if m.thinking %}<|notes|>{{ m.thinking }}<|end|><|assistant|>{% endif %}<|final|>{{ m.content }}"
KINDS = {
    "always open": (template(opening="<think>\n"), "<think>\n\n</think>\n\n", "<think>\n", "\n</think>"),
    "a switch": (template(opening=SWITCHED), "<think>\n\n</think>\n\n", "<think>\n", "\n</think>"),
    "opened by the model": (template(answer=THOUGHT), "<think>\n\n</think>\n\n", "<think>\n", "\n</think>"),
    "channels": (template(answer=CHANNELS), "<|final|>", "<|notes|>", "<|end|>"),
}
NUMBER = JsonSchema(int)


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_option_the_prompt_leads_up_to_the_answer(kind):
    source, lead, *_ = KINDS[kind]
    model = Chatting(source, "42")
    result = constrain.generate(model, NUMBER, "Hi")
    assert (result.value, result.reasoning) == (42, None)
    constrain.choose(model, ["a", "b"], "Hi")
    assert [prompt.rpartition("<|assistant|>")[2] for prompt in model.prompts] == [lead, lead]


@pytest.mark.parametrize("has_control", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_reasoning_is_kept_apart(kind, has_control):
    source, _, opening, end = KINDS[kind]
    closing = "<|assistant|><|final|>" if kind == "channels" else "\n\n"
    model = Chatting(source, f"Six sevens.{end}{closing}42", has_control=has_control)
    result = constrain.generate(model, NUMBER, "Hi", reasoning_tokens=40, max_tokens=2, explain=True)
    assert (result.reasoning, result.text, result.token_ids, result.interventions) == (
        "Six sevens.",
        "42",
        [*b"42"],
        [],
    )
    assert [each.text for each in result.wanted_tokens] == ["4", "2", "<eos>"]
    assert model.prompts[0].endswith(f"<|assistant|>{opening}")


def thinker(**options):
    return Chatting(KINDS["a switch"][0], "Six sevens.\n</think>\n\n42", **options)


@pytest.mark.parametrize("decoder", [None, Sample(), Speculative(), Beam(2)], ids=repr)
def test_every_function_and_decoder_takes_it(decoder):
    model, options = thinker(reads_trees=True), {"reasoning_tokens": 40, "decoder": decoder}
    assert constrain.generate_json(model, int, "Hi", **options) == 42
    [row] = constrain.generate_batch(model, int, ["Hi"], **options)
    first, second = constrain.generate_many(model, NUMBER, "Hi", n=2, max_tokens=3, **options)
    assert (row.value, first.value, row.reasoning, second.reasoning) == (42, 42, "Six sevens.", "Six sevens.")
    assert (
        "".join(constrain.stream(model, Regex("[0-9]+") & Check(prefix=lambda text: "S" not in text), "Hi", **options))
        == "42"
    )
    assert list(constrain.stream_json(model, int, "Hi", **options)) == [42]


def test_reasoning_stops_at_its_budget_and_that_is_listed():
    result = constrain.generate(thinker(), Regex("[0-9]"), "Hi", reasoning_tokens=3)
    assert (result.reasoning, [each.cause for each in result.interventions]) == ("Six", ["reasoning"])
    with pytest.raises(BudgetError, match="reasoning_tokens"):
        constrain.generate(thinker(context_length=100), Regex("1"), "Hi", reasoning_tokens=100)


def test_a_call_follows_reasoning_in_its_own_channel():
    source = FORMS["channels"].replace(
        "<|final|>", "{% if m.thinking %}<|notes|>{{ m.thinking }}<|end|>{% endif %}<|final|>"
    )
    model = Chatting(source, "Hm.<|end|> to=f<|body|>{}")
    result = constrain.generate(model, Tools([{"name": "f", "parameters": {}}]), "Hi", reasoning_tokens=9)
    assert (result.reasoning, result.value) == ("Hm.", [{"name": "f", "arguments": {}}])


def test_a_constraint_with_reasoning_of_its_own_gets_the_prompt_as_it_is():
    for own in Text(stop="</think>") + "\n\n" + NUMBER, Regex(r"(?s).*<\/think>\s*42"):
        model = thinker(has_control=False)
        assert constrain.generate(model, own, "Hi").text == model.wanted
        assert model.prompts[0].endswith("<|assistant|><think>\n")
        with pytest.raises(UnsupportedError, match="of its own"):
            constrain.generate(model, own, "Hi", reasoning_tokens=9)


@pytest.mark.parametrize(
    ("source", "prompt", "options", "problem"),
    [
        (template(), "Hi", {}, "no reasoning"),
        (KINDS["a switch"][0], [1, 2], {}, "token ids"),
        (KINDS["a switch"][0], [{"role": "user", "content": "a"}, {"role": "assistant", "content": "4"}], {}, "begin"),
        (KINDS["a switch"][0], "Hi", {"reasoning_tokens": 0}, "not a number"),
    ],
)
def test_what_reasoning_refuses(source, prompt, options, problem):
    with pytest.raises(ValueError, match=f"reasoning_tokens.*{problem}"):
        constrain.generate(Chatting(source), NUMBER, prompt, **{"reasoning_tokens": 9} | options)


def test_template_options_reach_the_template_or_are_refused():
    model = Chatting("{{ effort }}" + template(opening=SWITCHED), "1")
    model.start([])
    constrain.generate(constrain.load(model, template_options={"effort": "low", "enable_thinking": True}), NUMBER, "Hi")
    constrain.generate(model, NUMBER, "Hi")
    assert [prompt.startswith("low") for prompt in model.prompts[1:]] == [True, False]
    assert all(prompt.endswith("</think>\n\n") for prompt in model.prompts[1:])
    with pytest.raises(ValueError, match="never reads 'efort'"):
        constrain.load(model, template_options={"efort": "low"})


@needs_templates
def test_no_real_template_leaves_the_answer_inside_reasoning():
    reasoning = 0
    for path in REAL:
        model = Chatting(source := path.read_text(encoding="utf-8"), "1")
        if model.template.trial([]) is None:
            continue
        constrain.generate(model, Regex("1"), "Qq")
        turn = model.prompts[0].rpartition("Qq")[2]
        assert turn.rfind("<think>") <= turn.rfind("</think>"), path.stem
        if "<think>" in source:
            model.wanted = ""
            constrain.generate(model, Regex("1"), "Qq", reasoning_tokens=1)
            assert model.prompts[1].rstrip().endswith("think>"), path.stem
            assert not model.prompts[1].rstrip().endswith("</think>"), path.stem
            reasoning += 1
    assert reasoning > 25


def test_text_reaches_a_template_in_the_form_that_it_reads():
    in_parts = "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}"
    for source in in_parts, "{% for m in messages %}{{ '' + m.content }}{% endfor %}":
        for content in "ab", [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]:
            constrain.generate(model := Chatting(source), Regex("1"), [{"role": "user", "content": content}])
            assert model.prompts == ["ab"]


def test_langchains_messages_are_taken():
    call = {"name": "f", "args": {"x": 1}, "id": "a"}
    messages = [
        SystemMessage("Be brief."),
        HumanMessage("Hi"),
        AIMessage("", tool_calls=[call]),
        ToolMessage("2", tool_call_id="a"),
    ]
    constrain.generate(model := Chatting(FORMS["Python"]), Regex("1"), messages)
    assert model.prompts == [
        "<|system|>Be brief.<eos><|user|>Hi<eos><|assistant|>[f(x=1)]<eos><|tool|>2<eos><|assistant|>"
    ]
    with pytest.raises(TypeError, match="one chat"):
        constrain.generate_batch(model, Regex("1"), messages)
