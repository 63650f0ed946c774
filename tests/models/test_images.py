"""Images in messages, with SmolVLM. Oracle: transformers' own processor and forward pass."""

import base64
import io
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoProcessor
from typer.testing import CliRunner

import constrain
from constrain import Choice, FunctionModel, UnsupportedError
from constrain.cli import app, task
from support.reference import BYTES
from support.tiny_models import tiny_network, tiny_tokenizer

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
COLOURS = [" The colour is red.", " The colour is blue."]


@pytest.fixture(scope="module")
def model():
    """It sees a picture as one tile, which takes a sixteenth of the time."""
    processor = AutoProcessor.from_pretrained(NAME, do_image_splitting=False)
    return constrain.load(NAME, processor, dtype="float32")


def asking(**image):
    return [{"role": "user", "content": [{"type": "image"} | image, {"type": "text", "text": "What colour is this?"}]}]


def plain(colour):
    return Image.new("RGB", (64, 64), colour)


def test_the_logits_are_those_of_the_processors_own_prompt(model):
    messages = asking(image=plain("red"))
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = model._processor.apply_chat_template(messages, **options)
    prompt = model.encode(messages)
    assert prompt == inputs["input_ids"][0].tolist()
    with torch.no_grad():
        np.testing.assert_allclose(model.start(prompt).logits([]), model.network(**inputs).logits[0, -1], atol=2e-3)


def test_the_generating_functions_see_the_picture(model, tmp_path):
    plain("blue").save(tmp_path / "blue.png")
    plain("red").save(data := io.BytesIO(), "png")
    address = {"url": "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()}
    red, blue = asking(type="image_url", image_url=address), asking(path=str(tmp_path / "blue.png"))
    assert [row.text for row in constrain.generate_batch(model, Choice(COLOURS), [red, blue])] == COLOURS
    assert "".join(constrain.stream(model, Choice(COLOURS), blue, heal=True)) == COLOURS[1]
    assert constrain.choose(model, COLOURS, red)[COLOURS[0]] > 0.9


def test_the_command_takes_a_picture(model, tmp_path, monkeypatch):
    monkeypatch.setattr(task, "load", lambda *_, **__: model)
    plain("blue").save(tmp_path / "blue.png")
    command = ["regex", r" The colour is (red|blue)\.", "--model", NAME, "--prompt", "What colour is this?", "--image"]
    assert CliRunner().invoke(app, [*command, str(tmp_path / "blue.png")]).stdout == COLOURS[1] + "\n"
    result = CliRunner().invoke(app, [*command, "absent.png"])
    assert (result.exit_code, "absent.png" in result.stderr) == (2, True)


def test_text_alone_reaches_a_template_that_reads_only_parts(model):
    assert "Is it so?" in model.tokenizer.decode(model.encode([{"role": "user", "content": "Is it so?"}]))


def test_a_model_of_text_refuses_an_image():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = "{{ messages[0].content }}"
    models = [constrain.load(tiny_network(), each) for each in (tokenizer, tiny_tokenizer())]
    for each in [*models, FunctionModel(BYTES, lambda ids: np.zeros(257), encode=str.encode)]:
        with pytest.raises(UnsupportedError, match=r"prompt\[0\].*only text"):
            constrain.generate(each, Choice(COLOURS), asking(image=plain("red")))
    with pytest.raises(TypeError, match="neither text nor an image"):
        constrain.generate(models[0], Choice(COLOURS), asking(type="audio", path="a.wav"))


def test_the_example_reads_its_ticket(model, monkeypatch, capsys):
    monkeypatch.setattr(constrain, "load", lambda name: model)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "read_picture.py"))
    assert capsys.readouterr().out == "Ticket(passenger='Maria Lopez', destination='Lisbon', seat=42)\n"
