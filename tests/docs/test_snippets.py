"""Every fenced block of the manual runs, or is listed here with the reason why it cannot."""

import ast
import json
import pkgutil
import re
import shutil
import tomllib
from importlib.resources import files
from pathlib import Path

import numba
import pytest
import transformers
import typer
from manual import PAGES, Block, Command, blocks, commands, prose, read
from snippets import APPS, run_command, run_python

import constrain
from jsonschemabench import engines

SMOLLM2, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
STAND_INS = {"HuggingFaceTB/SmolLM2-360M-Instruct": SMOLLM2}  # Too large to download for one block.

# These pages' Python needs a host that the test extra lacks. The file beside each runs it.
HOST_PAGES = {
    "docs/llama-cpp.md": "tests/hosts/test_llama_cpp.py",
    "docs/mlx.md": "tests/hosts/test_mlx.py",
    "docs/ray.md": "tests/hosts/test_ray.py",
    "docs/server.md": "tests/server/test_openai_client.py",
    "docs/serving.md": "tests/hosts/serving_support.py",
}

# By how they start.
NOT_RUN = {
    "pip install ": "it changes the environment",
    "make ": "it installs, or runs this suite",
    "sglang serve ": "tests/hosts starts this server",
    "vllm serve ": "tests/hosts starts this server",
    "VLLM_PLUGINS=constrain vllm serve ": "tests/hosts starts this server",
    "constrain serve ": "tests/server starts this server",
    "export CONSTRAIN_LIMITS=": "only a server reads it",
    "export NUMBA_CPU_NAME=": "tests/engine/test_start_up.py does the same",
    "NUMBA_CACHE_DIR=": "tests/engine/test_start_up.py does the same",
    "constrain extract invoice.json ": "tests/extraction/test_commands.py does the same",
    "constrain evaluate invoice.json ": "tests/extraction/test_commands.py does the same",
    "jsonschemabench quality --data ": "it takes minutes, on a data set",
    "python benchmarks/": "it takes minutes",
    "jsonschemabench generate --data ": "it takes minutes, on a data set",
    "jsonschemabench masks --data ": "it takes minutes, on a data set",
}

ALL_BLOCKS = [block for page in PAGES for block in blocks(page)]
ALL_COMMANDS = [command for block in ALL_BLOCKS for command in commands(block)]
TOOL_CALLS = [block for block in blocks("docs/tools.md") if block.language == "text"]


def is_run(command):
    return not command.text.startswith(tuple(NOT_RUN))


def has_something_to_run(page):
    return any(
        (block.language == "python" and page not in HOST_PAGES) or any(map(is_run, commands(block)))
        for block in blocks(page)
    )


def supply_given(page, request):
    """Write the files and return the names that a page takes as given. Its prose has to name each of them."""
    texts, names = {}, {}
    if page == "README.md":
        schema = {"properties": {"age": {"type": "integer"}}, "required": ["age"]}
        texts = {"schema.json": json.dumps(schema), "outputs.jsonl": '{"age": 34}\n{"age": 36}\n'}
    elif page == "docs/jsonschemabench.md":
        group = {"schema": {"oneOf": [{"type": "null"}]}, "tests": [{"valid": True, "data": None}]}
        for name in "draft7/oneOf", "draft7/ref", "draft2020-12/oneOf", "draft2020-12/ref":
            texts[f"JSON-Schema-Test-Suite/tests/{name}.json"] = json.dumps([group])
    elif page == "docs/tokenizers.md":
        shutil.copy(files("mistral_common") / "data" / "tokenizer.model.v1", "tokenizer.model")
        names = {"encoding": request.getfixturevalue("llama3_tokenizer")}
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    for given in *names, *(path.name for path in Path().iterdir()):
        assert f"{given}`" in prose(page), f"{page} does not say what {given} is"
    return names


@pytest.fixture
def loaded_models(smollm2_model, t5_model, monkeypatch):
    """Have transformers hand out the networks and tokenizers that the tests hold, so that each loads once."""
    models = {SMOLLM2: smollm2_model, T5: t5_model}

    def reuse(loader, part_of):
        load = loader.from_pretrained

        def from_pretrained(name, **options):
            model = models.get(STAND_INS.get(name, name))
            return load(name, **options) if model is None else part_of(model)

        monkeypatch.setattr(loader, "from_pretrained", from_pretrained)

    reuse(transformers.AutoConfig, lambda model: model.network.config)
    reuse(transformers.AutoTokenizer, lambda model: model.tokenizer)
    reuse(transformers.AutoModelForCausalLM, lambda model: model.network)
    reuse(transformers.AutoModelForSeq2SeqLM, lambda model: model.network)


