"""Real tokenizers, their vocabularies and small real models, each loaded once; and `--quick`."""

import re
import runpy
from importlib.resources import files
from pathlib import Path

import pytest

from tokenizer_index import Vocabulary

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "distilbert/distilgpt2"
T5 = "google/flan-t5-small"


NOT_QUICK = re.compile(
    r"tests/(decoders|docs|examples|infilling|integrations|jsonschemabench|limits|models|released|repairing|server)/"
    r"|tests/tokenizer_index/|test_(bundled|choose|generation_faults|infill|interruptions|long_outputs|memory|pickling)"
    r"|test_(public_cases|random|real_models|start_up|threads)"
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="the first case of each test that is fast and needs no model")


def pytest_ignore_collect(collection_path, config):
    is_slow = NOT_QUICK.search(collection_path.as_posix().removeprefix(config.rootpath.as_posix()))
    return True if config.getoption("quick") and is_slow else None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        firsts = {}
        for item in items:
            needs = [*item.fixturenames, item.name]
            if not any(re.search("smollm2|gpt2|t5|llama3|mistral|real_|random|walks", name) for name in needs):
                firsts.setdefault(item.nodeid.partition("[")[0], item)
        items[:] = firsts.values()


def hub_tokenizer(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


@pytest.fixture(scope="session")
def smollm2_tokenizer():
    return hub_tokenizer(SMOLLM2)


@pytest.fixture(scope="session")
def gpt2_tokenizer():
    return hub_tokenizer(GPT2)


@pytest.fixture(scope="session")
def t5_tokenizer():
    return hub_tokenizer(T5)


@pytest.fixture(scope="session")
def llama3_tokenizer():
    """A `tiktoken.Encoding`."""
    from llama_models.llama3.tokenizer import Tokenizer

    return Tokenizer.get_instance().model


@pytest.fixture(scope="session")
def mistral_tokenizer():
    """A `SentencePieceProcessor`, with byte fallback and a dummy leading space."""
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_file=str(files("mistral_common") / "data" / "tokenizer.model.v1"))


@pytest.fixture(scope="session")
def smollm2_vocabulary(smollm2_tokenizer):
    return Vocabulary.from_transformers(smollm2_tokenizer)


@pytest.fixture(scope="session")
def gpt2_vocabulary(gpt2_tokenizer):
    return Vocabulary.from_transformers(gpt2_tokenizer)


@pytest.fixture(scope="session")
def t5_vocabulary(t5_tokenizer):
    return Vocabulary.from_transformers(t5_tokenizer)


@pytest.fixture(scope="session")
def llama3_vocabulary(llama3_tokenizer):
    return Vocabulary.from_tiktoken(llama3_tokenizer)


@pytest.fixture(scope="session")
def mistral_vocabulary(mistral_tokenizer):
    return Vocabulary.from_sentencepiece(mistral_tokenizer)


@pytest.fixture(scope="session")
def smollm2_model(smollm2_tokenizer):
    from constrain import load

    # Many CPUs emulate bfloat16, the checkpoint's own type, slowly.
    return load(SMOLLM2, smollm2_tokenizer, dtype="float32")


@pytest.fixture
def run_example(smollm2_model, monkeypatch, capsys):
    """Run an example as a script, on the network that the tests have loaded, and give the lines that it prints."""
    import constrain

    load = constrain.load

    def load_again(name, dtype, **options):
        assert (name, dtype) == (SMOLLM2, "float32")
        return load(smollm2_model.network, smollm2_model.tokenizer, **options) if options else smollm2_model

    def run(name):
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    monkeypatch.setattr(constrain, "load", load_again)
    return run


@pytest.fixture(scope="session")
def t5_model(t5_tokenizer):
    from constrain import load

    return load(T5, t5_tokenizer)