@pytest.mark.filterwarnings("error::constrain.BudgetWarning", "ignore:.*num_return_sequences:RuntimeWarning")
@pytest.mark.usefixtures("loaded_models")
@pytest.mark.parametrize("page", [page for page in PAGES if has_something_to_run(page)])
def test_a_page_runs_from_top_to_bottom(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", **supply_given(page, request)}
    for block in blocks(page):
        if block.language == "python" and page not in HOST_PAGES:
            run_python(block, names)
        for command in filter(is_run, commands(block)):
            run_command(command, block)


@pytest.mark.parametrize("page", PAGES)
def test_no_block_escapes(page):
    assert not re.search(r"```|~~~", prose(page)), "a fence is indented, unclosed, or has more than a language"
    for block in blocks(page):
        assert block.language in ("python", "sh", "console") or block in TOOL_CALLS, f"nothing tests {block}"


def test_the_tool_calls_shown_are_valid_in_their_formats():
    def get_weather(city: str): ...

    calls = [{"name": "get_weather", "arguments": {"city": city}} for city in ("Lisbon", "Porto")]
    for block, form in zip(TOOL_CALLS, ["hermes", "llama3"], strict=True):
        tools = constrain.Tools([get_weather], format=form)
        assert constrain.validate(block.text.rstrip(), tools)
        assert tools.parse(block.text.rstrip()) == calls


@pytest.mark.parametrize(("page", "runner"), HOST_PAGES.items())
def test_a_host_page_is_run_elsewhere_and_names_what_exists(page, runner):
    assert Path(page).name in read(runner)
    for node in ast.walk(ast.parse("".join(block.text for block in blocks(page) if block.language == "python"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("constrain"):
            for alias in node.names:
                check_defined(node.module, alias.name)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "constrain":
            assert node.attr in constrain.__all__


def check_defined(module, name):
    if module.startswith("constrain.integrations."):  # To import one takes its host.
        assert re.search(rf"^(def|class) {name}\b", read(module.replace(".", "/") + ".py"), re.MULTILINE)
    else:
        assert name in pkgutil.resolve_name(module).__all__


@pytest.mark.parametrize("text", sorted({command.text for command in ALL_COMMANDS if not is_run(command)}))
def test_a_command_that_is_not_run_names_what_exists(text):
    (words,) = Command(text, None).pipeline()
    match words:
        case ["pip", "install", *requirements]:
            extras = tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"]
            known = {re.match(r"[\w-]+", each)[0] for group in extras.values() for each in group}
            for requirement in requirements:
                ours = re.fullmatch(r"\.(?:\[(.+)\])?", requirement)
                assert set(re.findall(r"[\w-]+", ours[1] or "")) <= set(extras) if ours else requirement in known
        case ["make", target]:
            assert re.search(rf"^{target}:", read("Makefile"), re.MULTILINE)
        case ["python", script, *arguments]:
            strings = {node.value for node in ast.walk(ast.parse(read(script))) if isinstance(node, ast.Constant)}
            assert {word for word in arguments if word.startswith("--")} <= strings
        case ["jsonschemabench" | "constrain" as program, name, *arguments]:
            parser = typer.main.get_command(APPS[program]).commands[name]
            parser.make_context(name, list(arguments))  # It raises at a bad option or value.
            if "--engines" in arguments:
                assert set(arguments[arguments.index("--engines") + 1].split(",")) <= {
                    *engines.NAMES,
                    engines.UNCONSTRAINED,
                }
        case _ if settings := re.findall(r"NUMBA_(\w+)=", text):
            assert all(hasattr(numba.config, name) for name in settings)
        case ["export", setting]:
            assert constrain.Limits(**json.loads(setting.partition("=")[2])) != constrain.Limits()
        case ["vllm", "serve", _, "--logits-processors", processor]:
            check_defined(*processor.split(":"))
        case [plugins, "vllm", "serve", _]:
            points = tomllib.loads(read("pyproject.toml"))["project"]["entry-points"]
            assert plugins.partition("=")[2] in points["vllm.general_plugins"]
        case ["sglang", "serve", *_, "--grammar-backend", backend]:
            assert backend in tomllib.loads(read("pyproject.toml"))["project"]["entry-points"]["sglang.srt.plugins"]
        case _:
            pytest.fail(f"nothing checks {text}")


def test_every_exception_is_still_needed():
    assert [start for start in NOT_RUN if not any(command.text.startswith(start) for command in ALL_COMMANDS)] == []
    assert [name for name in STAND_INS if not any(name in block.text for block in ALL_BLOCKS)] == []


@pytest.mark.parametrize(
    ("code", "output", "message"),
    [
        ("print(1 + 1)  # 3\n", None, "shows\n3\nbut gives\n2"),
        ("print(1)\nprint(2)\n", "1\n", "but gives\n1\n2"),
        ("'a'.upper()  # 'A'\n", None, "not compared"),
        ("for each in 'ab':\n    print(each)  # a, then b\n", None, "not compared"),
    ],
)
def test_a_wrong_or_unchecked_result_fails(code, output, message):
    with pytest.raises(AssertionError, match=message):
        run_python(Block("README.md", 1, "python", code, output), {})


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        ("echo a | constrain validate --regex a", "<stdin>: fine\n", "but gives"),
        ("echo b | constrain validate --regex a", None, "exits with 1"),
        ("constrain check {} --no-such-flag", None, "exits with 2"),
        ("constrain check {} > report.txt", None, "only pipes"),
        ("tar --version", None, "NOT_RUN"),
    ],
)
def test_a_wrong_or_unknown_command_fails(text, output, message):
    with pytest.raises(AssertionError, match=message):
        run_command(Command(text, output), "README.md")
